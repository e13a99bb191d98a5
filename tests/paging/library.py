"""A server whose tools return too much. What runs is written to a file named by the call's tag."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from tercet import APIKeys, Caller, Context, MCPServer, ResultPages

ANN, BOB, ANN_SCOPED = "ann-0123456789abcdef", "bob-0123456789abcdef", "all-0123456789abcdef"
KEYS = {ANN: Caller("ann"), BOB: Caller("bob"), ANN_SCOPED: Caller("ann", scopes=["vault"])}
BOOKS = [{"id": n, "title": f"Tëxt {n}"} for n in range(200)]

mcp = MCPServer("library", auth=APIKeys(KEYS), extensions=[ResultPages(400)])


def lend(tag: str) -> list[dict]:
    with open(tag, "a") as log:
        print("ran", file=log)
    return BOOKS


async def lend_async(tag: str) -> list[dict]:
    return lend(tag)


async def asking(ctx: Context, tag: str) -> list[dict]:
    await ctx.confirm("Go on?")
    return lend(tag)


@mcp.resource("vault://books", scopes=["vault"])
def vault() -> str:
    return "open"


async def through_the_vault(ctx: Context, ask: bool = False) -> list[dict]:
    if ask:
        await ctx.confirm("Go on?")
    await ctx.read_resource("vault://books")
    return BOOKS


mcp.tool(lend, name="sync")
mcp.tool(lend_async, name="async")
mcp.tool(asking)
mcp.tool(lend, name="confirmed", confirm=True, timeout=60)
mcp.tool(lend, name="task", task=True)
mcp.tool(lend, name="keyed", idempotency_key=True)
mcp.tool(lend_async, name="keyed_task", idempotency_key=True, task=True)
mcp.tool(lend, name="scoped", scopes=["vault"])
mcp.tool(through_the_vault, idempotency_key=True)
mcp.tool(through_the_vault, name="vault_task", idempotency_key=True, task=True)


# Schemas that no part of the result meets.


class Shelf(BaseModel):
    model_config = ConfigDict(extra="forbid")
    titles: Annotated[list[str], Field(min_length=100)]
    checked: datetime
    below: "Shelf | None" = None


@mcp.tool
def shape_record() -> Shelf:
    titles, checked = [book["title"] for book in BOOKS], datetime(2026, 1, 1, tzinfo=UTC)
    return Shelf(titles=titles, checked=checked, below=Shelf(titles=titles, checked=checked))


@mcp.tool
def shape_tuple() -> tuple[str, list[int], int]:
    return "ü" * 2000, [*range(900)], 7


@mcp.tool(structured_output=True)
def shape_pattern() -> Annotated[str, Field(pattern="^a+z$")]:
    return "a" * 5000 + "z"


@mcp.tool
def shape_text() -> str:
    return "日本語\n" * 900
