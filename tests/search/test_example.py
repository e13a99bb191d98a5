"""The library example: FastAPI, a search and pages, under the real Claude Code."""

import json
import os

import pytest

from tercet import Client
from tests.hosts.conftest import home, tercet  # noqa: F401
from tests.hosts.test_claude_code import claude  # noqa: F401
from tests.search.support import OWN, search, through
from tests.support import ROOT, TERCET

LIBRARY = ROOT / "examples" / "library" / "server.py"


@pytest.mark.skipif(os.name == "nt", reason="the environment is POSIX's")
@pytest.mark.parametrize("era", ["auto", "legacy"])
def test_claude_code_finds_a_tool_calls_it_and_reads_a_second_page(claude, era):  # noqa: F811
    def told(results, turn):
        return json.loads(results[turn][0])

    def call_best(results):
        best = told(results, 0)["tools"][0]
        return {"name": best["name"], "arguments": {"subject": "botany"}}

    tercet("install", "claude-code", LIBRARY)
    tercet("permissions", LIBRARY, "--write")
    calls = [
        ("mcp__library__search_tools", {"query": "browse the catalogue by subject"}),
        ("mcp__library__call_read_only_tool", call_best),
        ("mcp__library__read_result_page", lambda results: told(results, 1)["_page"]["next"]),
        ("mcp__library__call_read_only_tool", {"name": "return_book", "arguments": {"book_id": 1}}),
        ("mcp__library__call_tool", {"name": "return_book", "arguments": {"book_id": 1}}),
    ]
    model = claude(calls, env={"MCP_PROTOCOL_NEGOTIATION": era})
    offered = {name.removeprefix("mcp__library__") for name in model.offered if "mcp__" in name}
    assert offered == {*OWN, "read_result_page"}
    assert [failed for _, failed in model.results] == [False, False, False, True, True]
    first, second = told(model.results, 1), told(model.results, 2)
    assert second["_page"]["number"] == second["_page"]["pages"] == 2
    assert [book["id"] for book in first["result"] + second["result"]] == [*range(2, 2001, 4)]
    assert "not known to be read-only" in model.results[3][0]
    assert model.refused == ["mcp__library__call_tool"]


async def test_the_library_lends_a_book_once():
    async with Client([*TERCET, "run", str(LIBRARY)]) as client:
        assert await search(client, "lend a book", limit=1) == ["lend_book"]
        lent = await through(client, "lend_book", {"book_id": 7, "member": "Ann"})
        assert lent.structured_content["borrower"] == "Ann"
        again = await through(client, "lend_book", {"book_id": 7, "member": "Bob"})
        assert again.is_error and "Ann has this book" in again.text
        assert not (await through(client, "return_book", {"book_id": 7})).is_error
