"""A server behind `SignIn`, whose tools call an API as their caller."""

import json
import os

import httpx2
from msgspec import structs

from tercet import Context, MCPServer, SignIn, SyncContext
from tests.signin.providers import CLIENT_ID, CLIENT_SECRET

SCOPES = ["notes:read", "notes:write"]


def build(provider, api, seen=None, store=None, public_url=None, kind=SignIn, **options):
    def allow(user):
        if seen is not None:
            seen.append(structs.asdict(user))
        return None if "mallory" in (user.username, user.subject) else SCOPES

    usual = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "allow": allow}
    auth = kind(provider, **usual | options)
    mcp = MCPServer("notes", title="Team notes", auth=auth, store=store, public_url=public_url)

    @mcp.tool(scopes=["notes:read"])
    async def at_the_api(ctx: Context) -> str:
        headers = {"authorization": f"Bearer {await ctx.upstream_token()}"}
        async with httpx2.AsyncClient(trust_env=False) as http:
            return (await http.get(api, headers=headers)).text

    @mcp.tool(scopes=["notes:write"])
    def at_the_api_from_a_thread(ctx: SyncContext) -> str:
        headers = {"authorization": f"Bearer {ctx.upstream_token()}"}
        return httpx2.get(api, headers=headers, trust_env=False).text

    @mcp.tool
    async def elsewhere(ctx: Context, audience: str | None = None, scope: str = "") -> bool:
        return bool(await ctx.upstream_token(audience, scopes=scope.split()))

    @mcp.tool
    def whoami(ctx: Context) -> dict:
        return {"subject": ctx.caller.subject, "scopes": sorted(ctx.caller.scopes)}

    return mcp


if "SIGN_IN" in os.environ:
    mcp = build(**json.loads(os.environ["SIGN_IN"]))
