"""What a handshake settles. It all fits in the session id, so no worker keeps a table."""

from __future__ import annotations

import binascii
import os
import re
from contextlib import ExitStack
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw, Struct

from tercet.legacy.revisions import NEWEST, REVISIONS, Revision
from tercet.protocol import wire
from tercet.protocol.revisions import TASKS_EXTENSION
from tercet.server.core.channel import Channel

if TYPE_CHECKING:
    from tercet.server.subscriptions import Subscriber

SESSION_SECONDS = 24 * 3600
"""How long the store remembers a session's log level and subscriptions after their last use."""

_MAX_EXTENSION_BYTES = 1024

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
_ID = re.compile(rb"([0-9-]{10})\.([a-z]{0,16})\.([0-9a-f]{32})(?:\.([0-9a-f]{1,2048}))?")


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
    subscriber: Subscriber | None = None

    def __init__(
        self,
        revision: Revision,
        letters: str = "",
        nonce: str | None = None,
        extensions: bytes = b"",
    ) -> None:
        self.revision = revision
        self.nonce = nonce
        """Tells one caller's sessions apart. None for a client that sends no session id."""
        self._letters = letters
        self._extensions = extensions
        self.capabilities = _capabilities(letters, extensions)

    @cached_property
    def exits(self) -> ExitStack:
        """What to close when a pipe's client hangs up."""
        return ExitStack()

    @classmethod
    def begin(cls, initialize: bytes) -> Session:
        handshake: _Handshake = wire.read_params(initialize, _Handshake)
        revision = REVISIONS.get(handshake.protocol_version, NEWEST)
        letters = "".join(
            letter
            for letter, (path, feature) in _CAPABILITIES.items()
            if feature not in revision.lacks and _declares(handshake.capabilities, path)
        )
        session = cls(revision, letters, os.urandom(16).hex(), _extensions(handshake.capabilities))
        session.client_info = handshake.client_info.copy()
        return session

    @property
    def id(self) -> str:
        extensions = f".{self._extensions.hex()}" if self._extensions else ""
        return f"{self.revision.name}.{self._letters}.{self.nonce}{extensions}"

    def topic(self, kind: str, channel: Channel, request_id: object = "") -> str:
        """Routing goes by the verified caller too, so a stolen session id reaches nothing."""
        return f"{kind} {self.nonce} {request_id!r} {channel.caller.owner}"


@lru_cache(maxsize=4096)
def from_id(id: bytes) -> Session | None:
    found = _ID.fullmatch(id)
    revision = found and REVISIONS.get(found[1].decode())
    if not found or not revision:
        return None
    try:
        return Session(
            revision, found[2].decode(), found[3].decode(), binascii.a2b_hex(found[4] or b"")
        )
    except (ValueError, RecursionError):
        return None


def _extensions(capabilities: dict[str, Any]) -> bytes:
    """The client's extensions as JSON. An id has room for only so much, so small ones go first."""
    declared = capabilities.get("extensions")
    kept: dict[str, Any] = {}
    pairs = declared.items() if isinstance(declared, dict) else ()
    for id, settings in sorted(pairs, key=lambda pair: len(wire.encode(pair))):
        if len(wire.encode(kept | {id: settings})) > _MAX_EXTENSION_BYTES:
            break
        kept[id] = settings
    return wire.encode(kept) if kept else b""


def _declares(capabilities: Any, path: tuple[str, ...]) -> bool:
    for name in path:
        capabilities = capabilities.get(name) if isinstance(capabilities, dict) else None
    return isinstance(capabilities, dict)


def _capabilities(letters: str, extensions: bytes) -> Raw:
    found: dict[str, Any] = {}
    if extensions:
        found["extensions"] = msgspec.json.decode(extensions, type=dict[str, Any])
        found["extensions"].pop(TASKS_EXTENSION, None)  # a task cannot be put in these revisions
    for letter, (path, _) in _CAPABILITIES.items():
        if letter in letters:
            found.setdefault(path[0], {}).update({feature: {} for feature in path[1:]})
    return Raw(wire.encode(found))
