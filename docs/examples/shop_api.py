import os
from pathlib import Path

from tercet import MCPServer, OpenAPI

DESCRIPTION = Path(__file__).with_suffix(".yaml")

mcp = MCPServer("shop")
mcp.mount(
    OpenAPI(DESCRIPTION, os.environ["SHOP_URL"], token=os.environ["SHOP_TOKEN"]),
    include=["tag:orders"],
    exclude=["POST /orders/export"],
    override={
        "list_orders": {"arguments": {"shop": "bern"}},
        "DELETE": {"confirm": "Cancel order {id}?"},
    },
)


def as_the_caller() -> OpenAPI:
    return OpenAPI(DESCRIPTION, os.environ["SHOP_URL"], token=lambda ctx: ctx.upstream_token())
