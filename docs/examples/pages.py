"""A server whose large results come in pages, and a program that reads them all."""

from dataclasses import dataclass

from tercet import Client, MCPServer, ResultPages


@dataclass
class Order:
    id: int
    state: str


mcp = MCPServer("shop", extensions=[ResultPages()])


@mcp.tool(read_only=True)
def list_orders() -> list[Order]:
    """List every order."""
    return [Order(n, "late" if n % 20_000 == 7 else "sent") for n in range(50_000)]


async def every_order(client: Client) -> list[dict]:
    first_page = await client.call_tool("list_orders")
    return (await client.whole(first_page)).structured_content["result"]
