import asyncio

from auth_jwt import mcp

from tercet import Caller, Client


async def test_notes_are_private() -> None:
    scopes = ["notes:read", "notes:write"]
    async with (
        Client(mcp, caller=Caller("alice", scopes)) as alice,
        Client(mcp, caller=Caller("bob", scopes)) as bob,
    ):
        await alice.call_tool("add_note", {"text": "Buy milk"})
        assert (await alice.read_resource("notes://mine"))[0]["text"] == "Buy milk"
        assert (await bob.read_resource("notes://mine"))[0]["text"] == ""


if __name__ == "__main__":
    asyncio.run(test_notes_are_private())
