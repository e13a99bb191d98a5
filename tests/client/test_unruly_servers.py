"""Whatever a child process does, the client ends with a clear error and no child is left."""

import asyncio
import json
import math
import sys
import tracemalloc

import psutil
import pytest

from tercet import Client, ClientError, MCPError
from tercet.client import opening, process
from tests.support import ROOT, eventually

UNRULY = ROOT / "tests" / "client" / "unruly.py"


def server(manner="modern", **options):
    return Client([sys.executable, UNRULY, manner], **options)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(process, "GRACE", 0.5)
    monkeypatch.setattr(opening, "_PROBE_SECONDS", 0.2)
    before = psutil.Process().children()
    yield
    eventually(lambda: set(psutil.Process().children()) <= set(before))


@pytest.mark.parametrize(
    ("manner", "revision"),
    [
        ("modern", "2026-07-28"),
        ("slow", "2026-07-28"),
        ("legacy", "2025-06-18"),
        ("ignores-probe", "2025-06-18"),
        ("exits-on-probe", "2025-06-18"),
    ],
)
async def test_the_era_is_detected(manner, revision):
    async with server(manner) as client:
        assert (client.protocol_version, client.server_info["name"]) == (revision, "unruly")
        assert (await client.call_tool("any")).text == "fine"


@pytest.mark.parametrize(
    ("manner", "options", "words"),
    [
        ("future", {}, 'supports only "2099-01-01"'),
        ("ancient", {}, 'speaks "1999-01-01"'),
        ("legacy", {"era": "modern"}, "try era auto"),
        ("legacy", {"era": "2025-11-25"}, 'speaks "2025-06-18", not 2025-11-25'),
        ("mute", {"timeout": 0.3}, "did not answer initialize within 0.3 s"),
    ],
)
async def test_a_server_that_cannot_be_spoken_to_is_explained(manner, options, words):
    with pytest.raises(ClientError, match=words):
        async with server(manner, **options):
            pass


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["no-such-program-here"], 'Cannot start the server: "no-such-program-here"'),
        ([sys.executable, "-c", "import nowhere"], "status 1.*No module named 'nowhere'"),
        ("", "command is empty"),
        ("python 'unclosed", "cannot be split"),
    ],
)
async def test_a_command_that_does_not_start_is_explained(command, words):
    with pytest.raises(ClientError, match=words):
        async with Client(command):
            pass


async def test_a_crash_fails_every_call_in_flight_and_every_later_one():
    logged = []
    async with server(on_stderr=logged.append) as client:
        calls = [client.call_tool("hang"), client.call_tool("crash")]
        failures = await asyncio.gather(*calls, return_exceptions=True)
        expected = 'The server exited with status 3. It last logged "out of cheese".'
        assert [str(failure) for failure in failures] == [expected] * 2
        with pytest.raises(ClientError, match="status 3"):
            await client.list_tools()
    assert logged[-1] == "out of cheese"


async def test_a_server_that_closes_its_output_is_not_waited_for():
    async with server() as client:
        with pytest.raises(ClientError, match=r"The server (exited|was ended)"):
            await client.call_tool("close-output")


async def test_noise_is_reported_and_loses_no_reply():
    seen = []
    async with server(on_wire=lambda *event: seen.append(event)) as client:
        assert (await client.call_tool("noise")).text == "heard"
    noise = [data.strip() for direction, data in seen if direction == "noise"]
    assert noise == [b"Loading...", b"\xff\xfe", b'{"level": "info"}', b"[1, 2]"]


async def test_a_silent_call_times_out_is_cancelled_and_names_what_was_printed(monkeypatch):
    monkeypatch.setattr("tercet.client.client.CALL_SECONDS", 2)
    sent = []
    async with server(on_wire=lambda way, data: sent.append(data)) as client:
        with pytest.raises(ClientError, match=r"did not answer tools/call.*Press any key"):
            await client.call_tool("only-noise")
        assert json.loads(sent[-1])["method"] == "notifications/cancelled"


@pytest.mark.parametrize(
    ("tool", "words"),
    [
        ("deep", "nests deeper than 200"),
        ("rather-deep", "nests deeper than 200"),
        ("cut-off", "invalid message"),
        ("not-an-object", "invalid message"),
        ("bad-content", "invalid tool result"),
        ("ask-for-ever", "after 32 rounds"),
        ("stuck-task", "did not change for 0.2 s"),
    ],
)
async def test_a_bad_reply_fails_its_call_and_the_next_one_works(tool, words):
    async with server(on_question=lambda method, params: {"roots": []}) as client:
        with pytest.raises(ClientError, match=words):
            await client.call_tool(tool)
        assert (await client.call_tool("any")).text == "fine"


async def test_a_call_may_ask_the_user_any_number_of_questions():
    async with server(on_question=lambda method, params: {"action": "accept"}) as client:
        assert (await client.call_tool("interview")).text == "500 answers"


async def test_an_error_with_no_id_goes_to_the_only_call():
    async with server() as client:
        with pytest.raises(MCPError, match="Too large"):
            await client.call_tool("nameless-error")


async def test_an_endless_message_is_refused_in_bounded_memory():
    async with server() as client:
        tracemalloc.start()
        try:
            with pytest.raises(ClientError, match="more than 64 MiB"):
                await client.call_tool("huge")
            assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
        finally:
            tracemalloc.stop()


async def test_every_page_is_fetched_even_behind_an_empty_cursor():
    async with server() as client:
        names = [tool["name"] for tool in await client.list_tools()]
        assert names == ["after None", "after ''", "after 'last'"]
        assert await client.list_prompts() == []


@pytest.mark.parametrize(
    ("manner", "words"),
    [
        ("pages-for-ever", "does not end"),
        ("pages-in-a-circle", "repeats a cursor"),
        ("pages-heavily", "does not end"),
        ("lists-nonsense", "invalid list of tools"),
    ],
)
async def test_a_list_that_never_ends_or_makes_no_sense_is_an_error(manner, words):
    async with server(manner) as client:
        with pytest.raises(ClientError, match=words):
            await client.list_tools()


@pytest.mark.skipif(sys.platform == "win32", reason="an orphan cannot be found there")
@pytest.mark.parametrize("manner", ["modern", "stubborn"])
async def test_closing_ends_the_server_and_its_children(manner):
    async with server(manner) as client:
        pid, grandchild = map(int, (await client.call_tool("family")).text.split())
    assert not psutil.pid_exists(pid)
    eventually(lambda: has_ended(grandchild))


async def test_cancelling_while_connecting_leaves_no_child():
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.3), server("mute"):
            pass


async def test_a_number_that_json_lacks_is_refused_rather_than_sent_as_null():
    async with server() as client:
        with pytest.raises(ValueError, match="not JSON compliant"):
            await client.call_tool("any", {"x": [math.nan]})
        assert (await client.call_tool("any", {"x": None})).text == "fine"


async def test_a_client_says_when_it_is_not_connected():
    client = server()
    with pytest.raises(ClientError, match="async with"):
        await client.list_tools()
    async with client:
        pass
    with pytest.raises(ClientError, match="closed"):
        await client.list_tools()
