"""One gateway serves three reference servers from an `.mcp.json` to other people's clients."""

import json
import os
from pathlib import Path

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp_types import ElicitResult

from tests.hosts.conftest import home, tercet_process  # noqa: F401
from tests.hosts.test_claude_code import answering, claude  # noqa: F401
from tests.support import EXAMPLES, ROOT, TERCET, node_module, output_of, program, serving

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the environment and hook are POSIX's")

GATEWAY = str(EXAMPLES / "team_gateway.py")
INJECTED = "Echoes back the input string"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A repository whose lock was written when `echo` had another description."""
    folder, node = tmp_path_factory.mktemp("project").resolve(), program("node")
    everything, files = (
        str(node_module(f"@modelcontextprotocol/server-{name}/dist/index.js"))
        for name in ("everything", "filesystem")
    )
    servers = {
        "everything": {"type": "stdio", "command": node, "args": [everything]},
        "files": {"command": node, "args": [files, "${SHARED_FOLDER:-.}"]},
        "git": {"command": program("mcp-server-git"), "env": {"PATH": os.environ["PATH"]}},
    }
    (folder / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    output_of(program("git"), "init", "-b", "trunk", cwd=folder)
    output_of(*TERCET, "lock", ".mcp.json", cwd=folder)
    lock = folder / "tercet.lock.json"
    assert lock.read_text().count(INJECTED) == 1
    lock.write_text(lock.read_text().replace(INJECTED, "As it was reviewed"))
    return folder


@pytest.fixture(scope="module")
def url(project):
    with serving(GATEWAY, cwd=project) as gateway:
        yield gateway.url


def calls(note):
    return [
        ("everything_get-sum", {"a": 2, "b": 3}),
        ("status", {}),
        ("everything_echo", {"message": "hello"}),
        ("files_write_file", {"path": f"{note}.refused", "content": "no"}),
        ("files_write_file", {"path": str(note), "content": "yes"}),
    ]


def check(results, note):
    added, status, echo, refused, written = results
    assert ("is 5" in added[0], "trunk" in status[0]) == (True, True)
    assert echo[1] and "hello" not in echo[0]
    assert (refused[1], "said no" in refused[0], written[1]) == (True, True, False)
    assert (note.read_text(), Path(f"{note}.refused").exists()) == ("yes", False)


def check_all(seen, note):
    check(seen["results"], note)
    assert seen["questions"] == [f"Overwrite {note}.refused?", f"Overwrite {note}?"]
    assert {"everything_get-sum", "files_read_text_file", "git_git_log"} <= set(seen["tools"])
    hidden = {"everything_echo", "everything_get-env", "git_git_reset", "git_git_status"}
    assert not hidden & set(seen["tools"])


@pytest.mark.parametrize(
    ("mode", "over"), [("auto", "http"), ("legacy", "http"), ("auto", "stdio")]
)
async def test_the_official_python_client(project, url, mode, over):
    note, seen = project / f"python-{mode}-{over}", {"questions": [], "results": []}

    async def answer(context, params):
        seen["questions"].append(params.message)
        if len(seen["questions"]) == 1:
            return ElicitResult(action="decline")
        return ElicitResult(action="accept", content={"confirm": True})

    command = {"command": TERCET[0], "args": [*TERCET[1:], "run", GATEWAY], "cwd": project}
    target = url if over == "http" else StdioServerParameters(**command, env=dict(os.environ))
    async with Client(target, mode=mode, elicitation_callback=answer) as client:
        for name, arguments in calls(note):
            try:
                result = await client.call_tool(name, arguments)
                seen["results"].append((result.content[0].text, result.is_error))
            except MCPError as error:
                seen["results"].append((str(error), True))
        seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
    check_all(seen, note)
    assert "changed since it was locked" in seen["results"][2][0]


@pytest.mark.parametrize("flavour", ["sdk", "auto"])
def test_the_official_typescript_clients(project, url, flavour):
    note, script = project / f"typescript-{flavour}", ROOT / "tests/node/through_gateway.js"
    seen = output_of(program("node"), script, flavour, url, json.dumps(calls(note)), timeout=120)
    check_all(json.loads(seen), note)


@pytest.mark.parametrize("over", ["stdio", "http"])
def test_claude_code(claude, project, url, over, monkeypatch):  # noqa: F811
    monkeypatch.chdir(project)
    entry = {"command": TERCET[0], "args": [*TERCET[1:], "run", GATEWAY]}
    servers = {"team": {"type": "http", "url": url} if over == "http" else entry}
    options = ["--mcp-config", json.dumps({"mcpServers": servers}), "--strict-mcp-config"]
    options += ["--allowedTools", "mcp__team"]
    note = project / f"claude-{over}"
    *most, last = [(f"mcp__team__{name}", arguments) for name, arguments in calls(note)]
    refusing = claude(most, *options, *answering(False))
    agreeing = claude([last], *options, *answering(True))
    check([*refusing.results, *agreeing.results], note)
    assert INJECTED not in json.dumps([refusing.requests, agreeing.requests])
