"""Times one library's client: `client.py LIBRARY [URL | COMMAND...]`, in process with no target.

For each line of input, a number of seconds, it makes calls for that long and prints their times.
"""

import asyncio
import json
import os
import sys
from importlib import import_module
from time import perf_counter


def connect(library, target):
    client = import_module(library).Client
    if not target:
        return client(import_module(f"with_{library}").mcp)
    if target[0].startswith("http://"):
        return client(target[0])
    if library == "tercet":
        return client(target)
    command = {"command": target[0], "args": target[1:], "env": dict(os.environ)}
    if library == "mcp":
        from mcp import StdioServerParameters

        return client(StdioServerParameters(**command))
    from fastmcp.client.transports import StdioTransport

    return client(StdioTransport(**command, keep_alive=False))


async def main(library, *target):
    async with connect(library, list(target)) as client:
        await client.list_tools()
        while line := await asyncio.to_thread(sys.stdin.readline):
            times, end = [], perf_counter() + float(line)
            while not times or perf_counter() < end:
                start = perf_counter()
                result = await client.call_tool("add", {"a": 2, "b": 3})
                times.append(perf_counter() - start)
                if result.structured_content != {"result": 5}:
                    sys.exit(f"wrong reply: {result}")
            print(json.dumps(times), flush=True)


if __name__ == "__main__":
    import uvloop

    uvloop.run(main(*sys.argv[1:]))
