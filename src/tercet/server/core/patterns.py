"""How a pattern picks entries, in a mount's rules and on the command line."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from tercet.protocol.portability import TAGS_KEY


class _Tag(str):
    """A word that only a pattern which starts with `tag:` can match."""


class _Listing(msgspec.Struct):
    name: str = ""
    meta: dict[str, Any] = msgspec.field(default_factory=dict, name="_meta")

    def tags(self) -> list[str]:
        """As FastMCP lists them, under either of its keys, and Tercet does for an API."""
        fastmcp = self.meta.get("fastmcp") or self.meta.get("_fastmcp")
        tags = fastmcp.get("tags") if isinstance(fastmcp, dict) else self.meta.get(TAGS_KEY)
        return tags if isinstance(tags, list) else []


_decode_listing = msgspec.json.Decoder(_Listing).decode


def words_of(entry: Any) -> list[str]:
    """What a pattern may match: the name, the URI and each tag."""
    tags = (getattr(entry, "options", None) or {}).get("tags") or getattr(entry, "tags", ()) or ()
    words = [entry.key, *tags]
    with suppress(TypeError, ValueError):  # a malformed listing is reported when it is listed
        has_uri = entry.kind in ("resource", "template")
        if has_uri or b'tags"' in entry.listing:
            listing = _decode_listing(entry.listing)
            words += [listing.name] if has_uri else []
            # These need `tag:`, or another server could draw in a rule written for a name.
            tags = [*tags, *listing.tags()]
    return [*words, *(_Tag(f"tag:{tag}") for tag in tags)]


def matches(words: Sequence[str], patterns: Iterable[str]) -> bool:
    return any(
        word == each or fnmatchcase(word, each)
        for each in patterns
        for word in words
        if type(word) is not _Tag or each.startswith("tag:")
    )
