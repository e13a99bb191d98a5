"""Each use of `Context`, in an async handler and in a sync one. Effects go to the tag's file."""

import asyncio
import os
import sqlite3
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tercet import (
    APIKeys,
    Ask,
    Confirm,
    Context,
    Depends,
    Elicit,
    Limits,
    ListRoots,
    MCPServer,
    ResourceRef,
)
from tercet.server.calls import pauses
from tercet.state import presence

presence.LEASE = float(os.environ.get("DESK_LEASE", presence.LEASE))
if os.environ.get("CLERK_DIES_AT_THE_END"):  # between two writes, where no signal can be aimed
    pauses.Pause.end = lambda *_: os._exit(1)

mcp = MCPServer(
    "clerk",
    auth=APIKeys({"ann-0123456789abcdef": "ann", "bob-0123456789abcdef": "bob"}),
    limits=Limits(answer_seconds=float(os.environ.get("CLERK_PATIENCE", 600))),
)


@dataclass
class Seat:
    row: int


def effect(tag, what):
    with open(tag, "a") as log:
        print(what, file=log)


def transaction(ctx: Context):
    tag = ctx.arguments["tag"]
    db = sqlite3.connect(f"{tag}.db")
    db.execute("create table if not exists orders (id integer primary key, state text)")
    try:
        yield db
        db.commit()
    except BaseException:
        effect(tag, "rolled-back")
        raise
    finally:
        db.close()


Db = Annotated[sqlite3.Connection, Depends(transaction)]


def tool(fn):
    """Register a handler plainly, with a key, and as a task."""
    mcp.tool(fn, name=f"{fn.__name__}_keyed", idempotency_key=True)
    mcp.tool(fn, name=f"{fn.__name__}_task", task=True)
    return mcp.tool(fn)


@tool
async def tidy_async(tag: str, ctx: Context) -> str:
    if await ctx.confirm("Keep it?"):
        return "kept"
    Path(f"{tag}.draft").unlink()
    return "deleted"


@tool
def tidy_sync(tag: str, ctx: Context) -> str:
    if ctx.confirm("Keep it?"):
        return "kept"
    Path(f"{tag}.draft").unlink()
    return "deleted"


@tool
async def pay_async(tag: str, count: int, ctx: Context) -> str:
    for invoice in range(1, count + 1):
        if await ctx.confirm(f"Pay invoice {invoice}?"):
            effect(tag, invoice)
    return os.urandom(8).hex()


@tool
def pay_sync(tag: str, count: int, ctx: Context) -> str:
    for invoice in range(1, count + 1):
        if ctx.confirm(f"Pay invoice {invoice}?"):
            effect(tag, invoice)
    return os.urandom(8).hex()


@tool
async def prune_async(tag: str, ctx: Context) -> None:
    for id, name in enumerate(["Ann", "Ann", "Bob"]):
        if await ctx.confirm(f"Delete {name}?"):
            effect(tag, id)


@tool
def prune_sync(tag: str, ctx: Context) -> None:
    for id, name in enumerate(["Ann", "Ann", "Bob"]):
        if ctx.confirm(f"Delete {name}?"):
            effect(tag, id)


@tool
async def order_async(tag: str, db: Db, ctx: Context) -> None:
    async def insert():
        return db.execute("insert into orders (state) values ('new')").lastrowid

    id = await ctx.once("insert", insert)
    if await ctx.confirm("Order?"):
        db.execute("update orders set state = 'confirmed' where id = ?", (id,))


@tool
def order_sync(tag: str, db: Db, ctx: Context) -> None:
    id = ctx.once("insert", lambda: db.execute("insert into orders values (null, 'new')").lastrowid)
    if ctx.confirm("Order?"):
        db.execute("update orders set state = 'confirmed' where id = ?", (id,))


@tool
async def link_async(tag: str, ctx: Context) -> None:
    id = os.urandom(8).hex()
    if await ctx.elicit_url("Sign in.", f"https://clerk.example/{id}"):
        effect(tag, id)


@tool
def link_sync(tag: str, ctx: Context) -> None:
    id = os.urandom(8).hex()
    if ctx.elicit_url("Sign in.", f"https://clerk.example/{id}"):
        effect(tag, id)


@mcp.resource("clerk://vault")
async def vault(ctx: Context) -> str:
    return "open" if await ctx.confirm("Open the vault?") else "shut"


@mcp.resource("clerk://safe", confirm="Open the safe?")
def safe() -> str:
    return "unlocked"


@mcp.resource("clerk://news")
def news() -> str:
    return "none"


@mcp.prompt
def audit() -> list:
    return [ResourceRef("clerk://vault"), ResourceRef("clerk://safe")]


def facts(ctx):
    return f"{ctx.method},{ctx.name},{ctx.target},{[*ctx.arguments]},{ctx.cancelled}".replace(
        " ", ""
    )


@mcp.tool
async def tour_async(tag: str, ctx: Context) -> str:
    await ctx.report_progress(1, 3, "before")
    effect(tag, (await ctx.elicit("Which seat?", Seat)).data.row)
    await ctx.report_progress(2, 3, "between")
    sure, roots = await ctx.ask_all(Confirm("Sure?"), ListRoots())
    effect(tag, f"{sure},{roots[0]['uri']}")
    effect(tag, (await ctx.sample("Hello"))["content"]["text"])
    effect(tag, (await ctx.list_roots())[0]["uri"])
    for uri in ("clerk://vault", "clerk://safe"):
        effect(tag, (await ctx.read_resource(uri))[0].content)
    effect(tag, await ctx.once("step", lambda: "stepped"))
    await ctx.notify_resource_updated("clerk://news")
    await ctx.report_progress(3, 3, "after")
    return facts(ctx)


@mcp.tool
def tour_sync(tag: str, ctx: Context) -> str:
    ctx.report_progress(1, 3, "before")
    effect(tag, ctx.elicit("Which seat?", Seat).data.row)
    ctx.report_progress(2, 3, "between")
    sure, roots = ctx.ask_all(Confirm("Sure?"), ListRoots())
    effect(tag, f"{sure},{roots[0]['uri']}")
    effect(tag, ctx.sample("Hello")["content"]["text"])
    effect(tag, ctx.list_roots()[0]["uri"])
    for uri in ("clerk://vault", "clerk://safe"):
        effect(tag, ctx.read_resource(uri)[0].content)
    effect(tag, ctx.once("step", lambda: "stepped"))
    ctx.notify_resource_updated("clerk://news")
    ctx.report_progress(3, 3, "after")
    return facts(ctx)


@mcp.tool
async def chatter_async(ctx: Context) -> None:
    await ctx.log("notice", "before")
    await ctx.confirm("Go on?")
    for log in (ctx.debug, ctx.info, ctx.warning, ctx.error):
        await log(log.__name__)


@mcp.tool
def chatter_sync(ctx: Context) -> None:
    ctx.log("notice", "before")
    ctx.confirm("Go on?")
    for log in (ctx.debug, ctx.info, ctx.warning, ctx.error):
        log(log.__name__)


@mcp.tool(task="deferred")
async def later_async(tag: str, ctx: Context) -> None:
    effect(tag, await ctx.confirm("Start?"))
    await ctx.start_task()
    effect(tag, await ctx.confirm("Finish?"))


@mcp.tool(task="deferred")
def later_sync(tag: str, ctx: Context) -> None:
    effect(tag, ctx.confirm("Start?"))
    ctx.start_task()
    effect(tag, ctx.confirm("Finish?"))


@mcp.tool
async def spin_async(tag: str, ctx: Context) -> None:
    effect(tag, "began")
    try:
        await asyncio.Event().wait()
    finally:
        effect(tag, ctx.cancelled)


@mcp.tool
def spin_sync(tag: str, ctx: Context) -> None:
    effect(tag, "began")
    while not ctx.cancelled:
        time.sleep(0.01)
    effect(tag, ctx.cancelled)


def upgrade_question(seat: Seat, tag: str):
    return seat.row < 3 or Confirm(f"Upgrade from row {seat.row}?")


Chosen = Annotated[Seat, Ask("Which seat for {tag}?")]
Upgrade = Annotated[bool, Ask(upgrade_question)]
Bags = Annotated[Seat, Ask(lambda: Elicit("And for the dog?", Seat))]


@tool
async def board_async(tag: str, seat: Chosen, upgrade: Upgrade, dog: Bags) -> str:
    effect(tag, f"{seat.row},{upgrade},{dog.row}")
    return os.urandom(8).hex()


@tool
def board_sync(tag: str, seat: Chosen, upgrade: Upgrade, dog: Bags) -> str:
    effect(tag, f"{seat.row},{upgrade},{dog.row}")
    return os.urandom(8).hex()
