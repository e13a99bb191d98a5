"""One server that runs on Tercet, the `mcp` SDK or FastMCP: `portable_server.py FRAMEWORK`."""

import sys
from dataclasses import dataclass

from pydantic import BaseModel

match sys.argv[1]:
    case "mcp":
        from mcp.server.mcpserver import Context, MCPServer
        from mcp.server.mcpserver.exceptions import ToolError
    case "fastmcp":
        from fastmcp import Context
        from fastmcp import FastMCP as MCPServer
        from fastmcp.exceptions import ToolError
    case _:
        from tercet import Context, MCPServer, ToolError

mcp = MCPServer("portable")
runs = []


@dataclass
class Filter:
    city: str = "any"


class User(BaseModel):
    name: str


class Account(User):
    secret: str


@mcp.tool()
async def ask(ctx: Context) -> str:
    runs.append(None)
    await ctx.elicit("Who?", User)
    return f"ran {len(runs)}"


@mcp.tool()
def take(n: int = 10, flag: bool = False, where: Filter | None = None, ids: list[int] = ()) -> str:
    return f"took {n} {flag} {where and where.city} {list(ids)}"


@mcp.tool()
def fail(told: bool) -> str:
    raise ToolError("told") if told else ValueError("secret")


def returns(name, annotation, value):
    def tool():
        return value

    if annotation is not ...:
        tool.__annotations__["return"] = annotation
    mcp.tool(name=name)(tool)


returns("text", str, "a")
returns("numbers", list[int], [1, 2])
returns("empty", list[int], [])
returns("mapping", ..., {"a": 1})
returns("subclass", User, Account(name="a", secret="b"))
returns("mistyped", int, "5")
returns("nan", float, float("nan"))
returns("object", ..., object())
returns("bytes", bytes, b"\xff")

mcp.run()
