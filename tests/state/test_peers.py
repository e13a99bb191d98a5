"""Under NoAuth, each peer address has its own share of the store."""

import uuid

import pytest

from tercet import Client, MCPError
from tests.support import serving

SERVER = """
import os
from tercet import Limits, MCPServer, NoAuth

mcp = MCPServer("open", auth=NoAuth(), limits=Limits(stored_bytes=10_000))
notes = mcp.handles(list[str])

@mcp.tool
async def keep(size: int) -> str:
    return await notes.create(["x" * size])

@mcp.tool
async def resize(id: str, size: int) -> None:
    async with notes.edit(id) as note:
        note[0] = "x" * size

@mcp.tool
async def drop(id: str) -> None:
    await notes.delete(id)

@mcp.tool(idempotency_key=True)
def receipt() -> str:
    return os.urandom(500).hex()
"""


@pytest.fixture
async def peers(store_url, tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    with serving(tmp_path / "server.py", env={"TERCET_STORE": store_url}) as server:
        ann, bob = (Client(server.url, headers={"X-Forwarded-For": f"192.0.2.{n}"}) for n in (1, 2))
        async with ann, bob:
            yield ann, bob


async def fits(peer, tool, **arguments):
    try:
        result = await peer.call_tool(tool, arguments)
    except MCPError as error:
        assert "limit of 10,000 bytes" in error.message
        return False
    assert not result.is_error
    return result.text or True


async def test_a_peer_that_fills_its_share_stops_no_other(peers):
    ann, bob = peers
    keys = [str(uuid.uuid4()) for _ in range(12)]
    receipts = [await fits(ann, "receipt", idempotency_key=key) for key in keys]
    assert receipts[0] and not receipts[-1]
    assert not await fits(ann, "keep", size=1000)
    assert await fits(bob, "keep", size=5000)
    assert await fits(bob, "receipt", idempotency_key=keys[-1])
    # A retry may come from a new address.
    assert await fits(bob, "receipt", idempotency_key=keys[0]) == receipts[0]


async def test_a_handle_is_charged_to_the_peer_that_last_wrote_it(peers):
    ann, bob = peers
    id = await fits(ann, "keep", size=6000)
    assert not await fits(ann, "keep", size=6000)
    assert await fits(bob, "resize", id=id, size=7000)
    assert not await fits(bob, "keep", size=6000)
    assert await fits(ann, "keep", size=6000)
    assert not await fits(ann, "resize", id=id, size=7000)
    assert await fits(ann, "drop", id=id)
    assert await fits(bob, "keep", size=9000)
