import asyncio

from tercet import Context, MCPServer, ToolError

mcp = MCPServer("notes")
notes: dict[str, list[str]] = {}


@mcp.resource("notes://mine", scopes=["notes:read"])
def mine(ctx: Context) -> list[str]:
    """The caller's notes."""
    return notes.get(ctx.caller.subject, [])


@mcp.tool(scopes=["notes:write"])
async def add_note(text: str, ctx: Context) -> int:
    """Keep a note, and return how many the caller has."""
    if not text.strip():
        raise ToolError("A note needs some text.")
    notes.setdefault(ctx.caller.subject, []).append(text)
    await ctx.notify_resource_updated("notes://mine")
    return len(notes[ctx.caller.subject])


@mcp.tool(confirm="Delete all your notes?", scopes=["notes:write"])
async def clear_notes(ctx: Context) -> str:
    """Delete the caller's notes."""
    notes.pop(ctx.caller.subject, None)
    return "Deleted."


@mcp.tool(read_only=True)
async def count_down(start: int, ctx: Context) -> str:
    """Count down to zero, slowly."""
    for done in range(1, start + 1):
        await ctx.report_progress(done, start, f"{start - done} to go")
        await asyncio.sleep(0.1)
    return "Zero."
