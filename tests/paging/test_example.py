"""The manual's example gives what the manual shows."""

import json
import re

from tercet import Client
from tests.paging.support import READER, call
from tests.support import ROOT, example


async def test_the_pages_and_the_selection_are_as_shown():
    manual = (ROOT / "docs" / "pages.md").read_text(encoding="utf-8")
    shown, wanted = map(json.loads, re.findall(r"```json\n(.*?)```", manual, re.DOTALL))
    shop = example("pages")
    async with Client(shop["mcp"]) as client:
        first = (await call(client, "list_orders"))["structuredContent"]
        id = shown["_page"]["next"]["result_id"] = first["_page"]["next"]["result_id"]
        assert first | {"result": first["result"][:2]} == shown
        selected = await call(client, READER, wanted | {"result_id": id})
        assert f"`{selected['content'][0]['text']}`" in manual
        assert [order["id"] for order in await shop["every_order"](client)] == [*range(50_000)]
