"""Presenting tokens to a gate."""

from tercet.protocol.errors import Refusal

URL = "https://mcp.example.com/mcp"


def bearer(token):
    return f"Bearer {token}".encode()


async def status(gate, token):
    try:
        await gate.authenticate(bearer(token))
    except Refusal as refusal:
        return refusal.status
    return 200
