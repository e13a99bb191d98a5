"""Kills a gateway's upstreams under load, on loopback, and at the end the gateway itself.

python -m benchmarks.gateway_soak [--seconds 120]

It fails if the gateway grows, leaves a process behind, runs a call twice, gives a wrong or unnamed
error, or lets the upstream that is never killed suffer.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import psutil

from tercet import Client
from tests.gateway.support import SHOP, agree, is_running, odd, served
from tests.support import until

MB = 1e6
CALLERS = 3
KILL_SECONDS = 0.3
GROWTH_ALLOWED = 3 * MB


async def soak(seconds, folder):
    keys = [f"caller{number}-{'k' * 16}" for number in range(CALLERS)]
    # The older children are replaced when idle too, so that their back-off starts afresh.
    mounts = {f"old{n}": {"target": odd("doomed"), "idle": 1} for n in range(4)}
    mounts |= {"new": {"target": SHOP, "shared": True}, "safe": {"target": odd(), "shared": True}}
    env = {"GATEWAY_KEYS": " ".join(keys), "TERCET_STORE": f"sqlite:///{folder}/store.db"}
    counts, faults, seen, sizes = Counter(), Counter(), set(), []
    serials, choose, end = itertools.count(), random.Random(1), time.monotonic() + seconds

    async def call(client, upstream, tool, arguments, wanted):
        result = await client.call_tool(f"{upstream}_{tool}", arguments)
        if result.is_error and upstream != "safe" and f'Upstream "{upstream}"' in result.text:
            counts["failed, saying why"] += 1
        elif tool == "order" and "the server process that held it stopped" in result.text:
            counts["failed, saying why"] += 1  # in the restarted upstream's own words
        elif tool == "ask" and "cannot tell whom to ask" in result.text:
            counts["questions refused"] += 1  # each caller has two clients, which share a child
        elif not result.is_error and wanted in result.text:
            counts["answered"] += 1
        else:
            faults[f"{upstream}_{tool} gave: {result.text[:200]}"] += 1

    async def work(key, era):
        async with Client(server.url, token=key, era=era, on_question=agree) as client:
            while (now := time.monotonic()) < end:
                old, serial = f"old{int(now / 2) % 4}", f"call-{next(serials)}"
                await asyncio.gather(
                    call(client, old, "count", {"file": f"{folder}/ran", "text": serial}, serial),
                    call(client, "safe", "mirror", {"text": serial}, serial),
                    call(client, "new", "echo", {"text": serial}, serial),
                    call(client, *choose.choice(SELDOM)),
                    asyncio.sleep(0.05),  # which keeps each caller under its limit of calls
                )

    def children():
        found = gateway.children(recursive=True)
        seen.update(found)
        return found

    async def kill():
        while time.monotonic() < end:
            await asyncio.sleep(KILL_SECONDS)
            sizes.append((gateway.memory_info().rss, gateway.num_fds(), len(children())))
            word = SHOP[-1] if len(sizes) % 40 == 0 else "doomed"
            with contextlib.suppress(psutil.Error, IndexError):
                choose.choice([each for each in children() if word in each.cmdline()]).kill()
                counts["kills"] += 1

    with served(mounts, env=env) as server:
        gateway = psutil.Process(server.process.pid)
        await asyncio.gather(kill(), *(work(k, era) for k in keys for era in ("modern", "legacy")))
        # What is left is the two shared children, and the process that ends them.
        await until(lambda: len(children()) == 3)
        server.kill()
        with contextlib.suppress(TimeoutError):
            await until(
                lambda: not any(each.is_running() and is_running(each.pid) for each in seen)
            )
        strays = [each for each in seen if each.is_running() and is_running(each.pid)]
        faults["tracebacks in the log"] = server.log.count("Traceback")

    quarter = len(sizes) // 4
    memory = [median(each[0] for each in sizes[n * quarter :][:quarter]) for n in range(4)]
    ran = Path(folder, "ran").read_text().split()
    print(", ".join(f"{count:,} {what}" for what, count in counts.items()))
    print(f"memory by quarter: {', '.join(f'{each / MB:.1f}' for each in memory)} MB")
    print(f"at most {max(s[1] for s in sizes)} descriptors and {max(s[2] for s in sizes)} children")
    print(f"{len(seen)} processes in all, and {len(strays)} left")
    faults["calls that ran twice"] = len(ran) - len(set(ran))
    faults["stray processes"] = len(strays)
    faults["the memory grew"] = memory[3] - memory[1] > GROWTH_ALLOWED
    expected = ("kills", "answered", "failed, saying why")
    faults["nothing was killed or nothing failed"] = not all(map(counts.get, expected))
    return +faults


SELDOM = [
    ("new", "order", {"item": "hat"}, "big hat"),
    ("old0", "ask", {}, "accept"),
    *[("safe", "pid", {}, "")] * 18,
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    with tempfile.TemporaryDirectory() as folder:
        faults = asyncio.run(soak(parser.parse_args().seconds, folder))
    sys.exit("\n".join(f"FAILED: {fault} ({count:d})" for fault, count in faults.items()) or None)


if __name__ == "__main__":
    main()
