"""A server whose input schemas suit the strictest hosts."""

from typing import Annotated, Literal

from msgspec import Meta

from tercet import InputSchemas, MCPServer

mcp = MCPServer("shipping", extensions=[InputSchemas(strict=True, shared=True)])


@mcp.tool(read_only=True)
def quote(kilos: Annotated[float, Meta(gt=0)], days: Literal[1, 2, 5]) -> float:
    """Quote the price of a parcel that must arrive within so many days."""
    return round(10 * kilos / days, 2)


if __name__ == "__main__":
    mcp.run()
