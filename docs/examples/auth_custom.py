import os

from tercet import Caller, Context, JWTAuth, MCPServer


class StaffOnly(JWTAuth):
    async def verify(self, token: str) -> Caller | None:
        caller = await super().verify(token)
        return caller if caller and caller.claims.get("staff") is True else None


mcp = MCPServer("payroll", auth=StaffOnly(issuer=os.environ["NOTES_ISSUER"]))


@mcp.tool
async def whoami(ctx: Context) -> str:
    """Name the caller."""
    return ctx.caller.subject
