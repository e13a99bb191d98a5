"""Keeping secrets out of shared files and off the screen."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

HIDDEN = "<hidden>"

_SECRET_WORD = re.compile(
    r"key|token|secret|pass|pwd|auth|cred|private|cookie|session|signature|salt|bearer"
    r"|(?<![a-z])(pat|pin|pw|sig|dsn|jwt|otp|[spr]k|gh[pousr]|xox.|glpat)(?![a-z])",
    re.IGNORECASE,
)
_PLAIN_PIECE = re.compile(r"[A-Z]?[a-z]{1,15}|[A-Z]{1,12}|v?[0-9]{1,5}")
_RANDOM_PIECE = re.compile(r"(?=[\w-]*\d)(?=[\w-]*[A-Za-z])\w{20}|[0-9a-f]{8}(-[0-9a-f]{4}){3}")


class Secret(str):
    """A string that is sent as it is and hidden when what holds it is printed."""

    def __repr__(self) -> str:
        return repr(HIDDEN)


def is_harmless(name: str, value: str) -> bool:
    """Whether a variable is evidently a setting. Whatever is in doubt counts as a secret."""
    if _SECRET_WORD.search(name):
        return os.path.isabs(value) and os.path.exists(value)  # where a secret is, is none
    if "://" in value:
        return not has_credentials(value)
    if _is_path(value.split(os.pathsep)[0] if name.endswith("PATH") else value):
        return True
    pieces = re.findall(r"[^\s.,:/_-]+", value)
    return all(map(_PLAIN_PIECE.fullmatch, pieces)) and not _SECRET_WORD.search(value)


def carries_secret(words: Sequence[str]) -> bool:
    """Whether a command has a URL with credentials, or a value for an option named as a secret."""
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if "://" in word and has_credentials(word):
            return True
        if found := re.fullmatch(r"(--[\w-]+)|([\w-]+)[=:] ?(.+)", word):
            name, value = found[1] or found[2], found[3] or following
            is_literal = value and not (
                value.startswith(("-", "env:")) or "${" in value or _is_path(value)
            )
            if is_literal and _SECRET_WORD.search(name) and not re.match(r"--no-|.*-env$", name):
                return True
    return False


def has_credentials(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return True
    fields = parse_qsl(parts.query)
    return (
        "@" in parts.netloc
        or not all(is_harmless(name, value) for name, value in fields)
        or any(_RANDOM_PIECE.match(piece) for piece in parts.path.split("/") if parts.netloc)
    )


def _is_path(value: str) -> bool:
    """Whether this is a file or a folder, or could be made in one that exists."""
    path = Path(value)
    try:
        return path.exists() or (len(path.parent.parts) > 1 and path.parent.exists())
    except OSError:
        return False
