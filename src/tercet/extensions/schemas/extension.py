"""The extension that rewrites each tool's listing."""

from collections.abc import Mapping
from typing import Any

import msgspec

from tercet.extensions.schemas.sharing import share_definitions
from tercet.extensions.schemas.strict import make_strict
from tercet.protocol import wire
from tercet.server.core.entry import Entry, Wrapper
from tercet.server.core.extension import Extension


class InputSchemas(Extension):
    """Changes how input schemas are published. Arguments are checked exactly as before.

    `strict` moves the limits that Gemini or OpenAI's strict mode refuses into descriptions.
    `shared` writes a large definition that a tool repeats once, under `$defs`.
    """

    def __init__(self, *, strict: bool = False, shared: bool = False) -> None:
        self._strict = strict
        self._shared = shared

    def wrap(self, entry: Entry, options: Mapping[str, Any]) -> Entry:
        if entry.kind != "tool":
            return entry
        listing = msgspec.json.decode(entry.listing)
        schema = listing.get("inputSchema", {})
        if self._shared:
            share_definitions(schema)
        if self._strict:
            make_strict(schema)
        return _Relisted(entry, wire.encode(listing))


class _Relisted(Wrapper):
    def __init__(self, inner: Entry, listing: bytes) -> None:
        super().__init__(inner)
        vars(self).update(listing=listing, serve=inner.serve)  # so that a call costs no more
