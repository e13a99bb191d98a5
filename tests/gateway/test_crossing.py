"""Everything crosses a gateway, between any two eras and over both transports."""

import asyncio
import json

import pytest

from tercet import Client, Context, MCPError, MCPServer, Remote
from tests import wire
from tests.gateway.support import SHOP, SHOP_FILE, about, agree, gateway, names, odd, said
from tests.support import serving, until


@pytest.fixture(scope="module", params=["modern", "legacy"])
def upstream_era(request):
    return request.param


@pytest.fixture(scope="module", params=["stdio", "http"])
def shop(request, upstream_era):
    """Makes a gateway with the shop under a prefix."""
    env = {"ERA": upstream_era}
    if request.param == "stdio":
        yield lambda: gateway(shop=Remote(SHOP, env=env))
    else:
        with serving(SHOP_FILE, env=env) as server:
            yield lambda: gateway(shop=Remote(server.url))


both_eras = pytest.mark.parametrize("era", ["modern", "legacy"])


@both_eras
async def test_lists_calls_reads_completions_and_errors_cross(shop, era):
    async with Client(shop(), era=era) as client:
        assert client.instructions == "Sell things."
        tools = {tool["name"]: tool for tool in await client.list_tools()}
        assert tools["shop_echo"]["annotations"] == {"readOnlyHint": True}
        assert (await client.call_tool("shop_echo", {"text": "é\n"})).text == "é\n"
        assert [each["uri"] for each in await client.list_resources()] == ["shop://hours"]
        assert len(await client.list_resource_templates()) == 1
        assert (await client.read_resource("shop://hours"))[0]["text"] == "9 to 5"
        assert (await client.read_resource("shop://stock/hat"))[0]["text"] == "3 of hat"
        prompt = await client.get_prompt("shop_pitch", {"item": "hat"})
        assert prompt["messages"][0]["content"]["text"] == "Sell hat."
        for ref in ("shop_pitch", "shop://stock/{item}"):
            assert await client.complete(ref, "item", "h") == ["hat", "ham"]

        failed = await client.call_tool("shop_fail")
        assert (failed.is_error, failed.text) == (True, "Sold out.")
        with pytest.raises(MCPError) as caught:
            await client.call_tool("shop_fail", {"code": 1234})
        assert caught.value.to_wire() == {"code": 1234, "message": "No stock.", "data": {"left": 0}}
        with pytest.raises(MCPError, match="No such item") as caught:
            await client.read_resource("shop://stock/unicorn")
        assert caught.value.code == (-32602 if era == "modern" else -32002)


@both_eras
async def test_questions_and_tasks_cross_and_the_tool_runs_once(shop, era, upstream_era):
    states = []
    async with Client(shop(), era=era, on_question=agree) as client:
        before = len((await about(client, "shop_about"))["basket"])
        orders = [client.call_tool("shop_order", {"item": item}) for item in ("hat", "ham")]
        assert [each.text for each in await asyncio.gather(*orders)] == ["big hat", "big ham"]
        assert sorted((await about(client, "shop_about"))["basket"][before:]) == ["ham", "hat"]
        assert (await client.read_resource("shop://stock/secret"))[0]["text"] == "3 of secret"
        assert (await client.call_tool("shop_ship", on_task=states.append)).text == "shipped"
    assert bool(states) == (era == upstream_era == "modern")


@both_eras
async def test_progress_and_logs_come_before_the_result_at_the_clients_level(shop, era):
    async with wire.connected(shop()) as link:
        level = {"io.modelcontextprotocol/logLevel": "info"}
        call = wire.call("shop_pack", progressToken="mine", **level)
        if era == "legacy":
            await link.ask(wire.initialize())
            call["params"]["_meta"] = {"progressToken": "mine"}
        link.send(call)
        heard = [(await link.next())["params"] for _ in range(3)]
        assert wire.text(await link.next()) == "packed"
    assert heard == [
        {"progressToken": "mine", "progress": 1, "total": 2, "message": "box 1"},
        {"progressToken": "mine", "progress": 2, "total": 2, "message": "box 2"},
        {"level": "error", "data": {"torn": 1}},
    ]


@both_eras
async def test_cancelling_a_call_or_a_task_stops_it_upstream(shop, era, tmp_path):
    async with Client(shop(), era=era) as client:
        for tool in ("wait", "ship"):
            mark = tmp_path / tool
            call = asyncio.ensure_future(client.call_tool(f"shop_{tool}", {"mark": str(mark)}))
            await until(mark.exists)
            await asyncio.sleep(0.2)  # a task's id must reach the client before it can be cancelled
            call.cancel()
            await until(lambda mark=mark: mark.read_text() == "cancelled")


@both_eras
async def test_updates_and_list_changes_cross(shop, era):
    uri = "shop://stock/hat"
    async with Client(shop(), era=era) as client, asyncio.timeout(60):
        async with client.listen([uri]) as events:
            await client.call_tool("shop_restock", {"uri": "shop://stock/ham"})
            await client.call_tool("shop_restock", {"uri": uri})
            assert (await anext(events))["params"]["uri"] == uri
        async with client.listen(lists=True) as events:
            await client.call_tool("shop_change", {"name": era, "description": "New."})
            assert (await anext(events))["method"] == "notifications/tools/list_changed"
        assert (await client.call_tool(f"shop_{era}", {"text": "hi"})).text == "hi"


@both_eras
async def test_unknown_fields_methods_and_capabilities_cross(era):
    async with Client(gateway(odd()), era=era) as client:
        assert client.capabilities["extensions"]["com.example/odd"] == {"level": 2}
        assert (await client.list_tools())[0]["x-new"] == [1]
        sent = {"name": "mirror", "arguments": {"a": 1}, "x-more": 2, "_meta": {"traceparent": "t"}}
        result = await client.request("tools/call", sent | {"Arguments": {"a": 2}})
        assert json.loads(result["content"][0]["text"]) == sent
        assert (result["_meta"]["x/trace"], result["x-new"]) == (1, {"a": None})
        assert (await client.request("odd/mirror", {"b": 2}))["b"] == 2
        assert await client.read_resource("odd://never-listed")
        assert await client.complete("odd://tree/{path:9}", "path", "") == []


async def test_a_result_passes_as_bytes_and_a_slip_in_it_is_mended():
    exact = b'{"content":[ ],"structuredContent":{"z":1.10,"big":123456789012345678901234567890}}'
    slips = {
        b'{"content":[{"type":"text",\r"text":"a"}]}': "a",
        b'{"content":[{"type":"text","text":"\xff\\ud83d"}]}': "\ufffd\ufffd",
        b'{"content":[{"type":"text","text":"\\ud83d"}]}': "\ufffd",
    }
    lines = asyncio.Queue()
    async with gateway(odd()).connect(lines.put_nowait) as send:
        for result in (exact, *slips):
            send(json.dumps(wire.call("raw", {"hex": result.hex()})).encode())
            line = await lines.get()
            assert b"\r" not in line
            assert (
                exact[1:] in line
                if result is exact
                else wire.text(json.loads(line)) == slips[result]
            )


@both_eras
async def test_a_tool_that_runs_only_as_an_older_task_can_be_called(era):
    states = []
    async with Client(gateway(odd()), era=era) as client:
        assert "execution" not in (await client.list_tools())[-1]
        assert (await client.call_tool("job", on_task=states.append)).text == '"result of t1"'
    assert bool(states) == (era == "modern")


async def test_an_older_upstream_is_told_when_the_client_cannot_be_asked():
    async with Client(gateway(odd())) as client:
        assert "elicitation" in (await said(client, "ask"))["message"]


@both_eras
async def test_an_older_upstreams_demand_to_open_a_link_reaches_the_user(era):
    asked = []

    def accept(method, params):
        asked.append(params["url"])
        return {"action": "accept"}

    async with Client(gateway(odd()), era=era, on_question=accept) as client:
        result = await client.call_tool("url")
    assert asked == ["https://example.com"]
    assert result.is_error and "Sign in." in result.text


async def test_among_several_upstreams_an_unlisted_uri_goes_only_to_the_one_that_linked_it():
    async with Client(gateway(shop=SHOP, odd=odd())) as client:
        assert client.instructions == "## shop\n\nSell things."
        with pytest.raises(MCPError, match="not found"):
            await client.read_resource("odd://made")
        await client.call_tool("odd_link")
        pid = str(await said(client, "odd_pid"))
        for uri in ("odd://made", "odd://tree/a/b"):
            assert (await client.read_resource(uri))[0]["text"] == pid
        assert len(await client.list_resource_templates()) == 2


@both_eras
async def test_a_confirmed_and_timed_call_still_asks_and_ends_its_task(era, upstream_era):
    mcp, inner = MCPServer("outer"), MCPServer("inner")
    rules = {"confirm": True, "timeout": 60}
    shop = Remote(SHOP, env={"ERA": upstream_era})
    inner.mount(shop, "b", override={"order": rules, "ship": rules})
    mcp.mount(inner, "a")
    async with Client(mcp, era=era, on_question=agree) as client:
        assert (await client.call_tool("a_b_order", {"item": "hat"})).text == "big hat"
        assert (await client.call_tool("a_b_ship")).text == "shipped"
        assert (await about(client, "a_b_about"))["basket"] == ["hat"]
        assert "a_b_echo" in await names(client)


@both_eras
async def test_a_handler_reads_an_upstreams_resource_and_its_question_reaches_the_user(era):
    mcp = gateway(shop=SHOP)

    @mcp.tool
    def peek(ctx: Context) -> str:
        return ctx.read_resource("shop://stock/secret")[0].content

    async with Client(mcp, era=era, on_question=agree) as client:
        assert (await client.call_tool("peek")).text == "3 of secret"
