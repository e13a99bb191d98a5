"""What the official clients read past, this one does too, and says so in `slips`."""

import gzip
import json
import math

import pytest

from tercet import Client, ClientError
from tests.client.test_http import STREAM, http, modern, reply, serving

TEXT = b'"result":{"content":[{"type":"text","text":"%b"}]}'
FINE = b'{"jsonrpc":"2.0","id":ID,' + TEXT % b"fine" + b"}"
MARK = b"\xef\xbb\xbf"


def with_id(template, message):
    return template.replace(b"ID", b"%d" % message["id"])


@pytest.fixture(params=["body", "stream"])
def answering(request):
    def on_call(template):
        if request.param == "body":
            return lambda message: http(200, with_id(template, message))
        return lambda message: [STREAM, b"data: %b\n\n" % with_id(template, message)]

    return lambda template: serving(modern(on_call(template)))


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        (rb"cut \ud83d", "cut \ufffd"),
        (rb"\uDE00 \uD83D\uD83D\uDE00", "\ufffd \ufffd\U0001f600"),
        (rb"\\ud83d \\\ud83d", "\\ud83d \\\ufffd"),
        (b"cut \xf0\x9f", "cut \ufffd"),
        (b"caf\xe9", "caf\ufffd"),
    ],
)
async def test_broken_text_is_delivered_with_a_replacement_character(answering, sent, read):
    async with answering(FINE.replace(b"fine", sent)) as server, Client(server.url) as client:
        assert (await client.call_tool("any")).text == read
        assert "not Unicode" in client.slips[0]


@pytest.mark.parametrize(
    "template",
    [
        MARK + FINE,
        FINE.replace(b"ID", b'"ID"'),
        FINE.replace(b"ID", b"ID.0"),
        FINE.replace(b"ID", b'"ID","error":null,"method":null'),
        FINE.replace(b'"content"', b'"isError":"false","resultType":null,"content"'),
    ],
)
async def test_a_reply_with_a_slip_is_read(answering, template):
    async with answering(template) as server, Client(server.url) as client:
        result = await client.call_tool("any")
    assert (result.text, result.is_error) == ("fine", False)


async def test_a_number_that_json_lacks_is_read(answering):
    template = b'{"jsonrpc":"2.0","id":ID,"result":{"content":null,"structuredContent":Infinity}}'
    async with answering(template) as server, Client(server.url) as client:
        assert (await client.call_tool("any")).structured_content == math.inf


@pytest.mark.parametrize(
    "respond",
    [
        lambda data: [STREAM, MARK[:1], MARK[1:] + b"data: %b\n\n" % data],
        lambda data: [STREAM, b"event: ping\ndata: {}\n\ndata: %b\n\n" % data],
        lambda data: http(201, data),
        lambda data: http(200, b"[%b]" % data),
        lambda data: http(200, gzip.compress(b" " * 10**6 + data), "Content-Encoding: gzip"),
    ],
)
async def test_an_unusual_http_reply_is_read_and_is_no_noise(respond):
    ways = set()
    async with (
        serving(modern(lambda message: respond(with_id(FINE, message)))) as server,
        Client(server.url, on_wire=lambda way, data: ways.add(way)) as client,
    ):
        assert (await client.call_tool("any")).text == "fine"
    assert ways == {"sent", "received"}


async def test_compression_does_not_get_round_the_size_limit():
    bomb = http(200, gzip.compress(b" " * 2**27, 1), "Content-Encoding: gzip")
    async with serving(modern(lambda message: bomb)) as server, Client(server.url) as client:
        with pytest.raises(ClientError, match="more than 64 MiB"):
            await client.call_tool("any")


async def test_a_log_line_or_a_garbled_report_fails_no_call():
    report = b'{"jsonrpc":"2.0","method":"notifications/progress","params":%b}'
    lines = [
        b'{"level":"debug","got":{"jsonrpc":"2.0"}}',
        report % b'{"progressToken":ID,"progress":"half"}',
        report % b"[]",
        report % b'{"progressToken":"ID","progress":"3"}',
        FINE,
    ]
    events, steps = b"".join(b"data: %b\n\n" % line for line in lines), []
    async with (
        serving(modern(lambda message: [STREAM, with_id(events, message)])) as server,
        Client(server.url) as client,
    ):
        result = await client.call_tool("any", on_progress=lambda *step: steps.append(step))
    assert (result.text, steps) == ("fine", [(3, None, None)])


def page(names, cursor):
    return {"tools": [{"name": name} for name in names], "nextCursor": cursor}


@pytest.mark.parametrize(
    ("pages", "names", "is_slip"),
    [
        ({None: page("ab", ""), "": page("ba", "")}, "ab", True),
        ({None: page("ab", ""), "": page("", "")}, "ab", True),
        ({None: page("ab", "")}, "ab", True),
        ({None: page("a", "2"), "2": page("b", ""), "": page("a", "2")}, "ab", True),
        ({None: page("a", "2"), "2": page("b", "2")}, "ab", True),
        ({None: {"tools": None}}, "", True),
        ({None: page("a", ""), "": page("b", None)}, "ab", False),
    ],
)
async def test_a_list_that_ends_badly_gives_each_item_once(pages, names, is_slip):
    def on_list(message):
        if (cursor := message["params"].get("cursor")) in pages:
            return http(200, reply(message, pages[cursor]))
        return http(400, b'{"jsonrpc":"2.0","error":{"code":-32602,"message":"Bad cursor"}}')

    async with serving(modern(on_list)) as server, Client(server.url) as client:
        assert [tool["name"] for tool in await client.list_tools()] == list(names)
        assert bool(client.slips) == is_slip


@pytest.mark.parametrize("to_probe", [{"result": None}, {"error": "Unknown method"}])
async def test_an_old_and_careless_server_is_greeted(to_probe):
    greeting = {"protocolVersion": "2024-10-07", "capabilities": None, "serverInfo": None}

    def answer(head, message):
        if "id" not in message:
            return http(405)
        outcome = {"result": greeting} if message["method"] == "initialize" else to_probe
        data = json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}).encode()
        return [STREAM, b"data: %b\n\n" % data]

    async with serving(answer) as server, Client(server.url) as client:
        assert (client.protocol_version, client.capabilities) == ("2024-10-07", {})
