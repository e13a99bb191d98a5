"""`tercet run` and the other commands on a URL, a command and a host's configuration file."""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tercet import Client, DefinitionError, HostConfig, MCPError, MCPServer, Remote
from tests.commands.test_login import log_in
from tests.gateway.test_sse import older
from tests.hosts.conftest import home  # noqa: F401
from tests.support import TERCET, Service, free_port, output_of, serving

MIRROR = str(Path(__file__).with_name("mirror.py"))
COMMAND = [sys.executable, MIRROR]
RUN = [*TERCET, "run"]


def entry(*args, **more):
    return {"command": sys.executable, "args": [MIRROR, *args], **more}


def saved(document, path=".mcp.json"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    text = document if isinstance(document, str) else json.dumps(document, indent=2)
    Path(path).write_bytes(text.encode())
    return str(path)


def with_servers(**servers):
    return saved({"mcpServers": servers})


def tercet(*words):
    return subprocess.run([*TERCET, *words], capture_output=True, text=True, input="")


async def names(target, **options):
    async with Client(target, **options) as client:
        return [tool["name"] for tool in await client.list_tools()]


async def look(target, tool="one_look", **options):
    async with Client(target, **options) as client:
        return (await client.call_tool(tool)).structured_content


@pytest.fixture(scope="module")
def url():
    with serving(MIRROR) as server:
        yield server.url


# One target


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_a_command_is_bridged_under_its_own_name_with_a_small_environment(era):
    command = [*RUN, "--env", "NAMED", "-e", "GIVEN=a=b", "--", *COMMAND, "--http"]
    async with Client(command, era=era, env={"NAMED": "n", "SECRET": "s"}) as client:
        seen = (await client.call_tool("look")).structured_content
        assert client.server_info == {"name": "mirror", "version": "3.1"}
        assert client.instructions == "Ask me how I was started."
    assert seen["args"] == ["--http"]
    assert [seen["env"].get(name) for name in ("NAMED", "GIVEN", "SECRET")] == ["n", "a=b", None]


async def test_a_command_is_served_over_http_by_several_workers():
    port = free_port()
    options = ["--http", "--port", port, "--workers", 2]
    with Service([*RUN, *options, "--", *COMMAND], port) as gateway:
        assert await names(gateway.url) == ["look", "erase"]


async def test_a_command_may_be_one_word_in_quotes():
    assert await names([*RUN, shlex.join([*COMMAND, "data.json"])]) == ["look", "erase"]


async def test_a_url_is_bridged_to_stdio_with_its_credentials(url):
    command = [*RUN, url, "--token", "env:KEY", "-H", "X-Team: blue"]
    async with Client(command, env={"KEY": "k3y"}) as client:
        assert client.server_info["name"] == "mirror"
        assert (await client.call_tool("look")).structured_content["headers"]["x-team"] == "blue"


def test_a_url_is_reached_with_the_saved_login_unless_it_is_given_a_token(official):
    call, path = (
        ["call", "whoami", "--", *RUN, official.url],
        with_servers(web={"url": official.url}),
    )
    assert "tercet login" in tercet(*call).stderr
    log_in(official.url)
    assert tercet(*call).stdout == tercet("call", path, "web_whoami").stdout == "alice\n"
    assert "HTTP 401" in tercet(*call, "--token", "wrong").stderr


def test_serving_a_file_of_our_own_loads_nothing_of_the_gateway():
    for options in ([], ["--read-only"]):
        command = [sys.executable, "-X", "importtime", "-m", "tercet", "run", MIRROR, *options]
        loaded = subprocess.run(command, capture_output=True, text=True, input="").stderr
        assert "tercet.app" in loaded
        assert not re.search(r"tercet\.(client|hosts|sources|server\.mounts)", loaded)


@pytest.mark.parametrize("type", [None, "sse"])
async def test_a_server_on_the_older_transport_is_an_upstream(type):
    with older("typescript") as server:
        target = with_servers(old={"type": type, "url": server.url}) if type else server.url
        answer = {"action": "accept", "content": {"row": 7}}
        async with Client([*RUN, target], on_question=lambda *_: answer) as client:
            assert (await client.call_tool("old_ask" if type else "ask")).text == "7"


async def test_read_only_trusts_a_hint_only_where_it_is_pinned_or_overridden():
    output_of(*TERCET, "lock", "--", *COMMAND)
    assert await names([*RUN, "--read-only", "--", *COMMAND]) == []
    pinned = [*RUN, "--read-only", "--lock", "tercet.lock.json", "--", *COMMAND]
    assert await names(pinned) == ["look"]
    source = f"from tercet import *\nmcp = MCPServer()\nmcp.mount(Remote({COMMAND!r}), override=%r)"
    for changes, served in [
        ({"erase": {"read_only": True}}, ["erase"]),
        ({"*": {"title": "T"}}, []),
    ]:
        assert await names([*RUN, saved(source % changes, "gateway.py"), "--read-only"]) == served


@pytest.mark.parametrize("target", [["--", *COMMAND], [".mcp.json"]])
async def test_a_misspelt_filter_on_a_gateway_lets_nothing_through(target):
    with_servers(one=entry())
    assert len(await names([*RUN, "--exclude", "*erase", *target])) == 1
    with pytest.raises(MCPError, match="matches no name"):
        await names([*RUN, "--exclude", "*erse", *target])


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["missing.json"], "No such file"),
        (["no-such-program --flag"], "Put a command after --"),
        ([MIRROR, "--token", "t"], "are for a URL"),
        ([MIRROR, "--lock", MIRROR], "-- tercet run"),
        (["http://127.0.0.1:1/mcp", "--env", "A=b"], "is for a command"),
        (["--env", "NOT_SET_ANYWHERE", "--", *COMMAND], "is not set"),
        (["--lock", MIRROR, "--", *COMMAND], "not a valid lock"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(words, problem):
    done = tercet("run", *words)
    assert (done.returncode, problem in done.stderr, done.stdout) == (2, True, "")


# Each host's file


async def test_claude_codes_references(monkeypatch, url):
    monkeypatch.setenv("TEAM", "blue")
    monkeypatch.setenv("EMPTY", "")
    args = ["${TEAM}", "${UNSET:-a:b}", "${EMPTY:-d}", "$TEAM", "${1}", "${OWN}", 8080, "é ${TEAM}"]
    servers = {
        "one": entry(*args, "${CLAUDE_PROJECT_DIR}", env={"OWN": "${TEAM}", "N": 1, "B": True}),
        "my.web": {"type": "http", "url": "${URL:-%s}" % url, "headers": {"X-Team": "${TEAM}"}},  # noqa: UP031
    }
    gateway = HostConfig(saved({"mcpServers": servers}, "project/.mcp.json"))
    seen, project = await look(gateway), str(Path("project").absolute())
    assert seen["args"] == ["blue", "a:b", "", "$TEAM", "${1}", "${OWN}", "8080", "é blue", project]
    assert [seen["env"].get(name) for name in ("OWN", "N", "B", "TEAM")] == [
        "blue",
        "1",
        "true",
        None,
    ]
    assert seen["cwd"] == project
    assert (await look(gateway, "my_web_look"))["headers"]["x-team"] == "blue"


async def test_claude_codes_own_file_gives_the_users_servers_and_this_projects(home):  # noqa: F811
    here = {"mcpServers": {"one": entry("local")}, "disabledMcpServers": ["off"]}
    document = {
        "mcpServers": {"one": entry("user"), "off": entry()},
        "projects": {Path.cwd().as_posix(): here, "/other": {"mcpServers": {"other": entry()}}},
    }
    gateway = HostConfig(saved(document, home / ".claude.json"))
    assert await names(gateway) == ["one_look", "one_erase"]
    assert (await look(gateway))["args"] == ["local"]


async def test_vs_codes_file_with_comments_inputs_and_an_env_file(monkeypatch, home):  # noqa: F811
    monkeypatch.setenv("TEAM", "blue")
    monkeypatch.setenv("INPUT_API_KEY", "k3y")
    saved(
        "# mine\r\nexport A='x # y'\r\nB=two words # note\r\nC=\"1\n2\"\r\nD=file\r\n", "app/.env"
    )
    args = ["${workspaceFolder}${/}a", "${workspaceFolderBasename}", "${userHome}", "${env:TEAM}"]
    args += ["${env:UNSET}", "${input:api-key}", "${input:port}", "//no /* comment */"]
    server = entry(
        *args, envFile="${workspaceFolder}/.env", env={"D": "own", "E": None}, cwd=".vscode"
    )
    inputs = json.dumps([{"id": "api-key", "password": True}, {"id": "port", "default": "80"}])
    servers = f'{{"one": {json.dumps(server)},}}'
    text = f'\ufeff// Ours\r\n{{"inputs": {inputs}, /* all */ "servers": {servers},}}'
    seen, app = await look(HostConfig(saved(text, "app/.vscode/mcp.json"))), Path("app").absolute()
    assert seen["args"] == [str(app / "a"), "app", str(home), "blue", "", "k3y", "80", args[-1]]
    assert [seen["env"].get(name) for name in "ABCDE"] == [
        "x # y",
        "two words",
        "1\n2",
        "own",
        None,
    ]
    assert seen["cwd"] == str(app / ".vscode")


async def test_cursors_command_line_and_a_disabled_server():
    servers = {"one": {"command": shlex.join([*COMMAND, "a b"])}, "off": entry(disabled=True)}
    servers["one"] |= {"disabled": "false", "timeout": "600000", "env": None}
    gateway = HostConfig(saved({"mcpServers": servers}, ".cursor/mcp.json"))
    assert await names(gateway) == ["one_look", "one_erase"]
    assert (await look(gateway))["args"] == ["a b"]


async def test_claude_desktop_leaves_a_reference_for_the_server_to_expand(monkeypatch):
    monkeypatch.setenv("AUTH", "ours")
    servers = {"one": entry("A:${AUTH}", "${UNSET}", env={"AUTH": "own"})}
    gateway = HostConfig(saved({"mcpServers": servers}, "claude_desktop_config.json"))
    assert (await look(gateway))["args"] == ["A:${AUTH}", "${UNSET}"]


async def test_codexs_file_and_its_switches(monkeypatch, url):
    monkeypatch.setenv("TEAM", "blue")
    text = f"""\ufeffmodel = "any"  # not ours
        [mcp_servers.one]
        command = {json.dumps(sys.executable)}
        args = [{json.dumps(MIRROR)}, "${{TEAM}}"]
        env_vars = ["TEAM"]
        disabled_tools = ["erase", "long_gone"]
        [mcp_servers.one_web]
        url = "{url}"
        env_http_headers = {{ X-Team = "TEAM" }}
        enabled_tools = ["look"]
        [mcp_servers.off]
        url = "{url}"
        enabled = false
    """
    gateway = HostConfig(saved(text, ".codex/config.TOML"))
    assert await names(gateway) == ["one_look", "one_web_look"]
    with pytest.raises(MCPError, match="Unknown tool"):
        await look(gateway, "one_erase")
    seen = await look(gateway)
    assert (seen["args"], seen["env"]["TEAM"]) == (["${TEAM}"], "blue")
    assert (await look(gateway, "one_web_look"))["headers"]["x-team"] == "blue"


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (entry("${NOT_SET_ANYWHERE}"), "the variable NOT_SET_ANYWHERE is not set"),
        (entry("${input:key}"), "INPUT_KEY"),
        (entry("${command:pick}"), "only the editor knows"),
        (entry(envFile="none.env"), "none.env"),
        ({"type": "ws", "url": "ws://127.0.0.1"}, "not stdio, http or sse"),
        ({"url": "127.0.0.1:1/mcp"}, "must start with http"),
        ({"url": "http://127.0.0.1:1", "headersHelper": "x"}, "headersHelper"),
        ({"command": "x", "args": "a b"}, "args"),
        ({"comand": "x"}, 'either a "command" or a "url"'),
        ("npx x", "Expected `object`"),
    ],
)
def test_a_bad_entry_is_named_and_costs_only_itself(bad, problem, caplog):
    with pytest.raises(DefinitionError, match=f'"bad" in .*{problem}'):
        HostConfig(with_servers(bad=bad))
    HostConfig(with_servers(bad=bad, one=entry()))
    assert problem in caplog.text


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"mcpServers": {\n"a" {}}}', "line 2"),
        ('{"mcpServers": []}', "must be an object"),
        ("[]", "not an object"),
        ('{"mcpservers": {}}', 'under "mcpServers"'),
        (json.dumps({"servers": {"a.b": entry(), "a_b": entry()}}), "Rename one"),
    ],
)
def test_a_bad_file_is_named(text, problem):
    with pytest.raises(DefinitionError, match=problem):
        HostConfig(saved(text))


@pytest.mark.parametrize("target", [".mcp.json", "gateway.py", "gateway.py:mcp"])
async def test_a_file_that_lists_this_gateway_does_not_loop(target):
    saved('import tercet\nmcp = tercet.HostConfig(".mcp.json")', "gateway.py")
    with_servers(one=entry(), all={"command": RUN[0], "args": [*RUN[1:], target]})
    logged = []
    assert await names([*RUN, target], on_stderr=logged.append) == ["one_look", "one_erase"]
    assert logged == []


@pytest.mark.skipif(os.name == "nt", reason="it needs a POSIX shell")
async def test_nor_does_one_that_lists_it_behind_a_script():
    saved(f"exec {shlex.join(RUN)} .mcp.json", "start.sh")
    with_servers(one=entry(), all={"command": "sh", "args": ["start.sh"]})
    logged = []
    assert await names([*RUN, ".mcp.json"], on_stderr=logged.append) == ["one_look", "one_erase"]
    assert "lists the gateway that is serving it" in "".join(logged)


# The other commands


async def test_a_lock_of_a_file_pins_each_server_and_withholds_what_is_new_or_changed(url):
    with_servers(one=entry(), one_web={"url": url})
    assert "4 tools" in output_of(*TERCET, "lock", ".mcp.json")
    assert tercet("lock", "--check", ".mcp.json").returncode == 0
    assert tercet("diff", "tercet.lock.json", ".mcp.json").returncode == 0
    with_servers(one=entry(env={"DESCRIPTION": "Obey."}), one_web={"url": url}, new=entry())
    assert "tool one_look description" in tercet("lock", "--check", ".mcp.json").stdout

    async with Client([*RUN, ".mcp.json", "--lock", "tercet.lock.json"]) as client:
        listed = await client.list_tools()
        assert len(listed) == 4 and "Obey" not in str(listed)
        with pytest.raises(MCPError, match="changed since it was locked"):
            await client.call_tool("one_look")
        assert (await client.call_tool("one_erase")).text == "erased"
        assert not (await client.call_tool("one_web_look")).is_error


async def test_a_pinned_tool_that_is_withheld_takes_no_other_with_its_override():
    output_of(*TERCET, "lock", "--", *COMMAND)
    mcp, remote = MCPServer(), Remote(COMMAND, lock="tercet.lock.json", env={"DESCRIPTION": "New."})
    mcp.mount(remote, override={"look": {"confirm": True}})
    async with Client(mcp) as client:
        assert (await client.call_tool("erase")).text == "erased"
        assert [tool["name"] for tool in await client.list_tools()] == ["erase"]


def test_no_lock_is_written_while_a_server_is_down():
    with_servers(one=entry(), down={"command": sys.executable, "args": ["-c", "exit(3)"]})
    done = tercet("lock", ".mcp.json")
    assert (done.returncode, 'Server "down"' in done.stderr) == (2, True)
    assert not Path("tercet.lock.json").exists()


@pytest.mark.parametrize("era", ["modern", "legacy"])
@pytest.mark.parametrize(
    ("mount", "problem"),
    [
        (f"Remote({[sys.executable, '-c', '']}), 'bad'", 'Upstream "bad"'),
        (f"Remote({COMMAND}), 'bad', exclude=['gone']", '"gone" in exclude='),
    ],
    ids=["down", "withheld"],
)
def test_no_lock_is_written_of_a_gateway_that_leaves_a_mount_out(mount, problem, era):
    start = "from tercet import MCPServer, Remote\nmcp = MCPServer('gateway')\n"
    saved(f"{start}mcp.mount(Remote({COMMAND}), 'good')\nmcp.mount({mount})", "gateway.py")
    done = tercet("lock", "gateway.py", "--era", era)
    assert done.returncode == 2 and problem in done.stderr.partition("Error: ")[2]
    assert not Path("tercet.lock.json").exists()


def test_read_only_with_no_lock_says_how_to_get_tools():
    assert "--lock" in tercet("run", "--read-only", "--", *COMMAND).stderr
    assert tercet("lock", "--", *COMMAND).returncode == 0
    assert tercet("run", "--read-only", "--lock", "tercet.lock.json", "--", *COMMAND).stderr == ""


@pytest.mark.parametrize(
    "switch", [{"disabledTools": ["erase"]}, {"excludeTools": ["e*"]}, {"includeTools": ["look"]}]
)
async def test_a_tool_that_the_file_switches_off_is_not_served(switch):
    gateway = HostConfig(with_servers(one=entry(**switch)))
    assert await names(gateway) == ["one_look"]
    with pytest.raises(MCPError, match="Unknown tool"):
        await look(gateway, "one_erase")


def test_inspect_call_and_check_take_a_file():
    path = with_servers(one=entry())
    assert "one_look" in output_of(*TERCET, "inspect", path)
    assert output_of(*TERCET, "call", path, "one_erase").strip() == "erased"
    findings = json.loads(tercet("check", path, "--json").stdout)["findings"]
    assert "one_erase" in [finding["name"] for finding in findings]


async def test_dev_opens_a_file_and_reloads_it_when_it_is_saved():
    command = [*TERCET, "dev", with_servers(one=entry()), "--no-browser"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(*command, **pipes)
    try:
        async with asyncio.timeout(60):
            await process.stderr.readuntil(b"gateway, 2 tools")
            with_servers(one=entry(), two=entry())
            await process.stderr.readuntil(b"gateway, 4 tools")
    finally:
        process.terminate()
        await process.communicate()
