"""A server that runs on every release. Each effect adds a line to the file that SHOP_LOG names."""

import asyncio
import os
from dataclasses import dataclass, field
from decimal import Decimal

import pydantic

import tercet
from tercet import MCPServer, ToolError

mcp, annex = MCPServer("shop"), MCPServer("annex")


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)


class Order(pydantic.BaseModel):
    items: list[str] = []


def effect(what):
    with open(os.environ["SHOP_LOG"], "a") as log:
        print(what, file=log)
    return f"{what} {os.urandom(4).hex()}"


def add_handle_tools(server, name, kind, new, items):
    handles = server.handles(kind)

    @server.tool(name=f"start_{name}")
    async def start() -> str:
        return await handles.create(new())

    @server.tool(name=f"add_to_{name}")
    async def add(id: str, item: str) -> str:
        async with handles.edit(id) as value:
            items(value).append(item)
        return " ".join(items(value))


add_handle_tools(mcp, "cart", Cart, Cart, lambda cart: cart.items)
add_handle_tools(mcp, "wishes", Cart, Cart, lambda cart: cart.items)
add_handle_tools(mcp, "list", list[str], list, lambda items: items)
add_handle_tools(mcp, "carts", list[Cart], lambda: [Cart()], lambda carts: carts[0].items)
add_handle_tools(annex, "order", Order, Order, lambda order: order.items)
mcp.mount(annex)


@mcp.tool
def source() -> str:
    return tercet.__file__


@mcp.tool(idempotency_key=True)
def pay(amount: Decimal, cart: Cart, note: str = "", tags: list[str] | None = None) -> str:
    return effect("paid")


@mcp.tool(idempotency_key=True)
def refuse() -> None:
    raise ToolError(effect("refused"))


@mcp.tool(confirm="Close?")
def close() -> str:
    return effect("closed")


@mcp.tool(task=True)
async def count(seconds: float = 0) -> str:
    await asyncio.sleep(seconds)
    return effect("counted")


if __name__ == "__main__":
    mcp.run()
