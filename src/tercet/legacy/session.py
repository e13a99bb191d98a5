"""What a handshake settles. It all fits in the session id, so no worker keeps a table."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Raw, Struct

from tercet.legacy.revisions import NEWEST, REVISIONS, Revision
from tercet.protocol import wire
from tercet.server.channel import Channel

if TYPE_CHECKING:
    from tercet.legacy.following import Following

# One letter in the id for each capability, with the feature that it depends on.
_CAPABILITIES = {
    "e": (("elicitation",), "elicitation"),
    "f": (("elicitation", "form"), "elicitation"),
    "u": (("elicitation", "url"), "rich questions"),
    "s": (("sampling",), None),
    "t": (("sampling", "tools"), "rich questions"),
    "c": (("sampling", "context"), "rich questions"),
    "r": (("roots",), None),
}
_ID = re.compile(rb"([0-9-]{10})\.([a-z]{0,16})\.([0-9a-f]{32})")


class _Handshake(Struct, rename="camel"):
    protocol_version: str
    capabilities: dict[str, Any] = {}
    client_info: Raw = wire.ABSENT


class Session:
    """It holds only the client's own claims, so its id needs no signature."""

    client_info = wire.ABSENT
    # A pipe stays with one process, which can keep these. Over HTTP they live in the store.
    pipe: Channel | None = None
    log_level = "info"
    following: Following | None = None

    def __init__(self, revision: Revision, letters: str = "", nonce: str | None = None) -> None:
        self.revision = revision
        self.nonce = nonce
        """Tells one caller's sessions apart. None for a client that sends no session id."""
        self._letters = letters
        self.capabilities = _capabilities(letters)

    @classmethod
    def begin(cls, initialize: bytes) -> Session:
        handshake: _Handshake = wire.read_params(initialize, _Handshake)
        revision = REVISIONS.get(handshake.protocol_version, NEWEST)
        letters = "".join(
            letter
            for letter, (path, feature) in _CAPABILITIES.items()
            if feature not in revision.lacks and _declares(handshake.capabilities, path)
        )
        session = cls(revision, letters, os.urandom(16).hex())
        session.client_info = handshake.client_info.copy()
        return session

    @property
    def id(self) -> str:
        return f"{self.revision.name}.{self._letters}.{self.nonce}"

    def topic(self, kind: str, channel: Channel, request_id: object = "") -> str:
        """Routing goes by the verified caller too, so a stolen session id reaches nothing."""
        return f"{kind} {self.nonce} {request_id!r} {channel.caller.owner}"


@lru_cache(maxsize=4096)
def from_id(id: bytes) -> Session | None:
    found = _ID.fullmatch(id)
    revision = found and REVISIONS.get(found[1].decode())
    return Session(revision, found[2].decode(), found[3].decode()) if found and revision else None


def _declares(capabilities: Any, path: tuple[str, ...]) -> bool:
    for name in path:
        capabilities = capabilities.get(name) if isinstance(capabilities, dict) else None
    return isinstance(capabilities, dict)


def _capabilities(letters: str) -> Raw:
    found: dict[str, Any] = {}
    for letter, (path, _) in _CAPABILITIES.items():
        if letter in letters:
            found.setdefault(path[0], {}).update({feature: {} for feature in path[1:]})
    return Raw(wire.encode(found))
