"""A shared server with one of everything that a caller can own or be kept from."""

import asyncio
import os
from collections import Counter

from tercet import (
    Cache,
    Context,
    JWTAuth,
    MCPServer,
    ResourceNotFoundError,
    ResourceRef,
    SyncContext,
)


class TwoIssuers:
    def __init__(self, *issuers):
        self.issuer = issuers[0]
        self.verifiers = [JWTAuth(url, audience=os.environ["TERCET_PUBLIC_URL"]) for url in issuers]

    async def verify(self, token):
        return await self.verifiers[0].verify(token) or await self.verifiers[1].verify(token)


issuers = os.environ["VAULT_ISSUERS"].split()
mcp = MCPServer("vault", auth=TwoIssuers(*issuers) if issuers[1:] else JWTAuth(issuers[0]))
drafts = mcp.handles(list[str], ttl=600)
runs = Counter()
releases = {}


def who(ctx):
    return ctx.caller.claims.get("nick", ctx.caller.subject)


@mcp.tool
async def whoami(ctx: Context) -> str:
    return who(ctx)


@mcp.tool
async def everything_visible(ctx: Context) -> str:
    return repr([ctx.caller, ctx.caller.claims, ctx.meta, ctx.client_info])


@mcp.tool(scopes=["vault:read", "vault:write"])
async def rotate() -> str:
    return "classified"


@mcp.resource("vault://plans", scopes=["vault:read"], cache=Cache(ttl=60, public=True))
async def plans() -> str:
    return "classified"


@mcp.resource("vault://files/{name}", scopes=["vault:read"], listed=lambda: ["vault://files/a"])
async def file(name: str) -> str:
    return "classified"


@mcp.resource("vault://news")
async def news() -> str:
    return "public"


@mcp.resource("vault://diary/{nick}/{page}")
async def diary(nick: str, page: str, ctx: Context) -> str:
    if nick != who(ctx):
        raise ResourceNotFoundError
    return "dear diary"


@mcp.prompt(scopes=["vault:read"])
async def briefing(topic: str = "") -> str:
    return "classified"


@mcp.prompt
async def summarise() -> list[ResourceRef]:
    return [ResourceRef("vault://plans")]


@mcp.tool(read_only=True)
async def fetch(uri: str, ctx: Context) -> str:
    return (await ctx.read_resource(uri))[0].content


@mcp.tool
async def pay_and_fetch(ctx: Context) -> str:
    return (await ctx.read_resource("vault://plans"))[0].content


@mcp.tool
def pay_and_fetch_in_a_thread(ctx: SyncContext) -> str:
    return ctx.read_resource("vault://plans")[0].content


@mcp.completion("briefing", "topic")
@mcp.completion("vault://files/{name}", "name")
async def suggestions(value: str) -> list[str]:
    return ["classified"]


@mcp.tool
async def touch(uri: str, ctx: Context, times: int = 1) -> str:
    for _ in range(times):
        await ctx.notify_resource_updated(uri)
    return "touched"


annex = MCPServer("annex")


@annex.tool(scopes=["annex:use"])
async def unlock() -> str:
    return "classified"


@annex.resource("annex://map", scopes=["annex:use"])
async def floor_map() -> str:
    return "classified"


mcp.mount(annex, prefix="annex")


@mcp.tool
async def start_draft(text: str) -> str:
    return await drafts.create([text])


@mcp.tool
async def read_draft(draft_id: str) -> str:
    return " ".join(await drafts.get(draft_id))


@mcp.tool
async def extend_draft(draft_id: str) -> str:
    async with drafts.edit(draft_id) as draft:
        draft.append("more")
    return " ".join(draft)


@mcp.tool
async def delete_draft(draft_id: str) -> None:
    await drafts.delete(draft_id)


def run(job, ctx):
    runs[job] += 1
    return f"run {runs[job]} by {who(ctx)}"


@mcp.tool(idempotency_key=True)
async def pay(job: str, ctx: Context) -> str:
    return run(job, ctx)


@mcp.tool(confirm="Wipe {job}?")
async def wipe(job: str, ctx: Context) -> str:
    return run(job, ctx)


@mcp.tool(rate_limit="1/hour")
async def rare() -> str:
    return "done"


@mcp.tool(task=True)
async def wait(job: str, ctx: Context) -> str:
    await ctx.report_progress(1)
    await releases.setdefault(job, asyncio.Event()).wait()
    return f"finished for {who(ctx)}"


@mcp.tool(task=True, scopes=["vault:read"])
async def audit() -> str:
    return "classified"


@mcp.tool
async def release(job: str) -> None:
    releases.setdefault(job, asyncio.Event()).set()
