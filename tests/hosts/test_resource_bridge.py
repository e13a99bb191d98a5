import pytest

from tercet import Caller, Client, MCPError, MCPServer


def library(**options):
    mcp = MCPServer("library", **options)
    for number in range(30):
        mcp.resource(f"shelf://open/{number}", name=f"open{number}")(lambda: "public")

    @mcp.resource("shelf://locked", scopes=["read"])
    def locked() -> str:
        return "private"

    @mcp.resource("shelf://books/{number}", scopes=["read"])
    def book(number: int) -> str:
        return f"private {number}"

    return mcp


async def test_the_bridge_is_two_read_only_tools_and_off_by_default():
    async with Client(library()) as client:
        assert await client.list_tools() == []
    async with Client(library(resources_as_tools=True)) as client:
        tools = {t["name"]: t["annotations"]["readOnlyHint"] for t in await client.list_tools()}
    assert tools == {"list_resources": True, "read_resource": True}


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_the_bridge_lists_and_reads_as_text(era):
    caller = Caller("ann", scopes=frozenset({"read"}))
    async with Client(library(resources_as_tools=True), caller=caller, era=era) as client:
        listed = (await client.call_tool("list_resources")).structured_content
        assert len(listed["resources"]) == 31
        assert [each["uriTemplate"] for each in listed["templates"]] == ["shelf://books/{number}"]
        read = await client.call_tool("read_resource", {"uri": "shelf://books/7"})
        assert read.content == [{"type": "text", "text": "private 7"}]
        assert (await client.call_tool("read_resource", {"uri": "shelf://none"})).is_error


@pytest.mark.parametrize("uri", ["shelf://locked", "shelf://books/7"])
async def test_the_bridge_needs_the_scopes_that_the_resource_needs(uri):
    async with Client(library(resources_as_tools=True), caller=Caller("bob")) as client:
        listed = (await client.call_tool("list_resources")).structured_content
        direct = await client.list_resources()
        assert [each["uri"] for each in listed["resources"]] == [each["uri"] for each in direct]
        with pytest.raises(MCPError, match="scope"):
            await client.read_resource(uri)
        with pytest.raises(MCPError, match="scope"):
            await client.call_tool("read_resource", {"uri": uri})
