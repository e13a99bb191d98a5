"""A server around a source, small descriptions, and an API that records what it is sent."""

import asyncio
import contextlib
from dataclasses import dataclass

from tercet import Client, MCPServer, OpenAPI


def server(source, **rules):
    mcp = MCPServer("api")
    mcp.mount(source, **rules)
    return mcp


def described(paths, **more):
    return {"openapi": "3.0.3", "info": {"title": "t", "version": "1"}, "paths": paths, **more}


def one(path="/x", method="get", parameters=(), body=None, **more):
    """A description whose one tool is "op". `body` is a schema, or a request body."""
    operation = {"operationId": "op", "parameters": list(parameters)}
    if body is not None:
        plain = {"required": True, "content": {"application/json": {"schema": body}}}
        operation["requestBody"] = body if "content" in body else plain
    return described({path: {method: operation}}, **more)


def parameter(name, place="query", schema=None, **more):
    return {"name": name, "in": place, "schema": schema or {}, **more}


@dataclass
class Received:
    method: str
    target: str
    headers: dict
    body: bytes


def reply(status=200, body=b"{}", **headers):
    headers = {"content_type": "application/json", "content_length": len(body)} | headers
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body


class Recorder:
    """Gives each of `replies` in turn and then `{}`. None drops the connection, and b"" waits."""

    def __init__(self, *replies):
        self.replies, self.received, self._tasks = list(replies), [], []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=2**20)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *failure):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)

    async def _serve(self, reader, writer):
        self._tasks.append(asyncio.current_task())
        ends = (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*ends):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
                headers = dict(line.split(": ", 1) for line in lines)
                assert len(headers) == len(lines)
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                self.received.append(Received(*first.split(" ")[:2], headers, body))
                if (answer := self.replies.pop(0) if self.replies else reply()) is None:
                    return
                writer.write(answer)


@contextlib.asynccontextmanager
async def calling(description, *replies, rules=None, **options):
    """A client of the description's tools, and the API behind them."""
    async with Recorder(*replies) as api:
        source = OpenAPI(description, api.url, **{"pages": False} | options)
        async with Client(server(source, **rules or {})) as client:
            yield client, api


async def sent(description, arguments, **options):
    """The one request that a call of "op" makes."""
    async with calling(description, **options) as (client, api):
        result = await client.call_tool("op", arguments)
    assert not result.is_error, result.text
    (received,) = api.received
    return received


async def refused(description, arguments, **options):
    """The error for a call of "op", which must send nothing."""
    async with calling(description, **options) as (client, api):
        result = await client.call_tool("op", arguments)
    assert result.is_error and not api.received
    return result.text


async def tools_of(description, **options):
    async with calling(description, **options) as (client, _):
        return {tool["name"]: tool for tool in await client.list_tools()}


async def schema_of(description, **options):
    return (await tools_of(description, **options))["op"]["inputSchema"]
