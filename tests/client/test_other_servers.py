"""Servers that nobody here wrote."""

import asyncio
import sys

import pytest

from tercet import Client
from tests.support import Service, free_port, node_module, program

OFFICIAL = """
import sys
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("official", log_level="ERROR")

@server.tool()
async def add(a: int, b: int, ctx: Context) -> int:
    await ctx.report_progress(1, 2, "half")
    return a + b

server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""
# Its own HTTP mode listens on every interface, so this puts the same server on loopback alone.
EVERYTHING_ON_LOOPBACK = """
const net = require("net"), { listen } = net.Server.prototype;
net.Server.prototype.listen = function (port, done) {
  return listen.call(this, port, "127.0.0.1", done);
};
import(require("url").pathToFileURL(process.argv[1]));
"""


@pytest.fixture(scope="module", params=["stdio", "http"])
def official(request):
    command = [sys.executable, "-c", OFFICIAL]
    if request.param == "stdio":
        yield command
    else:
        port = free_port()
        with Service([*command, port], port) as service:
            yield service.url


@pytest.fixture(params=["stdio", "http"])
def everything(request):
    node, package = program("node"), node_module("@modelcontextprotocol/server-everything/dist")
    if request.param == "stdio":
        yield [node, package / "index.js", "stdio"]
    else:
        port = free_port()
        command = [node, "-e", EVERYTHING_ON_LOOPBACK, package / "transports" / "streamableHttp.js"]
        with Service(command, port, env={"PORT": str(port)}) as service:
            yield service.url


@pytest.mark.parametrize("era", ["2026-07-28", "2025-11-25"])
async def test_the_official_python_server_is_usable(official, era):
    steps = []
    async with Client(official, era=era, timeout=120) as client:
        assert (client.protocol_version, client.server_info["name"]) == (era, "official")
        result = await client.call_tool(
            "add", {"a": 1, "b": 2}, on_progress=lambda *step: steps.append(step)
        )
    assert (result.structured_content, steps) == ({"result": 3}, [(1, 2, "half")])


async def test_the_reference_server_is_detected_asks_and_notifies(everything):
    def answer(method, params):
        if method == "roots/list":
            return {"roots": []}
        return {"action": "accept", "content": {"name": "Ada"}}

    uri = "demo://resource/dynamic/text/1"
    async with Client(everything, on_question=answer, timeout=120) as client:
        assert client.protocol_version == "2025-11-25"
        assert "is 3" in (await client.call_tool("get-sum", {"a": 1, "b": 2})).text
        assert "Ada" in (await client.call_tool("trigger-elicitation-request")).text
        assert await client.complete("completable-prompt", "department", "E") == ["Engineering"]
        async with client.listen([uri]) as events, asyncio.timeout(60):
            await client.call_tool("toggle-subscriber-updates")
            assert (await anext(events))["params"]["uri"] == uri
            await client.call_tool("toggle-subscriber-updates")
