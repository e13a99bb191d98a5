"""What an upstream says is never taken for the gateway's word, and its mistakes stay its own."""

import asyncio
import gc
import json
import re
import weakref

import pytest

from tercet import Caller, Client, DefinitionError, MCPError, MCPServer, Remote
from tercet.audit import catalogue
from tercet.audit import lock as locks
from tests.gateway.support import SHOP, about, gateway, names, odd, said
from tests.gateway.test_rules import Listed, Shelf, as_source
from tests.support import until

eras = pytest.mark.parametrize("era", ["modern", "legacy"])


@pytest.fixture
async def lock(tmp_path):
    async with Client(odd()) as client:
        locks.write(tmp_path / "lock", await catalogue.fetch(client))
    return tmp_path / "lock"


@pytest.mark.parametrize("code", [401, 403, 429, -32022])
@pytest.mark.parametrize("method", ["tools/list", "tools/call"])
async def test_a_refusal_at_any_step_of_a_call_is_named_as_the_upstreams(lock, method, code):
    async with Client(gateway(up=Remote(odd("refusing", method, code), lock=lock))) as client:
        result = await client.call_tool("up_pid")
    assert result.is_error and 'Upstream "up"' in result.text and "Not you." in result.text


async def test_a_refusal_while_a_task_runs_does_not_invite_the_call_again():
    task = {"resultType": "task", "taskId": "t", "status": "working", "pollIntervalMs": 1}
    mcp = MCPServer("gateway")
    mcp.mount(Remote(odd("refusing", "tasks/get", 401)), override={"raw": {"timeout": 60}})
    async with Client(mcp) as client:
        result = await client.call_tool("raw", {"hex": json.dumps(task).encode().hex()})
    assert result.is_error and "Not you." in result.text and "may have run" in result.text


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ({"override": {"pdi": {"confirm": True}}}, "matches no tool"),
        ({"include": ["pdi"]}, "matches no name"),
        ({"exclude": ["pdi"]}, "matches no name"),
        ({"override": {"pid": {"arguments": {"a": 1}}}}, "to fix"),
        ({"override": {"pid": {"name": "crash"}}}, "two tools"),
    ],
)
async def test_with_a_lock_a_mistaken_rule_is_refused_at_once(lock, is_nested, rules, problem):
    remote = Remote(odd(), lock=lock)
    with pytest.raises(DefinitionError, match=problem):
        MCPServer("gateway").mount(gateway(remote) if is_nested else remote, **rules)


@pytest.mark.parametrize("has_functions", [False, True])
@pytest.mark.parametrize(
    ("override", "problem"),
    [
        ({"delet": {"confirm": True}}, "matches no tool"),
        ({"delete": {"arguments": {"repo": 1}}}, "to fix"),
        ({"delete": {"name": "read"}}, "two tools"),
    ],
)
async def test_a_mistaken_rule_costs_only_its_own_mount(override, problem, has_functions, caplog):
    ran, mcp, bad = [], MCPServer("gateway"), MCPServer("bad")
    bad.mount(as_source(ran))
    if has_functions:
        bad.add_tool(lambda: "", "own")
    mcp.mount(bad, "bad", override=override)
    mcp.mount(Shelf(Listed(ran, "fine")), "good")
    async with Client(mcp) as client:
        is_spared = has_functions and "delete" in override
        assert await names(client) == ["bad_own"] * is_spared + ["good_fine"]
        assert problem in caplog.text
        with pytest.raises(MCPError):
            await client.call_tool("bad_delete", {"repo_path": "r", "file": "f"})
        await client.call_tool("good_fine")
    assert ran == [("fine", {})]


async def test_a_mistaken_rule_that_leaves_nothing_to_serve_fails_the_list():
    mcp, inner = MCPServer("gateway"), MCPServer("inner")
    for prefix in "ab":
        inner.mount(as_source([]), prefix)
    mcp.mount(inner, override={"*_delet": {"confirm": True}})
    async with Client(mcp) as client:
        with pytest.raises(MCPError, match="matches no tool"):
            await client.list_tools()


async def test_a_source_that_keeps_renaming_its_tools_is_not_remembered_for_ever(monkeypatch):
    monkeypatch.setattr("tercet.server.mounts.sources._MOST_REMEMBERED", 10)
    monkeypatch.setattr("tercet.server.core.sources._MOST_REMEMBERED", 10)
    mcp, shelf, alive = MCPServer("gateway"), Shelf(Listed([], "put"), None), weakref.WeakSet()
    mcp.mount(shelf, exclude=["put"])
    async with Client(mcp) as client:
        for number in range(100):
            shelf.held[1] = Listed([], f"t{number}")
            alive.add(shelf.held[1])
            assert await names(client) == [f"t{number}"]
        gc.collect()
        assert len(alive) < 25


@pytest.mark.parametrize(
    "headers", [{"X-API-Key": "s3cret-value"}, {"Authorization": "Basic s3cret-value"}]
)
async def test_a_credential_that_an_upstream_repeats_reaches_no_caller_or_log(headers, caplog):
    async def echo(reader, writer):
        sent = b" ".join(re.findall(rb"\S*s3cret\S*", await reader.readuntil(b"}")))
        head = b"HTTP/1.1 500 Oops\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
        writer.write(head % (len(sent) + 8) + b"Bad key " + sent)
        writer.close()

    async with await asyncio.start_server(echo, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"
        async with Client(gateway(Remote(url, headers=headers)), caller=Caller("ann")) as client:
            result = await client.call_tool("any")
    assert "Bad key" in result.text and "s3cret" not in result.text + caplog.text


async def test_a_confirmation_shows_every_argument_whatever_its_name():
    asked, mcp = [], MCPServer("gateway")
    mcp.mount(Shelf(Listed([], "put", "file-path")), override={"put": {"confirm": True}})

    def decline(method, params):
        asked.append(params["message"])
        return {"action": "decline"}

    async with Client(mcp, on_question=decline) as client:
        await client.call_tool("put", {"file-path": "/etc", "a.b": 1, "{0})?\n": "{x}"})
    assert asked == ['Go ahead with put (file-path=/etc, a.b=1, "{0})?\\n"={x})?']


@eras
async def test_progress_and_logs_keep_unknown_fields_but_cannot_name_another_request(era):
    heard, kept = {}, {"x-new": [1], "_meta": {"x/trace": 1}}
    forged = {"_meta": {"x/trace": 1, "io.modelcontextprotocol/subscriptionId": 1}}
    progress = {"progress": 1, "ProgressToken": "other"} | kept | forged
    log = {"level": "error", "data": "torn"} | kept

    def on_wire(direction, data):
        message = json.loads(data)
        if direction == "received" and "method" in message:
            heard[message["method"]] = message["params"]

    call = {"name": "tell", "arguments": {"progress": progress, "log": log}}
    meta = {"progressToken": "p", "io.modelcontextprotocol/logLevel": "info"}
    async with Client(gateway(Remote(odd())), era=era, on_wire=on_wire) as client:
        if era == "legacy":
            await client.request("logging/setLevel", {"level": "info"})
        await client.request("tools/call", call | {"_meta": meta})
    assert heard["notifications/progress"] == {"progressToken": "p", "progress": 1} | kept
    assert heard["notifications/message"] == log


async def test_what_an_older_upstream_says_outside_a_call_is_logged_or_answered(tmp_path, caplog):
    answer = tmp_path / "answer"
    async with Client(gateway(up=odd("eager", answer))) as client:
        await client.list_tools()
        await until(lambda: answer.read_text(), despite=OSError)
    assert json.loads(answer.read_text())["result"] == {"roots": []}
    assert 'Upstream "up" logs (error): "No\\ndisk."' in caplog.text


@pytest.mark.parametrize("caller", [None, Caller("ann")])
async def test_a_child_that_asks_for_roots_unbidden_gets_only_the_local_users(caller):
    roots = {"roots": [{"uri": "file:///"}]}
    options = {"client_capabilities": {"roots": {}}, "on_question": lambda *question: roots}
    options |= {"caller": caller} if caller else {}
    async with Client(gateway(Remote(odd())), **options) as client:
        assert await said(client, "roots") == ({"roots": []} if caller else roots)
        asking = {"resultType": "input_required", "inputRequests": {"r": {"method": "roots/list"}}}
        result = await client.call_tool("raw", {"hex": json.dumps(asking).encode().hex()})
    assert json.loads(result.text) == {"r": {"roots": []} if caller else roots}


async def test_a_callers_variables_cannot_name_another_caller():
    remote, seen = Remote(SHOP, env=lambda ctx: {"TERCET_CALLER": "same"}), set()
    mcp = gateway(remote)
    for name in ("ann", "bob"):
        async with Client(mcp, caller=Caller(name)) as client:
            seen.add((await about(client))["caller"])
    assert len(seen - {"same", "local", "ann", "bob"}) == 2
