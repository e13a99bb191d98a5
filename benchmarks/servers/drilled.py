"""The fault drill's server. Each run of a body adds a line to a file, which outlives any kill."""

import asyncio
import os
import secrets

from tercet import MCPServer

mcp = MCPServer("drill")


async def take_effect(job: int) -> str:
    receipt = secrets.token_hex(8)
    await asyncio.sleep(0.002)  # room for a kill on either side of the effect
    with open(os.environ["DRILL_EFFECTS"], "a") as effects:
        effects.write(f"{job} {receipt}\n")
    await asyncio.sleep(0.002)
    return receipt


mcp.tool(name="keyed", idempotency_key=True)(take_effect)
mcp.tool(name="confirmed", confirm="Do job {job}?")(take_effect)
mcp.tool(name="both", idempotency_key=True, confirm="Do job {job}?")(take_effect)
