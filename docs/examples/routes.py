import json

from starlette.requests import Request
from starlette.responses import Response

from tercet import Context, MCPServer

mcp = MCPServer("reports")


@mcp.route("/reports/{year:int}")
def report(request: Request) -> Response:
    rows = [request.path_params["year"], request.user.subject]
    return Response(json.dumps(rows), media_type="application/json")


@mcp.route("/version", public=True)
async def version(request: Request) -> dict:
    return {"version": "1.0"}


@mcp.tool
def language(ctx: Context) -> str:
    """The language that the client asks for."""
    return ctx.headers.get("Accept-Language", "en")


async def main(port: int) -> None:
    await mcp.run_async("streamable-http", port=port)
