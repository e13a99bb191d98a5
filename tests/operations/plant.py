"""A server to overload, watch and kill. A caller's token is its name."""

import asyncio
import json
import os
from contextvars import ContextVar
from typing import Any

from tercet import Caller, Context, Limits, MCPServer, ResourceNotFoundError, ToolError
from tercet.transports.http import connection, serve

if cap := int(os.environ.get("PLANT_MEMORY_CAP", 0)):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))


# Waits that no option shortens, and that the tests would only sit through.
connection.IDLE_SECONDS = float(os.environ.get("PLANT_IDLE_SECONDS", connection.IDLE_SECONDS))
serve.LAME_DUCK_SECONDS = 0


class TokenIsName:
    async def verify(self, token):
        return Caller(token)


mcp = MCPServer(
    "plant",
    auth=None if os.environ.get("PLANT_OPEN") else TokenIsName(),
    limits=Limits(**json.loads(os.environ.get("PLANT_LIMITS", "{}"))),
)
crates = mcp.handles(str, ttl=600)
released = asyncio.Event()
holding = 0
visits = ContextVar("visits", default=0)


@mcp.tool
async def measure(value: Any = None) -> int:
    return len(str(value))


@mcp.tool
async def fill(size: int) -> str:
    return "x" * size


@mcp.tool
async def count_in_context() -> int:
    visits.set(visits.get() + 1)
    return visits.get()


@mcp.tool
async def step(ctx: Context) -> None:
    await ctx.report_progress(1)


@mcp.tool
async def pid() -> int:
    return os.getpid()


@mcp.tool
async def hold(ctx: Context, padding: str = "") -> str:
    global holding
    holding += 1
    try:
        await ctx.report_progress(1)
        await released.wait()
    finally:
        holding -= 1
    return "released"


@mcp.tool
async def held() -> int:
    return holding


@mcp.tool
async def release() -> None:
    released.set()


@mcp.tool
async def store(size: int) -> str:
    return await crates.create("x" * size)


@mcp.tool
async def discard(crate: str) -> None:
    await crates.delete(crate)


@mcp.tool(rate_limit="5/hour")
async def scarce() -> str:
    return "granted"


@mcp.tool
def decline(secret: str) -> str:
    raise ToolError(f"No such thing as {secret}.")


@mcp.tool
async def crash(secret: str) -> str:
    raise RuntimeError("The boiler burst.")


@mcp.tool(confirm="Open {secret}?")
async def vent(secret: str) -> str:
    return "vented"


@mcp.resource("plant://gauges/{name}")
async def gauge(name: str) -> str:
    if name.startswith("missing"):
        raise ResourceNotFoundError(f"No gauge {name}.")
    return "steady"


@mcp.prompt
async def inspection(secret: str) -> str:
    return f"Inspect {secret}."


@mcp.tool
async def touch(name: str, ctx: Context, times: int = 1) -> None:
    for _ in range(times):
        await ctx.notify_resource_updated(f"plant://gauges/{name}")
