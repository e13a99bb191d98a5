from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

from msgspec import Meta

from tercet import MCPServer

mcp = MCPServer("library")


@dataclass
class Filter:
    author: Annotated[str | None, "The author's surname."] = None
    since: date | None = None


@dataclass
class Book:
    title: str
    author: str
    published: date


@dataclass
class StockedBook(Book):
    cost_price: float


SHELF = [
    StockedBook("Persuasion", "Austen", date(1817, 12, 20), 3.10),
    StockedBook("Dracula", "Stoker", date(1897, 5, 26), 2.40),
]


@mcp.tool(read_only=True)
def find_books(
    where: Filter,
    order: Literal["title", "published"] = "title",
    limit: Annotated[int, Meta(ge=1, le=50)] = 10,
) -> list[Book]:
    """Search the catalogue.

    Args:
        where: Which books to include.
        limit: The most to return.
    """
    books = [
        book
        for book in SHELF
        if where.author in (None, book.author) and book.published >= (where.since or date.min)
    ]
    return sorted(books, key=lambda book: getattr(book, order))[:limit]


LOOKUP = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "author": {"type": "string"}},
    "minProperties": 1,
    "additionalProperties": False,
}


@mcp.tool(input_schema=LOOKUP, read_only=True)
def count_books(**fields: str) -> int:
    """Count the books that match every field given."""
    return sum(all(getattr(book, k) == v for k, v in fields.items()) for book in SHELF)
