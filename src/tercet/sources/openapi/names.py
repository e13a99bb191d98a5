"""Names that hosts take, for tools and their arguments."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import chain, count

from tercet.protocol.portability import KEY_ARGUMENT

_LONGEST = 64
_KEY_HEADERS = ("idempotency-key", "x-idempotency-key")
_LEGAL_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def tool_names(operations: Sequence[tuple[str, str, str]]) -> list[str]:
    """From each one's method, path and id. No name depends on the order of the operations."""
    plain = [_plain_name(*operation) for operation in operations]
    counts = Counter(plain)
    return [
        name
        if counts[name] == 1 and len(name) <= _LONGEST
        else f"{name[: _LONGEST - 9]}_{zlib.crc32(f'{method} {path}'.encode()):08x}"
        for name, (method, path, _) in zip(plain, operations, strict=True)
    ]


def _plain_name(method: str, path: str, id: str) -> str:
    method = method.lower()
    if id.endswith(f"_{method}"):  # FastAPI adds the path and the method to a function's name
        id = id.removesuffix(re.sub(r"\W", "_", path) + f"_{method}")
    return _legal(id) or _legal(f"{method}/{path.replace('{', 'by/').replace('-', '/')}")


def argument_names(fields: Sequence[tuple[str, str]]) -> list[str]:
    """From each one's place and name. Of two with one name, the later has its place put first."""
    # Under this name, the API's own header gets the key of a tool with `idempotency_key`.
    fields = [
        (place, KEY_ARGUMENT if place == "header" and name.lower() in _KEY_HEADERS else name)
        for place, name in fields
    ]
    taken: dict[str, int] = {}
    for index, (_, name) in enumerate(fields):
        if _LEGAL_ARGUMENT.fullmatch(name):
            taken.setdefault(name, index)
    for index, (place, name) in enumerate(fields):
        if taken.get(name) != index:
            plain = _legal(name.replace("<", "_lt_").replace(">", "_gt_"))[:50] or "value"
            forms = chain([plain, f"{place}_{plain}"], (f"{plain}_{n}" for n in count(2)))
            taken[next(form for form in forms if form not in taken)] = index
    return sorted(taken, key=taken.__getitem__)


def _legal(words: str) -> str:
    if not words.isascii():
        words = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", words))
    return "_".join(
        filter(None, (part.strip("_") for part in re.split(r"[^\w-]", words, flags=re.A)))
    )
