"""The fault drill's server. Each run of a body adds a line to a file, which outlives any kill."""

import asyncio
import os
import secrets

from tercet import Context, MCPServer

mcp = MCPServer("drill")


async def step(job: int, name: str) -> str:
    receipt = secrets.token_hex(8)
    await asyncio.sleep(0.002)  # room for a kill on either side of the effect
    with open(os.environ["DRILL_EFFECTS"], "a") as effects:
        effects.write(f"{job} {name} {receipt}\n")
    await asyncio.sleep(0.002)
    return receipt


async def take_effect(job: int) -> str:
    return await step(job, "last")


@mcp.tool
async def paused(job: int, ctx: Context) -> str:
    if await ctx.confirm("Begin?"):
        await step(job, "between")
    return await take_effect(job) if await ctx.confirm("Finish?") else "no"


@mcp.tool(idempotency_key=True)
def paused_keyed(job: int, ctx: Context) -> str:
    asyncio.run(step(job, "before"))
    return asyncio.run(take_effect(job)) if ctx.confirm("Finish?") else "no"


mcp.tool(name="keyed", idempotency_key=True)(take_effect)
mcp.tool(name="confirmed", confirm="Do job {job}?")(take_effect)
mcp.tool(name="both", idempotency_key=True, confirm="Do job {job}?")(take_effect)
