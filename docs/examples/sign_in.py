"""People sign in with GitHub, and a tool reads GitHub as whoever called it."""

import os

import httpx2

from tercet import Context, MCPServer, SignIn, User

API = os.environ.get("GITHUB_API", "https://api.github.com")


def allow(user: User) -> list[str] | None:
    return ["repos:read"] if "acme" in user.groups else None


auth = SignIn(
    "github",
    client_id=os.environ["CLIENT_ID"],
    client_secret=os.environ["CLIENT_SECRET"],
    allow=allow,
    upstream_scopes=["read:org"],
)
mcp = MCPServer("repos", auth=auth)


@mcp.tool(scopes=["repos:read"], read_only=True)
async def recent_repos(ctx: Context) -> list[str]:
    """The caller's ten most recently changed repositories."""
    headers = {"Authorization": f"Bearer {await ctx.upstream_token()}"}
    async with httpx2.AsyncClient(base_url=API, headers=headers) as github:
        response = await github.get("/user/repos", params={"sort": "pushed", "per_page": 10})
    return [repo["full_name"] for repo in response.raise_for_status().json()]
