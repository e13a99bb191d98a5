"""CPU time of check, lock and diff on large catalogues, and what guard adds to a call.

Run it from the checkout: python -m benchmarks.audit
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

TERCET = [sys.executable, "-m", "tercet"]
RUNS = 3
CALLS = 5_000

# It answers from text made in advance, so that next to none of the time is the server's own.
SERVER = """
import json, sys
about = {"name": "large", "version": "1"}
results = {
    "initialize": json.dumps(
        {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
    ),
    "tools/list": open(sys.argv[1]).read(),
    "tools/call": json.dumps({"content": [{"type": "text", "text": "A result. " * 100}]}),
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        id, result = json.dumps(request["id"]), results[request["method"]]
        print('{"jsonrpc":"2.0","id":%s,"result":%s}' % (id, result), flush=True)
"""
WORDS = (
    "the a of for when before user order account ticket invoice report key token file returns "
    "matching recent open closed filter page size owner team status not other include given all"
)


def tool(number, version):
    """About 1.1 KB, with text of its own. Each version changes an input and an output."""
    rng = random.Random(number)

    def text(length):
        return " ".join(rng.choices(WORDS.split(), k=length)) + f" in area {number}."

    row = {"id": {"type": "integer"}, "note": {"type": ["string", "null"], "maxLength": version}}
    parameters = {
        "query": {"type": "string", "description": text(8)},
        "limit": {"type": "integer", "minimum": 1, "maximum": 50 + version, "description": text(8)},
        "status": {"type": "string", "enum": ["open", "closed"], "description": text(8)},
        "tags": {"type": "array", "items": {"type": "string"}, "description": text(8)},
    }
    rows = {"type": "array", "items": {"type": "object", "properties": row}}
    return {
        "name": f"report_{number}",
        "description": text(30),
        "inputSchema": {"type": "object", "properties": parameters, "required": ["query"]},
        "outputSchema": {"type": "object", "properties": {"rows": rows}},
        "annotations": {"readOnlyHint": True},
    }


def server(folder, size, changed=0):
    path = folder / f"tools-{size}-{changed}.json"
    path.write_text(json.dumps({"tools": [tool(n, 1 + (n < changed)) for n in range(size)]}))
    return [sys.executable, "-I", "-S", "-c", SERVER, str(path)]


def children_cpu():
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


def cpu_seconds(*arguments):
    """The least of a few runs, with the interpreter's start and the stand-in server included."""
    spent = []
    for _ in range(RUNS):
        before = children_cpu()
        result = subprocess.run([*TERCET, *map(str, arguments)], capture_output=True)
        assert result.returncode < 2 and not result.stderr, result.stderr.decode()
        spent.append(children_cpu() - before)
    return min(spent)


def commands(folder, size):
    old, new, some = (folder / f"{name}-{size}.json" for name in ("old", "new", "some"))
    first = ["--era", "legacy", "--", *server(folder, size)]
    for path, changed in ((new, size), (some, size // 10)):
        arguments = ["lock", "-o", path, "--era", "legacy", "--", *server(folder, size, changed)]
        subprocess.run([*TERCET, *arguments], capture_output=True, check=True)
    return {
        "check": cpu_seconds("check", "--isolated", *first),
        "lock": cpu_seconds("lock", "-o", old, *first),
        "lock --check": cpu_seconds("lock", "--check", "-o", old, *first),
        "diff, a tenth of the tools changed": cpu_seconds("diff", old, some),
        "diff, every tool changed": cpu_seconds("diff", old, new),
    }


def per_call(command):
    """The median round trip, and the CPU time of the first process, in milliseconds a call."""
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "report_0"}}
    line = json.dumps(call).encode() + b"\n"
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def round_trip():
            started = time.perf_counter()
            process.stdin.write(line)
            process.stdin.flush()
            assert b'"result"' in process.stdout.readline()
            return time.perf_counter() - started

        round_trip()
        before = sum(psutil.Process(process.pid).cpu_times()[:2])
        median = statistics.median(round_trip() for _ in range(CALLS))
        cpu = sum(psutil.Process(process.pid).cpu_times()[:2]) - before
    return 1000 * median, 1000 * cpu / CALLS


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = commands(folder, 1_000), commands(folder, 10_000)
        print(f"{'CPU seconds':36}{'1,000 tools':>14}{'10,000 tools':>14}")
        for label in small:
            print(f"{label:36}{small[label]:14.2f}{large[label]:14.2f}")

        child = server(folder, 1_000)
        direct, _ = per_call(child)
        guarded, cpu = per_call([*TERCET, "guard", folder / "old-1000.json", "--", *child])
        print(f"\nguard, 1,000 tools, 1 KB results: {cpu:.3f} ms of CPU a call")
        print(f"median round trip: {direct:.3f} ms direct, {guarded:.3f} ms guarded")


if __name__ == "__main__":
    main()
