"""A searched server with one tool for each thing that a call can involve."""

import asyncio
import os
from typing import Annotated

import msgspec

from tercet import APIKeys, Ask, Caller, Context, MCPServer, ToolSearch

EFFECTS = []
SEEN = []


async def watch(ctx, call_next):
    if ctx.method == "tools/call":
        SEEN.append([ctx.name, ctx.arguments])
    return await call_next(ctx)


keys = {
    "teller-key-0123456789abcdef": Caller("teller"),
    "auditor-key-0123456789abcdef": Caller("auditor", scopes=["audit"]),
}
mcp = MCPServer(
    "bank",
    extensions=[ToolSearch(keep=["history"])],
    middleware=[watch],
    auth=APIKeys(keys) if os.environ.get("WITH_KEYS") else None,
    log_calls=True,
)


@mcp.tool(read_only=True)
def history() -> dict:
    """Give what has happened since the last look."""
    past = {"effects": EFFECTS[:], "seen": SEEN[:-1]}
    EFFECTS.clear()
    SEEN.clear()
    return past


@mcp.tool(read_only=True)
def get_balance(account: int) -> dict:
    """Give an account's balance."""
    return {"account": account, "balance": 70}


@mcp.tool(confirm="Send {amount}?", idempotency_key=True)
def send_money(amount: int) -> str:
    """Send money."""
    EFFECTS.append(f"sent {amount}")
    return f"Sent {amount}."


@mcp.tool
async def open_account(name: Annotated[str, Ask("In whose name?")], ctx: Context) -> str:
    """Open an account."""
    EFFECTS.append("began")
    if await ctx.confirm(f"Open it for {name}?"):
        EFFECTS.append(f"opened for {name}")
    return "Done."


@mcp.tool(task=True)
async def add_interest(ctx: Context) -> str:
    """Add interest to every account."""
    EFFECTS.append("interest")
    return f"Added by {ctx.name}."


@mcp.tool(read_only=True)
async def count_cash(ctx: Context) -> str:
    """Count the cash."""
    await ctx.report_progress(1, 2, "Coins")
    await ctx.info("Counting")
    return "Counted."


@mcp.tool(read_only=True)
async def wait_in_line(ctx: Context) -> str:
    """Wait until cancelled."""
    try:
        await ctx.report_progress(1)
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        EFFECTS.append("cancelled")
        raise
    return "Served."


@mcp.tool(scopes=["audit"], read_only=True)
def read_ledger() -> str:
    """Read the ledger."""
    return "All is well."


@mcp.tool(requires_user_interaction=True)
def close_bank() -> str:
    """Close for good."""
    EFFECTS.append("closed")
    return "Closed."


@mcp.tool(read_only=True)
def find_branch(
    region: Annotated[str, msgspec.Meta(extra_json_schema={"x-mcp-header": "Region"})],
) -> str:
    """Find a branch."""
    return f"In {region}."
