"""The server on FastMCP, at its fastest documented settings."""

from functools import partial

from fastmcp import Context, FastMCP
from features import AUDIENCE, FEATURE, ISSUER, MAX_MESSAGE, register, serve_peer

auth = None
if FEATURE == "jwt":
    from fastmcp.server.auth.providers.jwt import JWTVerifier

    auth = JWTVerifier(jwks_uri=f"{ISSUER}/jwks.json", issuer=ISSUER, audience=AUDIENCE)

mcp = FastMCP("bench", auth=auth, dereference_schemas=False)
register(mcp, Context, output_schema=None)

if FEATURE == "state":
    from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

    FORM = {"type": "object", "properties": {"confirm": {"type": "boolean"}}}
    QUESTION = ElicitRequest(
        params=ElicitRequestFormParams(message="Add them?", requested_schema=FORM)
    )

    @mcp.tool
    async def add_confirmed(a: int, b: int, ctx: Context) -> int | InputRequiredResult:
        if ctx.request_state != "asked":
            return InputRequiredResult(input_requests={"sure": QUESTION}, request_state="asked")
        return a + b if ctx.input_responses["sure"].content["confirm"] else 0


def app():
    # Sessions stay on: `stateless_http` only affects handshake-era calls, and slows them.
    return mcp.http_app(
        json_response=FEATURE != "streaming",
        host_origin_protection="auto",
        max_request_body_size=MAX_MESSAGE,
    )


if __name__ == "__main__":
    serve_peer(__name__, partial(mcp.run_stdio_async, show_banner=False))
