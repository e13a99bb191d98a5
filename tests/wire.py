"""Raw messages, for tests that must see exactly what crosses the wire."""

import asyncio
import contextlib
import itertools
import json

MODERN = "2026-07-28"
_ids = itertools.count(1)


def request(method, params=None, *, id=None, capabilities=None, **meta):
    meta["io.modelcontextprotocol/protocolVersion"] = MODERN
    meta["io.modelcontextprotocol/clientCapabilities"] = capabilities or {}
    return legacy(method, {**(params or {}), "_meta": meta}, id=id)


def legacy(method, params=None, *, id=None):
    id = next(_ids) if id is None else id
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}}


def call(name, arguments=None, **options):
    return request("tools/call", {"name": name, "arguments": arguments or {}}, **options)


def initialize(version="2025-11-25", capabilities=None):
    client = {"name": "test", "version": "1"}
    params = {"protocolVersion": version, "capabilities": capabilities or {}, "clientInfo": client}
    return legacy("initialize", params)


def cancel(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


def headers(message, **more):
    params = message["params"]
    found = {
        "accept": "application/json, text/event-stream",
        "content-type": "application/json",
        "mcp-protocol-version": MODERN,
        "mcp-method": message["method"],
        "mcp-name": params.get("name") or params.get("uri"),
    }
    found |= {name.replace("_", "-"): value for name, value in more.items()}
    return {name: value for name, value in found.items() if value is not None}


def text(reply):
    return "".join(block["text"] for block in reply["result"]["content"])


class Connection:
    def __init__(self):
        self.received = asyncio.Queue()

    def send(self, message):
        self.feed(message if isinstance(message, bytes) else json.dumps(message).encode())

    async def next(self):
        return await asyncio.wait_for(self.received.get(), 30)

    async def ask(self, message):
        self.send(message)
        return await self.next()


@contextlib.asynccontextmanager
async def connected(server, **options):
    connection = Connection()
    receive = connection.received.put_nowait
    async with server.connect(lambda line: receive(json.loads(line)), **options) as feed:
        connection.feed = feed
        yield connection
