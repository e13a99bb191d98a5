"""Carries through an edit the stored fields that this release of a server does not declare.

In a rolling deploy, or after a rollback, they belong to another release, which still needs them.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

Place = tuple[str | int, ...]
"""The names that lead to a record, from the top or from the `id` of the list item around it."""


class _Record(NamedTuple):
    value: object
    place: Place
    known: Any
    unknown: dict[str, Any]


class UnknownFields:
    """Make it before the edit. Fields follow their record, wherever the edit moves it."""

    def __init__(
        self,
        value: object,
        stored: bytes,
        encode: Callable[[Any], bytes],
        decode: Callable[[bytes], Any],
    ) -> None:
        self._encode = encode
        self._decode = decode
        self._records: list[_Record] = []
        if (known := encode(value)) != stored:
            self._find(value, json.loads(known), json.loads(stored), ())

    def added_to(self, value: object, edited: bytes) -> bytes:
        """`edited`, which is the JSON of `value`, with the unknown fields back in it."""
        names = {name for record in self._records for name in record.unknown}
        if not names:
            return edited
        meaning = self._encode(self._decode(edited))
        merged = self._merge(value, edited, names)
        if not self._means(merged, meaning) and self._means(edited, meaning):
            # A validator or an alias reads one of them after all, and it would undo the edit.
            names = {n for n in names if self._means(self._merge(value, edited, {n}), meaning)}
            merged = self._merge(value, edited, names)
        return merged

    def _means(self, data: bytes, meaning: bytes) -> bool:
        try:
            return self._encode(self._decode(data)) == meaning
        except Exception:  # whatever the author's validators raise
            return False

    def _find(self, value: object, known: Any, stored: Any, place: Place) -> None:
        if isinstance(known, dict) and isinstance(stored, dict):
            unknown = {name: field for name, field in stored.items() if name not in known}
            self._records.append(_Record(value, place, known, unknown))
            for name, part in _parts(value, known):
                self._find(part, known[name], stored.get(name), (*place, name))
        elif isinstance(known, list) and isinstance(stored, list):
            sources = _sources(known, stored)
            for (index, part), source in zip(_parts(value, known), sources, strict=False):
                self._find(part, known[index], source, (id(part),))

    def _merge(self, value: object, edited: bytes, names: set[str]) -> bytes:
        document = json.loads(edited)
        for fields, record in self._matches(list(_records_in(value, document, ()))):
            fields |= {n: v for n, v in record.unknown.items() if n in names and n not in fields}
        return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode()

    def _matches(self, records: list[_Record]) -> list[tuple[dict[str, Any], _Record]]:
        """Pair the JSON of each record after the edit with the record that it was before."""
        by_id = {id(old.value): old for old in self._records}
        matches = [(new.known, by_id[id(new.value)]) for new in records if id(new.value) in by_id]
        left = [new for new in records if id(new.value) not in by_id]
        gone = by_id.keys() - {id(new.value) for new in records}
        # What is left was copied or replaced. Indexes shift, so they identify nothing.
        for likeness in (_content, _place, _first_field):
            candidates: dict[object, list[_Record]] = {}
            for old in reversed(self._records):
                if id(old.value) in gone:
                    candidates.setdefault(likeness(old), []).append(old)
            unmatched = []
            for new in left:
                found = candidates.get(likeness(new))
                if found and (likeness is not _first_field or len(found) == 1):
                    gone.discard(id(found[-1].value))
                    matches.append((new.known, found.pop()))
                else:
                    unmatched.append(new)
            left = unmatched
        return matches


def _content(record: _Record) -> object:
    return type(record.value), json.dumps(record.known)


def _place(record: _Record) -> object:
    return type(record.value), record.place


def _first_field(record: _Record) -> object:
    """Usually its id or name, which a changed copy keeps."""
    return type(record.value), json.dumps(next(iter(record.known.items()), None))


def _sources(known: list[Any], stored: list[Any]) -> Iterator[Any]:
    """The stored item behind each known one. A set or a validator may have changed their order."""
    left = dict(enumerate(stored))
    for index, item in enumerate(known):
        if not isinstance(item, dict | list) or _agrees(item, left.get(index)):
            yield left.pop(index, None)
        else:
            yield left.pop(next((n for n in left if _agrees(item, left[n])), index), None)


def _agrees(known: Any, stored: Any) -> bool:
    if isinstance(known, dict) and isinstance(stored, dict):
        return all(_agrees(known[name], stored[name]) for name in known.keys() & stored.keys())
    if isinstance(known, list) and isinstance(stored, list):
        return len(known) == len(stored) and all(map(_agrees, known, stored))
    return bool(known == stored)


def _records_in(value: object, document: Any, place: Place) -> Iterator[_Record]:
    if isinstance(document, dict):
        yield _Record(value, place, document, {})
    for step, part in _parts(value, document):
        inner = (*place, step) if isinstance(step, str) else (id(part),)
        yield from _records_in(part, document[step], inner)


def _parts(value: Any, document: Any) -> list[tuple[Any, object]]:
    """Each key or index of `document`, with the part of `value` that was written there."""
    if not isinstance(document, dict | list):
        return []
    if getattr(value, "__pydantic_root_model__", False):
        value = value.root
    if isinstance(document, list):
        if fields := getattr(value, "__struct_fields__", None):  # an array-like Struct
            first = value.__struct_config__.tag is not None
            items = [None] * first + [getattr(value, name) for name in fields]
        else:
            items = list(value) if hasattr(value, "__iter__") else []
        return list(zip(range(len(document)), items, strict=False))
    if isinstance(value, Mapping):
        if all(key in value for key in document):
            return [(key, value[key]) for key in document]
        return list(zip(document, value.values(), strict=False))  # keys that JSON made into text
    written = getattr(value, "__struct_encode_fields__", ())
    names = dict(zip(written, getattr(value, "__struct_fields__", ()), strict=True))
    # A serialiser may write a key that no attribute has. A stand-in is matched by its place.
    return [(key, getattr(value, names.get(key) or key, object())) for key in document]
