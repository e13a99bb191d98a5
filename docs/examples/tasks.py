import asyncio

from tercet import Context, MCPServer

mcp = MCPServer("archive")


async def index(shelf: int) -> None:
    await asyncio.sleep(0.01)


@mcp.tool(task=True)
async def reindex(shelves: int, ctx: Context) -> str:
    """Rebuild the search index."""
    for shelf in range(shelves):
        await index(shelf)
        await ctx.report_progress(shelf + 1, shelves, "Indexing")
    return f"Indexed {shelves} shelves."


@mcp.tool(task="deferred")
async def import_shelf(shelf: int, ctx: Context) -> str:
    """Add a shelf to the archive."""
    if not await ctx.confirm(f"Importing shelf {shelf} takes a while. Start?"):
        return "The user said no, so nothing was imported."
    await ctx.start_task()
    await index(shelf)
    return f"Imported shelf {shelf}."
