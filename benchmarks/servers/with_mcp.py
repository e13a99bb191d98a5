"""The server on the official Python SDK, at its fastest documented settings."""

from functools import cache
from typing import Annotated

from features import AUDIENCE, FEATURE, ISSUER, MAX_MESSAGE, register, serve_peer
from mcp.server._otel import OpenTelemetryMiddleware
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel


def jwt_options():
    """The SDK leaves verification to the author. This verifier checks each token only once."""
    import jwt
    from mcp.server.auth.provider import AccessToken
    from mcp.server.auth.settings import AuthSettings

    keys = jwt.PyJWKClient(f"{ISSUER}/jwks.json")

    @cache
    def verified(token):
        key = keys.get_signing_key_from_jwt(token)
        claims = jwt.decode(token, key, ["RS256"], audience=AUDIENCE, issuer=ISSUER)
        return AccessToken(
            token=token, client_id=claims["sub"], scopes=[], expires_at=claims["exp"]
        )

    class Verifier:
        async def verify_token(self, token):
            return verified(token)

    auth = AuthSettings(
        issuer_url=ISSUER, resource_server_url=AUDIENCE, validate_token_resource=False
    )
    return {"auth": auth, "token_verifier": Verifier()}


mcp = MCPServer("bench", log_level=None, **(jwt_options() if FEATURE == "jwt" else {}))
mcp.middleware[:] = [m for m in mcp.middleware if not isinstance(m, OpenTelemetryMiddleware)]
register(mcp, Context, structured_output=False)

if FEATURE == "state":

    class Answer(BaseModel):
        confirm: bool

    async def ask() -> Elicit[Answer]:
        return Elicit("Add them?", Answer)

    @mcp.tool()
    async def add_confirmed(a: int, b: int, answer: Annotated[Answer, Resolve(ask)]) -> int:
        return a + b if answer.confirm else 0


def app():
    # Sessions stay on: `stateless_http` only affects handshake-era calls, and slows them.
    return mcp.streamable_http_app(
        json_response=FEATURE != "streaming",
        max_request_body_size=MAX_MESSAGE,
    )


if __name__ == "__main__":
    serve_peer(__name__, mcp.run_stdio_async)
