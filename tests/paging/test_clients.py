"""The official clients hold each page to the published schema, and our own checks pass it."""

import json
import os

import mcp
import pytest

from tercet import Client, MCPServer
from tests.paging import library
from tests.paging.support import READER, call, notice, rebuilt
from tests.support import EXAMPLES, ROOT, TERCET, node_module, output_of, program

COMMAND = [*TERCET, "run", library.__file__]
SHAPES = ("shape_record", "shape_tuple", "shape_pattern", "shape_text")


@pytest.fixture
async def unpaged():
    plain = MCPServer("plain")
    for name in SHAPES:
        plain.tool(getattr(library, name), structured_output=name != "shape_text")
    async with Client(plain) as client:
        results = {name: await call(client, name) for name in SHAPES}
    return {
        name: (data, []) if (data := result.get("structuredContent")) else ({}, result["content"])
        for name, result in results.items()
    }


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_python_client_takes_every_shape(mode, unpaged):
    target = mcp.StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], env=dict(os.environ))
    async with mcp.Client(target, mode=mode) as client:
        await client.list_tools()
        for name in SHAPES:
            pages, wanted = [], (name, {})
            while wanted[1] is not None:
                result = await client.call_tool(*wanted)
                pages.append(result.model_dump(by_alias=True, exclude_unset=True))
                wanted = READER, notice(pages[-1]).get("next")
            assert len(pages) > 2 and rebuilt(pages) == unpaged[name]


@pytest.mark.parametrize(
    ("package", "flavour"), [("sdk", "sdk"), ("client", "legacy"), ("client", "auto")]
)
def test_the_official_typescript_clients_take_every_shape(package, flavour, unpaged):
    node_module(f"@modelcontextprotocol/{package}")
    script = ROOT / "tests" / "node" / "pages.js"
    seen = json.loads(output_of(program("node"), script, flavour, json.dumps(COMMAND)))
    assert {name: rebuilt(pages) for name, pages in seen.items()} == unpaged


def test_check_finds_nothing_in_what_pages_add():
    report = output_of(*TERCET, "check", "--strict", "--json", EXAMPLES / "pages.py")
    assert json.loads(report)["findings"] == []
