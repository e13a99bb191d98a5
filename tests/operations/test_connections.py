"""HTTP/1.1 as clients and proxies really speak it, over bare sockets."""

import asyncio
import re

import psutil
import pytest

from tests.operations.plants import MIB, Socket, http_request, plant
from tests.support import eventually


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with plant(tmp_path_factory.mktemp("http")) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with plant(tmp_path_factory.mktemp("idle"), env={"PLANT_IDLE_SECONDS": "1"}) as server:
        yield server


def call(tool, arguments, **headers):
    return http_request("alice", "tools/call", {"name": tool, "arguments": arguments}, **headers)


def measure(length, **headers):
    return call("measure", {"value": "x" * length}, **headers)


async def results(server, *parts):
    """What the server answers to these bytes, followed by a last request that measures 0."""
    with Socket(server.port) as connection:
        reading = asyncio.create_task(connection.read_until())
        await connection.send(*parts, *measure(0, connection="close"))
        return [int(number) for number in re.findall(rb'"result":(\d+)', await reading)]


async def test_pipelined_requests_are_answered_in_order_whatever_their_size(server):
    lengths = [1, 3 * MIB, *range(2, 300), 100_000]
    requests = b"".join(part for length in lengths for part in measure(length))
    assert await results(server, requests) == [*lengths, 0]


async def test_a_request_may_arrive_a_byte_at_a_time(server):
    with Socket(server.port) as connection:
        for byte in b"".join(measure(3, connection="close")):
            await connection.send(bytes([byte]))
            await asyncio.sleep(0.001)
        assert b'"result":3' in await connection.read_until()


async def test_a_chunked_body_is_read_and_its_trailers_belong_to_no_request(server):
    head, body = measure(5, content_length=None, transfer_encoding="chunked")
    chunks = [b"%x;note\r\n%b\r\n" % (len(part), part) for part in (body[:9], body[9:])]
    end = b"0\r\nauthorization: Bearer mallory\r\n\r\n"
    assert await results(server, head, *chunks, end) == [5, 0]


@pytest.mark.parametrize("length", [7, 200_000])
async def test_an_offer_to_upgrade_is_passed_over(server, length):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2_settings": "AAMA"}
    assert await results(server, b"".join(measure(length, **offer))) == [length, 0]


async def test_the_target_may_be_a_whole_url(server):
    head, body = measure(4)
    head = head.replace(b" /mcp", b" http://127.0.0.1/mcp?a=b")
    assert await results(server, head, body) == [4, 0]


async def test_a_refused_requests_body_is_not_taken_for_a_request(server):
    inner = b"".join(measure(9))
    head, _ = measure(0, authorization=None, content_length=len(inner))
    assert await results(server, head, inner) == [0]


@pytest.mark.parametrize(
    "headers",
    [
        {"transfer_encoding": "chunked"},
        {"transfer_encoding": "chunked", "connection": "upgrade", "upgrade": "h2c"},
        {"content_length": "1, 2"},
        {"content_length": "-1"},
        {"x_folded": "a\r\n b"},
        {"x_bare": "a\nb: c"},
    ],
    ids=str,
)
async def test_framing_that_a_proxy_could_read_differently_gets_400_and_a_close(server, headers):
    with Socket(server.port) as connection:
        await connection.send(b"".join(measure(1, **headers) + measure(2)))
        assert re.findall(rb"HTTP/1.1 (\d+)", await connection.read_until()) == [b"400"]


async def test_a_client_that_waits_to_continue_is_told_to_unless_it_is_refused(server):
    head, body = measure(6, expect="100-continue", connection="close")
    with Socket(server.port) as connection:
        await connection.send(head)
        assert await connection.status() == 100
        await connection.send(body)
        assert b'"result":6' in await connection.read_until()
    with Socket(server.port) as connection:
        await connection.send(measure(6, expect="100-continue", authorization=None)[0])
        assert (await connection.read_until()).startswith(b"HTTP/1.1 401")


async def test_head_gets_no_body(server):
    with Socket(server.port) as connection:
        await connection.send(b"HEAD /health HTTP/1.1\r\nconnection: close\r\n\r\n")
        answer = await connection.read_until()
    assert answer.startswith(b"HTTP/1.1 200")
    assert answer.endswith(b"\r\n\r\n")


async def test_http_1_0_gets_an_unchunked_stream_that_ends_with_the_connection(server):
    params = {"name": "step", "_meta": {"progressToken": 1}}
    head, body = http_request("alice", "tools/call", params)
    with Socket(server.port) as connection:
        await connection.send(head.replace(b"HTTP/1.1", b"HTTP/1.0"), body)
        stream = (await connection.read_until()).partition(b"\r\n\r\n")[2]
    assert re.fullmatch(rb"(event: message\ndata: {.*}\n\n){2}", stream)


async def test_a_half_close_cancels_the_call_like_any_disconnect(server):
    with Socket(server.port) as connection:
        hold = {"name": "hold", "_meta": {"progressToken": 1}}
        await connection.send(*http_request("leaver", "tools/call", hold))
        assert await connection.status() == 200
        connection.half_close()
        await connection.read_until()
    eventually(lambda: '"name":"hold","outcome":"cancelled"' in server.log)


async def test_no_context_variable_passes_from_one_request_to_the_next(server):
    assert await results(server, b"".join(call("count_in_context", {})) * 3) == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("start", "more"),
    [
        (b"POST /", b"x"),
        (b"POST /mcp HTTP/1.1\r\nx-pad: ", b"x"),
        (b"POST /mcp HTTP/1.1\r\n", b"a: b\r\n"),
        (b"POST /mcp HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\n", b"a: b\r\n"),
        (b"", b"GET / HTTP/1.1\r\n\r\n"),
    ],
    ids=["url", "header", "headers", "trailers", "pipeline"],
)
async def test_an_endless_request_with_no_token_is_cut_off(server, start, more):
    with Socket(server.port) as connection:
        reading = asyncio.create_task(connection.read_until())
        assert not await connection.send(start, *[more * (MIB // len(more))] * 64)
        await reading
    assert await results(server) == [0]


async def test_a_head_over_the_limit_gets_431_even_if_it_comes_all_at_once(server):
    with Socket(server.port) as connection:
        await connection.send(measure(1, x_pad="x" * 66_000)[0])
        assert await connection.status() == 431


@pytest.mark.parametrize("sent", [b"", b"POST /mcp HTTP/1.1\r\nhost: 127."], ids=["none", "some"])
async def test_a_connection_that_never_finishes_its_headers_is_closed(impatient, sent):
    with Socket(impatient.port) as connection:
        await connection.send(sent)
        assert await connection.read_until() == b""


@pytest.mark.parametrize("requests", [1, 2])
async def test_a_connection_that_takes_no_delivery_is_dropped(impatient, requests):
    def is_open():
        peers = [each.raddr for each in psutil.Process(impatient.process.pid).net_connections()]
        return connection.address in peers

    with Socket(impatient.port) as connection:
        await connection.send(b"".join(call("fill", {"size": 15 * MIB})) * requests)
        assert await connection.status() == 200
        eventually(lambda: not is_open())


@pytest.mark.parametrize(
    ("headers", "length", "status"),
    [({"authorization": None}, 8 * MIB, 401), ({}, 17 * MIB, 413)],
    ids=["401", "413"],
)
async def test_a_closing_client_may_finish_its_body_and_then_read_the_refusal(
    server, headers, length, status
):
    """A reset here would also make nginx, which closes by default, count the server as down."""
    with Socket(server.port) as connection:
        assert await connection.send(*measure(length, connection="close", **headers))
        assert await connection.status() == status


@pytest.mark.parametrize("headers", [{}, {"connection": "close"}], ids=str)
async def test_junk_after_a_request_does_not_take_the_place_of_its_reply(server, headers):
    assert await results(server, b"".join(measure(3, **headers)) + b"junk\r\n\r\n") == [3]


async def test_a_request_that_was_refused_gets_no_second_reply_for_its_broken_body(server):
    head, _ = measure(0, authorization=None, content_length=None, transfer_encoding="chunked")
    with Socket(server.port) as connection:
        await connection.send(head)
        assert await connection.status() == 401
        await connection.send(b"junk\r\n")
        assert re.findall(rb"HTTP/1.1 (\d+)", await connection.read_until()) == [b"401"]


async def test_each_of_several_requests_may_offer_to_upgrade(server):
    request = b"".join(measure(2, connection="upgrade", upgrade="h2c"))
    assert await results(server, request * 3) == [2, 2, 2, 0]
