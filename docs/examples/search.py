from tercet import MCPServer, ToolSearch

mcp = MCPServer("shop", extensions=[ToolSearch(semantic=True, keep=["get_status"])])


@mcp.tool(read_only=True)
def get_status() -> str:
    """Say whether the shop is open."""
    return "Open."


@mcp.tool
def refund_order(order_id: int) -> str:
    """Return a customer's payment."""
    return f"Refunded order {order_id}."
