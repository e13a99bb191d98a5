"""At run time, a peer's name fails with its replacement named."""

import sys

import pytest

from tercet import Client, Context, DefinitionError, MCPServer
from tests.support import ROOT, output_of


def test_a_peers_import_names_ours():
    with pytest.raises(ImportError, match="Write `MCPServer`"):
        from tercet import FastMCP  # noqa: F401


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda mcp: mcp.streamable_http_app(), "asgi_app"),
        (lambda mcp: mcp.custom_route("/"), "public=True"),
        (lambda mcp: MCPServer(token_verifier=1), "auth="),
        (lambda mcp: MCPServer(stateless_http=True), "any worker"),
        (lambda mcp: mcp.run(streamable_http_path="/"), "path="),
        (lambda mcp: mcp.asgi_app(transport_security=1), "allowed_origins="),
        (lambda mcp: mcp.mount(mcp, namespace="a"), "prefix="),
        (lambda mcp: mcp.tool("a", enabled=False)(lambda: 1), "@mcp.visible"),
    ],
)
def test_a_peers_member_or_keyword_names_ours(mistake, fix):
    with pytest.raises((AttributeError, DefinitionError), match=f"Write .*{fix}"):
        mistake(MCPServer())


def test_a_guard_that_probes_for_a_peers_attribute_is_not_skipped():
    mcp = MCPServer()
    with pytest.raises(DefinitionError, match="remove_tool"):
        getattr(mcp, "_tool_manager", None)
    with pytest.raises(DefinitionError, match="visible"):
        hasattr(mcp, "disable")
    assert not hasattr(mcp, "mine") and getattr(mcp, "version", None) is None


def test_a_hook_that_would_never_be_called_is_refused():
    class ReadOnly:
        async def call_tool(self, name, arguments): ...

    with pytest.raises(DefinitionError, match=r"Safe sets list_tools.*@mcp.visible"):
        type("Safe", (MCPServer,), {"list_tools": lambda self: []})
    with pytest.raises(DefinitionError, match="call_tool"):
        type("Mixed", (ReadOnly, MCPServer), {})
    with pytest.raises(DefinitionError, match=r"MCPServer\(auth="):
        MCPServer().auth = object()


def test_each_request_handler_of_the_peers_counts_as_a_hook():
    peers = pytest.importorskip("fastmcp").FastMCP, pytest.importorskip("mcp.server").MCPServer
    names = {name for peer in peers for name in dir(peer) if name.startswith(("_on_", "_handle_"))}
    assert len(names) > 10
    for name in names:
        with pytest.raises(DefinitionError, match=name):
            type("Safe", (MCPServer,), {name: print})


def test_a_property_that_fails_names_its_own_mistake():
    class Mine(MCPServer):
        db = property(lambda self: self.pool)

    with pytest.raises(AttributeError, match="pool"):
        print(Mine().db)


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda ctx: getattr(ctx, "client_id", None), "ctx.caller"),
        (lambda ctx: getattr(ctx.request_context, "request", None), "ctx.headers"),
        (lambda ctx: ctx.request_context.session, "ctx.client_info"),
        (lambda ctx: ctx.elicit("Who?", response_type=str), "ctx.elicit(message, T)"),
        (lambda ctx: ctx.info("Hi", extra={}), "`dict`"),
        (lambda ctx: ctx.sample("Hi", result_type=int), "parsing"),
    ],
)
async def test_a_peers_use_of_the_context_names_ours(mistake, fix):
    mcp = MCPServer(expose_errors=[DefinitionError])

    @mcp.tool
    async def attempt(ctx: Context):
        mistake(ctx)

    async with Client(mcp) as client:
        result = await client.call_tool("attempt")
    assert result.is_error and fix in result.text


def test_a_server_that_makes_no_mistake_loads_no_table():
    script = """
import asyncio, copy, sys
from tercet import Client, Context, MCPServer

class Mine(MCPServer):
    def helper(self): ...

mcp = Mine("a", version="1")
mcp.state = copy.copy(mcp)

@mcp.tool
async def greet(ctx: Context):
    await ctx.info("Hi", logger_name="a")

async def main():
    async with Client(mcp) as client:
        assert not (await client.call_tool("greet")).is_error

asyncio.run(main())
print([name for name in sys.modules if "migration." in name or "libcst" in name])
"""
    assert output_of(sys.executable, "-c", script) == "['tercet.migration.mistakes']\n"


def test_the_manuals_tables_are_the_ones_that_the_errors_and_the_rewrite_use():
    printed = output_of(sys.executable, ROOT / "scripts" / "migration-tables")
    page = (ROOT / "docs" / "migrating.md").read_text("utf-8")
    assert page[page.index("### Imports") : page.index("## Leftover imports")] == printed
