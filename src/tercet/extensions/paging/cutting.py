"""Cuts JSON into pieces that each have the shape of the whole. Numbers are never decoded."""

from typing import Any

import msgspec
from msgspec import Raw

from tercet.protocol import wire
from tercet.protocol.pages import member_path

Cut = dict[str, Any]
"""Which part of a list, an object or a string a page holds."""

_LEAST_ROOM = 48
_items = msgspec.json.Decoder(list[Raw]).decode


class Uncuttable(Exception):
    """A key, a number or the nesting alone would fill a page."""


class Sheet:
    """The page that is being filled."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.cuts: list[Cut] = []


class Cutter:
    """Hands out one value, a piece at a time. `room` is what an empty page has for it."""

    def __init__(self, total: int, unit: str, place: Cut, room: int) -> None:
        self._at, self._total = 0, total
        self._cut = {**place, "from": total, "to": total, "total": total, "unit": unit}
        self._overhead = len(wire.encode(self._cut)) + 3  # with a comma, and brackets or quotes
        self._room = room - self._overhead
        if self._room < _LEAST_ROOM:
            raise Uncuttable

    @property
    def is_done(self) -> bool:
        return self._at == self._total

    def take(self, sheet: Sheet) -> bytes | None:
        """The next piece, or None if the page has no room for one."""
        room, start, position = sheet.room, self._at, len(sheet.cuts)
        sheet.room -= self._overhead
        if sheet.room < _LEAST_ROOM or (piece := self._fill(sheet)) is None:
            sheet.room = room
            return None
        if start or self._reached < self._total:
            sheet.cuts.insert(position, self._cut | {"from": start, "to": self._reached})
        return piece

    @property
    def _reached(self) -> int:
        return self._at

    def _fill(self, sheet: Sheet) -> bytes | None:
        raise NotImplementedError


class TextCutter(Cutter):
    def __init__(self, text: str, place: Cut, room: int) -> None:
        super().__init__(len(text), "characters", place, room)
        self._text = text

    def _fill(self, sheet: Sheet) -> bytes:
        part = self._text[self._at : self._at + sheet.room]
        while (size := len(wire.encode(part)) - 2) > sheet.room:
            part = part[: len(part) * sheet.room // size]
        if self._at + len(part) < self._total:  # end with a line, if that wastes little
            part = part[: part.rfind("\n", len(part) * 3 // 4) + 1 or None]
        self._at += len(part)
        sheet.room -= size
        return wire.encode(part)


class _ContainerCutter(Cutter):
    """A member is cut only if it is too large for an empty page."""

    _open: Cutter | None = None

    def __init__(self, value: bytes | Raw, path: str, room: int) -> None:
        self._path, self._keys = path, None
        if wire.is_object(Raw(value)):
            members = wire.members(value)
            # Small ones first, so that a count or a cursor after a long list is on the first page.
            self._keys = sorted(members, key=lambda key: len(members[key]) > room // 4)
            self._members = [members[key] for key in self._keys]
        else:
            self._members = _items(value)
        unit = "items" if self._keys is None else "keys"
        super().__init__(len(self._members), unit, {"path": path or "@"}, room)

    @property
    def _reached(self) -> int:
        return self._at + (self._open is not None)

    def _fill(self, sheet: Sheet) -> bytes | None:
        pieces: list[bytes] = []
        members, keys = self._members, self._keys
        while self._at < self._total:
            label = b"" if keys is None else wire.encode(keys[self._at]) + b":"
            size = len(label) + len(members[self._at]) + 1
            if size <= sheet.room:
                sheet.room -= size
                pieces.append(label + members[self._at])
            elif size <= self._room:
                break
            else:
                inner = self._open or self._enter(self._room - len(label) - 1)
                sheet.room -= len(label) + 1
                if (piece := inner.take(sheet)) is None:
                    break
                pieces.append(label + piece)
                self._open = None if inner.is_done else inner
                if self._open:
                    break
            self._at += 1
        return (b"[%b]" if keys is None else b"{%b}") % b",".join(pieces) if pieces else None

    def _enter(self, room: int) -> Cutter:
        if self._keys is None:
            path = f"{self._path}[{self._at}]"
        else:
            path = member_path(self._path, self._keys[self._at])
        return cutter(self._members[self._at], path, room)


def cutter(value: bytes | Raw, path: str, room: int) -> Cutter:
    """`value` is compact JSON, and `path` is where it stands, in JMESPath."""
    opening = bytes(memoryview(value)[:1])
    if opening == b'"':
        return TextCutter(msgspec.json.decode(value), {"path": path}, room)
    if opening in (b"[", b"{"):
        return _ContainerCutter(value, path, room)
    raise Uncuttable
