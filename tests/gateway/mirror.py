"""An upstream that tells how it was started."""

import os
import sys

from tercet import Context, MCPServer

mcp = MCPServer("mirror", version="3.1", instructions="Ask me how I was started.")


@mcp.tool(read_only=True, description=os.environ.get("DESCRIPTION", "Tell all."))
def look(ctx: Context) -> dict:
    headers = dict(ctx.headers or {})
    return {"args": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd(), "headers": headers}


@mcp.tool
def erase() -> str:
    return "erased"


if __name__ == "__main__":
    mcp.run()
