"""`ctx.upstream_token`, whatever verifier is behind it."""

from typing import Annotated

import httpx2
import pytest

from tercet import APIKeys, Caller, Client, Context, Depends, MCPServer, SyncContext
from tests.auth.gates import URL
from tests.auth.wire import YES, Peer


def server(**options):
    mcp = MCPServer("agent", **options)

    async def mail_token(ctx: Context) -> str:
        return await ctx.upstream_token("mail", scopes=["send", "read"])

    def sync_mail_token(ctx: SyncContext) -> str:
        return ctx.upstream_token("mail", scopes="send read")

    @mcp.tool
    async def injected(token: Annotated[str, Depends(mail_token)]) -> str:
        return token

    @mcp.tool
    def sync_injected(token: Annotated[str, Depends(sync_mail_token)]) -> str:
        return token

    @mcp.tool
    async def after_asking(ctx: Context) -> str:
        await ctx.confirm("Send it?")
        return await mail_token(ctx)

    @mcp.tool
    async def through_a_resource(ctx: Context) -> str:
        return (await ctx.read_resource("mail://token"))[0].content

    mcp.resource("mail://token")(mail_token)
    mcp.tool(mail_token)
    mcp.tool(sync_mail_token)
    mcp.tool(name="as_a_task", task=True)(mail_token)
    return mcp


def caller_with(name, **options):
    async def upstream(audience, scopes):
        return f"{name} at {audience} to {' and '.join(scopes)}"

    return Caller("ada", upstream=upstream, **options)


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_every_kind_of_handler_gets_the_callers_token(era):
    options = {"caller": caller_with("ada"), "on_question": lambda *_: YES, "era": era}
    async with Client(server(), **options) as client:
        texts = [(await client.call_tool(tool["name"])).text for tool in await client.list_tools()]
    assert texts == ["ada at mail to read and send"] * 7


@pytest.mark.parametrize(("caller", "cause"), [(None, "on stdio"), (Caller("ci"), "have none")])
@pytest.mark.parametrize("tool", ["mail_token", "sync_mail_token", "injected"])
async def test_a_caller_with_no_upstream_is_told_the_cause_and_the_fix(caller, cause, tool):
    async with Client(server(), caller=caller) as client:
        result = await client.call_tool(tool)
    assert result.is_error
    assert cause in result.text and "auth=SignIn(" in result.text


async def test_a_paused_call_goes_on_with_the_token_that_answered_it(tmp_path):
    old, new = "old" * 6, "new" * 6
    keys = APIKeys({old: caller_with("old", expires_at=4e9), new: caller_with("new")})
    mcp = server(auth=keys, public_url=URL, store=f"sqlite:///{tmp_path / 'store.db'}")
    async with Peer(URL, old, transport=httpx2.ASGITransport(mcp.asgi_app())) as peer:
        asked = await peer.call("after_asking")
        answers = dict.fromkeys(asked["inputRequests"], YES)
        answer = {"requestState": asked["requestState"], "inputResponses": answers}
        peer.token = new
        result = await peer.result("tools/call", {"name": "after_asking", **answer})
    assert result["content"][0]["text"] == "new at mail to read and send"


def test_a_caller_does_not_show_its_upstream():
    caller = caller_with("ada")
    assert (repr(caller), caller.claims) == ("Caller('ada', scopes=[])", {})
