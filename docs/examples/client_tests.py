import pytest
from client_notes import mcp

from tercet import Caller, Client, MCPError


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_an_empty_note_is_refused(era):
    async with Client(mcp, era=era) as client:
        result = await client.call_tool("add_note", {"text": " "})
    assert result.is_error
    assert result.text == "A note needs some text."


async def test_clearing_asks_first():
    def agree(method, params):
        assert params["message"] == "Delete all your notes?"
        return {"action": "accept", "content": {"confirm": True}}

    async with Client(mcp, on_question=agree) as client:
        assert (await client.call_tool("clear_notes")).text == "Deleted."


async def test_bob_can_neither_see_anns_notes_nor_write():
    async with (
        Client(mcp, caller=Caller("ann", ["notes:read", "notes:write"])) as ann,
        Client(mcp, caller=Caller("bob", ["notes:read"])) as bob,
    ):
        await ann.call_tool("add_note", {"text": "Private"})
        [seen] = await bob.read_resource("notes://mine")
        assert seen["text"] == "[]"
        with pytest.raises(MCPError, match="notes:write"):
            await bob.call_tool("add_note", {"text": "Hello"})
