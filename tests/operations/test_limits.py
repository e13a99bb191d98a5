"""Each limit is tried on a server whose memory is capped, which must go on serving others."""

import asyncio
import contextlib
import functools
import json
import time

import pytest

from tests.auth.wire import ERAS, Peer, reply_in
from tests.operations.plants import MIB, Socket, http_request, plant
from tests.support import until

CALL = {"name": "measure"}
HOLD = {"name": "hold", "_meta": {"progressToken": 1}}
GAUGE = "plant://gauges/a"
either_era = pytest.mark.parametrize("era", ERAS)


@pytest.fixture(scope="module")
def default(tmp_path_factory):
    with plant(tmp_path_factory.mktemp("default")) as server:
        yield server
        assert "MemoryError" not in server.log


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    limits = {"calls": 3, "calls_per_caller": 2, "streams": 3, "streams_per_caller": 2}
    with plant(tmp_path_factory.mktemp("tight"), stored_bytes=MIB, **limits) as server:
        yield server


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with plant(tmp_path_factory.mktemp("impatient"), body_seconds=0.5) as server:
        yield server


async def serves(server, token="bystander"):
    async with Peer(server.url, token) as peer:
        return (await peer.post("tools/call", CALL)).status_code == 200


def refusal(response):
    assert int(response.headers["retry-after"]) >= 1
    assert response.json()["error"]["message"]
    return response.status_code


async def test_a_message_just_under_the_size_limit_is_served(default):
    async with Peer(default.url, "alice") as peer:
        assert await peer.text("measure", value="x" * (15 * MIB)) == str(15 * MIB)


async def test_a_message_declared_too_large_gets_413_before_it_is_sent(default):
    head, _ = http_request("alice", "tools/call", CALL, content_length=16 * MIB + 1)
    with Socket(default.port) as connection:
        await connection.send(head)
        assert await connection.status() == 413


async def test_a_chunked_message_larger_than_memory_gets_413(default):
    head, _ = http_request(
        "a", "tools/call", CALL, content_length=None, transfer_encoding="chunked"
    )
    with Socket(default.port) as connection:
        answer = asyncio.create_task(connection.status())
        await connection.send(head, *[b"100000\r\n" + b" " * MIB + b"\r\n"] * 500)
        assert await answer == 413
    assert await serves(default)


async def test_one_callers_unfinished_bodies_cannot_fill_the_memory(default):
    head, _ = http_request("greedy", "tools/call", CALL, content_length=16 * MIB)
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(Socket(default.port)) for _ in range(40)]
        for connection in connections:
            await connection.send(head, *[b" " * MIB] * 15)
        assert await connections[-1].status() == 429
        assert await serves(default)
    await until(functools.partial(serves, default, "greedy"))


async def statuses_while_held(server, requests):
    """Send each request on a connection that stays open, and is read no further than the status."""
    with contextlib.ExitStack() as stack:
        statuses = []
        for request in requests:
            connection = stack.enter_context(Socket(server.port))
            await connection.send(*request)
            statuses.append(await connection.status())
        assert await serves(server)
    return statuses


@pytest.mark.parametrize("large", ["calls", "replies"])
async def test_one_callers_large_calls_or_unread_replies_cannot_fill_the_memory(default, large):
    params = {
        "calls": {**HOLD, "arguments": {"padding": "x" * 15 * MIB}},
        "replies": {"name": "fill", "arguments": {"size": 15 * MIB}},
    }[large]
    statuses = await statuses_while_held(default, [http_request(large, "tools/call", params)] * 30)
    assert (statuses[0], statuses[-1]) == (200, 429)
    await until(functools.partial(serves, default, large))


async def test_all_callers_together_cannot_buffer_more_than_the_limit(tmp_path):
    params = {**HOLD, "arguments": {"padding": "x" * 1_900_000}}
    requests = [http_request(caller, "tools/call", params) for caller in "abcde"]
    with plant(tmp_path, buffered_bytes=8 * MIB, message_bytes=2 * MIB) as server:
        assert await statuses_while_held(server, requests) == [200, 200, 200, 200, 503]


@either_era
@pytest.mark.parametrize(("depth", "status"), [(100, 200), (129, 400), (1_000_000, 400)])
async def test_nesting_past_the_depth_limit_is_refused(default, era, depth, status):
    async with Peer(default.url, "alice", era) as peer:
        request = peer.request("tools/call", {**CALL, "arguments": {"value": "@"}})
        body = request.content.replace(b'"@"', b"[" * depth + b"]" * depth)
        del request.headers["content-length"]
        response = await peer.http.post(default.url, headers=request.headers, content=body)
    assert response.status_code == status


async def test_a_body_that_trickles_in_gets_408(impatient):
    head, _ = http_request("alice", "tools/call", CALL, content_length=100_000)
    with Socket(impatient.port) as connection:
        await connection.send(head)
        answer = asyncio.create_task(connection.status())
        while not answer.done():
            await connection.send(b" ")
            await asyncio.wait([answer], timeout=0.05)
        assert answer.result() == 408


@either_era
async def test_calls_in_flight_are_limited_for_each_caller_and_in_all(tmp_path, era):
    with plant(tmp_path, calls=3, calls_per_caller=2) as server:
        async with (
            Peer(server.url, "alice", era) as alice,
            Peer(server.url, "bob", era) as bob,
            contextlib.AsyncExitStack() as held,
        ):
            for _ in range(2):
                await held.enter_async_context(alice.stream(alice.request("tools/call", HOLD)))
            assert refusal(await alice.post("tools/call", CALL)) == 429
            assert await bob.text("held") == "2"
            async with Peer(server.url, "bob") as too, too.stream(too.request("tools/call", HOLD)):
                assert refusal(await bob.post("tools/call", CALL)) == 503
            await until(functools.partial(serves, server))
            await bob.call("release")
            await until(functools.partial(serves, server, "alice"))


@either_era
async def test_streams_are_limited_for_each_caller_and_in_all_and_take_no_calls(tight, era):
    async def opens(token, stack):
        peer = await stack.enter_async_context(Peer(tight.url, token, era))
        response = await peer.http.send(peer.listen_request(GAUGE), stream=True)
        stack.push_async_callback(response.aclose)
        return response.status_code, "retry-after" in response.headers

    async def all_closed():
        async with contextlib.AsyncExitStack() as stack:
            seen = [await opens(token, stack) for token in ("a", "a", "a", "b", "b")]
            is_ok = (200, False)
            return seen == [is_ok, is_ok, (429, True), is_ok, (503, True)] and await serves(tight)

    # Twice: streams that have closed give their places back.
    await until(all_closed)
    await until(all_closed)


@either_era
async def test_the_call_rate_is_limited_for_each_caller(tmp_path, era):
    with plant(tmp_path, calls_per_second=0.2) as server:
        async with Peer(server.url, "alice", era) as alice:
            started = time.monotonic()
            responses = [await alice.post("tools/call", CALL) for _ in range(20)]
            allowed = 3 + 0.2 * (time.monotonic() - started)
        refused = [refusal(response) for response in responses if response.status_code != 200]
        assert set(refused) == {429}
        assert 1 <= 20 - len(refused) <= allowed
        assert await serves(server)


@either_era
async def test_stored_state_is_limited_for_each_caller_until_some_is_deleted(tight, era):
    crate = {"name": "store", "arguments": {"size": 400_000}}
    async with Peer(tight.url, f"hoarder-{era}", era) as peer, Peer(tight.url, f"b{era}") as other:
        kept = [await peer.text("store", size=400_000) for _ in range(2)]
        assert refusal(await peer.post("tools/call", crate)) == 429
        assert await other.text("store", size=400_000)
        await peer.call("discard", crate=kept[0])
        assert await peer.text("store", size=400_000)


async def test_a_tools_rate_limit_holds_across_processes(tmp_path, store_url):
    env = {"TERCET_STORE": store_url}
    with plant(tmp_path, env=env) as one, plant(tmp_path, env=env) as two:
        async with Peer(one.url, "alice") as first, Peer(two.url, "alice") as second:
            calls = [peer.post("tools/call", {"name": "scarce"}) for peer in [first, second] * 10]
            responses = await asyncio.gather(*calls)
    assert sum("granted" in json.dumps(reply_in(response)) for response in responses) == 5
    assert [refusal(each) for each in responses if each.status_code != 200] == [429] * 15


@either_era
async def test_a_subscriber_that_never_reads_loses_its_stream(tmp_path, era):
    name = "x" * 8000
    with plant(tmp_path, streams_per_caller=1, body_seconds=2) as server:
        async with Peer(server.url, "deaf", era) as deaf, Peer(server.url, "writer") as writer:

            async def can_listen_again():
                await writer.call("touch", name=name, times=200)
                response = await deaf.http.send(deaf.listen_request(GAUGE), stream=True)
                await response.aclose()
                return response.status_code == 200

            async with deaf.listen(f"plant://gauges/{name}") as (granted, _):
                assert granted
                await until(can_listen_again)
