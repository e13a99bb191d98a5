"""FastMCP's proxy at its fastest: one client stays connected, and every request shares it."""

import os
import sys

import uvicorn
import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy

PORT = int(os.environ.get("BENCH_PORT", "0"))


async def main(target, *arguments):
    if not target.startswith("http"):
        target = StdioTransport(target, list(arguments), env={"BENCH_FEATURE": "wide"})
    async with Client(target) as client:
        proxy = create_proxy(client, dereference_schemas=False)
        if not PORT:
            return await proxy.run_stdio_async(show_banner=False)
        app = proxy.http_app(json_response=True, host_origin_protection="auto")
        quiet = {"access_log": False, "proxy_headers": False, "server_header": False}
        config = uvicorn.Config(app, port=PORT, http="httptools", log_level="error", **quiet)
        return await uvicorn.Server(config).serve()


uvloop.run(main(*sys.argv[1:]))
