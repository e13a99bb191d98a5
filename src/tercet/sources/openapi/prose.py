"""The words of a description, made fit for a model."""

import html
import re
from typing import Any

from tercet.sources.openapi.documents import text

_MAX_DESCRIPTION = 1_000
_MARKUP = re.compile(r"</?(?:(p|br|div|li|[uo]l|h\d)|a|b|i|em|strong|code|span)(?: [^<>]*|/)?>")


def prose(value: Any, most: int = _MAX_DESCRIPTION) -> str:
    """A description with no HTML, cut to length."""
    words = text(value)
    if "<" in words and _MARKUP.search(words):
        words = html.unescape(_MARKUP.sub(lambda found: "\n" if found[1] else "", words))
        words = re.sub(r"\n\s*\n", "\n\n", words)
    words = words.strip()
    return words if len(words) <= most else f"{words[: most - 3].rsplit(' ', 1)[0]}..."
