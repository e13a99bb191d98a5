"""The server that soak.py wears out: JWTs, call logging and a store, on default limits."""

import asyncio
import os
import time
from dataclasses import dataclass

from tercet import Context, JWTAuth, MCPServer

mcp = MCPServer("soak", auth=JWTAuth(os.environ["SOAK_ISSUER"]))
connections = asyncio.Semaphore(10)


@dataclass
class Row:
    id: int
    owner: str


@mcp.tool(scopes=["soak"])
async def add(a: int, b: int) -> int:
    return a + b


@mcp.tool
def look_up(id: int, ctx: Context) -> Row:
    return Row(id, ctx.caller.subject)


@mcp.tool
async def report(ctx: Context) -> str:
    await ctx.report_progress(1, 1)
    return "reported"


@mcp.tool(idempotency_key=True)
async def pay() -> str:
    return "paid"


@mcp.resource("soak://rows/{id}")
async def row(id: int, ctx: Context) -> Row:
    return Row(id, ctx.caller.subject)


@mcp.prompt
async def review(topic: str) -> str:
    return f"Review {topic}."


@mcp.tool
async def announce(ctx: Context) -> str:
    await ctx.notify_resource_updated("soak://rows/1")
    return "announced"


@mcp.tool
async def query() -> str:
    """Waits for one of ten connections to a database, and holds it for 20 ms."""
    async with connections:
        await asyncio.sleep(0.02)
    return "done"


@mcp.tool
def compute() -> str:
    """Keeps the processor busy for 2 ms."""
    until = time.thread_time() + 0.002
    while time.thread_time() < until:
        pass
    return "done"
