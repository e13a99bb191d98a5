"""The URL for hosts. It passes bytes to whichever child is running, and so outlives them all.

A Tercet server keeps no table of sessions, so a host's session is as good in the next child.
"""

import contextlib

from tercet.client.connections import Endpoint
from tercet.client.sse import EventStream
from tercet.protocol import wire
from tercet.protocol.errors import INTERNAL_ERROR, MCPError, Refusal
from tercet.transports.http.exchange import Scope, Send
from tercet.workbench import asgi
from tercet.workbench.bench import Bench
from tercet.workbench.child import NOT_OFFERED
from tercet.workbench.traffic import Tap

_ASKED = (b"mcp-", b"accept", b"content-type", b"last-event-id")
_ANSWERED = (b"mcp-", b"content-type", b"cache-control", b"retry-after", b"allow")
_JSON = [(b"content-type", b"application/json")]


async def relay(bench: Bench, scope: Scope, body: bytes, send: Send) -> None:
    await bench.settled()
    if bench.problem:
        problem = f"{bench.problem} See the workbench for why. It starts again on the next save."
        return await asgi.respond(send, 503, _JSON, _error(body, problem))
    if not bench.notes.url:
        raise Refusal(404, NOT_OFFERED)
    tap, endpoint, events = Tap(bench.feed, "host"), Endpoint(bench.notes.url), None
    if body:
        tap("sent", body)
    asked = b"".join(
        b"%b: %b\r\n" % pair for pair in scope["headers"] if pair[0].startswith(_ASKED)
    )
    reply = None
    try:
        reply = await endpoint.request(scope["method"], asked.decode("latin-1"), body)
        headers = [pair for pair in reply.headers.items() if pair[0].startswith(_ANSWERED)]
        if reply.header(b"content-type") != "text/event-stream":
            whole = bytearray()
            while chunk := await reply.read():
                whole += chunk
            if whole:
                tap("received", bytes(whole))
            return await asgi.respond(send, reply.status, headers, bytes(whole))
        events = EventStream()
        await asgi.start(send, reply.status, headers)
        while chunk := await reply.read():
            for message in events.feed(chunk):
                tap("received", message)
            await asgi.write(send, chunk)
        await asgi.write(send, b"", more=False)
    except OSError:
        error = _error(body, "The server stopped or was reloaded before it answered.")
        if events is None:
            return await asgi.respond(send, 503, _JSON, error)
        await asgi.write(send, b"\n\ndata: %b\n\n" % error if body else b"", more=False)
    finally:
        if reply:
            endpoint.release(reply)
        await endpoint.close()


def _error(request: bytes, problem: str) -> bytes:
    id = None
    with contextlib.suppress(ValueError, RecursionError, KeyError, MCPError):
        id = wire.read(wire.members(request)["id"], wire.RequestId, "id")
    return wire.error_response(id, MCPError(INTERNAL_ERROR, problem))
