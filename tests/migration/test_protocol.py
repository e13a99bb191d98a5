"""Servers that use the protocol's own parts, or guard HTTP themselves, do what they did."""

import httpx2
import pytest

from tercet import MCPError
from tests.migration.moving import move, moved, serving, started, write
from tests.support import free_port

SDK = "from mcp import types\nfrom mcp.server import MCPServer\n"


async def same(folder, source, observe):
    """What `observe` sees, which is the same before and after a migration."""
    write(folder, server=source)
    before = await observe()
    assert move(folder)["problems"] == move(folder)["problems"] == []
    assert await observe() == before
    return before


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize("action", ["accept", "decline"])
async def test_a_handler_that_asked_in_rounds_takes_the_same_turns(tmp_path, kind, action):
    source = f'''
        from mcp.server.mcpserver import Context, MCPServer
        from mcp.types import ElicitRequest, ElicitRequestFormParams, ElicitResult
        from mcp.types import InputRequiredResult

        mcp, turns = MCPServer("shop"), []
        FORM = {{"type": "object", "properties": {{"n": {{"type": "integer"}}}}}}
        SIZE = ElicitRequest(params=ElicitRequestFormParams(message="Size?", requested_schema=FORM))

        @mcp.tool()
        {kind} buy(ctx: Context) -> str | InputRequiredResult:
            """Buy."""
            turns.append(ctx.request_state)
            answer = (ctx.input_responses or {{}}).get("n")
            if not isinstance(answer, ElicitResult):
                return InputRequiredResult(input_requests={{"n": SIZE}}, request_state="first")
            if answer.action == "accept" and ctx.request_state == "first":
                return InputRequiredResult(input_requests={{"n": SIZE}})
            return f"{{answer.content}} {{turns}}"

        mcp.run()
    '''

    def answer(method, params):
        return {"action": action, **({"content": {"n": 2}} if action == "accept" else {})}

    async def observe():
        async with started(tmp_path, on_question=answer) as client:
            [tool] = await client.list_tools()
            return tool["description"], (await client.call_tool("buy")).text

    text = "{'n': 2} [None, 'first', None]" if action == "accept" else "None [None, 'first']"
    assert await same(tmp_path, source, observe) == ("Buy.", text)


ROUND = (
    "from mcp import types\nfrom mcp.server.mcpserver import Context, MCPServer\n"
    "mcp = MCPServer()\nQ = types.ElicitRequest(\n"
    "    params=types.ElicitRequestFormParams(message='?', requested_schema={}))\n"
    "@mcp.tool()\ndef f(items: list, ctx: Context):\n    if ctx.input_responses: return\n    "
)
ASK = "return types.InputRequiredResult(input_requests={'a': Q})"


@pytest.mark.parametrize(
    "body",
    [
        f"with open('a'):\n        {ASK}",
        f"for each in items:\n        {ASK}",
        f"items.pop()\n    {ASK}",
        f"items[0].tags.append(1)\n    {ASK}",
        f"for each in items: each.price += 1\n    {ASK}",
        f"first = items[0]; first += [1]\n    {ASK}",
        f"print(ctx.input_responses)\n    {ASK}",
    ],
)
def test_rounds_that_a_loop_would_change_are_reported(tmp_path, body):
    assert "while True" in moved(tmp_path, ROUND + ASK)
    write(tmp_path, server=ROUND + body)
    assert any("InputRequiredResult" in each["found"] for each in move(tmp_path)["problems"])
    assert "while" not in (tmp_path / "server.py").read_text()


EXTENSION = """
    from mcp import types
    from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
    from mcp.server.extension import Extension, MethodBinding, ToolBinding
    from mcp.server.mcpserver import MCPServer, require_client_extension
    from mcp.shared.exceptions import MCPError
    from pydantic import Field

    class Query(types.RequestParams):
        max_count: int = Field(ge=1)

    class Found(types.Result):
        part_names: list[str]

    async def search(ctx: ServerRequestContext, params: Query) -> Found:
        require_client_extension(ctx, "com.example/parts")
        return Found(part_names=["bolt"] * params.max_count)

    def echo(text: str) -> str:
        return text

    class Parts(Extension):
        identifier = "com.example/parts"

        def settings(self):
            return {"fast": True}

        def tools(self):
            return [ToolBinding(echo, kwargs={"name": "say"})]

        def methods(self):
            return [MethodBinding("parts/search", Query, search)]

        async def intercept_tool_call(
            self, params: types.CallToolRequestParams, ctx, call_next: CallNext
        ) -> HandlerResult:
            if params.arguments["text"] == "secret":
                raise MCPError(403, f"Not through {params.name}.")
            return await call_next(ctx)

    def build():
        return MCPServer("shop", extensions=[Parts()])

    build().run()
"""


async def outcome(request):
    try:
        return await request
    except MCPError as error:
        return error.code


async def test_an_extension_keeps_its_settings_tools_methods_and_guard(tmp_path):
    async def observe():
        declared = {"extensions": {"com.example/parts": {}}}
        async with started(tmp_path, client_capabilities=declared) as client:
            found = await client.request("parts/search", {"maxCount": 2})
            seen = [
                client.capabilities["extensions"],
                found["partNames"],
                await outcome(client.request("parts/search", {"maxCount": 0})),
                (await client.call_tool("say", {"text": "hi"})).text,
                await outcome(client.call_tool("say", {"text": "secret"})),
            ]
        async with started(tmp_path) as client:
            return [*seen, await outcome(client.request("parts/search", {"maxCount": 2}))]

    expected = [{"com.example/parts": {"fast": True}}, ["bolt", "bolt"], -32602, "hi", 403, -32021]
    assert await same(tmp_path, EXTENSION, observe) == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def settings(self)", "def middleware_layers(self)"),
        ("return await call_next(ctx)", "return (await call_next(ctx)).content"),
        ('require_client_extension(ctx, "com.example/parts")', "ctx.session.send_ping()"),
    ],
)
def test_an_extension_that_does_more_is_reported(tmp_path, old, new):
    write(tmp_path, server=EXTENSION.replace(old, new))
    for _ in range(2):
        assert any("extensions=" in each["found"] for each in move(tmp_path)["problems"])


async def test_hints_duplicates_removals_and_objects_built_by_hand(tmp_path):
    source = """
        from mcp import types
        from mcp.server import CacheHint, MCPServer
        from mcp.server.mcpserver import Context

        mcp = MCPServer(
            "shop",
            cache_hints={
                "tools/list": CacheHint(ttl_ms=1500, scope="public"),
                "resources/read": CacheHint(ttl_ms=5000),
            },
        )

        class Part:
            def __str__(self):
                return "a bolt"

        @mcp.resource("shop://shelf{/path*}")
        def shelf(path: list[str]) -> str:
            return "|".join(path)

        @mcp.tool(name="part")
        def first() -> Part:
            return Part()

        @mcp.tool(name="part")
        def second() -> str:
            return "second"

        @mcp.tool()
        async def lock(ctx: Context) -> str:
            mcp._tool_manager._tools.pop("absent", None)
            del mcp._tool_manager._tools["part"]
            await ctx.session.send_notification(
                types.LoggingMessageNotification(
                    params=types.LoggingMessageNotificationParams(level="error", data="locked")
                )
            )
            roots = types.ClientCapabilities(roots=types.RootsCapability())
            sampling = types.ClientCapabilities(sampling=types.SamplingCapability())
            return str([ctx.session.check_client_capability(each) for each in (roots, sampling)])

        mcp.run()
    """

    async def observe():
        async with started(tmp_path) as client:
            listed = await client.request("tools/list")
            read = await client.request("resources/read", {"uri": "shop://shelf/a/b%20c"})
            seen = [(each["ttlMs"], each["cacheScope"]) for each in (listed, read)]
        wire = []
        options = {
            "client_capabilities": {"roots": {}},
            "on_wire": lambda _, data: wire.append(data),
        }
        async with started(tmp_path, era="legacy", **options) as client:
            seen += [(await client.call_tool(name)).text for name in ("part", "lock")]
            seen += [tool["name"] for tool in await client.list_tools()]
        return [*seen, read["contents"][0]["text"], any(b'"locked"' in each for each in wire)]

    hints = [(1500, "public"), (5000, "private")]
    expected = [*hints, '"a bolt"', "[True, False]", "lock", "a|b c", True]
    assert await same(tmp_path, source, observe) == expected


async def test_fastmcps_mounted_uris_duplicates_and_icons(tmp_path):
    source = """
        from fastmcp import FastMCP
        from fastmcp.utilities.types import Image
        from mcp.types import Icon

        logo = Image(data=b"logo", format="png")
        mcp = FastMCP("shop", icons=[Icon(src=logo.to_data_uri())])
        parts = FastMCP("parts")

        @parts.resource("stock://{path*}")
        def stock(path: str) -> str:
            return path

        @parts.tool(name="pick")
        def first() -> str:
            return "first"

        @parts.tool(name="pick")
        def second() -> str:
            return "second"

        mcp.mount(parts, namespace="parts")
        mcp.run()
    """

    async def observe():
        async with started(tmp_path) as client:
            return (
                (await client.read_resource("stock://parts/a/b"))[0]["text"],
                (await client.list_resource_templates())[0]["name"],
                (await client.call_tool("parts_pick")).text,
                client.server_info["icons"][0]["src"],
            )

    assert await same(tmp_path, source, observe) == (
        "a/b",
        "stock",
        "second",
        "data:image/png;base64,bG9nbw==",
    )


def test_a_mounted_uri_that_the_code_also_names_is_left_with_a_notice(tmp_path):
    source = """
        from fastmcp import FastMCP
        mcp = FastMCP("shop")
        parts = FastMCP("parts")
        parts.resource("stock://{name}")(lambda name: f"See stock://{name}")
        mcp.mount(parts, namespace="parts")
    """
    write(tmp_path, server=source)
    assert any("keep their URIs" in each["text"] for each in move(tmp_path)["notices"])
    assert "://parts/" not in (tmp_path / "server.py").read_text()


def admitted(port, path, **headers):
    about = {"name": "test", "version": "1"}
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": about}
    return httpx2.post(
        f"http://127.0.0.1:{port}{path}",
        json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params},
        headers={"accept": "application/json, text/event-stream", **headers},
        trust_env=False,
    ).is_success


async def test_a_server_for_a_named_host_admits_that_host_alone(tmp_path):
    port = free_port()
    source = f"""
        import uvicorn
        from mcp.server import MCPServer
        from mcp.server.transport_security import TransportSecuritySettings

        mcp = MCPServer("shop")
        only = TransportSecuritySettings(
            allowed_hosts=["shop.test", "shop.test:*"], allowed_origins=["https://app.test"]
        )
        uvicorn.run(mcp.streamable_http_app(transport_security=only), port={port})
    """
    visitors = [
        {"host": "shop.test"},
        {"host": "shop.test:81", "origin": "https://app.test"},
        {"host": "shop.test", "origin": "https://other.test"},
        {"host": "other.test"},
        {},
    ]

    async def observe():
        with serving(tmp_path, port):
            return [admitted(port, "/mcp", **headers) for headers in visitors]

    assert await same(tmp_path, source, observe) == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("settings", "more"),
    [
        ("enable_dns_rebinding_protection=False", "mcp.run('streamable-http')"),
        ("allowed_hosts=['*.a.test']", ""),
        ("allowed_hosts=['a.test']", "mcp.run('streamable-http')"),
    ],
)
def test_no_server_is_opened_wider_than_it_was(tmp_path, settings, more):
    source = (
        f"{SDK}from mcp.server.transport_security import TransportSecuritySettings as Only\n"
        f"mcp = MCPServer()\nmcp.streamable_http_app(transport_security=Only({settings}))\n{more}"
    )
    write(tmp_path, server=source)
    assert any("NoAuth" in each["fix"] for each in move(tmp_path)["problems"])
    assert "NoAuth" not in (tmp_path / "server.py").read_text()


@pytest.mark.parametrize("run", ['mcp.run("http", {})', "asyncio.run(mcp.run_http_async({}))"])
async def test_asgi_middleware_that_was_given_to_run_still_guards(tmp_path, run):
    port = free_port()
    source = f"""
        import asyncio
        from fastmcp import FastMCP
        from starlette.middleware import Middleware
        from starlette.responses import Response

        def guard(app):
            async def guarded(scope, receive, send):
                is_known = scope["type"] != "http" or (b"key", b"right") in scope["headers"]
                await (app if is_known else Response(status_code=401))(scope, receive, send)
            return guarded

        mcp = FastMCP("shop")
        {run.format(f'port={port}, path="/x", show_banner=False, middleware=[Middleware(guard)]')}
    """

    async def observe():
        with serving(tmp_path, port):
            return [admitted(port, "/x", key=key) for key in ("right", "wrong")]

    assert await same(tmp_path, source, observe) == [True, False]


@pytest.mark.parametrize("between", ["a.remove_tool('ask'); b = a", ""])
async def test_two_tools_of_one_name_that_never_met_both_stay(tmp_path, between):
    source = f"""
        from mcp.server import MCPServer
        def make():
            return MCPServer("shop")
        a, b = make(), make()
        @a.tool(name="ask")
        def first() -> str:
            return "first"
        {between}
        @{"a" if between else "b"}.tool(name="ask")
        def second() -> str:
            return "second"
        b.run()
    """

    async def observe():
        async with started(tmp_path) as client:
            return (await client.call_tool("ask")).text

    assert await same(tmp_path, source, observe) == "second"


PLAIN = """
    from mcp.server import MCPServer
    mcp = MCPServer("shop")

    # Who they are
    class User:
        name: str
        email: str | None = None

        def __init__(self, name):
            self.name, self.email, self.password = name, None, "hunter2"

    @mcp.tool()
    def user() -> User:
        return {User("Ann")}.pop()

    mcp.run()
"""


async def test_a_plain_class_sends_its_declared_fields_and_no_others(tmp_path):
    async def observe():
        async with started(tmp_path) as client:
            sent = (await client.call_tool("user")).raw
            return sent["structuredContent"], "hunter2" in str(sent)

    assert await same(tmp_path, PLAIN, observe) == ({"name": "Ann", "email": None}, False)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("email", "_email"),
        ("self.email", "self.other"),
        ("= None", "= []"),
        ("tool()", "tool(structured_output=False)"),
    ],
)
def test_a_plain_class_that_would_send_more_or_fail_is_reported(tmp_path, old, new):
    write(tmp_path, server=PLAIN.replace(old, new))
    assert [each["found"] for each in move(tmp_path)["problems"]] == ["User"]
