"""One HTTP request and its response: JSON if the call just returns, or else an event stream."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine, Mapping, MutableMapping, Sequence
from contextvars import copy_context
from functools import lru_cache
from typing import Any

from tercet.protocol.errors import Refusal
from tercet.server.core.channel import Channel
from tercet.server.core.runtime import Runtime
from tercet.transports.allocator import LARGE_BYTES, note_large
from tercet.transports.messages import too_large

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Headers = Sequence[tuple[bytes, bytes]]

FIRST_BYTE_SECONDS = 2.0
KEEP_ALIVE_SECONDS = 15.0
SWEEP_SECONDS = 0.04

_JSON = (b"content-type", b"application/json")
_EVENT_STREAM = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)


class Exchange(Channel):
    transport = "tcp"
    headers: Mapping[bytes, bytes]

    is_overdue = False
    cancels_on_disconnect = True
    until_cancelled: Callable[[], Coroutine[Any, Any, None]] | None = None
    """Another way in which this request can be cancelled, watched only if it runs long."""

    _unsent = 0
    _flusher: asyncio.Task[None] | None = None
    _watchers: Sequence[asyncio.Task[None]] = ()

    def __init__(self, headers: Headers, receive: Receive, send: Send, runtime: Runtime) -> None:
        self.headers = found = dict(headers)
        if len(found) != len(headers):
            # Joined, so that a repeated header cannot say one thing to a proxy and another to us.
            values: dict[bytes, list[bytes]] = {}
            for name, value in headers:
                values.setdefault(name, []).append(value)
            self.headers = {name: b", ".join(parts) for name, parts in values.items()}
        self.task: asyncio.Task[Any] | None = None
        self.extra_headers: Headers = ()
        self.account = None
        self.buffered = 0
        self.is_reading = True
        self.cancelled = self.is_swept = self._is_over = self._is_streaming = False
        self._timer: asyncio.TimerHandle | None = None
        self._context = copy_context()
        self._receive = receive
        self._send = send
        self._runtime = runtime

    # The request

    def check_content(self) -> None:
        kind = self.headers.get(b"content-type", b"application/json")
        if kind != b"application/json" and not kind.lower().startswith(b"application/json"):
            raise Refusal(415, "Send the header Content-Type: application/json.")
        if self.headers.get(b"content-encoding", b"identity").lower() != b"identity":
            problem = "The body is compressed. Send it plain, with no Content-Encoding header."
            raise Refusal(415, problem, headers={"accept-encoding": "identity"})
        declared = self.headers.get(b"content-length", b"")
        if len(declared) > 3 and declared.isdigit():  # a shorter one is refused as it is read
            limits = self._runtime.settings.limits
            if len(declared) > 18 or int(declared) > limits.message_bytes:
                raise too_large(limits)

    async def read_on(self, event: Mapping[str, Any]) -> bytes:
        """Read a body that is large or slow, from its first event. It counts against the limits."""
        runtime, parts = self._runtime, []
        runtime.calls.take(self.account)
        try:
            while event["type"] == "http.request":
                if part := event.get("body"):
                    if self.buffered + len(part) > runtime.settings.limits.message_bytes:
                        raise too_large(runtime.settings.limits)
                    runtime.buffers.take(self.account, len(part))
                    self.buffered += len(part)
                    note_large(len(part))
                    parts.append(part)
                if not event.get("more_body"):
                    return b"".join(parts)
                event = await self._receive()
        finally:
            runtime.calls.give_back(self.account)
        raise Refusal(400, "The client left before it had sent its request.")

    def begin_work(self) -> None:
        self.is_reading = False
        if self._timer is not None:
            self._timer.cancel()
            self.watch()

    def watch(self) -> None:
        """Called once the request has lasted a while. A quick one never pays for any of this."""
        if self.is_reading:
            self._after(self._runtime.settings.limits.body_seconds, self._give_up_reading)
            return
        self._after(FIRST_BYTE_SECONDS, self._keep_alive)
        self._watchers = [self._spawn(self._watch_for_disconnect())]
        if self.until_cancelled is not None:
            self._watchers = [*self._watchers, self._spawn(self._watch_for_cancel())]

    # These are called on behalf of other requests too, whose context variables must not reach
    # the ASGI middleware around this one.

    def _after(self, delay: float, callback: Callable[[], None]) -> None:
        self._timer = self._runtime.loop.call_later(delay, callback, context=self._context.copy())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return asyncio.Task(work, context=self._context.copy())  # never eager, whatever the factory

    def cancel(self) -> None:
        if not self.cancelled and not self._is_over and self.task is not None:
            self.cancelled = True
            self.task.cancel()

    def overdue(self) -> Refusal:
        allowed = self._runtime.settings.limits.body_seconds
        return Refusal(408, f"The request's body did not arrive within {allowed:g} seconds.")

    def _give_up_reading(self) -> None:
        self.is_overdue = True
        self.cancel()

    async def _watch_for_disconnect(self) -> None:
        event = await self._receive()
        if event["type"] == "http.request":  # the empty body of a GET
            event = await self._receive()
        if event["type"] == "http.disconnect" and self.cancels_on_disconnect:
            self.cancel()

    async def _watch_for_cancel(self) -> None:
        assert self.until_cancelled is not None
        await self.until_cancelled()
        self.cancel()

    # The response

    @property
    def can_stream(self) -> bool:
        return _admits_streams(self.headers.get(b"accept", b"*/*"))

    @property
    def backlog(self) -> int:
        return self._unsent

    def send(self, message: bytes) -> None:
        self._push(b"event: message\ndata: %b\n\n" % message)

    def open_stream(self) -> None:
        self._push(b":\n\n")

    async def reply(self, status: int, body: bytes, headers: Headers = ()) -> None:
        """End the response. The status and headers count only if no stream has begun."""
        self._is_over = True
        if self._timer is not None:
            self.stop_watching()
        if len(body) > LARGE_BYTES:  # it is held until the client has taken it
            note_large(len(body))
            self._runtime.buffers.keep(self.account, len(body))
            self.buffered += len(body)
        if not self._is_streaming:
            length = (b"content-length", b"%d" % len(body))
            usual = [_JSON, length] if body else [length] if status != 204 else []
            if headers or self.extra_headers:
                usual += [*headers, *self.extra_headers]
            await self._send({"type": "http.response.start", "status": status, "headers": usual})
            await self._send({"type": "http.response.body", "body": body})
            return
        last = b"event: message\ndata: %b\n\n" % body if body else b""
        try:
            async with asyncio.timeout(self._runtime.settings.limits.body_seconds):
                if self._flusher is not None:
                    await self._flusher
                await self._send({"type": "http.response.body", "body": last})
        except (TimeoutError, OSError):
            pass  # the client has stopped reading, and the server will drop the connection

    def stop_watching(self) -> None:
        self._is_over = True
        if self._timer is not None:
            self._timer.cancel()
            for watcher in self._watchers:
                watcher.cancel()

    def _keep_alive(self) -> None:
        if not self._unsent:
            self.open_stream()
        self._after(KEEP_ALIVE_SECONDS, self._keep_alive)

    def _push(self, data: bytes) -> None:
        if self._is_over or self.cancelled or not (self._is_streaming or self.can_stream):
            return
        if self._flusher is None:
            self._outbox: list[bytes] = []
            self._flusher = self._spawn(self._flush(begin=not self._is_streaming))
            self._is_streaming = True
        self._outbox.append(data)
        self._unsent += len(data)

    async def _flush(self, *, begin: bool) -> None:
        try:
            if begin:
                headers = [*_EVENT_STREAM, *self.extra_headers]
                await self._send({"type": "http.response.start", "status": 200, "headers": headers})
            while self._outbox:
                body, self._outbox = b"".join(self._outbox), []
                await self._send({"type": "http.response.body", "body": body, "more_body": True})
                self._unsent -= len(body)
        except OSError:  # how some servers report a disconnect
            if self.cancels_on_disconnect:
                self.cancel()
        self._flusher = None


@lru_cache(maxsize=32)
def _admits_streams(accept: bytes) -> bool:
    for kind in (b"text/event-stream", b"text/*", b"*/*"):  # the most specific decides
        _, found, rest = accept.lower().partition(kind)
        if found:
            return not re.match(rb"\s*;\s*q=0\.?0*\s*(,|$)", rest)
    return False


class Sweeper:
    """One timer for all requests, which picks out those that have lasted a while."""

    def __init__(self) -> None:
        self.young: set[Exchange] = set()
        self.old: set[Exchange] = set()
        self.is_armed = False

    def arm(self) -> None:
        self.is_armed = True
        asyncio.get_running_loop().call_later(SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        self.is_armed = False
        for exchange in list(self.young):
            if exchange.is_swept:
                self.young.remove(exchange)
                self.old.add(exchange)
                exchange.watch()
            exchange.is_swept = True
        if self.young:
            self.arm()
