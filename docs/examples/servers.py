import sqlite3
import time
from collections.abc import Iterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from tercet import (
    AssistantMessage,
    Cache,
    Context,
    Depends,
    Header,
    MCPServer,
    ResourceNotFoundError,
    ResourceRef,
    ToolError,
)

STOCK = {"bolt": 120, "nut": 0, "washer": 75}


@asynccontextmanager
async def lifespan(server):
    yield {"opened": "today"}


async def timed(ctx, call_next):
    started = time.monotonic()
    result = await call_next(ctx)
    result.setdefault("_meta", {})["example/seconds"] = time.monotonic() - started
    return result


mcp = MCPServer("stores", version="1.0.0", lifespan=lifespan, middleware=[timed])


@mcp.tool(read_only=True, timeout=10)
def count_stock(part: str, site: Annotated[str, Header("Site")] = "main") -> int:
    """Count the units of one part that are in stock."""
    if part not in STOCK:
        raise ToolError(f"There is no part {part!r}. The parts are {', '.join(STOCK)}.")
    return STOCK[part]


@mcp.tool(read_only=True)
def take_inventory(ctx: Context) -> str:
    """Count every part, which takes a while."""
    for done, part in enumerate(STOCK, start=1):
        if ctx.cancelled:
            break
        ctx.report_progress(done, len(STOCK), f"Counted {part}")
    return f"{sum(STOCK.values())} units, opened {ctx.lifespan['opened']}."


@mcp.resource("parts://{name}", listed=lambda: ["parts://bolt"], cache=Cache(ttl=60))
def part(name: str) -> dict[str, int]:
    """One part's stock."""
    if name not in STOCK:
        raise ResourceNotFoundError(f"There is no part {name}.")
    return {name: STOCK[name]}


@mcp.prompt
def reorder(name: str, urgency: Literal["routine", "urgent"] = "routine"):
    """Draft an order for a part."""
    return [
        ResourceRef(f"parts://{name}"),
        f"Draft a {urgency} order for this part.",
        AssistantMessage("How many units?"),
    ]


@mcp.completion("reorder", "name")
def part_names(value: str) -> list[str]:
    return [name for name in STOCK if name.startswith(value)]


def database() -> Iterator[sqlite3.Connection]:
    connection = sqlite3.connect(":memory:")
    try:
        yield connection
    finally:
        connection.close()


billing = MCPServer("billing")


@billing.tool(read_only=True)
def balance(db: Annotated[sqlite3.Connection, Depends(database)]) -> int:
    """What is owed to suppliers, in cents."""
    return db.execute("select 4200").fetchone()[0]


mcp.mount(billing, prefix="billing")

if __name__ == "__main__":
    mcp.run()
