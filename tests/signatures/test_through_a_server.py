"""What a client sees of types, repair and result checks."""

import math
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pytest

from tercet import Client, MCPServer
from tests.signatures.records import PlaceData, PlaceModel, Tree
from tests.signatures.support import validate
from tests.support import example

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(params=["modern", "legacy"])
def era(request):
    return request.param


async def test_the_manuals_example_does_what_the_manual_says(era):
    library = example("types_library")["mcp"]
    async with Client(library, era=era) as client:
        tools = {tool["name"]: tool for tool in await client.list_tools()}
        found = await client.call_tool("find_books", {"where": '{"since":"1850-01-01"}'})
        refused = await client.call_tool("find_books", {"where": {"auther": "x"}, "limit": 500})
        counted = await client.call_tool("count_books", {"author": "Austen"})
        empty = await client.call_tool("count_books", {})
    assert tools["find_books"]["description"] == "Search the catalogue."
    assert found.structured_content == {
        "result": [{"title": "Dracula", "author": "Stoker", "published": "1897-05-26"}]
    }
    assert "cost_price" not in found.text
    assert refused.is_error
    manual = (DOCS / "types.md").read_text(encoding="utf-8")
    assert manual.partition("```text\n")[2].partition("\n```")[0] in refused.text
    assert counted.structured_content == {"result": 1}
    assert empty.is_error


async def test_arguments_are_repaired_and_a_hosts_own_key_is_dropped(era):
    mcp = MCPServer("types", ignore_arguments=["toolCallId"])

    @mcp.tool
    def show(ids: list[int], on: bool, code: str | None, place: PlaceModel, limit: int = 10) -> str:
        return repr((ids, on, code, place.floor, limit))

    place = {"city": "a", "floor": "2"}
    given = {"ids": "[1,2]", "on": "false", "code": "007", "place": place, "limit": None}
    async with Client(mcp, era=era) as client:
        result = await client.call_tool("show", {**given, "toolCallId": "x"})
    assert result.text == "([1, 2], False, '007', 2, 10)"


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (float, math.nan),
        (str, 5),
        (PlaceData, {"town": "hunter2"}),
        (dict, {"a": object()}),
        (list[str], ["hunter2\ud800"]),
    ],
)
async def test_a_wrong_result_is_a_tool_error_and_a_log_line(declared, value, caplog, capfd):
    mcp = MCPServer("types")

    @mcp.tool
    def wrong() -> declared:
        return value

    async with Client(mcp) as client:
        result = await client.call_tool("wrong")
    assert result.is_error
    assert "hunter2" not in result.text
    assert "expected" in caplog.text + capfd.readouterr().err


@dataclass
class Visit:
    at: datetime
    note: str | None


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (Visit, Visit(datetime(2025, 1, 1), None)),
        (list[Tree], [Tree("a", [Tree("b")])]),
        (list[int], []),
    ],
)
async def test_a_result_meets_the_published_schema_with_formats_enforced(declared, value, era):
    mcp = MCPServer("types")

    @mcp.tool
    def get() -> declared:
        return value

    async with Client(mcp, era=era) as client:
        [tool] = await client.list_tools()
        result = await client.call_tool("get")
    assert len(result.content) == 1
    validate(tool["outputSchema"], result.structured_content)


async def test_a_union_may_offer_every_kind_of_buffer():
    mcp = MCPServer()

    @mcp.tool
    def push(value: bytes | bytearray | memoryview | str | int) -> str:
        return repr(value)

    async with Client(mcp) as client:
        sent = [await client.call_tool("push", {"value": each}) for each in ("a b", 1)]
    assert [each.text for each in sent] == ["'a b'", "1"]
