"""How a pattern picks entries, in a mount's rules and on the command line."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any


def words_of(entry: Any) -> list[str]:
    """What a pattern may match: the name or URI, and each tag."""
    tags = (getattr(entry, "options", None) or {}).get("tags") or getattr(entry, "tags", ()) or ()
    return [entry.key, *tags, *(f"tag:{tag}" for tag in tags)]


def matches(words: Sequence[str], patterns: Iterable[str]) -> bool:
    return any(word == each or fnmatchcase(word, each) for each in patterns for word in words)
