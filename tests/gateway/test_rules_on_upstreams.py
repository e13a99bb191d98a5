"""A mount's rules around a real upstream's questions, tasks, completions and updates."""

import asyncio
import uuid

import pytest

from tercet import Caller, Client, MCPError, MCPServer, Remote
from tests.gateway.support import SHOP, agree, names
from tests.support import until

eras = pytest.mark.parametrize("era", ["modern", "legacy"])


def ruled(is_nested=False, **rules):
    mcp, upstream = MCPServer("gateway"), Remote(SHOP)
    if is_nested:
        upstream, remote = MCPServer("inner"), upstream
        upstream.mount(remote)
    mcp.mount(upstream, "shop", **rules)
    return mcp


@eras
@pytest.mark.parametrize("is_nested", [False, True])
async def test_our_question_comes_once_before_the_upstreams_own_and_a_retry_asks_neither(
    era, is_nested
):
    asked, key = [], {"idempotency_key": str(uuid.uuid4())}

    def answer(method, params):
        asked.append(params["message"])
        return agree(method, params)

    changes = {"name": "buy", "arguments": {"item": "tea"}, "confirm": "Buy {item}?"}
    mcp = ruled(is_nested, override={"order": changes | {"idempotency_key": True, "timeout": 60}})
    async with Client(mcp, era=era, on_question=answer) as client:
        first = await client.call_tool("shop_buy", key)
        questions = list(asked)
        second = await client.call_tool("shop_buy", key)
        assert "shop_order" not in await names(client)
    assert not first.is_error and "tea" in first.text and second.text == first.text
    assert asked == questions and asked.index("Buy tea?") == 0 and len(set(asked)) == len(asked) > 1


async def test_a_timeout_cancels_the_upstreams_call(tmp_path):
    mark = tmp_path / "mark"
    async with Client(ruled(override={"wait": {"timeout": 1}})) as client:
        await client.list_tools()
        assert "did not finish" in (await client.call_tool("shop_wait", {"mark": str(mark)})).text
        await until(lambda: mark.read_text() == "cancelled", despite=OSError)


@eras
async def test_a_confirmed_tool_may_become_a_task_upstream(era):
    mcp = ruled(override={"ship": {"confirm": True}})
    async with Client(mcp, era=era, on_question=agree) as client:
        assert not (await client.call_tool("shop_ship")).is_error


@pytest.mark.parametrize("is_nested", [False, True])
async def test_completions_and_updates_cross_for_a_caller_who_holds_the_scopes(is_nested):
    mcp, uri = ruled(is_nested, override={"*": {"scopes": ["shop"]}}), "shop://stock/tea"
    async with Client(mcp, caller=Caller("bob")) as guest:
        assert await guest.complete("shop_pitch", "item", "") == []
        with pytest.raises(MCPError, match="scope shop"):
            await guest.read_resource(uri)
    async with (
        Client(mcp, caller=Caller("ann", ["shop"])) as client,
        client.listen([uri]) as events,
    ):
        assert await client.complete("shop_pitch", "item", "") != []
        await client.call_tool("shop_restock", {"uri": uri})
        assert (await asyncio.wait_for(anext(events), 30))["params"]["uri"] == uri
