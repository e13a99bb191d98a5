"""Everything that follows a `$ref` reads its escapes alike."""

import json
from dataclasses import field, make_dataclass

import pytest

from tercet import Client, MCPServer
from tercet.audit.catalogue import fetch
from tercet.audit.check import check
from tests.commands.running import tercet

SPELLINGS = {"a/b": "a~1b", "a~b": "a~0b", "~1": "~01", "a b": "a%20b", "%41": "%2541"}

SERVER = """
from tercet import MCPServer

mcp = MCPServer("refs")

@mcp.tool(input_schema={schema})
def echo(**arguments) -> dict:
    return arguments
"""


def schema_with_every_spelling():
    references = [f"#/$defs/{spelt}" for spelt in SPELLINGS.values()] + ["#/$defs/either/anyOf/1"]
    either = {"anyOf": [{"type": "null"}, {"type": "integer"}]}
    return {
        "type": "object",
        "properties": {f"n{n}": {"$ref": each} for n, each in enumerate(references)},
        "$defs": {name: {"type": "integer"} for name in SPELLINGS} | {"either": either},
    }


async def test_a_server_repairs_arguments_through_escaped_references():
    mcp, schema, received = MCPServer("refs"), schema_with_every_spelling(), {}
    mcp.tool("keep", input_schema=schema)(lambda **arguments: received.update(arguments))
    async with Client(mcp) as client:
        await client.call_tool("keep", dict.fromkeys(schema["properties"], "7"))
        assert not [each for each in check(await fetch(client)) if each.severity == "error"]
    assert received == dict.fromkeys(schema["properties"], 7)


def test_inspect_finds_types_through_escaped_references(tmp_path):
    (tmp_path / "refs.py").write_text(
        SERVER.format(schema=json.dumps(schema_with_every_spelling()))
    )
    assert tercet("inspect", tmp_path / "refs.py", "echo").stdout.count("?: integer") == 6


@pytest.mark.parametrize("name", SPELLINGS)
async def test_a_recursive_record_may_have_any_name(name):
    node = make_dataclass(name, [("size", int), ("parts", list, field(default_factory=list))])
    node.__annotations__["parts"] = list[node]
    mcp = MCPServer("trees")

    @mcp.tool
    def inner_size(tree: node) -> int:
        return tree.parts[0].size

    async with Client(mcp) as client:
        assert not [each for each in check(await fetch(client)) if each.severity == "error"]
        result = await client.call_tool("inner_size", {"tree": {"size": 1, "parts": [{"size": 2}]}})
    assert result.structured_content == {"result": 2}
