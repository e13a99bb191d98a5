import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests import wire
from tests.support import TERCET, eventually

SERVER = Path(__file__).with_name("unruly.py")


def line(message):
    return json.dumps(message).encode() + b"\n"


class Host:
    def __init__(self, log, command, env, stdin=subprocess.PIPE):
        self._log = log
        with log.open("wb") as stderr:
            self.process = subprocess.Popen(
                command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, env=os.environ | env
            )

    @property
    def log(self):
        return self._log.read_text()

    def write(self, data):
        self.process.stdin.write(data if isinstance(data, bytes) else line(data))
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, data):
        self.write(data)
        return self.read()

    def finish(self):
        if self.process.stdin:
            self.process.stdin.close()
        replies = [json.loads(reply) for reply in self.process.stdout]
        assert self.process.wait(60) == 0, self.log
        return replies


@pytest.fixture(params=["polled", "as on Windows"])
def start(request, tmp_path):
    hosts = []

    def start(command=(*TERCET, "run", SERVER), stdin=subprocess.PIPE, **env):
        if request.param == "as on Windows":
            env["AS_ON_WINDOWS"] = "1"
        hosts.append(Host(tmp_path / "stderr", command, env, stdin))
        return hosts[-1]

    yield start
    for host in hosts:
        host.process.kill()
        host.process.__exit__(None, None, None)


@pytest.mark.parametrize("by", ["tercet run", "python"])
def test_only_protocol_lines_reach_the_wire(start, by):
    host = start(FLUSH_AT_IMPORT="1") if by == "tercet run" else start([sys.executable, SERVER])
    assert wire.text(host.ask(wire.call("noisy"))) == "quiet"
    assert wire.text(host.ask(wire.call("echo", {"text": "still here"}))) == "still here"
    assert host.finish() == []
    for noise in ("imported", "unflushed", "flushed", "descriptor", "child read ''"):
        assert noise in host.log


def test_each_bad_line_gets_an_error_and_the_next_request_is_served(start):
    host = start()
    deep = line(wire.call("echo", id="deep")).replace(b'"arguments": {}', b'"arguments": %b')
    for bad, code, id in [
        (b'{"jsonrpc": "2.0", "id": 1, "meth', -32700, None),
        (b"\xff\xfe", -32700, None),
        (b"[" * 100_000, -32600, None),
        (deep.rstrip() % (b'{"a":' * 20_000 + b"1" + b"}" * 20_000), -32600, "deep"),
        (b"5", -32600, None),
        (b"[]", -32600, None),
        (b'{"jsonrpc": "2.0", "id": null, "method": "ping"}', -32600, None),
        (b'{"jsonrpc": "2.0", "id": true, "method": "ping"}', -32600, None),
        (b'{"jsonrpc": "1.0", "id": 7, "method": "ping"}', -32600, 7),
        (b'{"jsonrpc": "2.0", "id": 7}', -32600, 7),
        (b'{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": []}', -32602, 7),
        (b'{"jsonrpc": "2.0", "id": 7, "method": "\\ud800"}', -32700, 7),
    ]:
        reply = host.ask(bad + b"\n")
        assert (reply["error"]["code"], reply.get("id")) == (code, id), bad[:60]
        assert id is not None or "id" not in reply
    crlf = line(wire.call("echo", {"text": "[{" * 500})).replace(b"\n", b"\r\n")
    assert wire.text(host.ask(b"\n\r\n" + crlf)) == "[{" * 500


def test_a_100_mb_line_is_refused_under_its_id_in_flat_memory(start):
    host = start()
    host.ask(wire.call("echo"))
    process = psutil.Process(host.process.pid)
    before = peak = process.memory_info().rss
    host.write(b'{"jsonrpc":"2.0","id":"big","method":"tools/call","params":"')
    for _ in range(100):
        host.write(b"x" * 1_000_000)
        peak = max(peak, process.memory_info().rss)
    reply = host.ask(b'"}\n')
    assert reply["id"] == "big" and "16,777,216 bytes" in reply["error"]["message"]
    assert peak - before < 40_000_000
    assert wire.text(host.ask(wire.call("echo", {"text": "x" * 5_000_000}))) == "x" * 5_000_000


def test_arbitrary_bytes_never_crash_the_transport(start):
    host, seeded = start(), random.Random(1)
    samples = [wire.call("echo", {"text": "hi"}), wire.initialize("2025-03-26"), wire.cancel(1)]
    samples += [[wire.legacy("ping")], wire.request("resources/read", {"uri": "a://b"})]
    for _ in range(3000):
        data = bytearray(line(seeded.choice(samples)))
        for _ in range(seeded.randint(1, 4)):
            at = seeded.randrange(len(data))
            data[at : at + seeded.randint(0, 8)] = seeded.randbytes(seeded.randint(0, 3))
        host.write(bytes(data) + b"\n")
    host.write(wire.call("echo", {"text": "alive"}, id="last"))
    [last] = [
        reply for reply in host.finish() if isinstance(reply, dict) and reply.get("id") == "last"
    ]
    assert wire.text(last) == "alive"
    assert "Traceback" not in host.log


def test_input_may_be_a_file_with_a_byte_order_mark_and_no_final_newline(start, tmp_path):
    path = tmp_path / "requests"
    path.write_bytes(
        b"\xef\xbb\xbf" + line(wire.call("echo", id=1)) + line(wire.call("echo", id=2))[:-1]
    )
    with path.open("rb") as requests:
        assert [reply["id"] for reply in start(stdin=requests).finish() if "result" in reply] == [
            1,
            2,
        ]


def test_end_of_input_finishes_the_calls_in_flight(start):
    host = start()
    host.write(b"".join(line(wire.call("nap", {"seconds": 0.2}, id=n)) for n in range(20)))
    assert sorted(reply["id"] for reply in host.finish() if "result" in reply) == list(range(20))
    assert "<cleaned up>" in host.log


def test_end_of_input_waits_only_so_long(start):
    host = start(STOP_SECONDS="0.1")
    host.write(wire.call("nap", {"seconds": 600}))
    assert host.finish() == []
    assert "<cleaned up>" in host.log


def test_a_host_that_sends_far_ahead_of_its_reading_loses_nothing(start):
    host = start()
    host.write(b"".join(line(wire.call("nap", {"seconds": 0}, id=n)) for n in range(5000)))
    assert sum("result" in reply for reply in host.finish()) == 5000


@pytest.mark.parametrize("tool", [("nap", {"seconds": 600}), ("stuck", {})], ids=lambda t: t[0])
def test_signals_run_clean_up_and_end_the_process_though_a_thread_is_stuck(start, tool):
    host = start()
    host.write(wire.call(*tool))
    eventually(lambda: "<napping>" in host.log)
    host.process.send_signal(signal.SIGINT)
    time.sleep(0.1)
    host.process.send_signal(signal.SIGTERM)
    assert host.process.wait(60) == 0
    assert "<cleaned up>" in host.log and "Traceback" not in host.log


def test_a_cancel_reaches_a_sync_loop_and_gets_no_reply(start):
    host = start()
    host.write(wire.call("spin", id="spin"))
    eventually(lambda: "<spinning>" in host.log)
    host.write(wire.cancel("spin"))
    eventually(lambda: "<saw the cancel>" in host.log)
    assert host.finish() == []


def test_sys_exit_in_a_handlers_own_task_is_a_tool_error(start):
    host = start()
    assert host.ask(wire.call("leave"))["result"]["isError"]
    assert host.finish() == []


def test_a_probe_and_a_handshake_that_queued_during_start_up_are_both_answered(start):
    host = start()
    host.write(line(wire.request("server/discover", id="probe")) + line(wire.initialize()))
    probe, hello = host.finish()
    assert probe["result"]["supportedVersions"] == [wire.MODERN]
    assert hello["result"]["protocolVersion"] == "2025-11-25"


def test_the_process_ends_when_the_host_stops_reading(start):
    host = start()
    host.process.stdout.close()
    host.write(wire.call("echo"))
    assert host.process.wait(60) == 0
    assert "<cleaned up>" in host.log


def test_a_batch_right_behind_the_handshake_is_served(start):
    host = start()
    host.write(line(wire.initialize("2025-03-26")) + line([wire.legacy("ping", id="p")]))
    assert host.finish()[1] == [{"jsonrpc": "2.0", "id": "p", "result": {}}]


def test_a_run_of_byte_order_marks_costs_no_request(start):
    host = start()
    host.write(
        b"\xef\xbb\xbf" * 2000 + line(wire.call("echo", id=1)) + line(wire.call("echo", id=2))
    )
    assert [reply["id"] for reply in host.finish() if "result" in reply] == [1, 2]
