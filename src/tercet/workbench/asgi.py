"""The little HTTP that the workbench and its child have in common."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import uvicorn

from tercet.transports.http.exchange import Headers, Receive, Scope, Send

App = Callable[[Scope, Receive, Send], Awaitable[None]]

LOOPBACK = "127.0.0.1"


def listen(port: int = 0) -> socket.socket:
    listener = socket.create_server((LOOPBACK, port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def holds_token(scope: Scope, token: str) -> bool:
    return secrets.compare_digest(scope["query_string"], f"token={token}".encode())


async def start(send: Send, status: int, headers: Headers) -> None:
    await send({"type": "http.response.start", "status": status, "headers": headers})


async def write(send: Send, data: bytes, *, more: bool = True) -> None:
    await send({"type": "http.response.body", "body": data, "more_body": more})


async def respond(send: Send, status: int, headers: Headers, body: bytes) -> None:
    await start(send, status, [*headers, (b"content-length", b"%d" % len(body))])
    await write(send, body, more=False)


@contextlib.asynccontextmanager
async def serving(app: App, listener: socket.socket, log_level: str) -> AsyncIterator[None]:
    """Serve beside other work. Leaving hangs up on whoever is still connected."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        log_level=log_level,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
    )
    server = _Guest(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        task.cancel()
        for acceptor in server.servers if server.started else ():
            acceptor.close()
        for connection in list(server.server_state.connections):
            connection.transport.close()
        await asyncio.wait([task, *server.server_state.tasks], timeout=0.5)


class _Guest(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # leave signals to the program that embeds this server
