"""Everything crosses a gateway, between any two eras and over both transports."""

import asyncio

import pytest

from tercet import Client, MCPError, Remote
from tests import wire
from tests.gateway.support import SHOP, SHOP_FILE, about, agree, gateway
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
