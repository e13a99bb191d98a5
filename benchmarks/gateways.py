"""What a gateway adds to a call, and how soon it lists many pinned upstreams."""

import json
import sys
from time import perf_counter

from benchmarks import calls
from benchmarks.calls import Work
from benchmarks.lab import CORES, NODE, NODE_MODULES, SERVERS, Lab, Setup, free_port, pinned
from benchmarks.links import Call, Http, Pipe
from benchmarks.measures import Measure, Sample, http, one_at_a_time, repeat, stdio

UPSTREAM = Setup("wide")
MCP_PROXY = NODE_MODULES / "mcp-proxy" / "dist" / "bin" / "mcp-proxy.mjs"
# Node needs a few thousand calls to compile its hot paths.
WARM_UP = {"typescript": 8}


def command(contender: str, target: list[str], port: int) -> list[str]:
    if contender != "typescript":
        return [sys.executable, str(SERVERS / f"gateway_{contender}.py"), *target]
    options = ["--host", "127.0.0.1", "--port", str(port), "--server", "stream", "--no-eventStore"]
    return [NODE, str(MCP_PROXY), *options, "--upstreamProtocol", "modern", "--", *target]


def added(work: Work, front: str, back: str, legacy: bool = False) -> Measure:
    """A round trip through the gateway, less one straight to the Tercet server behind it."""
    straight = (stdio if back == "stdio" else http)(work, UPSTREAM)
    started: dict[str, Pipe | int] = {}

    def start(lab: Lab, contender: str) -> Pipe | int:
        target = lab.command("tercet")
        if back == "http":
            target = [f"http://127.0.0.1:{lab.port('tercet', UPSTREAM)}/mcp"]
        port = free_port() if front == "http" else 0
        program = pinned(CORES[:1], command(contender, target, port))
        if port:
            # mcp-proxy hands its own environment to the child, which must stay on stdio.
            env = (
                {"BENCH_FEATURE": "wide"}
                if contender == "typescript"
                else {"BENCH_PORT": str(port)}
            )
            lab.listening(contender, program, port, env)
            return port
        pipe = Pipe(lab.spawn(contender, program))
        if legacy:
            pipe.shake_hands()
        return pipe

    def measure(lab: Lab, contender: str, seconds: float) -> Sample:
        if is_new := contender not in started:
            started[contender] = start(lab, contender)
        found = started[contender]
        link = found if isinstance(found, Pipe) else Http(found)
        try:
            if legacy and isinstance(link, Http):
                link.shake_hands()
            with lab.harness_placed():
                if is_new:
                    work(link)
                    one_at_a_time(link, work, seconds / 2 * WARM_UP.get(contender, 1), False)
                through = one_at_a_time(link, work, seconds / 2, False)
        finally:
            if isinstance(link, Http):
                link.socket.close()
        with lab.harness_placed():
            return Sample(through.value - straight(lab, "tercet", seconds).value)

    return measure


def first_list(upstreams: int, tools: int, from_spawn: bool) -> Measure:
    """Every page of a new gateway's first list. Its upstreams could list nothing."""
    work = calls.every_page("tools/list", "tools", tools)

    def measure(lab: Lab, contender: str, seconds: float) -> Sample:
        def timed() -> float:
            begun = perf_counter()
            env = {"BENCH_SIZE": str(upstreams)}
            pipe = Pipe(lab.spawn(contender, command(contender, ["false"], 0), env))
            try:
                pipe.ask(Call("server/discover", {}, bool))
                begun = begun if from_spawn else perf_counter()
                work(pipe)
            finally:
                lab.stop(pipe.process)
            return pipe.answered_at - begun

        if lab.is_first("locks", upstreams, tools):
            write_locks(lab, upstreams, tools // upstreams)
            timed()
        return repeat(timed, 0)

    return measure


def write_locks(lab: Lab, upstreams: int, each: int) -> None:
    """The benchmark server's 23 tools, repeated under new names."""
    pipe = lab.new_pipe("tercet", Setup(replica=1))
    listed = pipe.ask(calls.LIST)["tools"]
    lab.stop(pipe.process)
    for number in range(upstreams):
        tools = [listed[n % len(listed)] | {"name": f"tool_{n}"} for n in range(each)]
        lock = {"lockVersion": 1, "server": {"name": f"up{number}"}, "instructions": None}
        lock |= {"tools": tools, "resources": [], "templates": [], "prompts": []}
        (lab.scratch / f"{number}.lock.json").write_text(json.dumps(lock, indent=2))
