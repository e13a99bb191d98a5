"""The manual's example gives what the manual shows."""

import json
import re

from tercet import Client, MCPServer, ResultPages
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


async def test_the_client_joins_items_that_are_larger_than_a_page_and_leaves_others_alone():
    mcp = MCPServer("shop", extensions=[ResultPages(200)])
    rows = [{"id": id, "body": "é" * 2000} for id in range(3)]
    mcp.tool("rows")(lambda: {"rows": rows})
    mcp.tool("words")(lambda: "word " * 2000)
    mcp.tool("short")(lambda: {"_page": {"next": 2}})
    async with Client(mcp) as client:
        data, text, short = [await client.call_tool(name) for name in ("rows", "words", "short")]
        assert json.loads((await client.whole(data)).text) == {"rows": rows}
        assert (await client.whole(text)).text == "word " * 2000
        assert await client.whole(short) is short
        wanted = json.loads(data.text)["_page"]["next"]
        for query in ("rows[?id=='1']", "rows[?id==1]"):
            assert "`5`" in (await client.call_tool(READER, wanted | {"select": query})).text
