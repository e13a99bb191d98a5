import os

from tercet import Context, IntrospectionAuth, MCPServer

auth = IntrospectionAuth(
    issuer=os.environ["NOTES_ISSUER"],
    client_id="notes",
    client_secret=os.environ["NOTES_CLIENT_SECRET"],
)
mcp = MCPServer("notes", auth=auth)


@mcp.tool(scopes=["notes:read"])
async def whoami(ctx: Context) -> str:
    """Name the caller."""
    return ctx.caller.subject
