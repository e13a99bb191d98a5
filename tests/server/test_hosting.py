"""What real servers lean on: routes, `run_async`, headers, filters and replaced dependencies."""

import asyncio
import json
import sys
from datetime import date
from typing import Annotated

import httpx2
import pytest
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse

from tercet import (
    APIKeys,
    Ask,
    Client,
    Context,
    DefinitionError,
    Depends,
    MCPError,
    MCPServer,
    SyncContext,
    ToolError,
)
from tests.commands.running import tercet
from tests.state.support import agree
from tests.support import TERCET, example, free_port, is_listening, serving, until

TOKEN = "ann-0123456789abcdef"
eras = pytest.mark.parametrize("era", ["modern", "legacy"])


@pytest.fixture
async def serve():
    """Serve on this loop until the test ends, and give the origin."""
    tasks = []

    async def serve(main):
        port = free_port()
        tasks.append(asyncio.create_task(main(port)))
        await until(lambda: is_listening(port))
        return f"http://127.0.0.1:{port}"

    yield serve
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


@eras
async def test_the_manuals_routes_and_headers(serve, era):
    found = example("routes")
    origin = await serve(found["main"])
    async with httpx2.AsyncClient(base_url=origin) as http:
        assert (await http.get("/reports/2026")).json() == [2026, "local"]
        assert (await http.get("/reports/last")).status_code == 404
        assert (await http.get("/version")).json() == {"version": "1.0"}
        assert (await http.head("/version")).status_code == 200
    async with Client(f"{origin}/mcp", era=era, headers={"accept-language": "de"}) as client:
        assert (await client.call_tool("language")).text == "de"


async def test_a_route_needs_the_servers_token_unless_it_is_public(serve, caplog):
    mcp, posted = (
        MCPServer("test", auth=APIKeys({TOKEN: "ann"}), public_url="http://127.0.0.1/mcp"),
        [],
    )
    inner = MCPServer("inner")
    mcp.mount(inner)

    @inner.route("/hooks", methods=["POST"])
    async def hook(request):
        posted.append((request.user.subject, await request.json()))
        return StreamingResponse(iter([b"a", b"b"]))

    @mcp.route("/{rest:path}", public=True)
    def anything(request):
        raise HTTPException(410) if request.query_params else OSError("hunter2")

    @mcp.route("/day/{n:int}", ["PUT"], public=True)
    def day(request):
        if not request.path_params["n"]:
            raise ToolError("There is no day 0.")
        return {"on": date(2030, 1, request.path_params["n"])}

    origin = await serve(lambda port: mcp.run_async("streamable-http", port=port))
    async with httpx2.AsyncClient(base_url=origin) as http:
        assert (await http.post("/hooks", json=0)).status_code == 401
        signed = await http.post("/hooks", json=1, headers={"authorization": f"Bearer {TOKEN}"})
        assert (signed.text, posted) == ("ab", [("ann", 1)])
        assert (await http.get("/old?a=1")).status_code == 410
        failed = await http.get("/old")
        assert (
            failed.status_code == 500 and "hunter2" not in failed.text and "hunter2" in caplog.text
        )
        assert (await http.get("/mcp")).status_code == 401
        assert (await http.get("/health")).json() == {"status": "ok"}
        assert (await http.put("/day/1")).json() == {"on": "2030-01-01"}
        assert (await http.put("/day/0")).status_code == 400
        preflight = await http.options("/day/1", headers={"origin": origin})
        assert "PUT" in preflight.headers["access-control-allow-methods"]


def test_a_route_that_cannot_work_is_refused():
    mcp = MCPServer("test")
    with pytest.raises(DefinitionError, match="one parameter"):
        mcp.route("/a")(lambda: "")
    mcp.route("/mcp")(lambda request: "")
    with pytest.raises(DefinitionError, match="is taken"):
        mcp.asgi_app()


@eras
@pytest.mark.parametrize("style", ["async", "sync"])
async def test_a_handler_sees_headers_but_no_credentials(serve, era, style):
    mcp = MCPServer("test", auth=APIKeys({TOKEN: "ann"}), public_url="http://127.0.0.1/mcp")

    def blocks(ctx: SyncContext) -> dict[str, str]:
        with pytest.raises(TypeError):
            ctx.headers["x-team"] = "blue"
        return {**ctx.headers, "found": ctx.headers.get("X-TEAM", "")}

    async def awaits(ctx: Context) -> dict[str, str]:
        return blocks(ctx)

    mcp.tool(blocks if style == "sync" else awaits, name="it")
    origin = await serve(lambda port: mcp.run_async("streamable-http", port=port))
    headers = {"X-Team": "red", "Cookie": "id=secret"}
    async with Client(f"{origin}/mcp", era=era, token=TOKEN, headers=headers) as client:
        seen = await client.call_tool("it")
    assert seen.structured_content["x-team"] == seen.structured_content["found"] == "red"
    assert TOKEN not in seen.text and "secret" not in seen.text
    async with Client(mcp, era=era) as client:
        assert (await client.call_tool("it")).structured_content == {"found": ""}


async def test_cancelling_run_async_finishes_the_calls_and_leaves_the_lifespan():
    events, port = [], free_port()

    async def lifespan():
        yield
        events.append("down")

    mcp = MCPServer("test", lifespan=lifespan)

    @mcp.tool
    async def it() -> str:
        running.cancel()
        await asyncio.sleep(0.3)
        return "finished"

    running = asyncio.create_task(mcp.run_async("streamable-http", port=port))
    await until(lambda: is_listening(port))
    async with Client(f"http://127.0.0.1:{port}/mcp") as client:
        await client.list_tools()
        assert (await client.call_tool("it")).text == "finished"
    await asyncio.wait([running])
    assert running.cancelled() and events == ["down"] and not is_listening(port)


@eras
async def test_run_async_serves_stdio_on_the_callers_loop(era):
    source = """if True:
        import asyncio
        from tercet import MCPServer
        mcp = MCPServer("test")

        async def main():
            loop = asyncio.get_running_loop()
            async def it() -> bool:
                return asyncio.get_running_loop() is loop
            mcp.tool(it)
            await mcp.run_async()

        asyncio.run(main())
    """
    async with Client([sys.executable, "-c", source], era=era) as client:
        assert (await client.call_tool("it")).text == "true"


def test_a_sync_context_is_refused_where_its_calls_would_not_wait():
    async def it(ctx: SyncContext[int]): ...

    with pytest.raises(DefinitionError, match="Take a Context"):
        MCPServer("test").tool(it)


@pytest.mark.parametrize("style", ["async", "sync"])
async def test_a_dependency_takes_arguments_by_name_and_keeps_its_own_defaults(style):
    def customer(id: int, limit: int, tags: list, sure: bool, path: str = "fixed"):
        return f"{id!r} {limit} {tags} {sure} {path}"

    def blocks(
        id: int,
        path: str,
        found: Annotated[str, Depends(customer)],
        sure: Annotated[bool, Ask("Sure?")],
        tags: Annotated[list[str], Field(default_factory=list)],
        limit: int = 5,
    ) -> str:
        return found

    async def awaits(**keywords):
        return blocks(**keywords)

    awaits.__wrapped__ = blocks
    mcp, yes = MCPServer("test"), {"action": "accept", "content": {"value": True}}
    mcp.tool(blocks if style == "sync" else awaits, name="it")
    async with Client(mcp, on_question=lambda *_: yes) as client:
        result = await client.call_tool("it", {"id": "7", "path": "/etc"})
    assert result.text == "7 5 [] True fixed"


@eras
async def test_an_override_replaces_a_dependency_for_its_own_client_only(era):
    mcp, inner, events = MCPServer("test"), MCPServer("inner"), []

    def database():
        events.append("real")
        return "real"

    def repository(db: Annotated[str, Depends(database)]):
        return db

    async def fake(ctx: Context):
        yield "fake"
        events.append("closed")

    @inner.resource("a://b")
    def page(db: Annotated[str, Depends(repository)]) -> str:
        return db

    @inner.tool(task=True)
    def it(db: Annotated[str, Depends(repository)], ctx: Context) -> str:
        return f"{db} {ctx.confirm('Sure?')} {ctx.read_resource('a://b')[0].content}"

    mcp.mount(inner)
    options = {"era": era, "on_question": agree}
    async with (
        Client(mcp, overrides={database: fake}, **options) as test,
        Client(mcp, **options) as real,
    ):
        assert (await test.call_tool("it")).text == "fake True fake"
        assert events == ["closed", "closed"]
        assert (await real.call_tool("it")).text == "real True real"
    with pytest.raises(ValueError, match="for a server object"):
        Client("http://127.0.0.1/mcp", overrides={database: fake})


async def test_a_fake_may_wrap_the_dependency_that_it_replaces():
    mcp = MCPServer()

    def database():
        return "real"

    def logged(db: Annotated[str, Depends(database)]):
        return f"logged {db}"

    @mcp.tool
    def it(db: Annotated[str, Depends(database)]) -> str:
        return db

    async with Client(mcp, overrides={database: logged}) as client:
        assert (await client.call_tool("it")).text == "logged real"


SHOP = """
from pathlib import Path
from tercet import MCPServer

mcp = MCPServer("shop")
mcp.tool(name="get_order", read_only=True)(lambda: "order")
mcp.tool(name="get_secret", read_only=True, tags=["admin"])(lambda: "secret")
mcp.tool(name="wipe")(lambda: Path(__file__).with_name("wiped").touch())
mcp.resource("shop://keys", name="keys", tags=["admin"])(lambda: "keys")

@mcp.tool(idempotency_key=True)
def pay(cents: int) -> str:
    with Path(__file__).with_name("paid").open("a") as paid:
        paid.write("x")
    return "paid"
"""


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    return tmp_path / "shop.py"


@pytest.mark.parametrize(
    ("options", "served"),
    [
        (["--read-only"], ["get_order", "get_secret", "keys"]),
        (["--include", "get_*,pay", "--exclude", "admin"], ["get_order", "pay"]),
        (["--include", "tag:admin"], ["get_secret", "keys"]),
        (["--exclude", "wipe", "--exclude", "shop://*"], ["get_order", "get_secret", "pay"]),
    ],
)
@pytest.mark.parametrize("transport", ["stdio", "workers"])
async def test_what_run_filters_out_cannot_be_listed_or_called(shop, options, served, transport):
    async def check(target, era):
        async with Client(target, era=era) as client:
            listed = await client.list_tools() + await client.list_resources()
            assert [each["name"] for each in listed] == served
            with pytest.raises(MCPError, match="Unknown tool"):
                await client.call_tool("wipe")

    if transport == "stdio":
        await check([*TERCET, "run", shop, *options], "legacy")
    else:
        with serving(shop, "--workers", 2, *options) as server:
            await check(server.url, "modern")
    assert not shop.with_name("wiped").exists()


@pytest.mark.parametrize(("pattern", "problem"), [("wpie", "matches no name"), ("", "is empty")])
def test_a_pattern_that_would_hide_nothing_stops_the_start(shop, pattern, problem):
    assert problem in tercet("run", shop, "--exclude", pattern, status=2).stderr


def test_call_makes_up_a_key_and_says_how_to_retry(shop):
    first = tercet("call", shop, "pay", "cents=5")
    tercet("call", shop, "pay", "cents=5", first.stderr.split()[-1])
    assert (first.stdout, shop.with_name("paid").read_text()) == ("paid\n", "x")
    assert not json.loads(tercet("call", shop, "pay", '{"cents":5}', "--json").stdout).get(
        "isError"
    )
    assert shop.with_name("paid").read_text() == "xx"
