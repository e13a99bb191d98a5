"""Running plant.py, and talking to it over bare sockets."""

import asyncio
import contextlib
import json
import re
import socket
import sys
from pathlib import Path

from tests.auth.wire import envelope
from tests.support import serving

PLANT = Path(__file__).with_name("plant.py")
MIB = 1 << 20
MEMORY_CAP = 512 * MIB if sys.platform == "linux" else 0


def plant(folder, *options, env=None, **limits):
    """The server, under a memory cap where the system has one."""
    env = {
        "PLANT_LIMITS": json.dumps(limits),
        "PLANT_MEMORY_CAP": str(MEMORY_CAP),
        "TERCET_STORE": f"sqlite:///{folder / 'store.db'}",
        **(env or {}),
    }
    return serving(PLANT, *options, env=env)


def http_request(token, method, params, **extra):
    """The head and the body of a request. A header given as None is left out."""
    headers, message = envelope(method, params)
    body = json.dumps(message).encode()
    headers |= {
        "host": "127.0.0.1",
        "authorization": f"Bearer {token}",
        "accept": "application/json, text/event-stream",
        "content-type": "application/json",
        "content-length": len(body),
        **{name.replace("_", "-"): value for name, value in extra.items()},
    }
    lines = [f"{name}: {value}\r\n" for name, value in headers.items() if value is not None]
    return f"POST /mcp HTTP/1.1\r\n{''.join(lines)}\r\n".encode(), body


class Socket:
    """A connection that reads only when asked to, and does not mind being hung up on."""

    def __init__(self, port):
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        self._socket.connect(("127.0.0.1", port))
        self._socket.setblocking(False)
        self._loop = asyncio.get_running_loop()
        self.address = self._socket.getsockname()
        self.received = b""

    async def send(self, *parts):
        """Whether it was all taken."""
        try:
            async with asyncio.timeout(60):
                for part in parts:
                    await self._loop.sock_sendall(self._socket, part)
        except ConnectionError:
            return False
        return True

    async def read_until(self, marker=None):
        """Read up to `marker`, or to the end of the connection."""
        async with asyncio.timeout(60):
            with contextlib.suppress(ConnectionError):
                while marker is None or marker not in self.received:
                    if not (data := await self._loop.sock_recv(self._socket, MIB)):
                        break
                    self.received += data
        return self.received

    def half_close(self):
        self._socket.shutdown(socket.SHUT_WR)

    async def status(self):
        return int(re.match(rb"HTTP/1.1 (\d+)", await self.read_until(b"\r\n\r\n"))[1])

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self._socket.close()
