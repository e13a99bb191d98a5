"""A server with one of everything that a client has to handle."""

import asyncio
import os
from dataclasses import dataclass
from typing import Annotated, Literal

from tercet import Context, Header, Image, MCPError, MCPServer, ToolError

mcp = MCPServer("kitchen", version="1.2.3", instructions="Cook things.", dynamic=True)
happened: list[str] = []


@dataclass
class Order:
    dish: Literal["soup", "pie"]
    portions: int
    spicy: bool = True
    note: str = "none"


@dataclass
class Sum:
    total: int


@mcp.tool(read_only=True)
async def add(a: int, b: int = 1) -> Sum:
    """Add two numbers.

    Args:
        a: The first number.
    """
    return Sum(a + b)


@mcp.tool
async def kinds(code: str, sizes: list[int], flag: bool = False, either: int | str = 0) -> str:
    return repr((code, sizes, flag, either))


@mcp.tool
async def routed(region: Annotated[str, Header("Region")]) -> str:
    return region


@mcp.tool
async def burn() -> str:
    raise ToolError("The pan is on fire.")


@mcp.tool
async def photo() -> Image:
    return Image(data=b"12345", format="png")


@mcp.tool
async def setting(name: str) -> str:
    return f"{os.environ.get(name)} in {os.getcwd()}"


@mcp.tool
async def simmer(ctx: Context, steps: int = 3, pause: float = 0) -> str:
    for step in range(1, steps + 1):
        await ctx.report_progress(step, steps, f"stir {step}")
        await asyncio.sleep(pause)
    return "simmered"


async def wait_for_ever(label):
    happened.append(f"{label} started")
    try:
        await asyncio.Event().wait()
    finally:
        happened.append(f"{label} stopped")


@mcp.tool
async def wait(label: str) -> None:
    await wait_for_ever(label)


@mcp.tool(task=True)
async def wait_as_task(label: str) -> None:
    await wait_for_ever(label)


@mcp.tool
async def history() -> list[str]:
    return happened


@mcp.tool(confirm="Throw away the {dish}?")
async def discard(dish: str) -> str:
    return f"discarded {dish}"


@mcp.tool
async def take_order(ctx: Context) -> str:
    answer = await ctx.elicit("What will it be?", Order)
    return repr(answer.data) if answer.action == "accept" else answer.action


@mcp.tool(task=True)
async def bake(ctx: Context, fail: bool = False) -> str:
    if fail:
        raise MCPError(4242, "The oven is broken.")
    return "iced" if await ctx.confirm("Ice it?") else "plain"


@mcp.tool
async def touch(uri: str, ctx: Context) -> None:
    await ctx.notify_resource_updated(uri)


@mcp.tool
async def grow(name: str) -> None:
    mcp.tool(name=name)(history)


@mcp.resource("kitchen://menu", mime_type="text/plain")
def menu() -> str:
    """What is on today."""
    return "soup\r\ncrème brûlée\n"


@mcp.resource("kitchen://logo", mime_type="image/png")
def logo() -> bytes:
    return b"\x89P\xff\x00"


@mcp.resource("kitchen://tables/{number}")
def table(number: int) -> Sum:
    return Sum(number)


@mcp.prompt
def recipe(dish: Literal["soup", "pie"], portions: int = 2) -> str:
    """Ask for a recipe."""
    return f"How do I make {dish}\nfor {portions}?"
