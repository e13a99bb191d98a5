"""A server with every stateful feature. What runs is written to a file named by the call's tag."""

import asyncio
import os
import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from tercet import APIKeys, Ask, Confirm, Context, Elicit, MCPError, MCPServer, ToolError
from tercet.state import presence
from tercet.transports.http import exchange

presence.LEASE = float(os.environ.get("DESK_LEASE", presence.LEASE))
if interval := os.environ.get("DESK_KEEP_ALIVE"):
    exchange.FIRST_BYTE_SECONDS = exchange.KEEP_ALIVE_SECONDS = float(interval)

ANN, BOB = "ann-0123456789abcdef", "bob-0123456789abcdef"

mcp = MCPServer("desk", auth=APIKeys({ANN: "ann", BOB: "bob"}), dynamic=True)


@dataclass
class Draft:
    lines: list[int] = field(default_factory=list)


@dataclass
class Seat:
    row: int
    window: bool = False


drafts = mcp.handles(Draft, ttl=timedelta(hours=1))


def effect(tag, what="ran"):
    with open(tag, "a") as log:
        print(what, file=log)
    return os.urandom(8).hex()


def failure(how):
    return {"tool": ToolError("No."), "rpc": MCPError(4321, "No."), "crash": OSError("secret")}[how]


async def held(tag):
    """Take effect, then wait for as long as the test holds this tag."""
    receipt = effect(tag)
    try:
        while Path(f"{tag}.hold").exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        effect(tag, "cancelled")
        raise
    effect(tag, "finished")
    return receipt


@mcp.tool(idempotency_key=True)
async def send(tag: str, copies: int = 1, extra: dict[str, int] | None = None) -> str:
    return await held(tag)


@mcp.tool(idempotency_key=True)
def fail(tag: str, how: str) -> str:
    effect(tag)
    raise failure(how)


@mcp.tool(idempotency_key=True, timeout=0.2)
async def overrun(tag: str) -> str:
    return await held(tag)


@mcp.tool(confirm="Escalate {tag}?")
async def escalate(tag: str) -> str:
    return await held(tag)


@mcp.tool(confirm="Refund {tag}?", idempotency_key=True)
async def refund(tag: str) -> str:
    return await held(tag)


@mcp.tool
async def book(tag: str, ctx: Context) -> str:
    async def reserve():
        return effect(tag, "reserved")

    first = await ctx.once("quote", lambda: effect(tag, "quoted"))
    try:
        seat = await ctx.elicit("Which seat?", Seat)
    except Exception:
        return "the signal was caught"
    if seat.action != "accept":
        return seat.action
    await ctx.once("reserve", reserve)
    async with asyncio.TaskGroup() as group:
        sure = group.create_task(ctx.confirm(f"Book row {seat.data.row} at price {first}?"))
    return f"booked {seat.data} {effect(tag, 'booked')}" if sure.result() else "not booked"


@mcp.tool(idempotency_key=True)
async def order(tag: str, ctx: Context) -> str:
    await ctx.once("quote", lambda: effect(tag, "quoted"))
    return effect(tag) if await ctx.confirm("Order?") else "no"


@mcp.tool
def in_thread(tag: str, ctx: Context) -> str:
    ctx.once("first", lambda: effect(tag, "first"))
    return effect(tag) if ctx.confirm("Sure?") else "no"


@mcp.tool
async def typed(ctx: Context) -> bool:
    values = [Seat(1), [Seat(2)], Decimal("1.50"), datetime(2030, 1, 1), {1: (2, 3)}, None]
    kept = [await ctx.once(str(n), lambda value=value: value) for n, value in enumerate(values)]
    return await ctx.confirm("Sure?") and kept == values


@mcp.tool
async def side_by_side(tag: str, ctx: Context) -> str:
    async def ask():
        while not Path(tag).exists():
            await asyncio.sleep(0.01)
        return await ctx.confirm("Sure?")

    async def step():
        receipt = effect(tag)
        await asyncio.sleep(0.1)  # the question is put meanwhile
        return receipt

    async with asyncio.TaskGroup() as group:
        receipt = group.create_task(ctx.once("step", step))
        group.create_task(ask())
    return receipt.result()


def pay_question(tag):
    return Confirm(f"Pay {Path(tag + '.price').read_text()}?")


@mcp.tool
async def priced(tag: str, agreed: Annotated[bool, Ask(pay_question)]) -> str:
    return effect(tag, Path(f"{tag}.price").read_text()) if agreed else "no"


@mcp.tool
async def survey(ctx: Context) -> str:
    sure, seat = await ctx.ask_all(Confirm("Sure?"), Elicit("Which seat?", Seat))
    return f"{sure} {seat.data.row}"


@mcp.tool
async def sign_in(ctx: Context) -> str:
    return (await ctx.elicit_url("Sign in.", "https://desk.example/login")).action


@mcp.prompt
async def plan(ctx: Context) -> str:
    return f"row {(await ctx.elicit('Which seat?', Seat)).data.row}"


@mcp.resource("desk://vault")
async def vault(ctx: Context) -> str:
    return "open" if await ctx.confirm("Open the vault?") else "shut"


@mcp.tool
async def start_draft() -> str:
    return await drafts.create(Draft())


@mcp.tool
async def extend_draft(id: str, line: int, tag: str = "") -> None:
    async with drafts.edit(id) as draft:
        lines = draft.lines
        await (held(tag) if tag else asyncio.sleep(0.001))
        draft.lines = [*lines, line]


@mcp.tool
async def read_draft(id: str) -> Draft:
    return await drafts.get(id)


@mcp.resource("desk://tickets/{id}")
def ticket(id: str) -> str:
    return id


@mcp.tool
async def touch(id: str, ctx: Context, times: int = 1) -> None:
    for _ in range(times):
        await ctx.notify_resource_updated(f"desk://tickets/{id}")


@mcp.tool
async def add_tool(name: str) -> None:
    mcp.tool(name=name)(ping)


@mcp.tool
def ping() -> str:
    return "pong"


@mcp.tool(rate_limit="3/hour")
def scarce() -> str:
    return "ok"


@mcp.tool(task=True)
async def job(tag: str, ctx: Context, ending: str = "") -> str:
    await ctx.report_progress(1, 2, "halfway")
    receipt = await held(tag)
    if ending:
        raise failure(ending)
    return receipt


@mcp.tool(task=True)
def grind(tag: str, ctx: Context) -> None:
    effect(tag)
    while not ctx.cancelled:
        time.sleep(0.01)
    effect(tag, "cancelled")


@mcp.tool(task="required")
async def interview(tag: str, ctx: Context) -> str:
    await ctx.once("start", lambda: effect(tag))
    sure, seat = await ctx.ask_all(Confirm("Sure?"), Elicit("Which seat?", Seat))
    return f"{sure} {seat.data.row} {await ctx.confirm('Really?')}"


@mcp.tool(task="deferred")
async def ask_first(tag: str, ctx: Context) -> str:
    if not await ctx.confirm("Start?"):
        return "no"
    await ctx.start_task()
    return await held(tag)


@mcp.tool(task=True, idempotency_key=True, confirm="Migrate?")
async def migrate(tag: str) -> str:
    return await held(tag)
