"""A server with a tool for each scope."""

import os

from tercet import Context, JWTAuth, MCPServer

mcp = MCPServer("scoped", auth=JWTAuth(os.environ["ISSUER"]))
written = []


@mcp.tool(scopes=["read"])
def whoami(ctx: Context) -> str:
    return ctx.caller.subject


@mcp.tool(scopes=["write"])
async def write(text: str) -> int:
    written.append(text)
    return written.count(text)


@mcp.tool(scopes=["admin"])
def wipe() -> None: ...


@mcp.resource("notes://drafts", scopes=["write"])
def drafts() -> str:
    return ""
