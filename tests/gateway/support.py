"""Gateways in front of the two upstreams that these tests use."""

import json
import sys
from pathlib import Path

import psutil

from tercet import MCPServer, Remote
from tests.support import TERCET, serving

SHOP_FILE = Path(__file__).with_name("shop.py")
SERVED = Path(__file__).with_name("served.py")
SHOP = [*TERCET, "run", str(SHOP_FILE)]


def odd(*manner):
    return [sys.executable, "-S", str(Path(__file__).with_name("odd.py")), *map(str, manner)]


def gateway(remote=None, server=None, **mounts):
    """One `Remote` with no prefix, or several, each under its keyword."""
    mcp = MCPServer("gateway", **(server or {}))
    for prefix, each in ({None: remote} if remote else mounts).items():
        mcp.mount(each if isinstance(each, Remote) else Remote(each), prefix)
    return mcp


def agree(method, params):
    fields = params["requestedSchema"]["properties"]
    return {
        "action": "accept",
        "content": {"size": "big"} if "size" in fields else {"confirm": True},
    }


async def about(client, tool="about"):
    result = await client.call_tool(tool)
    assert not result.is_error, result.text
    return result.structured_content


async def names(client):
    return [tool["name"] for tool in await client.list_tools()]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def said(client, tool, **arguments):
    """What a tool of the odd server gives."""
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.text
    return json.loads(result.text)


def served(mounts, *options, env=None, port=None):
    env = {"MOUNTS": json.dumps(mounts), **(env or {})}
    return serving(SERVED, *options, env=env, port=port)
