"""Keeping secrets out of shared files and off the screen."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote_plus

HIDDEN = "<hidden>"

_SECRET_WORD = re.compile(
    r"key|token|secret|pass|pwd|auth|cred|private|cookie|session|signature|salt|bearer"
    r"|(?<![a-z])(pat|pin|pw|sig|dsn|jwt|otp|[spr]k|gh[pousr]|xox.|glpat)(?![a-z])",
    re.IGNORECASE,
)
_ABOUT_A_SECRET = re.compile(
    r"^--no-|(?<![a-z])(env|timeout|limit|ttl|mode|type|author|max.tokens)$", re.IGNORECASE
)
_PLAIN_PIECE = re.compile(r"[^\W\d][^\W\dA-Z]{1,15}|[a-z]|[A-Z]{1,12}|v?[0-9]{1,5}")
_ABSOLUTE = re.compile(r"(/|~/|[A-Za-z]:[/\\])[^+=@]*")
_RANDOM = re.compile(
    r"\b(?=[^\W_]*\d)(?=\d*[^\W\d_])[^\W_]{16}|[0-9a-f]{8}(-[0-9a-f]{4}){3}"
    r"|\b([spr]k|xox.|glpat)-[\w-]{16}"
    r"|\b(?=\w*[a-z])(?=\w*[A-Z])(?=([A-Za-z]*\d+[A-Za-z]){2})\w{10}"
)
_PINNED = re.compile(r"[@#](sha256:)?[0-9a-f]{40,64}\b")  # a commit, or an image's digest
_URL = re.compile(r"[a-z][a-z0-9+.:-]*://[^\s\"']*", re.IGNORECASE)
_USER = re.compile(r"(?<!ssh)://[^/?#]*@|://[^/:]*:(?!\d+/).*@")  # a password may hold a slash
# NAME=value, "name": value, Name: value and Name:value, but not module:name or image:tag.
_PAIR = re.compile(r"""(?<![\w/.-])(?:([\w-]+)(?:=|["'] ?:|: )|([A-Z][\w-]*):)[ "']*(?=(.+))""")


class Secret(str):
    """A string that is sent as it is and hidden when what holds it is printed."""

    def __repr__(self) -> str:
        return repr(HIDDEN)


def is_harmless(name: str, value: str) -> bool:
    """Whether a variable is evidently a setting. Whatever is in doubt counts as a secret."""
    if _names_a_secret(name):
        return os.path.isabs(value) and os.path.exists(value)  # the path of a secret is no secret
    if value.startswith(("sqlite:///", "file:///")) and "?" not in value:
        return True
    if "://" in value:
        return bool(_URL.fullmatch(value)) and not has_credentials(value)
    if _is_path(value.split(os.pathsep)[0] if name.endswith("PATH") else value):
        return True
    if _ABSOLUTE.fullmatch(value):
        return not _is_random(value)
    pieces = re.findall(r"[^\s.,:/_-]+", value)
    return all(map(_PLAIN_PIECE.fullmatch, pieces)) and not _SECRET_WORD.search(value)


def without_secrets(words: Sequence[str]) -> list[str]:
    """A command, less each word that looks like a secret, holds one, or is given as one."""
    options = [word if re.fullmatch(r"--[\w-]+", word) else "" for word in words]
    return [
        HIDDEN if _holds_a_secret(word) or _is_given(option, word) else word
        for option, word in zip(["", *options], words, strict=False)
    ]


def has_credentials(url: str) -> bool:
    address, *fields = re.split(r"[?&#;]", _PINNED.sub("", url))
    pairs = [unquote_plus(field).partition("=") for field in fields]
    path = address.partition("://")[2].partition("/")[2]
    return (
        bool(_USER.search(url))
        or _is_random(path)
        or any(
            not ("${" in value or is_harmless(name, value)) if equals else _is_random(name)
            for name, equals, value in pairs
        )
    )


def _holds_a_secret(word: str) -> bool:
    rest = _URL.sub("url", word)
    value = re.sub(r"^[\w-]+=(?=[/\\])", "", rest)
    return (
        any(map(has_credentials, _URL.findall(word)))
        or any(_is_given(name or header, given) for name, header, given in _PAIR.findall(rest))
        or bool(re.fullmatch(r"-p(?![\d:.]+$|[a-z-]+$).+", word))  # a password, as MySQL takes it
        or (not os.path.isabs(value) and _is_random(_PINNED.sub("", value)))
    )


def _is_given(name: str, value: str) -> bool:
    is_literal = not (value.startswith(("-", "env:")) or "${" in value or _is_path(value))
    return is_literal and _names_a_secret(name)


def _names_a_secret(name: str) -> bool:
    return bool(_SECRET_WORD.search(name)) and not _ABOUT_A_SECRET.search(name)


def _is_random(text: str) -> bool:
    return bool(_RANDOM.search(text.replace("_", "-")))


def _is_path(value: str) -> bool:
    """Whether this is a file or a folder, or could be made in one that exists."""
    path = Path(value)
    try:
        return path.exists() or (len(path.parent.parts) > 1 and path.parent.exists())
    except OSError:
        return False
