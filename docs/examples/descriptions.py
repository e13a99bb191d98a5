from dataclasses import dataclass
from typing import Literal

from tercet import MCPServer

mcp = MCPServer("orders", instructions="The shop's orders. Amounts are in cents, in euros.")

Status = Literal["paid", "shipped", "refunded"]


@dataclass
class Order:
    id: int
    customer: str
    status: Status


@dataclass
class Found:
    orders: list[Order]
    total: int


ORDERS = [Order(1, "a@example.com", "paid"), Order(2, "b@example.com", "shipped")]


@mcp.tool(read_only=True)
def find_orders(
    status: Status | None = None, customer: str | None = None, limit: int = 20
) -> Found:
    """Search the shop's orders, oldest first. Use it also to count them: `total` ignores `limit`.

    It does not cover carts that were never paid for.

    Args:
        status: Only orders in this state.
        customer: Only this customer's orders, by exact email address.
        limit: The most orders to return.
    """
    found = [o for o in ORDERS if status in (None, o.status) and customer in (None, o.customer)]
    return Found(found[:limit], total=len(found))
