"""Small servers and sources to search."""

import json

from tercet import Client, MCPServer, Result, ToolSearch

OWN = ["search_tools", "call_read_only_tool", "call_tool"]


class Described:
    kind, scopes = "tool", frozenset()

    def __init__(self, name, description="", **listing):
        self.key, self.runs = name, 0
        listing = {"description": description, "inputSchema": {"type": "object"}, **listing}
        self.listing = json.dumps({"name": name, **listing}).encode()

    async def serve(self, request):
        self.runs += 1
        return Result.text(f"{self.key} got {bytes(request.params.arguments).decode()}")


class Tools:
    """A source of the entries in a list, or of those that a function of the request gives."""

    def __init__(self, tools):
        self.of = tools if callable(tools) else lambda request: tools

    async def entries(self, kind, request):
        return self.of(request) if kind == "tool" else []

    async def find(self, kind, key, request):
        return next((each for each in await self.entries(kind, request) if each.key == key), None)


def searched(tools, search=None, **options):
    if isinstance(tools, dict):
        tools = [Described(*each) for each in tools.items()]
    mcp = MCPServer("many", extensions=[search or ToolSearch()], **options)
    mcp.mount(Tools(tools))
    return mcp


async def listed(client):
    return [tool["name"] for tool in await client.list_tools()]


async def search(client, query, **more):
    result = await client.call_tool("search_tools", {"query": query, **more})
    assert not result.is_error, result.text
    assert json.loads(result.text) == result.structured_content
    return [tool["name"] for tool in result.structured_content["tools"]]


async def search_once(mcp, query, **more):
    async with Client(mcp) as client:
        return await search(client, query, **more)


def through(client, name, arguments=None, caller="call_tool", **options):
    return client.call_tool(caller, {"name": name, "arguments": arguments or {}}, **options)
