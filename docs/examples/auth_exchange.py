import os

import httpx2

from tercet import Context, JWTAuth, MCPServer

CALENDAR = os.environ["CALENDAR_URL"]

auth = JWTAuth(
    issuer=os.environ["NOTES_ISSUER"],
    client_id="notes",
    client_secret=os.environ["NOTES_CLIENT_SECRET"],
)
mcp = MCPServer("notes", auth=auth)


@mcp.tool
async def agenda(ctx: Context) -> str:
    """Read the caller's own calendar."""
    token = await ctx.upstream_token("https://calendar.example.com", scopes=["events:read"])
    async with httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}) as http:
        return (await http.get(f"{CALENDAR}/today")).raise_for_status().text
