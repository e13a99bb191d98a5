"""Scripts and tests that call their server in process pass before and after."""

import sys

import pytest
from fastmcp import Client as FastClient
from mcp import Client as SdkClient

from tercet import MCPServer
from tercet.migration.fastmcp_client import InProcess
from tercet.migration.sdk_client import connected_session, in_process
from tests.migration.moving import loaded, move, write
from tests.support import output_of

SHOP = """
    from fastmcp import FastMCP
    from fastmcp.exceptions import ToolError

    mcp = FastMCP("shop")

    @mcp.tool(annotations={"readOnlyHint": True})
    def count(part: str) -> int:
        if part == "gear":
            raise ToolError("No gears.")
        return len(part)

    @mcp.tool
    def greet() -> str:
        return "Hello"

    @mcp.tool(name="parts")
    def list_parts() -> list[str]:
        return ["bolt"]

    @mcp.tool
    def stock() -> dict:
        return {"bolt": 3}
"""
FIXTURE = """
    import pytest
    from fastmcp import Client
    from shop import mcp

    @pytest.fixture
    def connect():
        return Client(transport=mcp)
"""
CHECKS = """
    import pytest
    from fastmcp.exceptions import ToolError
    from mcp.types import TextContent
    from shop import mcp

    async def test_results(connect):
        async with connect as client:
            result = await client.call_tool("count", {"part": "bolt"})
            assert result.data == 4 and isinstance(result.content[0], TextContent)
            result = await client.call_tool("greet")
            assert result.data == "Hello"
            assert (await client.call_tool("parts")).data == ["bolt"]
            assert (await client.call_tool("stock")).data == {"bolt": 3}
            with pytest.raises(ToolError, match="No gears"):
                await client.call_tool("count", {"part": "gear"})

    async def test_list():
        # No client here.
        assert "greet" in [tool.name for tool in await mcp.list_tools()]
"""


def test_a_fastmcp_suite_passes_as_it_did(tmp_path):
    write(tmp_path, shop=SHOP, conftest=FIXTURE, test_shop=CHECKS)
    command = [sys.executable, "-m", "pytest", "-q", "--asyncio-mode=auto", tmp_path]
    assert "2 passed" in output_of(*command)
    assert move(tmp_path)["problems"] == []
    assert "fastmcp" not in (tmp_path / "shop.py").read_text()
    assert "2 passed" in output_of(*command)


def test_a_type_that_a_handler_and_the_sdks_client_both_use_stays_right_for_each(tmp_path):
    source = """
        import asyncio
        from mcp import Client
        from mcp.server import MCPServer
        from mcp.server.mcpserver import Context
        from mcp.types import ElicitResult, TextContent
        from pydantic import BaseModel

        mcp = MCPServer("shop")

        class Order(BaseModel):
            count: int

        @mcp.tool()
        async def buy(ctx: Context):
            answer = await ctx.elicit("How many?", Order)
            return TextContent(type="text", text=f"bought {answer.data.count}")

        async def reply(context, params) -> ElicitResult:
            return ElicitResult(action="accept", content={"count": 2})

        async def main():
            async with Client(mcp, mode="legacy", elicitation_callback=reply) as client:
                [block] = (await client.call_tool("buy")).content
                print(isinstance(block, TextContent), block.text)

        asyncio.run(main())
    """
    write(tmp_path, server=source)
    before = output_of(sys.executable, tmp_path / "server.py")
    assert move(tmp_path)["problems"] == move(tmp_path)["problems"] == []
    assert output_of(sys.executable, tmp_path / "server.py") == before == "True bought 2\n"


async def test_the_first_sdks_test_session_reaches_the_moved_server(tmp_path):
    source = """
        from mcp.server.fastmcp import FastMCP
        from mcp.shared.memory import create_connected_server_and_client_session as connected

        mcp = FastMCP("shop")
        mcp.tool("greet")(lambda: "Hello")

        async def greeting():
            async with connected(mcp._mcp_server, raise_exceptions=True) as session:
                return (await session.call_tool("greet")).content[0].text
    """
    assert await loaded(tmp_path, source)["greeting"]() == "Hello"


@pytest.mark.parametrize(
    "connect", [connected_session, lambda mcp: FastClient(InProcess(mcp)), in_process]
)
async def test_a_tests_own_exception_comes_out_as_it_is_and_the_lifespan_ends(connect):
    events = []

    async def lifespan():
        try:
            yield events.append("up")
        finally:
            events.append("down")

    with pytest.raises(KeyError):
        async with connect(MCPServer(lifespan=lifespan)):
            raise KeyError
    assert events == ["up", "down"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_sdks_client_works_in_both_eras(mode):
    mcp = MCPServer()
    mcp.tool("greet")(lambda: "Hello")
    async with SdkClient(in_process(mcp), mode=mode) as client:
        assert (await client.call_tool("greet")).content[0].text == "Hello"
        assert (client.protocol_version == "2026-07-28") == (mode == "auto")


def test_the_data_of_an_optional_number_is_still_the_number(tmp_path):
    source = """
        import asyncio
        from fastmcp import Client, FastMCP
        mcp = FastMCP("shop")
        @mcp.tool
        def stock(known: bool) -> int | None:
            return 0 if known else None
        async def main():
            async with Client(mcp) as client:
                for known in (True, False):
                    print((await client.call_tool("stock", {"known": known})).data)
        asyncio.run(main())
    """
    write(tmp_path, server=source)
    before = output_of(sys.executable, tmp_path / "server.py")
    assert move(tmp_path)["problems"] == []
    assert output_of(sys.executable, tmp_path / "server.py") == before == "0\nNone\n"
