"""Server-sent events, from bytes to their data."""

from tercet.client.errors import ClientError
from tercet.client.links import MAX_MESSAGE, TOO_LARGE
from tercet.client.slips import BYTE_ORDER_MARK
from tercet.protocol.lines import Lines, Overlong


class EventStream:
    """One stream's parser, and what is needed to resume the stream on a new connection."""

    def __init__(self) -> None:
        self.last_id = ""
        self.retry_seconds = 1.0
        self.endpoint: str | None = None
        """Where to send messages, as a server on the HTTP+SSE transport says in its first event."""
        self.restart()

    def restart(self) -> None:
        self._lines = Lines(MAX_MESSAGE)
        self._data = bytearray()
        self._id = self.last_id
        self._after_return, self._name = False, b""

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes, on one line."""
        if self._after_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_return = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        events = []
        for line in self._lines.feed(chunk):
            if isinstance(line, Overlong):
                raise ClientError(TOO_LARGE)
            line = line.removeprefix(BYTE_ORDER_MARK)
            field, _, value = line.partition(b":")
            if not line:
                self.last_id = self._id
                data = bytes(self._data).strip()
                if data and (self._name in (b"message", b"") or b'"jsonrpc"' in data):
                    events.append(data)
                elif self._name == b"endpoint" and self.endpoint is None:
                    self.endpoint = data.decode(errors="replace")
                self._data.clear()
                self._name = b""
            elif field == b"event":  # such as a gateway's own "ping"
                self._name = value.strip()
            elif field == b"data":
                self._data += value
            elif field == b"id" and b"\0" not in value:
                self._id = value.strip().decode("latin-1")
            elif field == b"retry" and value.strip().isdigit():
                self.retry_seconds = min(max(float(value) / 1000, 0.05), 60)
        if len(self._data) + self._lines.size > MAX_MESSAGE:
            raise ClientError(TOO_LARGE)
        return events
