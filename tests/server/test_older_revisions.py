from dataclasses import dataclass

import pytest

from tercet import Audio, Context, Icon, MCPServer, ResourceLink
from tests import wire

REVISIONS = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]


@dataclass
class Point:
    x: int


@pytest.fixture
def mcp():
    icons = [Icon("https://example.com/i.png")]
    mcp = MCPServer("test", title="Test", description="A test.", icons=icons, instructions="Hi.")

    @mcp.tool(title="Point", icons=icons, read_only=True, meta={"a": 1}, task=True)
    def point() -> Point:
        return Point(1)

    @mcp.tool
    def media():
        return [Audio(data=b"wav"), ResourceLink("a://b", "b")]

    @mcp.tool(input_schema={"type": "object", "properties": {"anything": True}})
    def loose(**arguments):
        return "ok"

    @mcp.tool
    async def choose(ctx: Context) -> str:
        colour = {"type": "string", "oneOf": [{"const": "r", "title": "Red"}], "default": "r"}
        answer = await ctx.elicit("Which?", {"type": "object", "properties": {"colour": colour}})
        return answer.data["colour"]

    return mcp


@pytest.mark.parametrize("revision", REVISIONS)
async def test_each_revision_is_sent_only_what_it_defines(mcp, revision):
    async with wire.connected(mcp) as connection:
        hello = (await connection.ask(wire.initialize(revision)))["result"]
        listed = (await connection.ask(wire.legacy("tools/list")))["result"]
        point = (await connection.ask(wire.legacy("tools/call", {"name": "point"})))["result"]
        media = (await connection.ask(wire.legacy("tools/call", {"name": "media"})))["result"]

    def since(first, *names):
        return set(names) if revision >= first else set()

    assert (hello["protocolVersion"], hello["instructions"]) == (revision, "Hi.")
    assert "extensions" not in hello["capabilities"]
    assert set(hello["serverInfo"]) == (
        {"name", "version"}
        | since("2025-06-18", "title")
        | since("2025-11-25", "icons", "description")
    )
    assert list(listed) == ["tools"]
    assert set(listed["tools"][0]) == (
        {"name", "inputSchema"}
        | since("2025-03-26", "annotations")
        | since("2025-06-18", "title", "outputSchema", "_meta")
        | since("2025-11-25", "icons")
    )
    assert listed["tools"][2]["inputSchema"]["properties"] == {"anything": {}}
    assert set(point) == {"content"} | since("2025-06-18", "structuredContent")
    assert point["content"][0]["text"] == '{"x":1}'
    assert [block["type"] for block in media["content"]] == [
        "audio" if revision >= "2025-03-26" else "text",
        "resource_link" if revision >= "2025-06-18" else "text",
    ]


async def test_an_unknown_revision_is_offered_the_newest_handshake_one(mcp):
    async with wire.connected(mcp) as connection:
        for asked in ("2024-10-07", wire.MODERN):
            reply = await connection.ask(wire.initialize(asked))
            assert reply["result"]["protocolVersion"] == "2025-11-25"


async def test_both_eras_share_one_pipe_each_with_its_own_errors(mcp):
    missing = ("resources/read", {"uri": "no://such"})
    async with wire.connected(mcp) as connection:
        assert (await connection.ask(wire.legacy("tools/list")))["error"]["code"] == -32602
        assert (
            "supportedVersions" in (await connection.ask(wire.request("server/discover")))["result"]
        )
        await connection.ask(wire.initialize())
        assert (await connection.ask(wire.legacy("ping")))["result"] == {}
        assert (await connection.ask(wire.request("ping")))["error"]["code"] == -32601
        assert (await connection.ask(wire.legacy(*missing)))["error"]["code"] == -32002
        assert (await connection.ask(wire.request(*missing)))["error"]["code"] == -32602


@pytest.mark.parametrize(("revision", "served"), [("2025-03-26", True), ("2025-06-18", False)])
async def test_batches_are_served_on_the_revisions_that_have_them(mcp, revision, served):
    note = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    async with wire.connected(mcp) as connection:
        await connection.ask(wire.initialize(revision))
        reply = await connection.ask([wire.legacy("ping", id=1), note, wire.legacy("no", id=2), 5])
    if served:
        assert [(r.get("id"), r.get("error", {}).get("code")) for r in reply] == [
            (1, None),
            (2, -32601),
            (None, -32600),
        ]
    else:
        assert reply["error"]["code"] == -32600


async def test_a_form_is_lowered_for_the_first_revision_that_had_forms(mcp):
    async with wire.connected(mcp) as connection:
        await connection.ask(wire.initialize("2025-06-18", {"elicitation": {}}))
        question = await connection.ask(wire.legacy("tools/call", {"name": "choose"}))
        answer = {"action": "accept", "content": {"colour": "r"}}
        reply = await connection.ask({"jsonrpc": "2.0", "id": question["id"], "result": answer})
    assert set(question["params"]) == {"message", "requestedSchema"}
    assert question["params"]["requestedSchema"]["properties"]["colour"] == {
        "type": "string",
        "enum": ["r"],
        "enumNames": ["Red"],
    }
    assert wire.text(reply) == "r"


async def test_a_result_that_cannot_be_lowered_still_gets_a_reply():
    async def spoil(ctx, call_next):
        return {"content": [5]} if ctx.method == "tools/call" else await call_next(ctx)

    async with wire.connected(MCPServer("test", middleware=[spoil])) as connection:
        await connection.ask(wire.initialize("2024-11-05"))
        reply = await connection.ask(wire.legacy("tools/call", {"name": "any"}))
    assert reply["error"]["code"] == -32603
