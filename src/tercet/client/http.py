"""A link to a server over Streamable HTTP, in either era."""

import asyncio
import contextlib
import io
import os
import re
from collections.abc import Coroutine, Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from tercet.client.connections import Endpoint, Reply
from tercet.client.errors import ClientError, HTTPError, SessionEnded
from tercet.client.links import MAX_MESSAGE, TOO_LARGE, Lose, Receive, ServerLink
from tercet.client.sse import EventStream
from tercet.protocol import wire
from tercet.protocol.errors import quoted
from tercet.protocol.headers import ANNOTATION, NAME_FIELD, encode_value, mirrored, value_at
from tercet.protocol.wire import RequestId

_POST = "content-type: application/json\r\naccept: application/json, text/event-stream\r\n"
_COURTESY_SECONDS = 1.0  # the longest wait for a step that a call can do without
_ADVICE = {
    401: "It needs a valid token.",
    403: "This caller is not allowed.",
    404: "Check the URL's path, which usually ends in /mcp.",
    405: "Check the URL's path. The deprecated HTTP+SSE transport is not supported.",
}


class _HeaderParams(Struct, gc=False):
    """What the headers repeat, under the names that it has on the wire."""

    meta: wire.Meta | None = field(default=None, name="_meta")
    name: Any = None
    uri: Any = None
    taskId: Any = None
    requestId: RequestId | None = None
    arguments: Raw = wire.EMPTY_OBJECT


class _Outline(Struct, gc=False):
    jsonrpc: str | None = None
    id: RequestId | None = None
    method: str | None = None
    params: _HeaderParams | None = None
    result: Raw = wire.ABSENT
    error: Raw = wire.ABSENT


_decode_outline = msgspec.json.Decoder(_Outline).decode


def _outline(message: bytes) -> _Outline:
    try:
        return _decode_outline(message)
    except (ValueError, RecursionError):
        return _Outline()


class HttpLink(ServerLink):
    """Sends each message as a POST, with the headers that its body and the session call for.

    It learns the session, the revision and each tool's `x-mcp-header` from the replies that pass
    through it. It follows no redirect, so credentials go to `url` and nowhere else.
    """

    def __init__(
        self, url: str, *, token: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self._endpoint = Endpoint(url)
        self.mirrors: dict[str, dict[str, tuple[str, ...]]] = {}
        self._token = token = (token or "").strip()
        given = {"user-agent": "tercet", "accept-encoding": "identity"}
        given |= {name.lower(): value for name, value in (headers or {}).items()}
        if token:
            if not self._endpoint.is_secure and not self._endpoint.is_loopback:
                raise ClientError(
                    f"A token would travel to {self._endpoint.origin} unencrypted. Use https, or, "
                    "on a network that you trust, pass it as an Authorization header."
                )
            given["authorization"] = f"Bearer {token}"
        for name, value in given.items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise ClientError("A header's name may hold only letters, digits and hyphens.")
            if not (value.isascii() and value.isprintable()):
                raise ClientError(f"The {name} header may hold only printable ASCII characters.")
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in given.items())

    async def open(self, receive: Receive, lose: Lose) -> None:
        self._receive, self._lose = receive, lose
        self._session = self._version = ""  # as header lines
        self._tasks: set[asyncio.Task[None]] = set()
        self._requests: dict[RequestId, asyncio.Task[None]] = {}
        self._standing: asyncio.Task[None] | None = None
        self._ready = asyncio.Event()
        self._ready.set()

    def send(self, message: bytes) -> None:
        sent = _outline(message)
        if sent.method == "notifications/cancelled" and sent.params:
            id = sent.params.requestId
            if id is not None and (request := self._requests.pop(id, None)):
                request.cancel()
            if not self._version:
                return  # with no handshake, hanging up is how a request is cancelled
        if sent.method == "notifications/initialized":
            self._ready.clear()
            self._standing = self._spawn(self._stand_by(message, sent, self._standing))
        else:
            task = self._spawn(self._post(message, sent))
            if sent.method and sent.id is not None:
                self._requests[sent.id] = task

    async def close(self) -> None:
        for task in (self._standing, *self._requests.values()):
            if task:
                task.cancel()
        try:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_COURTESY_SECONDS):
                    # What is left is notifications, and a cancellation should still get there.
                    await asyncio.gather(*self._tasks, return_exceptions=True)
                    if self._session:
                        self._endpoint.release(await self._endpoint.request("DELETE", self._usual))
        finally:
            await self._endpoint.close()

    @property
    def _usual(self) -> str:
        return self._headers + self._session + self._version

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _headers_for(self, sent: _Outline) -> str:
        params = sent.params
        if not (sent.method and params and params.meta and params.meta.version):
            return (self._headers if sent.method == "initialize" else self._usual) + _POST
        values = {"mcp-protocol-version": params.meta.version, "mcp-method": sent.method}
        if sent.method in NAME_FIELD:
            values["mcp-name"] = getattr(params, NAME_FIELD[sent.method])
        if sent.method == "tools/call" and (mirrors := self.mirrors.get(str(params.name))):
            arguments = msgspec.json.decode(params.arguments)
            values |= {f"mcp-param-{n}": value_at(arguments, path) for n, path in mirrors.items()}
        lines = [f"{n}: {encode_value(v)}\r\n" for n, v in values.items() if v is not None]
        return self._headers + _POST + "".join(lines)

    async def _post(self, message: bytes, sent: _Outline) -> None:
        if not self._ready.is_set():
            await self._ready.wait()
        try:
            await self._exchange(message, sent)
        except OSError as error:
            self._give_up(sent, ClientError(self._explain(error)))
        except ClientError as error:
            self._give_up(sent, error)
        except ValueError as error:
            self._give_up(sent, ClientError(f"The request cannot be sent over HTTP: {error}."))

    def _give_up(self, sent: _Outline, error: ClientError) -> None:
        if sent.method and sent.id is not None and self._requests.pop(sent.id, None):
            self._lose(sent.id, error)

    async def _exchange(self, message: bytes, sent: _Outline) -> None:
        reply = await self._endpoint.request("POST", self._headers_for(sent), message)
        if sent.method == "initialize" and reply.status == 200:
            session = reply.header(b"mcp-session-id")
            self._session = session and f"mcp-session-id: {session}\r\n"
        if not sent.method or sent.id is None:
            self._endpoint.release(reply)
        elif not _is_stream(reply):
            self._take_body(reply, await self._read_body(reply), sent)
        else:
            events = EventStream()
            await self._read_events(reply, events, sent)
            # A handshake-era server may hang up on purpose, to be polled for the rest.
            while sent.id in self._requests and self._version and events.last_id:
                await asyncio.sleep(events.retry_seconds)
                if not (resumed := await self._get(events)):
                    break
                await self._read_events(resumed, events, sent)
            if sent.id in self._requests:
                raise ClientError(f"The server ended its reply to {sent.method} with no result.")

    async def _read_body(self, reply: Reply) -> bytes:
        body = io.BytesIO()
        try:
            while chunk := await reply.read():
                body.write(chunk)
                if body.tell() > MAX_MESSAGE:
                    raise ClientError(TOO_LARGE)
        finally:
            self._endpoint.release(reply)
        # JSON has line breaks only between values, and a pipe cannot carry them.
        return body.getvalue().replace(b"\n", b" ").replace(b"\r", b" ")

    def _take_body(self, reply: Reply, body: bytes, sent: _Outline) -> None:
        status = reply.status
        if status == 404 and self._session and sent.method != "initialize":
            raise SessionEnded(status, "The server has ended this session.")
        if status != 200 and self._token:
            body = body.replace(self._token.encode(), b"[token]")
        received = _outline(body)
        if received.error and received.id != sent.id:  # turned away before its id was read
            body = wire.encode({"jsonrpc": "2.0", "id": sent.id, "error": received.error})
            received.id = sent.id
        if received.jsonrpc and (received.error or (status == 200 and received.result)):
            self._deliver(body, received, sent)
        if sent.id in self._requests:
            if 300 <= status < 400:
                place = quoted(reply.header(b"location").partition("?")[0])
                advice = f"Redirects are not followed. If you trust {place}, connect to that."
            else:
                start = quoted(body[:300].decode(errors="replace").strip())
                advice = _ADVICE.get(status, f"That is no MCP reply: {start}.")
            raise HTTPError(status, f"{self._endpoint.origin} answered HTTP {status}. {advice}")

    async def _read_events(self, reply: Reply, events: EventStream, sent: _Outline) -> None:
        try:
            while chunk := await reply.read():
                for message in events.feed(chunk):
                    self._deliver(message, _outline(message), sent)
                if sent.id is not None and sent.id not in self._requests:
                    async with asyncio.timeout(_COURTESY_SECONDS):
                        await reply.read()  # read to the end, so the connection can be reused
                    break
        except OSError:
            if not (self._version and events.last_id):
                raise
        finally:
            self._endpoint.release(reply)

    def _deliver(self, message: bytes, received: _Outline, sent: _Outline) -> None:
        if received.id is not None and received.method is None:
            self._requests.pop(received.id, None)
            if received.result and sent.method in ("initialize", "tools/list"):
                self._learn(sent.method, bytes(received.result))
        self._receive(message)

    def _learn(self, method: str, result: bytes) -> None:
        # A result of the wrong shape is for the receiver to report.
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            if method == "initialize":
                version = msgspec.json.decode(result)["protocolVersion"]
                self._version = f"mcp-protocol-version: {encode_value(version)}\r\n"
            elif self.mirrors or ANNOTATION.encode() in result:
                for tool in msgspec.json.decode(result)["tools"]:
                    with contextlib.suppress(ValueError):
                        self.mirrors[tool["name"]] = mirrored(tool["inputSchema"])

    async def _stand_by(
        self, initialized: bytes, sent: _Outline, previous: asyncio.Task[None] | None
    ) -> None:
        """Ends the handshake, then keeps open the stream on which the server speaks unasked.

        Later messages wait for that stream, or what they cause the server to say could be lost.
        """
        if previous:
            previous.cancel()
        with contextlib.suppress(OSError):
            await self._exchange(initialized, sent)
        asyncio.get_running_loop().call_later(_COURTESY_SECONDS, self._ready.set)
        events, has_gap = EventStream(), previous is not None
        while True:
            try:
                reply = await self._get(events)
                if has_gap or (events.last_id and not reply):
                    self._report_gap()  # after reconnecting, so a new listener misses nothing
                self._ready.set()
                if not reply:
                    return
                await self._read_events(reply, events, _Outline())
            except (OSError, ClientError):
                self._report_gap()
            has_gap = not events.last_id
            await asyncio.sleep(events.retry_seconds)

    def _report_gap(self) -> None:
        if self.on_gap:
            self.on_gap()

    async def _get(self, events: EventStream) -> Reply | None:
        resume = events.last_id and f"last-event-id: {events.last_id}\r\n"
        headers = f"{self._usual}accept: text/event-stream\r\n{resume}"
        reply = await self._endpoint.request("GET", headers)
        if _is_stream(reply):
            events.restart()
            return reply
        self._endpoint.release(reply)
        return None

    def _explain(self, error: OSError) -> str:
        cause = error.strerror or str(error)
        if isinstance(error, ConnectionRefusedError) and error.errno:
            cause = f"{os.strerror(error.errno).lower()}. Check that the server is running"
        return f"The connection to {self._endpoint.origin} failed: {cause}."


def _is_stream(reply: Reply) -> bool:
    kind = reply.headers.get(b"content-type", b"").lower()
    return reply.status == 200 and kind.startswith(b"text/event-stream")
