"""Change notifications, published on one worker and heard on another."""

import asyncio
import contextlib
import json
import socket
from itertools import islice

import httpx2
import psutil
import pytest
import redis

from tercet import Client, MCPServer
from tests.state.support import ANN, DESK, Pair
from tests.support import serving

ONE, TWO = "desk://tickets/1", "desk://tickets/2"


async def heard(events):
    return (await asyncio.wait_for(anext(events), 60))["params"]["uri"]


def raw_listener(worker, uri):
    """A socket that has asked to listen, and reads only when the test does."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"_meta": meta, "notifications": {"resourceSubscriptions": [uri]}}
    body = json.dumps(
        {"jsonrpc": "2.0", "id": 9, "method": "subscriptions/listen", "params": params}
    )
    link = socket.socket()
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    link.settimeout(60)
    link.connect(("127.0.0.1", worker.port))
    link.sendall(
        f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {ANN}\r\n"
        "Content-Type: application/json\r\nAccept: text/event-stream, application/json\r\n"
        "MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: subscriptions/listen\r\n"
        f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    received = b""
    while b"acknowledged" not in received:
        received += link.recv(4096) or pytest.fail(received.decode())
    return link


@contextlib.contextmanager
def older_client(worker):
    """An HTTP client in a handshake-era session, which opens its GET stream when told to."""
    headers = {"Authorization": f"Bearer {ANN}", "Accept": "application/json, text/event-stream"}
    with httpx2.Client(headers=headers, timeout=60, trust_env=False) as http:

        def ask(method, **params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return http.post(worker.url, json=message).raise_for_status()

        me = {"name": "test", "version": "1"}
        begun = ask("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=me)
        http.headers["Mcp-Session-Id"] = begun.headers["Mcp-Session-Id"]
        ask("resources/subscribe", uri=ONE)
        yield lambda: http.stream("GET", worker.url)


def read_to_end(link):
    with link.makefile("rb") as stream:
        return stream.read()


async def test_a_subscriber_hears_what_it_asked_for_on_every_transport_and_in_both_eras(anywhere):
    async with anywhere() as client, client.listen([ONE]) as events:
        assert events.granted == {"resourceSubscriptions": [ONE]}
        for _ in range(2):
            for id in "231":
                await client.call_tool("touch", {"id": id})
            assert await heard(events) == ONE


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_one_notification_reaches_subscribers_on_both_workers_once(pair, a, era):
    async with (
        pair.client(0, era=era) as near,
        pair.client(1, era=era) as far,
        near.listen([ONE, TWO]) as here,
        far.listen([ONE, TWO]) as there,
    ):
        for id in "12":
            await a.call_tool("touch", {"id": id})
        assert [await heard(events) for events in (here, here, there, there)] == [ONE, TWO] * 2


async def test_a_dynamic_server_announces_list_changes(anywhere, tag):
    async with anywhere() as client, client.listen(lists=True) as events:
        await client.call_tool("add_tool", {"name": f"t{abs(hash(tag))}"})
        event = await asyncio.wait_for(anext(events), 60)
        assert event["method"] == "notifications/tools/list_changed"


async def test_a_script_outside_any_request_can_notify(pair, b):
    script = MCPServer("desk", store=pair.store)
    async with b.listen([ONE]) as events:
        await asyncio.to_thread(asyncio.run, script.notify_resource_updated(ONE))
        assert await heard(events) == ONE


async def test_shutdown_closes_a_stream_with_its_result(tmp_path):
    with Pair(f"sqlite:///{tmp_path}/store.db", size=1) as pair:
        (worker,) = pair.workers
        with raw_listener(worker, ONE) as link:
            worker.process.terminate()
            last = read_to_end(link).split(b"data: ")[-1].splitlines()[0]
        assert worker.process.wait(60) == 0
    assert json.loads(last)["id"] == 9 and json.loads(last)["result"]["resultType"] == "complete"


async def test_a_subscriber_that_never_reads_is_dropped_and_costs_no_memory(pairs):
    pair, id = pairs("redis"), "x" * 8000
    worker = psutil.Process(pair.workers[1].process.pid)
    async with pair.client(0) as a:
        with raw_listener(pair.workers[1], f"desk://tickets/{id}") as link:
            before = worker.memory_info().rss
            await asyncio.gather(
                *(a.call_tool("touch", {"id": id, "times": 250}) for _ in range(30))
            )
            grown = worker.memory_info().rss - before
            received = await asyncio.to_thread(read_to_end, link)
    assert grown < 30_000_000 and len(received) < 30_000_000  # of 60 MB published


@pytest.mark.parametrize(("era", "sign"), [("modern", None), ("legacy", {"uri": ONE})])
async def test_a_subscriber_learns_that_events_may_have_been_missed(redis_server, era, sign):
    """A stream ends. An older client on a pipe has none to end, so it hears of a change."""
    mcp = MCPServer("desk", store=redis_server.url)
    mcp.resource(ONE, name="one")(lambda: "")
    async with Client(mcp, era=era) as client, client.listen([ONE]) as events:
        redis_server.kill()
        assert (await asyncio.wait_for(anext(events, {}), 60)).get("params") == sign


def test_an_idle_stream_keeps_getting_comments_in_both_eras(tmp_path):
    env = Pair(f"sqlite:///{tmp_path}/store.db").env | {"DESK_KEEP_ALIVE": "0.05"}
    with serving(DESK, env=env) as worker:
        with raw_listener(worker, ONE) as link, link.makefile("rb") as lines:
            assert len(list(islice((line for line in lines if line == b":\n"), 5))) == 5
        with older_client(worker) as listen, listen() as stream:
            assert list(islice(filter(None, stream.iter_lines()), 5)) == [":"] * 5


def test_an_older_client_that_reconnects_is_told_to_read_again(pair):
    with older_client(pair.workers[0]) as listen:
        with listen() as stream:
            assert next(stream.iter_lines()) == ":"
        for _ in range(500):  # so fast that news of an earlier stream comes during a later one
            with listen() as stream:
                assert any(ONE in line for line in islice(stream.iter_lines(), 20))


@pytest.mark.parametrize("room", [1000, 0])
async def test_news_that_the_store_refused_reaches_other_workers_later(
    redis_server, monkeypatch, room
):
    """With too much of it to keep, their streams end instead."""
    monkeypatch.setattr("tercet.server.core.events.MAX_OVERDUE", room)
    near, far = (MCPServer("desk", store=redis_server.url) for _ in range(2))
    far.resource(ONE, name="one")(lambda: "")
    async with Client(near), Client(far) as client, client.listen([ONE]) as events:
        with redis.Redis.from_url(redis_server.url) as admin:
            admin.config_set("maxmemory", 1)
            await near.notify_resource_updated(ONE)
            admin.config_set("maxmemory", 0)
        event = await asyncio.wait_for(anext(events, None), 60)
        assert event["params"]["uri"] == ONE if room else event is None
