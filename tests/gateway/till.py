"""An upstream that takes idempotency keys."""

from pathlib import Path

from tercet import Context, MCPServer

mcp = MCPServer("till", log_calls=False)


@mcp.tool(idempotency_key=True)
def pay(file: str) -> str:
    """Pay, and count the payments."""
    with open(file, "a") as paid:
        paid.write("x")
    return str(len(Path(file).read_text()))


@mcp.tool
def show(idempotencyKey: str) -> str:
    """Say which key came."""
    return idempotencyKey


@mcp.tool
def who(ctx: Context) -> str:
    """Say whom its state is filed under."""
    return ctx.caller.subject
