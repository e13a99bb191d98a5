"""The harness's own small client: it times only the wait for a reply, then checks that reply."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from subprocess import Popen
from time import perf_counter
from typing import Any

import httptools
from msgspec import json

MODERN, LEGACY = "2026-07-28", "2025-11-25"
CLIENT = {"name": "benchmarks", "version": "1"}
CAPABILITIES: dict[str, Any] = {"elicitation": {"form": {}}}
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": CAPABILITIES,
    "io.modelcontextprotocol/clientInfo": CLIENT,
}
# Wherever these digits appear in a request, they are replaced by a number that is never reused.
SERIAL = 1_000_000_000
SERIAL_BLOCKS = count(SERIAL + 1, 1_000_000)

Json = dict[str, Any]


class Broken(Exception):
    """A contender could not be measured."""


@dataclass(frozen=True)
class Call:
    """A request, and what must be true of its result."""

    method: str
    params: Json
    check: Callable[[Json], object]
    notifications: int = 0

    def __call__(self, link: "Link") -> Json:
        return link.ask(self)

    @cached_property
    def modern(self) -> bytes:
        return self._encode(self.params | {"_meta": ENVELOPE | self.params.get("_meta", {})})

    @cached_property
    def legacy(self) -> bytes:
        return self._encode(self.params)

    def _encode(self, params: Json) -> bytes:
        message = {"jsonrpc": "2.0", "id": SERIAL, "method": self.method, "params": params}
        return json.encode(message)


class Link:
    """One connection. `waited` adds up the time from each request to the last byte of its reply."""

    def __init__(self) -> None:
        self.version = MODERN
        self.serials = count(next(SERIAL_BLOCKS))
        self.waited = 0.0
        self.answered_at = 0.0

    def ask(self, call: Call) -> Json:
        serial, body = self.numbered(call)
        *notifications, reply = map(json.decode, self.exchange(call, body))
        if len(notifications) != call.notifications:
            raise Broken(f"{len(notifications)} notifications came, not {call.notifications}")
        return checked(call, serial, reply)

    def shake_hands(self) -> None:
        self.version = LEGACY
        params = {"protocolVersion": LEGACY, "capabilities": CAPABILITIES, "clientInfo": CLIENT}
        self.ask(Call("initialize", params, lambda result: result["protocolVersion"] == LEGACY))
        self.notify(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')

    def template(self, call: Call) -> bytes:
        return call.modern if self.version == MODERN else call.legacy

    def numbered(self, call: Call) -> tuple[int, bytes]:
        serial = next(self.serials)
        return serial, self.template(call).replace(b"%d" % SERIAL, b"%d" % serial)

    def stop_clock(self, start: float) -> None:
        self.answered_at = perf_counter()
        self.waited += self.answered_at - start

    def exchange(self, call: Call, body: bytes) -> list[bytes]:
        raise NotImplementedError

    def notify(self, body: bytes) -> None:
        raise NotImplementedError


def checked(call: Call, serial: int, reply: Json) -> Json:
    try:
        if reply["id"] == serial and call.check(reply["result"]):
            return dict(reply["result"])
    except (LookupError, TypeError, ValueError):
        pass
    raise Broken(f"wrong reply to {call.method}: {str(reply)[:300]}")


class Pipe(Link):
    def __init__(self, process: Popen[bytes]) -> None:
        super().__init__()
        assert process.stdin
        assert process.stdout
        self.process, self.input, self.output = process, process.stdin, process.stdout

    def write(self, lines: bytes) -> None:
        self.input.write(lines)
        self.input.flush()

    def read(self) -> bytes:
        if line := self.output.readline():
            return line
        raise Broken("the process ended")

    def notify(self, body: bytes) -> None:
        self.write(body + b"\n")

    def exchange(self, call: Call, body: bytes) -> list[bytes]:
        line = body + b"\n"
        start = perf_counter()
        self.write(line)
        lines = [self.read()]
        while b'"notifications/' in lines[-1][:200]:
            lines.append(self.read())
        self.stop_clock(start)
        return lines

    def ask_many(self, call: Call, times: int) -> None:
        """Send every request before reading any reply. They must fit in the pipe."""
        requests = dict(self.numbered(call) for _ in range(times))
        lines = b"\n".join([*requests.values(), b""])
        start = perf_counter()
        self.write(lines)
        replies = [self.read() for _ in requests]
        self.stop_clock(start)
        in_order = sorted(map(json.decode, replies), key=lambda reply: reply.get("id", 0))
        for serial, reply in zip(requests, in_order, strict=True):
            checked(call, serial, reply)


class Response:
    """Collects what httptools parses."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}
        self.chunks: list[bytes] = []
        self.complete = False
        self.parser = httptools.HttpResponseParser(self)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode().lower()] = value.decode()

    def on_body(self, chunk: bytes) -> None:
        self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.complete = True


class Http(Link):
    def __init__(self, port: int, token: str | None = None) -> None:
        super().__init__()
        self.port = port
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.last_body = b""

    def request(self, call: Call | None, body: bytes) -> bytes:
        headers = self.headers | {
            "Host": f"127.0.0.1:{self.port}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "Content-Length": str(len(body)),
            "MCP-Protocol-Version": self.version,
        }
        if call and self.version == MODERN:
            headers["Mcp-Method"] = call.method
            if name := call.params.get("name") or call.params.get("uri"):
                headers["Mcp-Name"] = name
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + body

    def receive(self) -> bytes:
        if data := self.socket.recv(1 << 16):
            return data
        raise Broken("the server closed the connection")

    def post(self, request: bytes, status: int) -> Response:
        response = Response()
        start = perf_counter()
        self.socket.sendall(request)
        while not response.complete:
            response.parser.feed_data(self.receive())
        self.stop_clock(start)
        self.last_body = b"".join(response.chunks)
        if response.parser.get_status_code() != status:
            raise Broken(f"HTTP {response.parser.get_status_code()}: {self.last_body[:300]!r}")
        return response

    def notify(self, body: bytes) -> None:
        self.post(self.request(None, body), 202)

    def exchange(self, call: Call, body: bytes) -> list[bytes]:
        headers = self.post(self.request(call, body), 200).headers
        if session := headers.get("mcp-session-id"):
            self.headers["Mcp-Session-Id"] = session
        if not headers["content-type"].startswith("text/event-stream"):
            return [self.last_body]
        lines = self.last_body.splitlines()
        return [line[5:] for line in lines if line.startswith(b"data:") and line[5:].strip()]
