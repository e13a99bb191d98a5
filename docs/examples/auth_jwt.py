import os
from collections import defaultdict

from tercet import Context, JWTAuth, MCPServer

mcp = MCPServer("notes", auth=JWTAuth(issuer=os.environ["NOTES_ISSUER"]))
notes: dict[str, list[str]] = defaultdict(list)


@mcp.tool(scopes=["notes:write"])
async def add_note(text: str, ctx: Context) -> str:
    """Keep a note that only its author can read."""
    notes[ctx.caller.owner].append(text)
    return f"Saved for {ctx.caller.subject}."


@mcp.resource("notes://mine", scopes=["notes:read"])
async def my_notes(ctx: Context) -> str:
    return "\n".join(notes[ctx.caller.owner])
