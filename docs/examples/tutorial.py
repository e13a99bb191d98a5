import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

from tercet import Context, MCPServer, ResourceRef, ToolError

# A host starts the server in any folder, so files are found from this one.
DATABASE = os.environ.get("READING_DB") or Path(__file__).with_name("reading.db")


@asynccontextmanager
async def lifespan(server: MCPServer) -> AsyncIterator[sqlite3.Connection]:
    with closing(sqlite3.connect(DATABASE, isolation_level=None)) as db:
        db.execute("create table if not exists books (id integer primary key, title text)")
        yield db


mcp = MCPServer("reading", version="1.0.0", lifespan=lifespan)


@dataclass
class Book:
    id: int
    title: str


@mcp.tool(read_only=True)
async def find_books(ctx: Context, text: str = "") -> list[Book]:
    """Search the user's reading list by title.

    Args:
        text: Part of a title. Leave it out to get every book.
    """
    query = "select id, title from books where instr(lower(title), lower(?))"
    return [Book(*row) for row in ctx.lifespan.execute(query, [text])]


@mcp.tool(idempotency_key=True, destructive=False)
async def add_book(title: str, ctx: Context) -> Book:
    """Put a book on the user's reading list.

    Args:
        title: The title as printed, without the author.
    """
    added = ctx.lifespan.execute("insert into books (title) values (?)", [title])
    return Book(added.lastrowid, title)


@mcp.tool(confirm="Remove book {book_id} from your list?", destructive=True, idempotent=True)
async def remove_book(book_id: int, ctx: Context) -> str:
    """Take a book off the reading list for good.

    Args:
        book_id: The id that find_books gave.
    """
    if not ctx.lifespan.execute("delete from books where id = ?", [book_id]).rowcount:
        raise ToolError(f"There is no book {book_id}. Look for it with find_books.")
    return "Removed."


@mcp.resource("reading://list")
async def reading_list(ctx: Context) -> list[Book]:
    """Every book that the user means to read."""
    return await find_books(ctx)


@mcp.prompt
def what_next(mood: str) -> list[ResourceRef | str]:
    """Choose the next book to read.

    Args:
        mood: What you feel like reading.
    """
    return [ResourceRef("reading://list"), f"Pick one of these for someone who wants: {mood}"]
