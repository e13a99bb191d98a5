"""The migration guide's claims about calls, tried on all three frameworks."""

import inspect
import re
import sys
from pathlib import Path

import msgspec
import pytest

import tercet
from tercet import Client, MCPError
from tercet.client.client import ToolResult
from tercet.client.errors import InvalidOutput
from tercet.server.functions.resources import ResourceOptions
from tercet.server.functions.tools import ToolOptions
from tests.support import ROOT

FRAMEWORKS = ("mcp", "fastmcp", "tercet")
ERROR, RPC = "tool error", "JSON-RPC error"
DEFAULTS = "took 10 False None []"


def outcome(result):
    return ERROR if result.is_error else result.text


def structured(result):
    return result.structured_content


def blocks(result):
    return ERROR if result.is_error else [block["type"] for block in result.content]


# A tool, its arguments, what is looked at, and what that is on each framework.
CLAIMS = [
    ("ask", {}, outcome, RPC, ERROR, "ran 1"),
    ("take", {"other": 1}, outcome, DEFAULTS, ERROR, ERROR),
    ("take", {"where": {"citty": "x"}}, outcome, *["took 10 False any []"] * 2, ERROR),
    ("take", {"n": True}, outcome, *["took 1 False None []"] * 2, ERROR),
    ("take", {"flag": "yes"}, outcome, *["took 10 True None []"] * 2, ERROR),
    ("take", {"n": None}, outcome, ERROR, ERROR, DEFAULTS),
    ("take", {"ids": "[1]"}, outcome, "took 10 False None [1]", ERROR, "took 10 False None [1]"),
    ("text", {}, structured, {"result": "a"}, {"result": "a"}, None),
    ("numbers", {}, outcome, "1\n2", "[1,2]", "[1,2]"),
    ("empty", {}, outcome, "[]", "", "[]"),
    ("mapping", {}, structured, None, {"a": 1}, {"a": 1}),
    ("subclass", {}, structured, {"name": "a", "secret": "b"}, {"name": "a"}, {"name": "a"}),
    ("mistyped", {}, outcome, "5", "5", ERROR),
    ("nan", {}, outcome, "NaN", ERROR, ERROR),
    ("object", {}, blocks, ["text"], ["text"], ERROR),
    ("bytes", {}, blocks, ERROR, ["text"], ["resource"]),
    ("fail", {"told": True}, lambda result: result.text == "told", False, True, True),
    ("fail", {"told": False}, lambda result: "secret" in result.text, False, True, False),
    ("absent", {}, outcome, ERROR, ERROR, RPC),
]


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_the_guide_says_what_each_framework_does(framework):
    async with Client(
        [sys.executable, Path(__file__).with_name("portable_server.py"), framework],
        env={"FASTMCP_CHECK_FOR_UPDATES": "off"},
        on_question=lambda *question: {"action": "accept", "content": {"name": "a"}},
        on_stderr=lambda line: None,
    ) as client:
        for tool, arguments, look, *expected in CLAIMS:
            try:
                seen = look(await client.call_tool(tool, arguments))
            except MCPError:
                seen = RPC
            except InvalidOutput as error:  # the claims are about what the server sends
                seen = look(msgspec.convert(error.result, ToolResult))
            assert seen == expected[FRAMEWORKS.index(framework)], (tool, arguments)


def public(*things):
    return {name for thing in things for name in dir(thing) if not name.startswith("_")}


def keywords(*functions):
    return {name for function in functions for name in inspect.signature(function).parameters}


def test_the_guide_lists_every_name_and_keyword_that_is_not_taken():
    import fastmcp
    from mcp.server import mcpserver
    from pydantic import BaseModel

    ours, sdk, fast = tercet.MCPServer, mcpserver.MCPServer, fastmcp.FastMCP
    options = {*ToolOptions.__annotations__, *ResourceOptions.__annotations__}
    missing = {
        *set(mcpserver.__all__) - set(tercet.__all__),
        *public(sdk) - public(ours()),
        *public(mcpserver.Context, fastmcp.Context) - public(tercet.Context, BaseModel),
        *keywords(sdk, fast) - keywords(ours),
        *keywords(sdk.run_streamable_http_async) - keywords(ours.run),
        *keywords(sdk.tool, sdk.resource, sdk.prompt, fast.tool, fast.resource) - options,
    } - {"self", "kwargs", "name_or_fn", "uri", "request_id"}  # positional, or set on the instance
    guide = (ROOT / "docs" / "migrating.md").read_text("utf-8").partition("## Names")[2]
    assert not missing - set(re.findall(r"\w+", " ".join(re.findall(r"`.+?`", guide))))
