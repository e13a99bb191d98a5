"""A server that does everything a transport must survive."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from typing import Annotated

from tercet import Context, Header, Limits, MCPServer

print("imported", flush="FLUSH_AT_IMPORT" in os.environ)


def note(event):
    os.write(2, f"<{event}>\n".encode())


@asynccontextmanager
async def lifespan(server):
    note("started")
    yield
    await asyncio.sleep(0.01)
    note("cleaned up")


limits = Limits(stop_seconds=float(os.environ.get("STOP_SECONDS", 25)))
mcp = MCPServer("unruly", lifespan=lifespan, limits=limits, allowed_origins=["https://app.example"])


@mcp.tool
async def echo(text: str = "") -> str:
    return text


@mcp.tool
def noisy() -> str:
    print("unflushed")
    print("flushed", flush=True)
    os.write(1, b"descriptor\n")
    child = "import sys; print('child read', repr(sys.stdin.read()))"
    subprocess.run([sys.executable, "-c", child], check=True)
    return "quiet"


@mcp.tool
async def leave() -> str:
    async def exit_now():
        sys.exit(3)

    return await asyncio.create_task(exit_now())


@mcp.tool
def nap(seconds: float) -> str:
    note("napping")
    time.sleep(seconds)
    return "rested"


@mcp.tool
async def stuck() -> None:
    note("napping")
    await asyncio.to_thread(time.sleep, 600)


@mcp.tool
def spin(ctx: Context) -> None:
    note("spinning")
    while not ctx.cancelled:
        time.sleep(0.005)
    note("saw the cancel")


@mcp.tool
async def count(ctx: Context) -> str:
    for done in (1, 2):
        await ctx.report_progress(done, 2)
    return "counted"


@mcp.tool
async def block(until: str, ctx: Context) -> None:
    await ctx.report_progress(1)
    deadline = time.monotonic() + 20
    while not os.path.exists(until) and time.monotonic() < deadline:
        time.sleep(0.005)


@mcp.tool
async def routed(shard: Annotated[int | None, Header("Shard")] = None) -> str:
    return str(shard)


@mcp.resource("a://b")
def b() -> str:
    return "b"


def as_on_windows():
    """No uvloop, no readiness polling on pipes, and no signal handlers on the loop."""

    def unsupported(*arguments):
        raise NotImplementedError

    sys.modules["uvloop"] = None
    for name in (
        "add_reader",
        "remove_reader",
        "add_writer",
        "remove_writer",
        "add_signal_handler",
    ):
        setattr(asyncio.SelectorEventLoop, name, unsupported)


if "AS_ON_WINDOWS" in os.environ:
    as_on_windows()


def embedded():
    from fastapi import FastAPI

    app = FastAPI()
    app.mount("/", mcp.asgi_app())
    return app


if __name__ == "__main__":
    if port := os.environ.get("PORT"):
        mcp.run("streamable-http", port=int(port), workers=2)
    else:
        mcp.run()
