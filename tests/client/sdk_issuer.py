"""The official SDK's server and authorization server in one, where alice agrees to everything.

Refresh tokens rotate, and one that is used twice ends every login. `/control` sets and shows
the `state`.
"""

import asyncio
import secrets
import sys
import time

from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizeError,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings
from mcp.shared.auth import OAuthToken
from starlette.responses import JSONResponse

PORT = int(sys.argv[1])
ORIGIN = f"http://127.0.0.1:{PORT}"
clients, codes, access, refresh, spent = {}, {}, {}, {}, set()
state = {}


class Provider:
    async def get_client(self, client_id):
        return clients.get(client_id)

    async def register_client(self, client):
        clients[client.client_id] = client

    async def authorize(self, client, params):
        state["visits"] += 1
        if state["denial"]:
            raise AuthorizeError("access_denied", state["denial"])
        code = secret()
        fields = params.model_dump(exclude={"state"})
        codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 300, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return issue(client, code)

    async def load_refresh_token(self, client, token):
        if token in spent:
            access.clear()
            refresh.clear()
        return refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        if state["is_down"]:
            raise RuntimeError("down")
        spent.add(refresh.pop(token.token).token)
        state["refreshes"] += 1
        await asyncio.sleep(state["delay"])
        return issue(client, token)

    async def load_access_token(self, token):
        return access.get(token)

    async def revoke_token(self, token):
        access.pop(token.token, None)
        refresh.pop(token.token, None)


def secret():
    state["secrets"].append(secrets.token_urlsafe())
    return state["secrets"][-1]


def issue(client, grant):
    fields = {"client_id": client.client_id, "scopes": grant.scopes, "resource": grant.resource}
    first, second = secret(), secret()
    access[first] = AccessToken(token=first, subject="alice", **fields)
    refresh[second] = RefreshToken(token=second, **fields)
    return OAuthToken(access_token=first, refresh_token=second, expires_in=state["life"])


mcp = MCPServer(
    "official",
    auth_server_provider=Provider(),
    auth=AuthSettings(
        issuer_url=ORIGIN,
        resource_server_url=f"{ORIGIN}/mcp",
        validate_token_resource=True,
        required_scopes=["read"],
        client_registration_options={"enabled": True, "default_scopes": ["read"]},
        revocation_options={"enabled": True},
    ),
)


@mcp.tool()
def whoami() -> str:
    state["calls"] += 1
    return get_access_token().subject


@mcp.custom_route("/control", ["POST"])
async def control(request):
    changes = await request.json()
    for name in changes.pop("clear", ()):
        {"access": access, "refresh": refresh}[name].clear()
    state.update(changes)
    return JSONResponse(state | {"live": len(access) + len(refresh)})


mcp.run("streamable-http", port=PORT)
