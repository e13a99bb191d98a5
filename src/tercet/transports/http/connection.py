"""An HTTP/1.1 connection for uvicorn to serve the application on. httptools does the parsing.

It stands in for uvicorn's own, which costs more per request than the whole of a small call. It
sends a reply in one write, keeps one timer for its whole life, and limits a request's head.
"""

import asyncio
from collections import deque
from contextlib import suppress
from contextvars import copy_context
from http import HTTPStatus
from itertools import chain
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import httptools
from uvicorn import Config
from uvicorn.server import ServerState

from tercet.server.core.logs import logger

MAX_HEAD_BYTES = 64 * 1024
MAX_PIPELINED = 500
"""The connection closes after this many waiting requests, and the client sends the rest again."""
IDLE_SECONDS = 75
"""Longer than a balancer keeps a connection, so that it never uses one that we are closing."""

_TICKS = 5
_READ_AHEAD_BYTES = 1024 * 1024
_LAST_CHANCE_SECONDS = 0.5
_LINGER_SECONDS = 10
_STATUS_LINES = {s.value: f"HTTP/1.1 {s.value} {s.phrase}\r\n".encode() for s in HTTPStatus}
_ASGI = {"version": "3.0", "spec_version": "2.3"}


class Connection(asyncio.Protocol):
    def __init__(self, config: Config, server_state: ServerState, **_: object) -> None:
        self.app = config.loaded_app
        self.server = server_state
        self.loop = asyncio.get_running_loop()
        self.cycles: deque[_Cycle] = deque()
        """The request being answered, and any that were pipelined behind it."""
        self.is_last = server_state.lame_duck
        self.writable: asyncio.Event | None = None
        self._parser = httptools.HttpRequestParser(self)
        self._context = copy_context()
        self._receiving: _Cycle | None = None
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._head_bytes = self._idle_ticks = self._unwritten = 0
        self._is_new = True
        self._is_deaf = False

    # From the event loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.server.connections.add(self)  # type: ignore[arg-type]
        self._scope = {
            "type": "http",
            "asgi": _ASGI,
            "scheme": "https" if transport.get_extra_info("sslcontext") else "http",
            "client": (transport.get_extra_info("peername") or ("", 0))[:2],
            "server": (transport.get_extra_info("sockname") or ("", 0))[:2],
            "root_path": "",
        }
        self._timer = self.loop.call_later(IDLE_SECONDS / _TICKS, self._tick)

    def connection_lost(self, error: Exception | None) -> None:
        self.server.connections.discard(self)
        self._timer.cancel()
        self.resume_writing()
        for cycle in self.cycles:
            cycle.is_over = True
            cycle.wake()
        self.cycles.clear()
        del self._parser  # which refers back to this

    def data_received(self, data: bytes) -> None:
        if self._is_deaf:
            return
        self._head_bytes += len(data)  # until the head ends, or this proves to hold body
        try:
            while data:
                try:
                    self._parser.feed_data(data)
                    break
                except httptools.HttpParserUpgrade as upgrade:
                    data = self._without_upgrade() + data[upgrade.args[0] :]
        except httptools.HttpParserError:
            if self._head_bytes <= MAX_HEAD_BYTES:
                self._reject(400, "This is not a valid HTTP/1.1 request.")
        if self._head_bytes > MAX_HEAD_BYTES:
            self._reject(431, f"The request's headers are over {MAX_HEAD_BYTES:,} bytes.")

    def pause_writing(self) -> None:
        self.writable = asyncio.Event()

    def resume_writing(self) -> None:
        if self.writable is not None:
            self.writable.set()
            self.writable = None

    # From the parser

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.lower(), value.rstrip()))

    def on_headers_complete(self) -> None:
        parser = self._parser
        if self._head_bytes > MAX_HEAD_BYTES:  # or else the same read held a large body
            self._head_bytes = len(self._url) + sum(map(len, chain(*self._headers)))
            if self._head_bytes > MAX_HEAD_BYTES:
                raise httptools.HttpParserError
        if parser.should_upgrade():
            return
        raw_path, _, query = self._url.partition(b"?")
        path = raw_path.decode("latin-1")
        if path[:1] != "/":
            path = urlsplit(path).path
        scope = self._scope.copy()
        scope["http_version"] = version = parser.get_http_version()
        scope["method"] = parser.get_method().decode()
        scope["path"] = unquote(path) if "%" in path else path
        scope["raw_path"], scope["query_string"] = raw_path, query
        scope["headers"] = self._headers
        self._head_bytes = 0
        ahead = len(self.cycles)
        if ahead <= MAX_PIPELINED:
            keep_alive = version == "1.1" and parser.should_keep_alive() and ahead < MAX_PIPELINED
            self._receiving = cycle = _Cycle(self, scope, keep_alive)
            self.cycles.append(cycle)
            if ahead:
                self.transport.pause_reading()
            else:
                self._start(cycle)
        self._url, self._headers = b"", []

    def on_body(self, part: bytes) -> None:
        cycle, self._head_bytes = self._receiving, 0
        if cycle is not None and not cycle.is_over:  # a refused request's body is dropped
            cycle.parts.append(part)
            cycle.unread += len(part)
            if cycle.unread > _READ_AHEAD_BYTES:
                self.transport.pause_reading()
            if cycle.waiter is not None:
                cycle.wake()

    def on_message_complete(self) -> None:
        cycle, self._receiving = self._receiving, None
        if cycle is not None:
            cycle.is_whole, self._head_bytes = True, 0
            if self._headers:  # trailers, which belong to no later request
                self._headers = []
            if cycle.waiter is not None:
                cycle.wake()

    # From uvicorn, as it stops

    def retire(self, within: float) -> None:
        self.is_last = True

    def shutdown(self) -> None:
        self.is_last = True
        if not self.cycles:
            # A balancer does not resend a POST, so one that is on its way gets time to arrive.
            is_expected = self._is_new or self._head_bytes
            self.loop.call_later(_LAST_CHANCE_SECONDS if is_expected else 0, self._close_if_idle)

    # From a request

    def finish(self, *, keep_alive: bool) -> None:
        cycle = self.cycles.popleft()
        self._idle_ticks, self._is_new = 0, False
        if not keep_alive:
            if cycle.is_whole:
                self.transport.close()
            else:
                self._linger()
            return
        if self._is_deaf:
            self.transport.close()
        elif self.cycles:
            self._start(self.cycles[0])
        elif self.is_last:
            self.shutdown()
        if len(self.cycles) < 2:
            self.transport.resume_reading()

    def _start(self, cycle: "_Cycle") -> None:
        # Not the current context, which may be that of the request before, and another caller's.
        cycle.task = asyncio.Task(cycle.run(), loop=self.loop, context=self._context.copy())
        self.server.tasks.add(cycle.task)

    def _linger(self) -> None:
        """Closing on a body that is still coming is a reset, which loses the reply to it."""
        self._is_deaf = True
        self.transport.resume_reading()
        if self.transport.can_write_eof():
            with suppress(OSError):
                self.transport.write_eof()
        self._timer.cancel()
        self._timer = self.loop.call_later(_LINGER_SECONDS, self.transport.abort)

    def _without_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 with every request, and the parser stops at the offer."""
        method, version = self._parser.get_method(), self._parser.get_http_version()
        if method == b"CONNECT" or len(self.cycles) > MAX_PIPELINED:
            raise httptools.HttpParserError
        request = b"%b %b HTTP/%b\r\n" % (method, self._url, version.encode())
        headers = [b"%b: %b\r\n" % header for header in self._headers if header[0] != b"upgrade"]
        self._url, self._headers = b"", []
        self._parser = httptools.HttpRequestParser(self)
        return b"".join([request, *headers, b"\r\n"])

    def _reject(self, status: int, reason: str) -> None:
        self._is_deaf, broken = True, self._receiving
        if self.cycles and self.cycles[0] is not broken:
            # An earlier request is running, and this refusal would pass for the reply to it.
            self.is_last = True
            return
        if not self.transport.is_closing() and not (broken and broken.has_begun):
            head = b"content-length: %d\r\nconnection: close\r\n\r\n" % len(reason)
            self.transport.write(_STATUS_LINES[status] + head + reason.encode())
        self.transport.close()

    def _close_if_idle(self) -> None:
        if not self.cycles:
            self.transport.close()

    def _tick(self) -> None:
        unwritten, self._unwritten = self._unwritten, self.transport.get_write_buffer_size()
        is_active = (self.cycles and self.writable is None) or self._unwritten < unwritten
        self._idle_ticks = 0 if is_active else self._idle_ticks + 1
        if self._idle_ticks > _TICKS:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(IDLE_SECONDS / _TICKS, self._tick)


class _Cycle:
    """One request and its response, as ASGI's `receive` and `send`."""

    __slots__ = (
        *("_connection", "_head", "_is_chunked", "_is_taken", "_keep_alive", "_scope"),
        *("has_begun", "is_over", "is_whole", "parts", "task", "unread", "waiter"),
    )

    task: asyncio.Task[None]

    def __init__(self, connection: Connection, scope: dict[str, Any], keep_alive: bool) -> None:
        self._connection = connection
        self._scope = scope
        self._keep_alive = keep_alive
        self.parts: list[bytes] = []
        self.unread = 0
        self.waiter: asyncio.Future[None] | None = None
        self.is_whole = self._is_taken = self.has_begun = self.is_over = False

    async def run(self) -> None:
        connection = self._connection
        try:
            await connection.app(self._scope, self.receive, self.send)
        except Exception:
            logger.exception("The HTTP application failed.")
        finally:
            connection.server.tasks.discard(self.task)
            del self.task
            if not self.is_over:  # half a response, or none: the client must not wait for more
                connection.transport.abort()

    def wake(self) -> None:
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)

    async def receive(self) -> dict[str, Any]:
        while not self.is_over:
            if self.parts or (self.is_whole and not self._is_taken):
                body, self.parts = b"".join(self.parts), []
                self.unread, self._is_taken = 0, self.is_whole
                return {"type": "http.request", "body": body, "more_body": not self.is_whole}
            await self._wait()
        return {"type": "http.disconnect"}

    async def _wait(self) -> None:
        connection = self._connection
        if self.waiter is None and not self.is_whole and self._expects_continue():
            connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if len(connection.cycles) < 2:
            connection.transport.resume_reading()
        self.waiter = connection.loop.create_future()
        await self.waiter

    def _expects_continue(self) -> bool:
        expected: bytes = dict(self._scope["headers"]).get(b"expect", b"")
        return expected.lower() == b"100-continue"

    async def send(self, event: dict[str, Any]) -> None:
        connection = self._connection
        if connection.writable is not None:
            await connection.writable.wait()
        if self.is_over or connection.transport.is_closing():
            return
        if event["type"] == "http.response.start":
            self._head = self._encode_head(event["status"], event["headers"])
            return
        body, is_last = event["body"], not event.get("more_body")
        if self._scope["method"] == "HEAD":
            body = b""
        elif self._is_chunked:
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n" * is_last
        connection.transport.writelines((self._head, body))
        self._head, self.has_begun = b"", True
        if is_last:
            self.is_over = True
            if self.waiter is not None:
                self.wake()
            connection.finish(keep_alive=self._keep_alive)
            if connection.writable is not None:  # so the application knows what it still holds
                await connection.writable.wait()

    def _encode_head(self, status: int, headers: list[tuple[bytes, bytes]]) -> bytes:
        connection = self._connection
        lines = [_STATUS_LINES.get(status) or b"HTTP/1.1 %d \r\n" % status]
        has_length = status in (204, 304)
        for name, value in (*connection.server.default_headers, *headers):
            lines += name, b": ", value, b"\r\n"
            if name == b"content-length":
                has_length = True
        # A client that was told nothing may never send its body, and one that stalled is done.
        if connection.is_last or (
            not self.is_whole and (status == 408 or self._expects_continue())
        ):
            self._keep_alive = False
        self._is_chunked = not has_length and self._scope["http_version"] == "1.1"
        if self._is_chunked:
            lines.append(b"transfer-encoding: chunked\r\n")
        lines.append(b"\r\n" if self._keep_alive else b"connection: close\r\n\r\n")
        return b"".join(lines)
