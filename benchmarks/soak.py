"""Wears one worker out on loopback, and fails if it grows, drops a reply or does not recover.

python -m benchmarks.soak [--calls 1000000] [--streams 10000] [--seconds 10] [PHASE...]
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import resource
import sys
import tempfile
import time
from collections import Counter, deque
from pathlib import Path

import httptools
import psutil
import uvloop

from tests.auth.issuer import Issuer
from tests.auth.wire import LEGACY, envelope
from tests.support import free_port, serving

MB = 1e6
CALLS_PER_TOKEN = 20
WARM_CALLS = 300_000
"""By now the token cache is full, so any later growth is a leak."""


class Connection(asyncio.Protocol):
    """Pipelines requests. Each gets a future of its status, Retry-After header and body."""

    def __init__(self):
        self._parser = httptools.HttpResponseParser(self)
        self._waiting = deque()
        self.retry_after, self.body = None, b""

    def connection_made(self, transport):
        self.transport = transport

    def send(self, requests):
        replies = [asyncio.get_running_loop().create_future() for _ in requests]
        self._waiting += replies
        self.transport.write(b"".join(requests))
        return replies

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_header(self, name, value):
        if name == b"retry-after":
            self.retry_after = value

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        reply = (self._parser.get_status_code(), self.retry_after, self.body)
        self._waiting.popleft().set_result(reply)
        self.retry_after, self.body = None, b""

    def connection_lost(self, error):
        for reply in self._waiting:
            if not reply.done():
                reply.set_result((0, None, b"the connection was lost"))


def prepared(method, params, legacy=False):
    """A request whose token is still to be put in, with the % operator."""
    headers, message = envelope(method, params)
    if legacy:
        headers, message["params"] = {"mcp-protocol-version": LEGACY}, params
    body = json.dumps(message)
    headers |= {"host": "localhost", "authorization": "Bearer %b", "content-length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode()


def call(name, legacy=False, **arguments):
    params = {"name": name, "arguments": arguments, "_meta": {"progressToken": 1}}
    return prepared("tools/call", params, legacy)


# Each request, and what its reply must hold.
MIX = [
    (call("add", a=20, b=22), b'"result":42'),
    (call("add", legacy=True, a=20, b=22), b'"result":42'),
    (call("add", a="20", b=22), b'"result":42'),
    (call("add", a="twenty", b=22), b'"isError":true'),
    (call("look_up", id=7), b'"id":7'),
    (call("report"), b"notifications/progress"),
    (call("unknown"), b"-32602"),
    (prepared("resources/read", {"uri": "soak://rows/7"}), b'"contents"'),
    (prepared("prompts/get", {"name": "review", "arguments": {"topic": "x"}}), b"Review x."),
    (prepared("tools/list", {}), b'"look_up"'),
]
KEYED = (call("pay", idempotency_key="once"), b"paid")


class Worker:
    """A fresh server process, and what a phase has found wrong with it."""

    def __init__(self, server, issuer):
        self._server, self._issuer = server, issuer
        self._subjects = itertools.count()
        self.connections = []
        self.faults = []

    def new_token(self):
        subject = f"user-{next(self._subjects)}"
        return self._issuer.token(self._server.url, sub=subject, scope="soak").encode()

    async def connect(self):
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(Connection, "127.0.0.1", self._server.port)
        self.connections.append(connection)
        return connection

    @property
    def memory(self):
        return psutil.Process(self._server.process.pid).memory_info().rss

    def expect(self, holds, fault):
        if not holds:
            self.faults.append(fault)


async def mixed_calls(worker, options):
    """A new caller with a new token every 20 calls, and one keyed call in every 1,000."""
    wrong, batches = Counter(), itertools.count()

    async def send(connection, count):
        for _ in range(count // CALLS_PER_TOKEN):
            token, batch = worker.new_token(), MIX * (CALLS_PER_TOKEN // len(MIX))
            if next(batches) % 50 == 0:
                batch[0] = KEYED
            replies = connection.send([request % token for request, _ in batch])
            for reply, (_, wanted) in zip(replies, batch, strict=True):
                status, _, body = await reply
                if status != 200 or wanted not in body:
                    wrong[status, body[:200]] += 1

    connections, memory = [await worker.connect() for _ in range(10)], {}
    for tenth in range(1, 11):
        await asyncio.gather(*(send(each, options.calls // 100) for each in connections))
        done = tenth * (options.calls // 2000 * 200)
        memory[done] = worker.memory
        print(f"{tenth * 10:3}%  {done:9,} calls  {memory[done] / MB:.1f} MB")
    print(f"wrong replies: {wrong.total()}")
    worker.expect(not wrong, f"wrong replies: {wrong.most_common(3)}")
    if warm := [size for done, size in memory.items() if done >= WARM_CALLS]:
        worker.expect(warm[-1] - warm[0] < 2 * MB, "memory grew after the caches had filled")


async def idle_streams(worker, options):
    """A hundred streams to a caller. At the end, one change must reach every stream."""
    wanted = {"notifications": {"resourceSubscriptions": ["soak://rows/1"]}}
    listen, streams = prepared("subscriptions/listen", wanted), []

    async def all_hear(text, streams):
        while not all(text in stream.body for stream in streams):
            await asyncio.sleep(0.02)

    async def open_hundred():
        token, opened = worker.new_token(), [await worker.connect() for _ in range(100)]
        for stream in opened:
            stream.send([listen % token])
        await all_hear(b"soak://rows/1", opened)
        return opened

    await open_hundred()  # so that what loads on first use is not counted
    before = worker.memory
    while len(streams) < options.streams:
        streams += await open_hundred()
    await asyncio.sleep(options.seconds)
    each = (worker.memory - before) / len(streams) / 1000
    (await worker.connect()).send([call("announce") % worker.new_token()])
    await all_hear(b"notifications/resources/updated", streams)
    print(f"{len(streams):,} streams at {each:.1f} KB each, and all heard of a change")
    worker.expect(each < 30, "a stream takes 30 KB or more")


async def overload(worker, options):
    """Calls arrive on a schedule, answered or not, each on a connection that is free."""
    tokens, free = itertools.cycle([worker.new_token() for _ in range(100)]), []

    async def one(request, due):
        connection = free.pop() if free else await worker.connect()
        status, retry_after, body = await connection.send([request % next(tokens)])[0]
        if status and not connection.transport.is_closing():
            free.append(connection)
        is_clean = status in (429, 503) and retry_after and b'"error"' in body
        kind = "served" if b'"done"' in body else "refused" if is_clean else "lost"
        return kind, time.monotonic() - due

    async def capacity(request):
        started, count = time.monotonic(), 0
        while time.monotonic() - started < options.seconds / 5:
            replies = await asyncio.gather(*(one(request, 0) for _ in range(50)))
            count += sum(kind == "served" for kind, _ in replies)
        return count / (time.monotonic() - started)

    async def offer(request, rate, label):
        started, calls = time.monotonic(), []
        for number in range(round(rate * options.seconds)):
            due = started + number / rate
            await asyncio.sleep(max(0, due - time.monotonic()))
            calls.append(asyncio.create_task(one(request, due)))
        replies = await asyncio.gather(*calls)
        counts = Counter(kind for kind, _ in replies)
        slowest = max(seconds for _, seconds in replies)
        print(f"  {label}: {dict(counts)}, slowest {slowest:.2f} s, {worker.memory / MB:.1f} MB")
        worker.expect(not counts["lost"], f"{label}: calls were lost")
        return counts

    for tool in ("query", "compute"):
        rate = await capacity(request := call(tool))
        print(f"{tool} can take {rate:.0f} calls a second")
        during = await offer(request, 2 * rate, "twice that")
        after = await offer(request, rate / 2, "then half of it")
        worker.expect(during["refused"], f"{tool}: nothing was shed")
        worker.expect(not after["refused"], f"{tool}: it did not recover")


PHASES = {"calls": mixed_calls, "streams": idle_streams, "overload": overload}


async def run(phase, options):
    port = free_port()
    with contextlib.ExitStack() as stack:
        issuer = stack.enter_context(Issuer())
        env = {
            "SOAK_ISSUER": issuer.url,
            "TERCET_PUBLIC_URL": f"http://127.0.0.1:{port}/mcp",
            "TERCET_STORE": f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/db",
        }
        target = Path(__file__).with_name("soak_server.py")
        worker = Worker(stack.enter_context(serving(target, env=env, port=port)), issuer)
        try:
            async with asyncio.timeout(options.timeout):
                await phase(worker, options)
        except TimeoutError:
            worker.faults.append(f"not finished after {options.timeout} s")
        for connection in worker.connections:
            connection.transport.abort()
        await asyncio.sleep(0)
    return worker.faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phases", nargs="*", metavar="PHASE", help=", ".join(PHASES))
    parser.add_argument("--calls", type=int, default=1_000_000, help="rounded down to 2,000s")
    parser.add_argument("--streams", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=10, help="of each load, and of idling")
    parser.add_argument("--timeout", type=float, default=900, help="for each phase")
    options = parser.parse_args()
    if unknown := set(options.phases) - set(PHASES):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(PHASES)}")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65_536), most))
    faults = []
    for name in options.phases or PHASES:
        print(f"== {name}", flush=True)
        faults += uvloop.run(run(PHASES[name], options))
    sys.exit("\n".join(f"FAILED: {fault}" for fault in faults) or None)


if __name__ == "__main__":
    main()
