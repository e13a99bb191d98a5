"""A server on the deprecated HTTP+SSE transport, built on the official Python SDK."""

import asyncio
import sys

from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel

mcp = MCPServer("older")


class Choice(BaseModel):
    row: int


@mcp.tool()
async def echo(text: str, ctx: Context) -> str:
    await ctx.report_progress(1)
    return text


@mcp.tool()
async def ask(ctx: Context) -> str:
    return str((await ctx.elicit("Which?", Choice)).data.row)


@mcp.tool()
async def stall() -> str:
    print("stalling", flush=True)
    try:
        await asyncio.Event().wait()
    finally:
        print("cancelled", flush=True)


mcp.run("sse", port=int(sys.argv[1]))
