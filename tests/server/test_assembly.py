import asyncio
import sqlite3
import time
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated

import pytest

from tercet import (
    APIKeys,
    Client,
    Context,
    DefinitionError,
    Depends,
    MCPError,
    MCPServer,
    ResourceRef,
    ToolError,
)


def lifespan_of(value, events):
    @asynccontextmanager
    async def lifespan(server):
        events.append(f"{server.name} up")
        yield value
        events.append(f"{server.name} down")

    return lifespan


async def test_overlapping_clients_share_one_run_of_the_lifespan():
    events = []
    mcp = MCPServer("test", lifespan=lifespan_of("pool", events))

    @mcp.tool
    def it(ctx: Context) -> list[str]:
        return [ctx.lifespan, ctx.request_context.lifespan_context]

    async with Client(mcp) as first, Client(mcp):
        assert (await first.call_tool("it")).text == '["pool","pool"]'
    assert events == ["test up", "test down"]


async def test_dependencies_run_once_a_call_and_clean_up_in_reverse():
    mcp, events = MCPServer("test"), []

    async def database(ctx: Context):
        events.append(f"open for {ctx.name}")
        try:
            yield "db"
        except ToolError:
            events.append("roll back")
            raise
        finally:
            events.append("close")

    @contextmanager
    def cursor(db: Annotated[str, Depends(database)]):
        yield f"{db} cursor"
        events.append("release")

    @mcp.tool
    def it(
        fail: bool, db: Annotated[str, Depends(database)], rows: Annotated[str, Depends(cursor)]
    ) -> str:
        if fail:
            raise ToolError("No.")
        return f"{db}, {rows}"

    async with Client(mcp) as client:
        assert list((await client.list_tools())[0]["inputSchema"]["properties"]) == ["fail"]
        assert (await client.call_tool("it", {"fail": False})).text == "db, db cursor"
        assert (await client.call_tool("it", {"fail": True})).text == "No."
    assert events == ["open for it", "release", "close", "open for it", "roll back", "close"]


async def test_a_sync_dependency_shares_the_thread_of_its_handler():
    mcp = MCPServer("test")

    def connect():
        connection = sqlite3.connect(":memory:")
        yield connection
        connection.close()

    def in_thread(db: Annotated[sqlite3.Connection, Depends(connect)]) -> int:
        return db.execute("select 7").fetchone()[0]

    async def on_loop(db: Annotated[sqlite3.Connection, Depends(connect)]) -> int:
        return in_thread(db)

    mcp.tool(in_thread), mcp.tool(on_loop)
    async with Client(mcp) as client:
        calls = [client.call_tool(name) for name in ["in_thread", "on_loop"] * 20]
        assert {result.text for result in await asyncio.gather(*calls)} == {"7"}


async def test_a_dependency_cannot_turn_a_failure_into_a_success():
    mcp = MCPServer("test")

    def forgiving():
        with pytest.raises(ValueError):
            yield

    @mcp.tool
    def it(_: Annotated[None, Depends(forgiving)]):
        raise ValueError

    async with Client(mcp) as client:
        assert (await client.call_tool("it")).is_error


def test_a_dependency_with_a_parameter_that_nothing_supplies_is_refused():
    def needy(url: str): ...

    def it(db: Annotated[str, Depends(needy)]): ...

    with pytest.raises(DefinitionError, match='"needy": nothing supplies its parameter "url"'):
        MCPServer("test").tool(it)


async def test_middleware_wraps_requests_in_order_and_may_change_or_refuse_them():
    seen = []

    async def outer(ctx, call_next):
        seen.append((ctx.method, ctx.name))
        if ctx.arguments.get("word") == "forbidden":
            raise ToolError("Not that word.")
        return await call_next(ctx)

    async def inner(ctx, call_next):
        if ctx.method != "tools/call":
            return await call_next(ctx)
        ctx.arguments = {"word": ctx.arguments["word"].upper()}
        result = await call_next(ctx)
        result["content"][0]["text"] += "!"
        return result

    mcp = MCPServer("test", middleware=[outer, inner])
    mcp.tool("say")(lambda word: word)
    mcp.resource("a://b", name="b")(lambda: "b")
    mcp.prompt("inline")(lambda: ResourceRef("a://b"))
    async with Client(mcp, era="modern") as client:
        assert (await client.call_tool("say", {"word": "hi"})).text == "HI!"
        assert (await client.call_tool("say", {"word": "forbidden"})).text == "Not that word."
        await client.get_prompt("inline")
    assert seen[-2:] == [("prompts/get", "inline"), ("resources/read", "a://b")]


async def test_a_middlewares_exception_is_masked(caplog):
    async def broken(ctx, call_next):
        if ctx.method == "tools/list":
            raise RuntimeError("hunter2")
        return await call_next(ctx)

    async with Client(MCPServer("test", middleware=[broken])) as client:
        with pytest.raises(MCPError, match="incident") as caught:
            await client.request("tools/list", {})
    assert "hunter2" not in caught.value.message and "hunter2" in caplog.text


async def test_a_mounted_server_keeps_its_lifespan_middleware_and_uris():
    events = []

    async def guard(ctx, call_next):
        events.append(f"guard {ctx.name}")
        return await call_next(ctx)

    billing = MCPServer("billing", lifespan=lifespan_of("ledger", events), middleware=[guard])
    main = MCPServer("main", lifespan=lifespan_of("pool", events), ignore_arguments=["toolCallId"])

    def whose(ctx: Context) -> str:
        return ctx.lifespan

    billing.tool(whose), main.tool(whose)
    main.mount(billing, prefix="billing")
    billing.resource("bills://latest")(whose)
    billing.prompt("explain")(lambda: ResourceRef("bills://latest"))
    async with Client(main) as client:
        assert (await client.call_tool("whose")).text == "pool"
        assert (await client.call_tool("billing_whose", {"toolCallId": "1"})).text == "ledger"
        [message] = (await client.get_prompt("billing_explain"))["messages"]
    assert message["content"]["resource"]["text"] == "ledger"
    assert events == [
        *("main up", "billing up"),
        *("guard billing_whose", "guard billing_explain", "guard bills://latest"),
        *("billing down", "main down"),
    ]


def test_a_mount_that_would_lose_something_is_refused_whole():
    main, other = MCPServer("main"), MCPServer("other")
    main.tool("same")(lambda: 1)
    other.tool("fine")(lambda: 1), other.tool("same")(lambda: 2)
    with pytest.raises(DefinitionError, match="prefix="):
        main.mount(other)
    assert list(main.locations()) == [("tool", "same")]
    with pytest.raises(DefinitionError, match="inside itself"):
        main.mount(main)
    with pytest.raises(DefinitionError, match="its own auth="):
        main.mount(MCPServer("guarded", auth=APIKeys({"k" * 32: "someone"})))
    main.mount(MCPServer("private", local_only=True))
    with pytest.raises(DefinitionError, match="local_only"):
        main.asgi_app()


@pytest.mark.parametrize("dynamic", [True, False])
async def test_only_a_dynamic_server_changes_while_it_runs(dynamic):
    mcp = MCPServer("test", dynamic=dynamic)
    mcp.tool("first")(lambda: 1)
    async with Client(mcp) as client:
        assert client.capabilities["tools"].get("listChanged", False) is dynamic
        assert len(await client.list_tools()) == 1
        if dynamic:
            mcp.tool("second")(lambda: 2)
            mcp.remove_tool("first")
        else:
            with pytest.raises(DefinitionError, match="dynamic=True"):
                mcp.remove_tool("first")
        assert [tool["name"] for tool in await client.list_tools()] == [
            "second" if dynamic else "first"
        ]


async def test_a_sync_handler_that_timed_out_is_rolled_back():
    mcp, events = MCPServer("test"), asyncio.Queue()
    loop = asyncio.get_running_loop()

    def transaction():
        outcome = "rolled back"
        try:
            yield
            outcome = "committed"
        finally:
            loop.call_soon_threadsafe(events.put_nowait, outcome)

    @mcp.tool(timeout=0.5)
    def it(ctx: Context, _: Annotated[None, Depends(transaction)]):
        while not ctx.cancelled:
            time.sleep(0.001)

    async with Client(mcp) as client:
        assert (await client.call_tool("it")).is_error
        assert await events.get() == "rolled back"


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_middleware_reads_the_params_of_its_own_request(era):
    seen = {}

    async def outer(ctx, call_next):
        if ctx.method == "tools/call":
            ctx.params["arguments"]["uri"] = "lost"
            ctx.arguments = {"uri": ctx.arguments["uri"].lower()}
        return await call_next(ctx)

    async def inner(ctx, call_next):
        seen[ctx.method] = {key: value for key, value in ctx.params.items() if key != "_meta"}
        return await call_next(ctx)

    mcp = MCPServer("test", middleware=[outer, inner])
    mcp.resource("a://b", name="b")(lambda: "b")

    @mcp.tool
    async def read(uri: str, ctx: Context):
        return (await ctx.read_resource(uri))[0].content

    async with Client(mcp, era=era) as client:
        assert (await client.call_tool("read", {"uri": "A://B"})).text == "b"
        if era == "legacy":
            await client.request("resources/subscribe", {"uri": "a://b"})
            wanted = {"resourceSubscriptions": ["a://b"]}
            assert seen["subscriptions/listen"] == {"notifications": wanted}
    assert seen["tools/call"] == {"name": "read", "arguments": {"uri": "a://b"}}
    assert seen["resources/read"] == {"uri": "a://b"}
