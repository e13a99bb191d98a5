"""What a handler makes from a scoped resource stays behind that scope."""

import asyncio

import pytest

from tercet import Cache, Caller, Client, Context, Limits, MCPError, MCPServer

ADMIN, PLAIN = Caller("ann", ["admin"]), Caller("ann")


@pytest.fixture
def mcp():
    mcp = MCPServer("test", limits=Limits(calls_per_caller=3))
    mcp.resource("vault://secret", name="secret", scopes=["admin"])(lambda: "hunter2")

    async def peek(ctx: Context) -> str:
        return (await ctx.read_resource("vault://secret"))[0].content

    mcp.tool(peek, name="keyed", idempotency_key=True)
    mcp.tool(peek, name="job", task=True)
    mcp.resource("vault://wrapped", cache=Cache(60, public=True))(peek)

    @mcp.tool(task=True)
    async def forever() -> None:
        await asyncio.Event().wait()

    return mcp


async def test_a_recorded_result_is_not_replayed_to_a_token_without_the_scope(mcp):
    async with Client(mcp, caller=ADMIN) as admin, Client(mcp, caller=PLAIN) as plain:
        assert (await admin.call_tool("keyed", {"idempotency_key": "k"})).text == "hunter2"
        with pytest.raises(MCPError, match="scope admin"):
            await plain.call_tool("keyed", {"idempotency_key": "k"})
        assert (await admin.call_tool("keyed", {"idempotency_key": "k"})).text == "hunter2"


async def test_nor_is_a_tasks_result(mcp):
    seen = []
    async with Client(mcp, caller=ADMIN) as admin, Client(mcp, caller=PLAIN) as plain:
        assert (await admin.call_tool("job", on_task=seen.append)).text == "hunter2"
        with pytest.raises(MCPError, match="scope admin"):
            await plain.request("tasks/get", {"taskId": seen[0]["taskId"]})


async def test_a_keyed_call_that_stopped_for_a_scope_says_how_to_go_on(mcp):
    async with Client(mcp, caller=ADMIN) as admin, Client(mcp, caller=PLAIN) as plain:
        with pytest.raises(MCPError, match="scope admin"):
            await plain.call_tool("keyed", {"idempotency_key": "k"})
        retried = await admin.call_tool("keyed", {"idempotency_key": "k"})
        assert retried.is_error and "new call" in retried.text


async def test_a_public_resource_that_read_a_scoped_one_is_private(mcp):
    async with Client(mcp, caller=ADMIN) as admin:
        result = await admin.request("resources/read", {"uri": "vault://wrapped"})
    assert (result["ttlMs"], result["cacheScope"]) == (60_000, "private")


async def test_a_caller_whose_tasks_fill_its_share_can_still_cancel_one(mcp):
    async with Client(mcp, caller=PLAIN) as client:
        tasks = [await client.request("tools/call", {"name": "forever"}) for _ in range(3)]
        with pytest.raises(MCPError, match="calls in flight"):
            await client.request("tools/call", {"name": "forever"})
        await client.request("tasks/cancel", {"taskId": tasks[0]["taskId"]})
        task = await client.request("tasks/get", {"taskId": tasks[0]["taskId"]})
    assert task["status"] == "cancelled"
