"""Tercet in front of the command or URL in its arguments, or of BENCH_SIZE pinned copies of it."""

import os
import sys

from tercet import MCPServer, Remote

target = sys.argv[1] if sys.argv[1].startswith("http") else sys.argv[1:]
env = None if isinstance(target, str) else {"BENCH_FEATURE": "wide"}
mcp = MCPServer("gateway")
if copies := int(os.environ.get("BENCH_SIZE", "0")):
    for number in range(copies):
        mcp.mount(Remote(target, lock=f"{number}.lock.json"), f"up{number}")
else:
    mcp.mount(Remote(target, env=env))

if port := int(os.environ.get("BENCH_PORT", "0")):
    mcp.run("streamable-http", port=port)
else:
    mcp.run()
