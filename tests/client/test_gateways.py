"""What balancers and proxies do between a client and a healthy server."""

import asyncio
import itertools
import json
import socket
import time

import pytest

from tercet import Client, ClientError, MCPError
from tests.client.test_http import STREAM, TOKEN, http, modern, reply, serving
from tests.support import free_port

WORKING = {"taskId": "job-7", "status": "working", "pollIntervalMs": 10}
DONE = WORKING | {"status": "completed", "result": {"content": [{"type": "text", "text": "done"}]}}
CHANGED = b'data: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n'


def error(status, code):
    body = {"jsonrpc": "2.0", "error": {"code": code, "message": "No."}}
    return http(status, json.dumps(body).encode())


def with_task(on_poll, created=WORKING):
    """`on_poll(message)` gives a failure, or None once the task is done."""

    def on_call(message):
        if message["method"] == "tools/call":
            return http(200, reply(message, {"resultType": "task", **created}))
        failure = on_poll(message) if message["method"] in ("tasks/get", "tasks/update") else None
        return http(200, reply(message, DONE)) if failure is None else failure

    return serving(modern(on_call))


def count(server, method):
    return sum(f"mcp-method: {method}" in head for head in server.heads)


@pytest.mark.parametrize(
    "failure", [error(429, 429), error(503, 503), error(200, -32603), http(502), http(404), []]
)
async def test_a_task_outlasts_polls_that_fail(failure):
    failures = iter([failure] * 2)
    async with with_task(lambda _: next(failures, None)) as server, Client(server.url) as client:
        assert (await client.call_tool("any")).text == "done"
    assert (count(server, "tasks/cancel"), count(server, "tools/call")) == (0, 1)


async def test_a_task_outlasts_an_outage_and_waits_as_long_as_it_is_told():
    ends_at = time.monotonic() + 3

    def on_poll(message):
        return http(502, b"", "Retry-After: 1") if time.monotonic() < ends_at else None

    async with with_task(on_poll) as server, Client(server.url) as client:
        assert (await client.call_tool("any")).text == "done"
    assert count(server, "tasks/get") <= 4


async def test_an_answer_that_is_turned_away_is_sent_again_without_asking_twice():
    waiting = WORKING | {"inputRequests": {"q": {"method": "elicitation/create"}}}
    failures, asked = iter([http(503)]), []
    async with (
        with_task(lambda _: next(failures, None), waiting) as server,
        Client(
            server.url, on_question=lambda *q: asked.append(q) or {"action": "accept"}
        ) as client,
    ):
        assert (await client.call_tool("any")).text == "done"
    assert (len(asked), count(server, "tasks/update")) == (1, 2)


@pytest.mark.parametrize(
    ("failure", "raised", "is_retried"),
    [
        (http(502), ClientError, True),
        (http(401), ClientError, False),
        (error(400, -32602), MCPError, False),
    ],
)
async def test_a_task_that_cannot_be_followed_is_named_and_left_running(
    failure, raised, is_retried
):
    async with (
        with_task(lambda _: failure, WORKING | {"ttlMs": 1500}) as server,
        Client(server.url) as client,
    ):
        with pytest.raises(raised, match='task "job-7", which was not cancelled'):
            await client.call_tool("any")
    assert (count(server, "tasks/get") > 1, count(server, "tasks/cancel")) == (is_retried, 0)


def legacy(on_get, on_post=lambda head, message: http(200, reply(message, {}))):
    sessions = itertools.count(1)

    def answer(head, message):
        if message.get("method") == "initialize":
            offer = {"tools": {"listChanged": True}}
            greeting = reply(message, {"protocolVersion": "2025-11-25", "capabilities": offer})
            return http(200, greeting, f"Mcp-Session-Id: s{next(sessions)}")
        if head.startswith("GET"):
            return on_get(head)
        return on_post(head, message) if "id" in message else http(202)

    return serving(answer)


def ticking(head):
    """A stream that has one event each time that it is resumed."""
    return [STREAM, b"retry: 50\nid: 1\n\n", CHANGED * ("last-event-id" in head)]


@pytest.mark.parametrize("failure", [http(503), http(429), http(409), []])
@pytest.mark.parametrize("failing", [{0}, {1}, {0, 1, 2}])
async def test_a_listener_hears_on_after_its_stream_is_turned_away(failure, failing):
    tries = itertools.count()
    async with (
        legacy(lambda head: failure if next(tries) in failing else ticking(head)) as server,
        Client(server.url, era="legacy") as client,
        client.listen(lists=True) as events,
        asyncio.timeout(30),
    ):
        assert (await anext(events))["method"] == "notifications/tools/list_changed"


async def test_a_stream_that_stays_away_is_an_error_and_is_tried_less_and_less():
    async with (
        legacy(lambda head: http(503)) as server,
        Client(server.url, era="legacy", timeout=2) as client,
    ):
        with pytest.raises(ClientError, match="did not open its stream"):
            async with client.listen(lists=True):
                pass
    assert 1 < sum(head.startswith("GET") for head in server.heads) < 8


async def test_listening_opens_a_new_session_when_the_server_has_forgotten_the_last():
    def on_post(head, message):
        return http(404) if "id: s1" in head else http(200, reply(message, {}))

    async with (
        legacy(lambda head: http(404) if "id: s1" in head else ticking(head), on_post) as server,
        Client(server.url, era="legacy") as client,
        client.listen(lists=True) as events,
        asyncio.timeout(30),
    ):
        assert (await anext(events))["method"] == "notifications/tools/list_changed"


async def test_a_call_is_resumed_though_the_first_try_is_turned_away():
    resumptions, calls = itertools.count(), []

    def on_post(head, message):
        calls.append(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": {"n": 1}}))
        return [STREAM, b"retry: 50\nid: 1\n\n"]

    def on_get(head):
        if "last-event-id" not in head:
            return http(405)
        return [STREAM, f"data: {calls[0]}\n\n".encode()] if next(resumptions) else http(503)

    async with legacy(on_get, on_post) as server, Client(server.url, era="legacy") as client:
        assert await client.request("tools/call", {"name": "any"}) == {"n": 1}
    assert len(calls) == 1


async def test_cookies_are_sent_back_until_they_are_replaced_or_deleted():
    settings = iter(
        [
            ["Set-Cookie: node=a; Path=/; HttpOnly", "Set-Cookie: far=x; Path=/elsewhere"],
            ["Set-Cookie: node=b; Path=/", "Set-Cookie: lane=1"],
            ["Set-Cookie: node=; Path=/; Max-Age=0"],
        ]
    )

    def answer(head, message):
        result = reply(message, {"supportedVersions": ["2026-07-28"]})
        return http(200, result, *next(settings, []))

    async with serving(answer) as server, Client(server.url, headers={"Cookie": "me=1"}) as client:
        for _ in range(3):
            await client.request("ping")
    sent = [set(head.split("cookie: ")[1].split("\r")[0].split("; ")) for head in server.heads]
    assert sent == [{"me=1"}, {"me=1", "node=a"}, {"me=1", "node=b", "lane=1"}, {"me=1", "lane=1"}]


@pytest.mark.parametrize("status", [307, 308])
@pytest.mark.parametrize("place", ["/mcp/", "mcp/", "http://{}/mcp/"])
async def test_a_redirect_within_the_origin_is_followed_with_the_token(status, place):
    def answer(head, message):
        if head.startswith("POST /mcp "):
            return http(status, b"Moved", f"Location: {place.format(server.address)}")
        return modern()(head, message) if TOKEN in head else http(401)

    async with serving(answer) as server, Client(server.url, token=TOKEN) as client:
        assert not (await client.call_tool("any")).is_error


@pytest.mark.parametrize(
    ("status", "place"),
    [(307, "/mcp"), (302, "/b"), (307, "https://{}/b"), (307, "http://me@{}/b"), (307, "//[/b")],
)
async def test_a_redirect_that_loops_or_changes_the_request_is_not_followed(status, place):
    def answer(head, message):
        return http(status, b"", f"Location: {place.format(server.address)}")

    async with serving(answer) as server:
        with pytest.raises(ClientError, match="not followed"):
            async with Client(server.url, era="modern"):
                pass
    assert len(server.heads) <= 6 and all(head.startswith("POST /mcp ") for head in server.heads)


@pytest.fixture
def use_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return monkeypatch.setenv


async def test_all_proxy_is_used_unless_the_scheme_has_its_own(use_proxy):
    async with serving(modern()) as general, serving(modern()) as own:
        for variable, proxy in ("ALL_PROXY", general), ("HTTP_PROXY", own):
            use_proxy(variable, f"http://{proxy.address}")
            async with Client("http://mcp.test/mcp"):
                pass
    assert (len(general.heads), len(own.heads)) == (1, 1)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("is_listening", [False, True])
async def test_a_proxy_that_is_down_or_silent_is_named(use_proxy, scheme, is_listening):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1] if is_listening else free_port()}"
        use_proxy("ALL_PROXY", f"http://me:{TOKEN}@{address}")
        with pytest.raises(ClientError, match=rf"proxy {address} \(from ALL_PROXY\)") as failure:
            async with Client(f"{scheme}://mcp.test/mcp", timeout=0.5):
                pass
    assert TOKEN not in str(failure.value) and "server is running" not in str(failure.value)


@pytest.mark.parametrize("response", [http(407), http(502), []])
async def test_a_proxy_that_refuses_or_hangs_up_is_named(use_proxy, response):
    async with serving(lambda *request: response) as proxy:
        use_proxy("HTTP_PROXY", proxy.address)
        with pytest.raises(ClientError, match=f"proxy {proxy.address}"):
            async with Client("http://mcp.test/mcp"):
                pass


@pytest.mark.parametrize("url", ["socks5://127.0.0.1:1080", "http://127.0.0.1:port"])
def test_a_proxy_that_cannot_be_used_is_not_gone_round(use_proxy, url):
    use_proxy("ALL_PROXY", url)
    with pytest.raises(ClientError, match=r"ALL_PROXY.*NO_PROXY"):
        Client("https://mcp.test/mcp")
