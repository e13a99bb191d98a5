"""How often a search finds the right tool, beside FastMCP's, and how long it takes."""

import argparse
import asyncio
import csv
import itertools
import json
import random
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import fastmcp
from fastmcp.server.transforms.search import BM25SearchTransform

from tercet import Client, MCPServer, ToolSearch

LIMIT = 5


class Data(NamedTuple):
    tools: dict[str, str]
    """Names and descriptions."""
    queries: list[tuple[str, str]]
    """Each with the name of the tool that it calls for."""


def read(path: Path) -> Data:
    """A folder with tools.json and queries.csv, or an OpenAPI description in JSON."""
    if path.is_dir():
        tools = json.loads((path / "tools.json").read_bytes())
        with open(path / "queries.csv", encoding="utf-8-sig", newline="") as file:
            queries = [(row["Query"], row["Tool"]) for row in csv.DictReader(file)]
    else:
        items = json.loads(path.read_bytes())["paths"].values()
        members = [each for item in items for each in item.values() if isinstance(each, dict)]
        operations = [each for each in members if "operationId" in each]
        tools = {each["operationId"]: each.get("description", "") for each in operations}
        queries = [
            (each["summary"], each["operationId"]) for each in operations if "summary" in each
        ]
    names = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name)[:100] for name in tools}
    return Data({names[k]: v for k, v in tools.items()}, [(q, names[name]) for q, name in queries])


def enlarged(data: Data, size: int) -> Data:
    """Copies of the tools, so that each word is in as large a share of them as before."""
    copies = zip(range(size), itertools.cycle(data.tools.items()))
    return Data({f"{name}_{number}": text for number, (name, text) in copies}, data.queries)


def run_tool() -> None:
    pass


def ours(semantic: bool) -> Callable[[Data], Any]:
    def connect(data: Data) -> Client:
        server = MCPServer("tools", extensions=[ToolSearch(semantic)])
        for name, description in data.tools.items():
            server.add_tool(run_tool, name, description=description)
        return Client(server, timeout=3600)

    return connect


def theirs(data: Data) -> fastmcp.Client:
    server = fastmcp.FastMCP("tools", transforms=[BM25SearchTransform(max_results=LIMIT)])
    for name, description in data.tools.items():
        server.tool(run_tool, name=name, description=description)
    return fastmcp.Client(server)


CONTENDERS = {"fastmcp": theirs, "words": ours(False), "meaning": ours(True)}


async def ask(client: Any, query: str) -> tuple[list[str], float]:
    started = time.perf_counter()
    result = await client.call_tool("search_tools", {"query": query})
    seconds = time.perf_counter() - started
    found = result.structured_content["tools" if isinstance(client, Client) else "result"]
    return [tool["name"] for tool in found], seconds


async def hits(contender: str, data: Data) -> str:
    async with CONTENDERS[contender](data) as client:
        answers = [((await ask(client, query))[0], wanted) for query, wanted in data.queries]
    shares = (statistics.mean(name in found[:n] for found, name in answers) for n in (1, LIMIT))
    return " | ".join(f"{share:.1%}" for share in shares)


async def times(contender: str, data: Data) -> str:
    async with CONTENDERS[contender](data) as client:
        _, first = await ask(client, data.queries[0][0])
        seconds, deadline, cpu = [], time.monotonic() + 20, time.process_time()
        for query, _ in data.queries:
            seconds.append((await ask(client, query))[1])
            if time.monotonic() > deadline:
                break
        cpu = (time.process_time() - cpu) / len(seconds)
    median, slow = statistics.median(seconds), sorted(seconds)[len(seconds) * 95 // 100]
    return f"{first:.2f} s | {median * 1000:.1f} ms | {slow * 1000:.1f} ms | {cpu * 1000:.1f} ms"


async def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help=read.__doc__)
    parser.add_argument("--contenders", default=",".join(CONTENDERS))
    parser.add_argument("--queries", type=int, default=1000, help="the most to take from each")
    parser.add_argument("--size", type=int, default=10_000, help="tools to time, or 0 for none")
    options = parser.parse_args()
    contenders, sets = options.contenders.split(","), {}
    for path in options.data:
        tools, queries = read(path)
        sample = random.Random(0).sample(queries, min(options.queries, len(queries)))
        sets[path.name] = Data(tools, sample)

    print(f"| Data | Tools | Queries | Search | First | In the first {LIMIT} |\n{'|---' * 6}|")
    for (name, data), contender in itertools.product(sets.items(), contenders):
        sizes = f"{len(data.tools):,} | {len(data.queries):,}"
        print(f"| {name} | {sizes} | {contender} | {await hits(contender, data)} |", flush=True)
    if options.size:
        data = enlarged(next(iter(sets.values())), options.size)
        print(
            f"\n| {options.size:,} tools | First search | Median | p95 | Mean CPU |\n{'|---' * 5}|"
        )
        for contender in contenders:
            print(f"| {contender} | {await times(contender, data)} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
