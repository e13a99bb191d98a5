import asyncio
import contextlib
import inspect
import sys
import textwrap

from tercet.state.errors import StoreError


async def until(condition):
    """Wait for `condition()`, which may be async, to be true, and return its value."""
    async with asyncio.timeout(60):
        while True:
            with contextlib.suppress(StoreError):
                value = condition()
                if value := await value if inspect.isawaitable(value) else value:
                    return value
            await asyncio.sleep(0.02)


@contextlib.asynccontextmanager
async def worker_process(url, body):
    """Another process that runs `body` with `state` open on `url`."""
    source = (
        "import asyncio, sys, time\n"
        "from tercet.state.state import State\n"
        "async def main():\n"
        f"    state = State('desk', url={url!r}, origin='', quota=None)\n"
        f"{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        "asyncio.run(main())\n"
    )
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-uc", source, stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        process.stdin.close()
        await process.communicate()
