"""An upstream. With ERA=legacy it speaks only the handshake era, and with KEYS it needs a token."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

from tercet import (
    METHOD_NOT_FOUND,
    APIKeys,
    Context,
    MCPError,
    MCPServer,
    ResourceLink,
    ResourceNotFoundError,
    ToolError,
)


async def era(ctx, call_next):
    if ctx.method == "server/discover" and os.environ.get("ERA") == "legacy":
        raise MCPError(METHOD_NOT_FOUND, "Method not found.")
    return await call_next(ctx)


keys = {key: key.split("-")[0] for key in os.environ.get("KEYS", "").split()}
mcp = MCPServer(
    "shop",
    instructions="Sell things.",
    dynamic=True,
    middleware=[era],
    auth=APIKeys(keys) if keys else None,
    local_only="LOCAL_ONLY" in os.environ,
    log_calls=False,
)
basket = []


@dataclass
class Size:
    size: str


@mcp.tool(read_only=True, description=os.environ.get("DESCRIPTION", "Say it back."))
def echo(text: str) -> str:
    return text


@mcp.tool
def about(ctx: Context) -> dict:
    """Who is serving whom."""
    facts = {"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd(), "basket": basket}
    return facts | {"caller": ctx.caller.subject, "capabilities": ctx.client_capabilities}


@mcp.tool
async def order(item: str, ctx: Context) -> str:
    """Ask twice, and count once."""
    basket.append(item)
    size = await ctx.elicit(f"Which size of {item}?", Size)
    return f"{size.data.size} {item}" if await ctx.confirm("Sure?") else "nothing"


@mcp.tool
async def pack(ctx: Context) -> str:
    """Report and log."""
    for step in (1, 2):
        await ctx.report_progress(step, 2, f"box {step}")
    await ctx.log("debug", "tape")
    await ctx.log("error", {"torn": 1})
    return "packed"


@mcp.tool
async def wait(mark: str) -> str:
    """Write how far it got."""
    with open(mark, "a") as file:
        file.write("began ")
    try:
        await asyncio.sleep(600)
    except asyncio.CancelledError:
        Path(mark).write_text("cancelled")
        raise
    return "waited"


@mcp.tool(task=True)
async def ship(ctx: Context, mark: str = "") -> str:
    """Ask in mid-task."""
    await ctx.report_progress(1, 2, "loading")
    if mark:
        return await wait(mark)
    return "shipped" if await ctx.confirm("Ship?") else "kept"


@mcp.tool
def fail(code: int = 0) -> str:
    """Fail in either way."""
    raise MCPError(code, "No stock.", {"left": 0}) if code else ToolError("Sold out.")


@mcp.tool
async def restock(uri: str) -> ResourceLink:
    """Announce an update."""
    await mcp.notify_resource_updated(uri)
    return ResourceLink(uri=uri, name="stock")


@mcp.tool
def change(name: str, description: str) -> str:
    """Add a tool, or describe one anew."""
    if name == "echo":
        mcp.remove_tool(name)
    mcp.add_tool(echo, name, description=description, read_only=True)
    return "changed"


@mcp.resource("shop://hours")
def hours() -> str:
    """When it is open."""
    return "9 to 5"


@mcp.resource("shop://stock/{item}")
async def stock(item: str, ctx: Context) -> str:
    """How many there are."""
    if item == "unicorn":
        raise ResourceNotFoundError("No such item.")
    if item == "secret" and not await ctx.confirm("Look?"):
        return "unseen"
    return f"3 of {item}"


@mcp.prompt
def pitch(item: str) -> str:
    """Sell one thing."""
    return f"Sell {item}."


@mcp.completion("shop://stock/{item}", "item")
@mcp.completion("pitch", "item")
def items(value: str) -> list[str]:
    return [item for item in ("hat", "ham", "rope") if item.startswith(value)]
