"""A call through a caller is the direct call."""

import asyncio
import json
import uuid
from pathlib import Path

import httpx2
import pytest

from tercet import Client, MCPError, MCPServer, Remote, ResultPages, ToolSearch
from tests import wire
from tests.paging.support import pages_from, rebuilt
from tests.search.support import OWN, Described, listed, search, searched, through
from tests.support import EXAMPLES, TERCET, serving, until

BANK = Path(__file__).with_name("bank.py")


@pytest.fixture(scope="module")
def served():
    with serving(BANK, "--dev") as server:
        yield server


@pytest.fixture(params=["stdio-modern", "stdio-legacy", "http-modern", "http-legacy"])
def connect(request, served):
    transport, era = request.param.split("-")
    target = served.url if transport == "http" else [*TERCET, "run", str(BANK)]
    return lambda **options: Client(target, era=era, **options)


async def history(client):
    return (await client.call_tool("history")).structured_content


async def test_everything_about_a_call_is_as_in_a_direct_call(connect):
    heard = []

    def answer(method, params):
        heard.append(params["message"])
        fields = params["requestedSchema"]["properties"]
        return {"action": "accept", "content": {k: k == "confirm" or "Ann" for k in fields}}

    def on_wire(direction, data):
        if b"notifications/message" in data:
            heard.append(json.loads(data)["params"]["data"])

    async def story(call):
        key = str(uuid.uuid4())
        paying = ("send_money", {"amount": "5", "idempotency_key": key})
        calls = [("get_balance", {"account": 1}), ("get_balance", {"acount": 1}), paying, paying]
        calls += [("open_account", {}), ("add_interest", {}), ("count_cash", {})]
        heard.clear()
        watching = {"on_progress": lambda *p: heard.append(p), "on_task": lambda t: tasks.add(call)}
        results = [(await call(*each, **watching)).raw for each in calls]
        told = json.dumps([results, heard, await history(client)])
        return json.loads(told.replace(key, "key"))

    tasks = set()
    async with connect(on_question=answer, on_wire=on_wire) as client:
        await history(client)
        direct = await story(client.call_tool)
        assert await story(lambda *call, **options: through(client, *call, **options)) == direct
        assert len(tasks) == (2 if client.protocol_version == wire.MODERN else 0)
    assert direct[2]["effects"] == ["sent 5", "began", "opened for Ann", "interest"]
    assert direct[1][:3] == ["Send 5?", "In whose name?", "Open it for Ann?"]
    assert [1, 2, "Coins"] in direct[1]


async def test_a_no_runs_nothing_and_a_key_is_shared_with_direct_calls(connect):
    answers = ["decline", "accept"]

    def answer(method, params):
        return {"action": answers.pop(0), "content": {"confirm": True}}

    arguments = {"amount": 9, "idempotency_key": str(uuid.uuid4())}
    async with connect(on_question=answer) as client:
        await history(client)
        assert "said no" in (await through(client, "send_money", arguments)).text
        assert (await history(client))["effects"] == []
        assert (await through(client, "send_money", arguments)).text == "Sent 9."
        assert (await client.call_tool("send_money", arguments)).text == "Sent 9."
        assert (await history(client))["effects"] == ["sent 9"]


async def test_cancelling_reaches_the_tool(connect):
    async def was_cancelled():
        return "cancelled" in (await history(client))["effects"]

    async with connect() as client:
        began = asyncio.Event()
        waiting = through(client, "wait_in_line", on_progress=lambda *p: began.set())
        call = asyncio.create_task(waiting)
        await began.wait()
        call.cancel()
        await until(was_cancelled)


async def test_a_caller_refuses_what_the_host_must_see_by_name(connect):
    async with connect() as client:
        await history(client)
        assert await listed(client) == [*OWN, "history", "close_bank"]
        for name in ("close_bank", "history"):
            refused = await through(client, name)
            assert refused.is_error and "call it by its name" in refused.text
        for name in ("add_interest", "open_account"):
            refused = await through(client, name, caller="call_read_only_tool")
            assert refused.is_error and refused.text.endswith("read-only. Use call_tool.")
        with pytest.raises(MCPError, match=r"through this\. Call it by its name"):
            await through(client, "call_tool", {"name": "add_interest"}, "call_read_only_tool")
        assert (await history(client))["effects"] == []
        found = await through(client, "find_branch", {"region": "Uri"}, "call_read_only_tool")
        assert found.text == "In Uri."


async def test_logs_reach_the_client_and_the_call_log_names_the_tool(served):
    level = {"io.modelcontextprotocol/logLevel": "info"}
    message = wire.call("call_read_only_tool", {"name": "count_cash"}, **level)
    async with httpx2.AsyncClient() as http:
        before = len(served.log)
        response = await http.post(served.url, json=message, headers=wire.headers(message))
    assert '"data":"Counting"' in response.text and "Counted." in response.text
    await until(lambda: '"name":"count_cash","outcome":"ok"' in served.log[before:])


async def test_a_missing_scope_hides_a_tool_and_answers_403(tmp_path):
    with serving(BANK, "--store", f"sqlite:///{tmp_path}/db", env={"WITH_KEYS": "1"}) as server:
        async with Client(server.url, token="auditor-key-0123456789abcdef") as client:
            assert await search(client, "ledger") == ["read_ledger"]
            assert (await through(client, "read_ledger")).text == "All is well."
        async with Client(server.url, token="teller-key-0123456789abcdef") as client:
            assert await search(client, "ledger") == await search(client, "read_ledger") == []
        answers = []
        async with httpx2.AsyncClient() as http:
            for name in ("read_ledger", *OWN[1:]):
                message = wire.call(name, {"name": "read_ledger"}, id=1)
                headers = wire.headers(message, authorization="Bearer teller-key-0123456789abcdef")
                reply = await http.post(server.url, json=message, headers=headers)
                answers.append((reply.status_code, reply.headers["www-authenticate"], reply.text))
    assert len(set(answers)) == 1 and answers[0][0] == 403 and 'scope="audit"' in answers[0][1]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (b'{"name":"echo","arguments":{"n":0.12345678901234567890123}}', "4567890123}"),
        (b'{"name":"echo","arguments":"{\\"n\\":1}"}', 'echo got {"n":1}'),
        (b'{"name":"echo","arguments":null}', "echo got {}"),
        (b'{"name":"echo"}', "echo got {}"),
    ],
)
async def test_arguments_arrive_as_they_were_meant(arguments, said):
    message = json.dumps(wire.call("call_tool", {"x": 0})).encode().replace(b'{"x": 0}', arguments)
    async with wire.connected(searched({"echo": ""})) as connection:
        assert wire.text(await connection.ask(message)).endswith(said)


@pytest.mark.parametrize(
    ("tool", "arguments", "named"),
    [
        ("call_tool", None, "name"),
        ("call_tool", {"name": "echo", "n": 1}, "n"),
        ("call_tool", {"name": "echo", "arguments": [1]}, "arguments"),
        ("search_tools", None, "query"),
        ("search_tools", {"query": "echo", "limit": 0}, "limit"),
        ("search_tools", {"query": "echo " * 3000}, "query"),
    ],
)
async def test_bad_arguments_are_the_models_to_mend(tool, arguments, named):
    echo = Described("echo")
    async with wire.connected(searched([echo])) as connection:
        message = wire.request("tools/call", {"name": tool, "arguments": arguments})
        reply = await connection.ask(message)
    assert reply["result"]["isError"] and named in wire.text(reply) and echo.runs == 0


async def test_a_large_result_is_paged_and_the_reader_stays_listed():
    mcp = MCPServer("rows", extensions=[ToolSearch(), ResultPages(500)])
    mcp.tool(lambda: {"rows": [*range(2000)]}, name="rows", read_only=True)
    async with Client(mcp) as client:
        assert await listed(client) == [*OWN, "read_result_page"]
        first = await through(client, "rows", caller="call_read_only_tool")
        assert rebuilt(await pages_from(client, first.raw))[0] == {"rows": [*range(2000)]}
        following = first.structured_content["_page"]["next"]
        second = await through(client, "read_result_page", following, "call_read_only_tool")
        assert second.structured_content["_page"]["number"] == 2


async def test_another_servers_hint_is_only_a_claim():
    mcp = MCPServer("gateway", extensions=[ToolSearch()])
    upstream = [*TERCET, "run", str(EXAMPLES / "pages.py")]
    mcp.mount(Remote(upstream), "claimed")
    mcp.mount(Remote(upstream), "vouched", override={"list_orders": {"read_only": True}})
    async with Client(mcp) as client:
        assert {*await search(client, "orders")} == {"claimed_list_orders", "vouched_list_orders"}
        assert (await through(client, "claimed_list_orders", caller=OWN[1])).is_error
        assert not (await through(client, "claimed_list_orders")).is_error
        assert not (await through(client, "vouched_list_orders", caller=OWN[1])).is_error
