"""The real Claude Code, with an empty environment, a scratch home and a scripted model."""

import contextlib
import json
import os
import shlex
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from tests.hosts.conftest import DESK, SERVER, tercet
from tests.hosts.messages_api import MessagesAPI
from tests.support import NODE_MODULES, missing, output_of, program, serving

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the environment and hook are POSIX's")

ERAS = {"modern": "2026-07-28", "legacy": "2025-11-25"}


@pytest.fixture
def claude(home):
    programs = sorted(NODE_MODULES.glob("@anthropic-ai/claude-code-*/claude"))
    executable = programs[0] if programs else missing("Claude Code")

    def converse(calls, *options, env=None):
        with MessagesAPI(calls) as api:
            env = {
                "HOME": str(home),
                "TMPDIR": str(home),
                "PATH": os.defpath,
                "ANTHROPIC_API_KEY": "dummy",
                "ANTHROPIC_BASE_URL": api.url,
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                "ENABLE_TOOL_SEARCH": "false",
            } | (env or {})
            command = [executable, "-p", "go", "--output-format", "json", *options]
            report = json.loads(output_of(*command, env=env, stdin=subprocess.DEVNULL))
        api.refused = [denial["tool_name"] for denial in report["permission_denials"]]
        return api

    return converse


def answering(confirm):
    """Settings under which a hook answers for the user."""
    answer = {"hookEventName": "Elicitation", "action": "accept", "content": {"confirm": confirm}}
    command = f"echo {shlex.quote(json.dumps({'hookSpecificOutput': answer}))}"
    hooks = {"Elicitation": [{"hooks": [{"type": "command", "command": command}]}]}
    return "--settings", json.dumps({"hooks": hooks})


def desk(tool, **arguments):
    return f"mcp__support__{tool}", arguments


@pytest.fixture(params=["stdio", "http"])
def database(request, tmp_path, monkeypatch):
    """The support desk's data, once `tercet install` has set the desk up."""
    path = tmp_path / "desk.db"
    monkeypatch.setenv("SUPPORT_DB", str(path))
    with contextlib.ExitStack() as stack:
        if request.param == "http":
            target, options = stack.enter_context(serving(DESK)).url, []
        else:
            target, options = DESK, ["--env", f"SUPPORT_DB={path}"]
        tercet("install", "claude-code", target, *options)
        yield path, target


def ticket(path, number):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        query = "select status, escalations from tickets where id = ?"
        return connection.execute(query, [number]).fetchone()


@pytest.mark.parametrize("era", ERAS)
def test_the_model_uses_the_support_desk(claude, database, era, tmp_path):
    path, target = database
    env = {"MCP_PROTOCOL_NEGOTIATION": "legacy" if era == "legacy" else "auto"}
    log = tmp_path / "debug.log"
    everything = ("--allowedTools", "mcp__support,mcp__support__close_ticket")
    calls = [
        desk("escalate_ticket", ticket_id=1),
        desk("reply_to_ticket", ticket_id=2, body="Déjà\nvu", idempotency_key="first"),
        desk("reply_to_ticket", ticket_id=99, body="Hello", idempotency_key="second"),
        desk("close_ticket", ticket_id=1),
    ]
    model = claude(calls, *everything, *answering(True), "--debug-file", log, env=env)
    confirmed, (record, failed), error, unattended = model.results
    assert f'"protocolEra":"{era}"' in log.read_text()
    assert confirmed == ("Ticket 1 is escalated to the on-call engineer.", False)
    reply = json.loads(record)
    assert reply.keys() == {"id", "ticket_id", "author", "body", "sent_at"}
    assert (reply["ticket_id"], reply["body"], failed) == (2, "Déjà\nvu", False)
    assert error == ("There is no ticket 99. Look for it with find_tickets.", True)
    assert (unattended[1], model.refused) == (True, ["mcp__support__close_ticket"])
    assert ticket(path, 1) == ("open", 1)

    model = claude([desk("escalate_ticket", ticket_id=2)], *everything, *answering(False), env=env)
    assert ([failed for _, failed in model.results], model.refused) == ([True], [])
    assert ticket(path, 2) == ("open", 0)

    # The command line allows start_draft, so only the generated ask rule can stop it.
    tercet("permissions", target, "--trust", "--deny", "send_draft", "--write")
    calls = [desk("find_tickets"), desk("start_draft", ticket_id=1, text="Hello")]
    model = claude(calls, "--allowedTools", "mcp__support__start_draft", env=env)
    (found, failed), _ = model.results
    assert (failed, json.loads(found)["total"]) == (False, 8)
    assert model.refused == ["mcp__support__start_draft"]
    assert "mcp__support__send_draft" not in model.offered


def test_without_a_rule_or_an_answer_nothing_runs(claude, tmp_path):
    path = tmp_path / "desk.db"
    tercet("install", "claude-code", DESK, "--env", f"SUPPORT_DB={path}")
    calls = [desk("find_tickets"), desk("escalate_ticket", ticket_id=1)]
    model = claude(calls, "--allowedTools", "mcp__support__escalate_ticket")
    assert [failed for _, failed in model.results] == [True, True]
    assert model.refused == ["mcp__support__find_tickets"]
    assert ticket(path, 1) == ("open", 0)


def test_every_scope_is_found_and_a_reference_is_filled_in(claude, server, home, monkeypatch):
    project = Path.cwd()
    git = [program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    output_of(*git, "init")
    output_of(*git, "commit", "--allow-empty", "-m", "Start")
    output_of(*git, "worktree", "add", "../branch")
    Path("../branch/deep").mkdir()
    monkeypatch.chdir("../branch/deep")
    trusted = {str(project): {"hasTrustDialogAccepted": True}}  # for the project's allow rule
    (home / ".claude.json").write_text(json.dumps({"projects": trusted}))
    scopes = ("project", "local", "user")
    for scope in scopes:
        tercet("install", "claude-code", server, "-s", scope, "--name", scope, "-e", "A=${B}")
        tercet("permissions", server, "-s", scope, "--name", scope, "--write")
    calls = [(f"mcp__{scope}__variable", {"name": "A"}) for scope in scopes]
    assert claude(calls, env={"B": "hunter2"}).results == [("hunter2", False)] * 3


def test_a_reference_in_an_argument_is_filled_in(claude, server):
    server.write_text(SERVER + "import sys\nos.environ['GIVEN'] = sys.argv[1]\nmcp.run()")
    tercet("install", "claude-code", "--", sys.executable, server, "--db.password=swordfish")
    calls, env = [("mcp__notes__variable", {"name": "GIVEN"})], {"NOTES_DB_PASSWORD": "other"}
    model = claude(calls, "--allowedTools", "mcp__notes", env=env)
    assert model.results == [("--db.password=other", False)]
