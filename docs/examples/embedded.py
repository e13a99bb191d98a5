from fastapi import FastAPI

from tercet import MCPServer

mcp = MCPServer("clock")


@mcp.tool
def timezone() -> str:
    """The time zone that this service works in."""
    return "UTC"


app = FastAPI()
app.mount("/", mcp.asgi_app())  # last, after the application's own routes
