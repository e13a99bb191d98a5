import os

from tercet import APIKeys, Caller, Context, MCPServer

auth = APIKeys({os.environ["CI_KEY"]: Caller("ci", scopes=["builds:start"])})
mcp = MCPServer("builds", auth=auth)


@mcp.tool(scopes=["builds:start"])
async def whoami(ctx: Context) -> str:
    """Name the caller."""
    return ctx.caller.subject
