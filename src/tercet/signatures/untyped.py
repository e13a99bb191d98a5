"""Stores a value that has no declared type, along with an outline of its type to rebuild it."""

import sys
from functools import reduce
from typing import Any

import msgspec
from msgspec import Raw

from tercet.protocol.errors import DefinitionError
from tercet.signatures.faults import ResultError
from tercet.signatures.values import Codec

_CONTAINERS: dict[str, Any] = {cls.__name__: cls for cls in (list, set, frozenset, tuple, dict)}


class SelfDescribing:
    """A class is looked up among modules already imported, so stored data can load no code."""

    def __init__(self, label: str) -> None:
        self._label = label

    def store(self, value: Any) -> bytes:
        for outline in (None, _outline(value)):
            try:
                data = Codec(_annotation(outline), label=self._label).store(value)
                stored = msgspec.json.encode((outline, Raw(data)))
                restored = self.decode(stored)
                if type(restored) is type(value) and _same(restored, value):
                    return stored
            except (ResultError, DefinitionError, ValueError, LookupError, AttributeError):
                continue
        raise DefinitionError(
            f"{self._label}: its {type(value).__name__} would not come back from the store as it "
            "went in. Declare its type with returns=, or return something simpler, such as an id."
        )

    def decode(self, stored: bytes) -> Any:
        outline, data = msgspec.json.decode(stored, type=tuple[Any, Raw])
        return Codec(_annotation(outline), label=self._label).decode(bytes(data))


def _same(restored: Any, value: Any) -> bool:
    return restored == value or repr(restored) == repr(value)


def _outline(value: Any) -> Any:
    cls = type(value)
    if cls is tuple:
        return ["tuple", *map(_outline, value)]
    if cls is dict:
        return ["dict", _common(value), _common(value.values())]
    if cls in (list, set, frozenset):
        return [cls.__name__, _common(value)]
    return None if value is None else f"{cls.__module__}:{cls.__qualname__}"


def _common(values: Any) -> Any:
    first, *others = [_outline(value) for value in values] or [None]
    return first if all(other == first for other in others) else None


def _annotation(outline: Any) -> Any:
    if outline is None:
        return Any
    if isinstance(outline, list):
        return _CONTAINERS[outline[0]][tuple(map(_annotation, outline[1:]))]
    module, _, name = outline.partition(":")
    return reduce(getattr, name.split("."), sys.modules[module])
