from tercet import MCPServer

mcp = MCPServer("orders")


@mcp.tool(confirm="Refund order {order_id}?", idempotency_key=True)
def refund(order_id: int) -> str:
    """Refund an order in full."""
    return f"Refunded order {order_id}."
