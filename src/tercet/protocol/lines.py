"""Newline framing, in memory that does not grow with an overlong line."""

from msgspec import Struct

from tercet.protocol.wire import RequestId, id_at_either_end

_KEPT = 256


class Overlong(Struct):
    """A line that was dropped, with its id if that stood at either end."""

    id: RequestId | None


class Lines:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self.size = 0
        """How long the unfinished line is so far."""

    def feed(self, chunk: bytes) -> list[bytes | Overlong]:
        """The lines that `chunk` completes, without their newlines."""
        lines: list[bytes | Overlong] = []
        start = 0
        # `find` crosses a long line many times faster than `split`.
        while (stop := chunk.find(b"\n", start)) >= 0:
            end, start = chunk[start:stop], stop + 1
            is_whole = not self.size and len(end) <= self._limit
            lines.append(end if is_whole else self._complete(end))
        if start < len(chunk):
            self._keep(chunk[start:])
        return lines

    def _keep(self, part: bytes) -> None:
        self._parts.append(part)
        self.size += len(part)
        if self.size > self._limit:
            head = b"".join(piece[:_KEPT] for piece in self._parts[:_KEPT])[:_KEPT]
            tail = b"".join(piece[-_KEPT:] for piece in self._parts[-_KEPT:])[-_KEPT:]
            self._parts = [head, tail]

    def _complete(self, end: bytes) -> bytes | Overlong:
        self._keep(end)
        parts, size = self._parts, self.size
        self._parts, self.size = [], 0
        if size <= self._limit:
            return b"".join(parts)
        return Overlong(id_at_either_end(b"".join(parts)))
