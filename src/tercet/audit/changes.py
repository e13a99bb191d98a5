"""What a comparison of two catalogues reports, and how it is put into words."""

import difflib
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import msgspec

Impact = Literal["breaking", "possibly breaking", "compatible", "wording"]

# The most serious first.
BUMPS: dict[Impact, str] = {
    "breaking": "major",
    "possibly breaking": "major",
    "compatible": "minor",
    "wording": "patch",
}

_CONTEXT_WORDS = 6
_MAX_MATCHED_WORDS = 1_000  # matching is worse than quadratic


class Change(msgspec.Struct, frozen=True):
    """`name`, `path` and `message` may quote the server: show them as text."""

    impact: Impact
    kind: str  # server, tool, resource, template or prompt
    name: str
    path: str  # such as input.filter.status; empty for the item as a whole
    message: str


def breaks(impact: Impact) -> bool:
    return BUMPS[impact] == "major"


def bump(changes: Iterable[Change]) -> str:
    """The part of a semantic version to raise: major, minor, patch or none."""
    impacts = {change.impact for change in changes}
    return next((part for impact, part in BUMPS.items() if impact in impacts), "none")


def moved(old: object, new: object) -> str:
    """How a value changed, None standing for its absence."""
    if isinstance(old, str) and isinstance(new, str):
        return _moved_words(old, new)
    if old is None:
        return f"{{+{shown(new)}+}}"
    return f"[-{shown(old)}-]" + ("" if new is None else f"{{+{shown(new)}+}}")


def shown(value: object) -> str:
    return msgspec.json.encode(value).decode()


@lru_cache(maxsize=16)  # a shared definition is met once for each reference to it
def _moved_words(old: str, new: str) -> str:
    """As `git diff --word-diff` writes it. No changed word is left out, however long the text."""
    before, after = (re.findall(r"\S+\s*|\s+", f"{text} ") for text in (old, new))
    start = _shared(before, after)
    end = _shared(before[start:][::-1], after[start:][::-1])
    removed, added = before[start : len(before) - end], after[start : len(after) - end]
    if max(len(removed), len(added)) > _MAX_MATCHED_WORDS:
        middle = _replaced(removed, added)
    else:
        middle = "".join(
            _elided(removed[a:b], _CONTEXT_WORDS, _CONTEXT_WORDS)
            if tag == "equal"
            else _replaced(removed[a:b], added[c:d])
            for tag, a, b, c, d in difflib.SequenceMatcher(None, removed, added).get_opcodes()
        )
    head = _elided(before[:start], 0, _CONTEXT_WORDS)
    return (head + middle + _elided(before[len(before) - end :], _CONTEXT_WORDS, 0)).strip()


def _shared(left: list[str], right: list[str]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(left, right, strict=False)) if a != b)
    return next(differing, min(len(left), len(right)))


def _replaced(removed: list[str], added: list[str]) -> str:
    old, new = ("".join(words).removesuffix(" ") for words in (removed, added))
    return (f"[-{old}-]" if removed else "") + (f"{{+{new}+}}" if added else "") + " "


def _elided(words: list[str], head: int, tail: int) -> str:
    if len(words) > head + tail:
        words = [*words[:head], "... ", *words[len(words) - tail :]]
    return "".join(words)
