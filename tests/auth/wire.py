"""MCP over HTTP by hand, for tests that look at statuses and headers or break the rules."""

import contextlib
import itertools
import json

import httpx2

MODERN, LEGACY = "2026-07-28", "2025-11-25"
ERAS = [MODERN, LEGACY]
CAPABILITIES = {"elicitation": {"form": {}}}
TASKS = {**CAPABILITIES, "extensions": {"io.modelcontextprotocol/tasks": {}}}
YES = {"action": "accept", "content": {"confirm": True}}


def envelope(method, params, request_id=1, capabilities=CAPABILITIES):
    """The headers and the body of a request on the current revision."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": capabilities,
        **params.get("_meta", {}),
    }
    headers = {"mcp-protocol-version": MODERN, "mcp-method": method}
    if name := params.get("name") or params.get("uri") or params.get("taskId"):
        headers["mcp-name"] = name
    body = {"id": request_id, "method": method, "params": {**params, "_meta": meta}}
    return headers, {"jsonrpc": "2.0", **body}


def reply_in(response):
    if response.headers["content-type"].startswith("text/event-stream"):
        return json.loads([x for x in response.text.splitlines() if x.startswith("data:")][-1][5:])
    assert response.headers["content-type"] == "application/json", response.text
    return response.json()


async def messages_in(response):
    async for line in response.aiter_lines():
        if line.startswith("data:"):
            yield json.loads(line[5:])


class Peer:
    """One caller in one era. Change `token` or `session` to send somebody else's."""

    def __init__(self, url, token=None, era=MODERN, capabilities=CAPABILITIES, **options):
        self.url, self.token, self.era, self.capabilities = url, token, era, capabilities
        self.session = None
        self.http = httpx2.AsyncClient(timeout=60, trust_env=False, **options)
        self._ids = itertools.count(1)

    async def __aenter__(self):
        if self.era != MODERN:
            info = {"name": "test", "version": "1"}
            hello = {"protocolVersion": self.era, "capabilities": CAPABILITIES, "clientInfo": info}
            self.session = (await self.post("initialize", hello)).headers.get("mcp-session-id")
        return self

    async def __aexit__(self, *failure):
        await self.http.aclose()

    @property
    def headers(self):
        headers = {
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "authorization": self.token and f"Bearer {self.token}",
            "mcp-session-id": self.session,
            "mcp-protocol-version": self.session and self.era,
        }
        return {name: value for name, value in headers.items() if value}

    def request(self, method, params=None, request_id=None):
        request_id = request_id or next(self._ids)
        if self.era == MODERN:
            headers, body = envelope(method, params or {}, request_id, self.capabilities)
        else:
            headers = {}
            body = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params or {}}
        return self.http.build_request("POST", self.url, headers=self.headers | headers, json=body)

    async def post(self, method, params=None):
        return await self.http.send(self.request(method, params))

    async def send(self, **message):
        """Post a notification or an answer."""
        body = {"jsonrpc": "2.0", **message}
        return await self.http.post(self.url, headers=self.headers, json=body)

    async def ask(self, method, params=None):
        return reply_in(await self.post(method, params))

    async def result(self, method, params=None):
        reply = await self.ask(method, params)
        assert "result" in reply, reply
        return reply["result"]

    async def call(self, name, /, **arguments):
        return await self.result("tools/call", {"name": name, "arguments": arguments})

    async def text(self, name, /, **arguments):
        result = await self.call(name, **arguments)
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    @contextlib.asynccontextmanager
    async def stream(self, request):
        """The messages of a response, as they come."""
        response = await self.http.send(request, stream=True)
        async with (
            contextlib.aclosing(response),
            contextlib.aclosing(messages_in(response)) as read,
        ):
            assert response.status_code == 200, await response.aread()
            yield read

    def listen_request(self, *uris):
        if self.era == MODERN:
            wanted = {"notifications": {"resourceSubscriptions": list(uris)}}
            return self.request("subscriptions/listen", wanted)
        return self.http.build_request("GET", self.url, headers=self.headers)

    @contextlib.asynccontextmanager
    async def listen(self, *uris):
        """The URIs granted, and the events."""
        async with self.stream(self.listen_request(*uris)) as events:
            if self.era == MODERN:
                granted = (await anext(events))["params"]["notifications"]
                yield granted.get("resourceSubscriptions", []), events
            else:
                subscribe = "resources/subscribe"
                yield [u for u in uris if "result" in await self.ask(subscribe, {"uri": u})], events
