"""A moved server refuses what it refused, and is no more open than it was."""

import pytest

from tercet import Client, MCPError
from tests.migration.moving import loaded, move, serving, started, write
from tests.migration.test_command import SDK_AUTH
from tests.migration.test_protocol import EXTENSION, admitted, outcome, same
from tests.support import free_port

SDK = """
import os, uvicorn
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token as token
from mcp.server.transport_security import TransportSecuritySettings as Only
"""
OFF = "Only(enable_dns_rebinding_protection=False)"


def code(folder):
    return (folder / "server.py").read_text()


@pytest.mark.parametrize(
    "run",
    [
        "uvicorn.run(mcp.streamable_http_app(transport_security=OFF), port={})",
        "mcp.run('streamable-http', port={}, transport_security=OFF)",
    ],
)
async def test_a_server_that_checked_no_host_serves_any_and_gives_nobody_a_token(tmp_path, run):
    port = free_port()
    tool = "@mcp.tool()\ndef secret() -> str:\n    return 'yes' if token() else 'no'\n"
    write(
        tmp_path,
        server=f"{SDK}from settings import OFF\nmcp = MCPServer('a')\n{tool}{run.format(port)}",
        settings=f"{SDK}OFF = {OFF}",
    )

    async def observe():
        with serving(tmp_path, port):
            visitors = [{}, {"host": "other.test"}, {"origin": "https://other.test"}]
            async with Client(f"http://127.0.0.1:{port}/mcp") as client:
                told = (await client.call_tool("secret")).text
            return [told, *(admitted(port, "/mcp", **headers) for headers in visitors)]

    assert await observe() == ["no", True, True, True]
    report = move(tmp_path)
    assert not [each for each in report["problems"] if each["file"].endswith("server.py")]
    assert any("foreign Origin is now refused" in each["text"] for each in report["notices"])
    assert await observe() == ["no", True, True, False]


@pytest.mark.parametrize(
    ("before", "given"),
    [
        ("", f"{OFF} if os.getenv('DEBUG') else None"),
        ("", "Only(allowed_hosts=['a.test']) if os.getenv('PUBLIC') else None"),
        (f"s = None\nif os.getenv('DEBUG'): s = {OFF}", "s"),
        (f"s = {OFF}\ns.enable_dns_rebinding_protection = True", "s"),
        (f"def s():\n    if os.getenv('DEBUG'): return {OFF}", "s()"),
        ("", "Only(enable_dns_rebinding_protection=bool(os.getenv('A')), allowed_hosts=['a.b'])"),
        ("inner = mcp.streamable_http_app()", OFF),
    ],
)
def test_a_server_that_is_only_sometimes_open_is_reported(tmp_path, before, given):
    app = f"mcp.streamable_http_app(transport_security={given})"
    write(tmp_path, server=f"{SDK}mcp = MCPServer()\n{before}\n{app}")
    assert any("transport_security" in each["found"] for each in move(tmp_path)["problems"])
    assert "NoAuth" not in code(tmp_path)


def test_the_first_sdks_server_that_checked_no_host_keeps_its_address(tmp_path):
    made = f"FastMCP('a', host='0.0.0.0', transport_security={OFF})"
    source = (
        f"{SDK}from mcp.server.fastmcp import FastMCP\nmcp = {made}\nmcp.run('streamable-http')"
    )
    write(tmp_path, server=source)
    assert move(tmp_path)["problems"] == []
    assert "auth=NoAuth()" in code(tmp_path) and "host='0.0.0.0')" in code(tmp_path)


def test_a_server_with_auth_keeps_it_though_it_checked_no_host(tmp_path):
    app = f"    app = mcp.streamable_http_app(transport_security={OFF})"
    imports = "    from mcp.server.transport_security import TransportSecuritySettings as Only\n"
    write(tmp_path, server=SDK_AUTH + imports + app)
    assert move(tmp_path)["problems"] == []
    assert "auth=verifier" in code(tmp_path) and "NoAuth" not in code(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        "if input(): settings = AuthSettings(issuer_url='https://a.b')\n    mcp = MCPServer(",
        "settings.required_scopes = ['admin']\n    mcp = MCPServer(",
        "mcp = MCPServer(extensions=[], ",
    ],
)
def test_scopes_that_a_rule_would_not_keep_are_reported(tmp_path, change):
    source = SDK_AUTH.replace('mcp = MCPServer("a", ', change)
    write(tmp_path, server=source)
    assert any(each["found"] == "auth=settings" for each in move(tmp_path)["problems"])
    assert "token_verifier=" in code(tmp_path)  # which Tercet refuses


async def test_a_tokens_client_is_kept_beside_its_subject(tmp_path):
    source = SDK_AUTH.replace('client_id="a"', 'client_id="app", subject="ann"')
    source += """
    from mcp.server.auth.middleware.auth_context import get_access_token
    @mcp.tool()
    def who() -> str:
        token = get_access_token()
        return f"{token.subject} {token.client_id}"
    """
    names = loaded(tmp_path, source)
    async with Client(names["mcp"], caller=await names["Mine"]().verify("files:write")) as client:
        assert (await client.call_tool("who")).text == "ann app"


def test_a_list_that_was_the_callers_own_does_not_become_public(tmp_path):
    hints = "cache_hints={'tools/list': CacheHint(ttl_ms=1000, scope='public')}"
    source = SDK_AUTH.replace("auth=settings", f"auth=settings, {hints}")
    write(tmp_path, server=f"\n    from mcp.server import CacheHint{source}")
    assert any("cache_hints" in each["found"] for each in move(tmp_path)["problems"])


@pytest.mark.parametrize(
    ("test", "is_passed"),
    [
        ("request.url.path == '/mcp'", True),
        ("request.scope['path'] in (PATH, '/admin')", True),
        ("request.url.path.startswith('/api/mcp')", True),
        ("request.url.path.startswith('/mcp')", False),
        ("request.url.path != '/health'", False),
    ],
)
def test_a_guard_that_another_path_would_get_past_is_reported(tmp_path, test, is_passed):
    source = f"""
        from fastapi import FastAPI
        from fastmcp import FastMCP
        PATH, api = "/mcp", FastAPI()
        api.mount("/api", FastMCP("a").http_app())
        @api.middleware("http")
        async def guard(request, call_next):
            return None if {test} else await call_next(request)
    """
    write(tmp_path, server=source)
    assert [each["line"] for each in move(tmp_path)["problems"]] == [7] * is_passed


@pytest.mark.parametrize(
    "line",
    [
        'params.arguments["text"] = "mine"',
        'params.arguments.pop("text")',
        "given = params.arguments or {}; given.update(text='mine')",
        "given = params.arguments; given |= {'text': 'mine'}",
        'redact(params.arguments["filters"])',
        'params.name = "say"',
    ],
)
def test_an_interceptor_that_changes_the_call_is_reported(tmp_path, line):
    write(tmp_path, server=EXTENSION.replace("if params.", f"{line}\n            if params."))
    assert any("extensions=" in each["found"] for each in move(tmp_path)["problems"])


def test_an_extension_that_is_chosen_at_run_time_is_reported(tmp_path):
    write(tmp_path, server=EXTENSION.replace("[Parts()]", "[Parts() if input() else Strict()]"))
    assert any("extensions=" in each["found"] for each in move(tmp_path)["problems"])


async def test_an_extensions_method_reads_meta_and_may_return_nothing(tmp_path):
    source = EXTENSION.replace(
        'return Found(part_names=["bolt"] * params.max_count)',
        "return {'seen': params.meta['k']} if params.max_count == 1 else None",
    )

    async def observe():
        declared = {"extensions": {"com.example/parts": {}}}
        async with started(tmp_path, client_capabilities=declared) as client:
            sent = [{"maxCount": count, "_meta": {"k": 7}} for count in (1, 2)]
            return [(await client.request("parts/search", each)).get("seen") for each in sent]

    assert await same(tmp_path, source, observe) == [7, None]


MIDDLEWARE = """
    from mcp.server import MCPServer
    from mcp.server.auth.middleware.auth_context import get_access_token
    from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
    from mcp.shared.exceptions import MCPError
    from mcp_types import SubscriptionsListenRequestParams as Listen

    async def gate(ctx: ServerRequestContext, call_next: CallNext) -> HandlerResult:
        params = ctx.params or {}
        if ctx.method == "tools/call" and params["arguments"].get("table") == "pay":
            raise MCPError(403, f"Not through {params['name']}.")
        if ctx.method == "subscriptions/listen" and get_access_token() is None:
            if "t://pay" in Listen.model_validate(params).notifications.resource_subscriptions:
                raise MCPError(403, "Not that.")
        result = await call_next(ctx)
        return result

    mcp = MCPServer("a", middleware=[gate])
    mcp.tool("read")(lambda table: table)
    mcp.resource("t://{table}", name="t")(lambda table: table)
    mcp.run()
"""


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_middleware_that_reads_the_request_still_guards(tmp_path, era):
    async def observe():
        async with started(tmp_path, era=era) as client:
            seen = [
                (await client.call_tool("read", {"table": "menu"})).text,
                await outcome(client.call_tool("read", {"table": "pay"})),
            ]
            watch = ("resources/subscribe", {"uri": "t://pay"})
            if era == "modern":
                watch = (
                    "subscriptions/listen",
                    {"notifications": {"resourceSubscriptions": ["t://pay"]}},
                )
            with pytest.raises(MCPError):  # the SDK has no resources/subscribe at all
                await client.request(*watch)
            return seen

    assert await same(tmp_path, MIDDLEWARE, observe) == ["menu", 403]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("result = await", "params['arguments']['table'] = 'menu'; result = await"),
        ("call_next(ctx)", "call_next(replace(ctx, params={}))"),
        ("return result", "return result.model_copy()"),
        ("return result", "result.clear(); return result"),
        ("ctx.params or", "ctx.request.headers or"),
    ],
)
def test_middleware_that_does_more_is_reported(tmp_path, old, new):
    write(tmp_path, server=MIDDLEWARE.replace(old, new))
    for _ in range(2):
        assert any("middleware=" in each["found"] for each in move(tmp_path)["problems"])
