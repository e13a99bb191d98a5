"""A migrated server does what it did. The installed peers run before and after."""

import sys

import httpx2
import pytest

from tercet import Caller, Client, ClientError, MCPError
from tests.migration.moving import loaded, move, moved, serving, started, write
from tests.support import free_port, output_of

SDK = """
from contextlib import asynccontextmanager
from typing import Annotated

import mcp.types as types
from mcp.server import MCPServer as Server
from mcp.server.mcpserver import AcceptedElicitation, Context, DeclinedElicitation, Elicit
from mcp.server.mcpserver import ElicitationResult, ListRoots, Resolve, Sample
from mcp.server.mcpserver.prompts import Prompt, base
from mcp.server.mcpserver.resources import TextResource
from pydantic import BaseModel


@asynccontextmanager
async def lifespan(server: Server[dict]):
    yield {"bolt": 3}


mcp = Server("shop", "Shop", None, "Sells parts.", lifespan=lifespan, debug=False)
mcp.add_resource(TextResource(uri="shop://hours", name="hours", text="9 to 5"))


class Order(BaseModel):
    count: int


def stock(part: str, ctx: Context[dict]) -> int:
    return ctx.request_context.lifespan_context[part]


def unit(part: str = "thing") -> str:
    return part


def how_many(left: Annotated[int, Resolve(stock)]) -> Elicit[Order]:
    return Elicit(f"How many of {left}?", Order)


def price(order: Annotated[Order, Resolve(how_many)]) -> int:
    return order.count * 5


@mcp.tool()
def buy(part: str, cents: Annotated[int, Resolve(price)], of: Annotated[str, Resolve(unit)]) -> str:
    return f"{cents} for {of}"


@mcp.tool("reserve", None, "Hold some.", types.ToolAnnotations(read_only_hint=True))
def hold(part: str, answer: Annotated[ElicitationResult[Order], Resolve(how_many)]):
    if not isinstance(answer, AcceptedElicitation):
        return types.TextContent(type="text", text=f"no {isinstance(answer, DeclinedElicitation)}")
    match answer:
        case AcceptedElicitation(data=Order(count=count)):
            return f"held {count}"


def draft() -> Sample:
    hello = types.TextContent(type="text", text="Hello")
    return Sample([types.SamplingMessage(role="user", content=hello)], max_tokens=5)


def folders() -> ListRoots:
    return ListRoots()


@mcp.tool()
def advert(
    reply: Annotated[types.CreateMessageResult, Resolve(draft)],
    roots: Annotated[types.ListRootsResult, Resolve(folders)],
) -> str:
    assert isinstance(reply.content, types.TextContent)
    return f"{reply.content.text} {[str(root.uri) for root in roots.roots]}"


@mcp.tool()
async def learn(ctx: Context) -> str:
    mcp.add_prompt(Prompt.from_function(lambda: [base.AssistantMessage("Hi")], name="greet"))
    await ctx.notify_prompts_changed()
    return type(ctx.request_id).__name__


mcp.run()
"""


@pytest.mark.parametrize("action", ["accept", "decline"])
async def test_an_sdk_server_asks_and_answers_as_it_did(tmp_path, action):
    async def observe():
        asked = []

        def answer(method, params):
            if method == "roots/list":
                return {"roots": [{"uri": "file:///shop"}]}
            if method == "sampling/createMessage":
                text = params["messages"][0]["content"]["text"] + "!"
                return {
                    "role": "assistant",
                    "model": "m",
                    "content": {"type": "text", "text": text},
                }
            asked.append(params["message"])
            return {"action": action, **({"content": {"count": 2}} if action == "accept" else {})}

        can = {"elicitation": {"form": {}}, "sampling": {}, "roots": {}}
        async with started(tmp_path, on_question=answer, client_capabilities=can) as client:
            tools = {
                tool["name"]: (
                    list(tool["inputSchema"].get("properties", ())),
                    tool.get("annotations"),
                )
                for tool in await client.list_tools()
            }
            results = [
                await client.call_tool(name, dict.fromkeys(tools[name][0], "bolt"))
                for name in tools
            ]
            hours = (await client.read_resource("shop://hours"))[0]["text"]
            greeting = (await client.get_prompt("greet"))["messages"]
            texts = [result.is_error or result.text for result in results]
            return texts, asked, tools, hours, greeting, client.instructions

    write(tmp_path, server=SDK)
    before = await observe()
    assert move(tmp_path)["problems"] == []
    assert "from mcp" not in (tmp_path / "server.py").read_text()
    assert await observe() == before
    first = ["10 for bolt", "held 2"] if action == "accept" else [True, "no True"]
    assert before[0] == [*first, "Hello! ['file:///shop']", "str"]


async def test_a_fastmcp_package_that_shares_its_server_runs_as_it_did(tmp_path):
    write(
        tmp_path,
        shop__init="",
        shop__compat="from fastmcp import Context, FastMCP",
        shop__core="""
            import fastmcp as fm

            class Shop:
                def __init__(self):
                    self.server = fm.FastMCP("shop", "Sells parts.", mask_error_details=False)

            def create() -> "fm.FastMCP":
                return Shop().server

            mcp = create()
        """,
        shop__tools="""
            from fastmcp.dependencies import CurrentContext, Depends
            from fastmcp.server.dependencies import get_context
            from fastmcp.tools import ToolResult
            from . import compat, core

            def register(server):
                @server.tool(tags={"admin"})
                def wipe() -> str:
                    return "wiped"

                @server.resource("files://{path*}")
                def read(path: str) -> str:
                    return path

            @core.mcp.tool
            async def count(
                n: int = 1, ctx: compat.Context = CurrentContext(), k=Depends(lambda: 7)
            ) -> ToolResult:
                await ctx.log("counting", "warning")
                return ToolResult(content=f"{n * k}", structured_content={"n": n})

            @core.mcp.tool
            async def fail():
                await get_context().info("failing", extra={"a": 1})
                raise ValueError("out of bolts")
        """,
        shop__main="""
            import asyncio
            from shop.compat import FastMCP
            from shop.core import mcp as app
            from shop.tools import register

            billing = FastMCP("billing", "Bills.")
            billing.tool(lambda: "paid", name="pay")
            register(app)
            app.mount(billing, namespace="billing")
            app.disable(tags={"admin"})
            asyncio.run(app.run_stdio_async(show_banner=False))
        """,
    )

    async def observe():
        async with started(tmp_path, "-m", "shop.main") as client:
            counted, failed = (
                await client.call_tool("count", {"n": 2}),
                await client.call_tool("fail"),
            )
            return (
                client.instructions,
                sorted(tool["name"] for tool in await client.list_tools()),
                (counted.text, counted.structured_content),
                "out of bolts" in failed.text,
                (await client.read_resource("files://a/b"))[0]["text"],
            )

    before = await observe()
    assert move(tmp_path / "shop")["problems"] == []
    assert not any("fastmcp" in path.read_text() for path in tmp_path.glob("shop/*.py"))
    expected = ("Sells parts.", ["billing_pay", "count", "fail"], ("14", {"n": 2}), True, "a/b")
    assert await observe() == before == expected


async def test_a_verifier_its_scopes_and_an_open_route_guard_what_they_did(tmp_path):
    port = free_port()
    source = f"""
        from mcp.server import MCPServer
        from mcp.server.auth.middleware.auth_context import get_access_token
        from mcp.server.auth.provider import AccessToken, TokenVerifier
        from mcp.server.auth.settings import AuthSettings
        from starlette.responses import JSONResponse

        class Tokens(TokenVerifier):
            async def verify_token(self, token: str) -> AccessToken | None:
                if (scopes := {{"reader": ["read"], "guest": []}}.get(token)) is not None:
                    return AccessToken(token=token, client_id=token, scopes=scopes)

        settings = AuthSettings(
            issuer_url="https://login.example.com/",
            resource_server_url="http://127.0.0.1:{port}/mcp",
            required_scopes=["read"],
        )
        mcp = MCPServer("notes", token_verifier=Tokens(), auth=settings)

        @mcp.tool()
        def whoami(loud: bool = False) -> str:
            token = get_access_token()
            return f"{{token.client_id}} {{token.scopes}}"

        @mcp.custom_route("/health", ["GET"], "health")
        async def health(request):
            return JSONResponse("up")

        mcp.run("streamable-http", port={port}, stateless_http=True)
    """

    async def whoami(token):
        try:
            async with Client(f"http://127.0.0.1:{port}/mcp", token=token) as client:
                return (await client.call_tool("whoami")).text
        except (MCPError, ClientError):
            return "refused"

    async def observe():
        with serving(tmp_path, port) as health:
            url = f"http://127.0.0.1:{port}/.well-known/oauth-protected-resource/mcp"
            issuers = httpx2.get(url, trust_env=False).json()["authorization_servers"]
            return health.json(), issuers, [await whoami(t) for t in ("reader", "guest", "forged")]

    write(tmp_path, server=source)
    before = await observe()
    assert move(tmp_path)["problems"] == []
    calls = ["reader ['read']", "refused", "refused"]
    assert await observe() == before == ("up", ["https://login.example.com/"], calls)


@pytest.mark.parametrize(
    ("made", "run"),
    [
        ("FastMCP('a', port={port}, streamable_http_path='/x')", "mcp.run('streamable-http')"),
        (
            "FastMCP('a', streamable_http_path='/x', json_response=True)",
            "mcp.settings.port = {port}; asyncio.run(mcp.run_streamable_http_async())",
        ),
        (
            "FastMCP('a', streamable_http_path='/x')",
            "app = mcp.streamable_http_app(); app.add_middleware(GZipMiddleware); "
            "uvicorn.run(app, port={port})",
        ),
    ],
)
async def test_the_first_sdks_address_is_still_the_one_served(tmp_path, made, run):
    port = free_port()
    source = f"""
        import asyncio, uvicorn
        from mcp.server.fastmcp import Context, FastMCP
        from starlette.middleware.gzip import GZipMiddleware
        from starlette.responses import JSONResponse
        mcp = {made}
        mcp.custom_route("/health", methods=["GET"])(lambda request: JSONResponse("up"))

        @mcp.tool()
        def agent(ctx: Context) -> str:
            return ctx.request_context.request.headers["X-Team"]

        {run}
    """
    moved(tmp_path, source.format(port=port))
    with serving(tmp_path, port):
        async with Client(f"http://127.0.0.1:{port}/x", headers={"x-team": "blue"}) as client:
            assert (await client.call_tool("agent")).text == "blue"


async def test_the_first_sdks_context_errors_and_subclass(tmp_path):
    source = """
        from mcp import McpError
        from mcp.server.fastmcp import Context, FastMCP
        from mcp.server.session import ServerSession
        from mcp.types import INVALID_PARAMS, ErrorData, SamplingMessage, TextContent

        class Mine(FastMCP):
            def __init__(self, name, owner):
                super().__init__(name, f"Ask {owner}.", log_level="INFO")

        mcp = Mine("shop", "Ada")

        @mcp.tool()
        async def poem(ctx: Context[ServerSession, None]) -> str:
            turn = SamplingMessage(role="user", content=TextContent(type="text", text="Rhyme"))
            reply = await ctx.session.create_message(messages=[turn], max_tokens=9)
            block = reply.content
            return f"{block.text} by {reply.model}"

        @mcp.prompt()
        def refuse():
            raise McpError(ErrorData(code=INVALID_PARAMS, message="No."))
    """
    reply = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Lime"}}
    options = {"on_question": lambda *asked: reply, "client_capabilities": {"sampling": {}}}
    async with Client(loaded(tmp_path, source)["mcp"], **options) as client:
        assert client.instructions == "Ask Ada."
        assert (await client.call_tool("poem")).text == "Lime by m"
        with pytest.raises(MCPError, match="No") as raised:
            await client.get_prompt("refuse")
    assert raised.value.code == -32602


async def test_fastmcp_2s_filters_choices_and_wrapped_functions(tmp_path):
    source = """
        from fastmcp import Context, FastMCP

        mcp = FastMCP("shop", exclude_tags={"admin"})
        parts = FastMCP("parts")

        @parts.tool(enabled=True, annotations={"readOnlyHint": True, "icon": "x"})
        async def pick(ctx: Context) -> str:
            return (await ctx.elicit("Which?", response_type=["bolt", "nut"])).data + wipe.fn()

        @mcp.tool(tags={"admin"})
        def wipe() -> str:
            return "!"

        mcp.mount("parts", parts)
    """

    def choose(method, params):
        last = params["requestedSchema"]["properties"]["value"]["enum"][-1]
        return {"action": "accept", "content": {"value": last}}

    async with Client(loaded(tmp_path, source)["mcp"], on_question=choose) as client:
        [tool] = await client.list_tools()
        assert (tool["name"], tool["annotations"]) == ("parts_pick", {"readOnlyHint": True})
        assert (await client.call_tool("parts_pick")).text == "nut!"


async def test_a_handler_that_read_the_token_gets_none_from_a_local_user(tmp_path):
    source = """
        from fastmcp import FastMCP
        from fastmcp.server.dependencies import get_access_token

        mcp = FastMCP("shop")

        @mcp.tool
        def role() -> str:
            return token.claims["role"] if (token := get_access_token()) else "nobody"
    """
    mcp = loaded(tmp_path, source)["mcp"]
    async with Client(mcp) as local, Client(mcp, caller=Caller("a", [], {"role": "boss"})) as boss:
        assert [(await each.call_tool("role")).text for each in (local, boss)] == ["nobody", "boss"]


def test_a_script_that_calls_its_server_in_process_prints_what_it_did(tmp_path):
    source = """
        import asyncio
        from mcp import Client
        from mcp.server import MCPServer
        from mcp.types import TextContent

        mcp = MCPServer("shop")

        @mcp.tool()
        def count(part: str) -> int:
            return len(part)

        async def main():
            async with Client(mcp, mode="legacy") as client:
                result = await client.list_tools()
                print([f"{tool.name} {tool.input_schema['required']}" for tool in result.tools])
                result = await client.call_tool("count", {"part": "bolt"})
                for block in result.content:
                    if isinstance(block, TextContent):
                        print(block.text, result.structured_content, client.protocol_version)

        asyncio.run(main())
    """
    write(tmp_path, server=source)
    before = output_of(sys.executable, tmp_path / "server.py")
    assert move(tmp_path)["problems"] == []
    assert output_of(sys.executable, tmp_path / "server.py") == before and "4 {" in before
