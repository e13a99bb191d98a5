from tercet import Limits, MCPServer, NoAuth

mcp = MCPServer("mailer", auth=NoAuth(), limits=Limits(calls=200, message_bytes=1_000_000))


@mcp.tool(rate_limit="10/minute")
def send_reminder(address: str) -> str:
    """Send one reminder."""
    return f"Sent to {address}."
