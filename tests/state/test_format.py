"""What the first release stored must open in every later one.

These rows were written by that release, for the calls below. Never regenerate them: a change
that fails here needs a new format number, and a way to read this one.
"""

import contextlib
import sqlite3
import time
from dataclasses import dataclass
from decimal import Decimal

import redis

from tercet import Client, Context, MCPServer, ToolError
from tests.state.support import agree, call, text

WRITTEN_AT = 1_800_000_000
PREFIX = "tercet:shop-5be8536821cecaf3:"
CART = "cart_98d8a2ac6df4591cdaf463a0ad367471"
TASK = "d4f0bca42976284c450708d4bddaba48"
STATE = (
    "iPOvtfIhxOC2QVVvNa6S6KpCcKaDthaHaldhx5DjSa17bWtyojLr2_0xi1D2PpOaUPtzJAHAM1tnsdN-OtUWiSOL-j"
    "SoM6NfFiWWqjNvouIYyb8Nc_JHk7fVc1a6YwFt-jNv3VXwmOgWDy2roL2UWMvV7e8dfYaKsIE1Bd35FRcxjgTVSSPp"
    "jbo-6lQnC2Q58DzYkh0Kr5cA4Q3JvzwLQQCSA0vqRu0RSUBLmgVhuqbMyfMGRbXjf2Vr-XilcxYXyB32Y_R4TYs"
)
ROWS = {
    "15e1c27d71e4d5793d02839e9bb27481": b"gone",
    "c3346ea18456a84b03d20b8967fd5d6a": (
        b"\x94\xc4 \x06\x8c\xbf\xb6\x1d:\x0f\x10\xa6\xd7\x87\x86/\xe8\x81Z\x0f\x1a\xa9\xf2\x05"
        b'\x11\xe3\x83\x0eNM\x0c\xde\xcf\xd2\xf7\xc4\x00\xc4\x9f{"result":{"resultType":"comple'
        b'te","_meta":{"io.modelcontextprotocol/serverInfo":{"name":"shop","version":"0.0.0"}},'
        b'"content":[{"type":"text","text":"paid"}]}}\xcbA\xda\xd2t\x80\x00\x00\x00'
    ),
    "5bd32508f780540e9c6633448871af0a": (
        b"\x94\xc4 \xdd\x19!\xfa\x11KvJ\na\x94\xd8\x8b\xd21\xc0F\x05\xc4\x08\x10\xbd\t7\xa7\x8e"
        b'\xef\xbf\xcc\x8b\xd3\xf8\xc4\x00\xc4\xa1{"result":{"resultType":"complete","_meta":{"i'
        b'o.modelcontextprotocol/serverInfo":{"name":"shop","version":"0.0.0"}},"content":[{"ty'
        b'pe":"text","text":"tipped"}]}}\xcbA\xda\xd2t\x80\x00\x00\x00'
    ),
    "afad7832f8986ffe835b4c792fa5c5fd": (
        b"\x94\xc4 H){\xa9H\xee\xca(V7)m?\xaf\\$\x02<\xa9'\x1f0D\xdb\x16\xb0\xf4T\xf7\xa5$\xa8"
        b'\xc4\x00\xc4\x18{"tool_error":"refused"}\xcbA\xda\xd2t\x80\x00\x00\x00'
    ),
    "c15db48f849538af3c85356fce82bc5f": (
        b"\x94\xc4 _\xa2\x8c\x96\x8dL\xf0\x7f\xad\xff3\xe1\x1e\x97\xd5\xb2\xbf7\x8b\xdbM0o\xee"
        b'\x07D\x9a\xda\r||\xf6\xc4\x00\xc43{"continued_as":"73986ab4a5087c4af52375ff15357539"}'
        b"\xcbA\xda\xd2t\x80\x00\x00\x00"
    ),
    "8c61d38debb5be8add12353d843f14ec": (
        b'\x94\xc4\x00\xc4\x00\xc4\x1a["decimal:Decimal","1.50"]\xcbA\xda\xd2t\x80\x00\x00\x00'
    ),
    "55bf5bcc35f23199045a7173853cac39": (
        b"\xe4If\x0e(\x9aa;\xa5\x12;\x82Kma\x7fv;no\xc2h\xf9\xcc\x9b\xc0\xfcO\xc6\x17\xac\xcf"
    ),
    "afc131a40ae1a92d4bd0434fa4144d71": b'--------------------------------{"items":["tea"]}',
    "8afcd82ee8ccd52b7bf6e717e335b93b": (
        b"\x94\xc4 ^8T(t!*\xe1b\xe4MH|\xf7\x99\x86\x9a\xafU\xb6\x99\x03\xab\xc8\xd9\xb9\xf9G%A"
        b'\xe3\xcc\xc4\x00\xc4\xa1{"result":{"resultType":"complete","_meta":{"io.modelcontextp'
        b'rotocol/serverInfo":{"name":"shop","version":"0.0.0"}},"content":[{"type":"text","tex'
        b't":"closed"}]}}\xcbA\xda\xd2t\x80\x00\x00\x00'
    ),
    "9c27c8c14dc88725503a44fb77b0dbd0": (
        b'{"worker":"ca1fc6422a8f01bc","scopes":[],"created":"2027-01-15T08:00:00Z","updated":"'
        b'2027-01-15T08:00:00Z","status":"completed","result":{"resultType":"complete","_meta":'
        b'{"io.modelcontextprotocol/serverInfo":{"name":"shop","version":"0.0.0"}},"content":[{'
        b'"type":"text","text":"counted"}]}}'
    ),
    "17dee4fdff378d337e375e6c8d16627e": (
        b"\x94\xc4 w6]\xa5>\x04\t1\x17#>f3\xef7*\x9fQ\x99W6\x02\xc1\x85\xe4\xa3\xd9\x1f\xa6\x12"
        b"\xba:\xc4 ca1fc6422a8f01bc0000000000000005\xc0\x00"
    ),
}
SCHEMA = """
CREATE TABLE entries (key TEXT PRIMARY KEY, account TEXT NOT NULL, size INTEGER NOT NULL,
    expires REAL NOT NULL, value BLOB NOT NULL);
CREATE TABLE usage (account TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, channel TEXT NOT NULL,
    expires REAL NOT NULL, body BLOB NOT NULL);
PRAGMA application_id = 1414677332;
PRAGMA user_version = 1;
"""


@dataclass
class Cart:
    items: list[str]


def shop(store, act):
    mcp = MCPServer("shop", store=store)
    carts = mcp.handles(Cart)

    @mcp.tool(idempotency_key=True)
    def pay(cents: int, note: str = "", tags: list[str] | None = None) -> str:
        return act("paid")

    @mcp.tool(idempotency_key=True)
    def tip(amount: Decimal, tags: list[str] = []) -> str:  # noqa: B006
        return act("tipped")

    @mcp.tool(idempotency_key=True)
    def refuse() -> None:
        raise ToolError(act("refused"))

    @mcp.tool(idempotency_key=True)
    async def order(ctx: Context) -> str:
        price = await ctx.once("quote", lambda: Decimal(act("1.50")))
        return repr(price) if await ctx.confirm("Order?") else "no"

    @mcp.tool(confirm="Close?")
    def close() -> str:
        return act("closed")

    @mcp.tool
    async def cart(id: str = "") -> str:
        return repr(await carts.get(id)) if id else await carts.create(Cart(["tea"]))

    @mcp.tool(task=True)
    def count() -> str:
        return act("counted")

    return mcp


def restore(url):
    if url.startswith("redis"):
        with redis.Redis.from_url(url) as client:
            client.mset({PREFIX + key: value for key, value in {**ROWS, "format": 1}.items()})
        return
    with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db, db:
        db.executescript(SCHEMA)
        rows = [(key, len(value), WRITTEN_AT + 3600, value) for key, value in ROWS.items()]
        db.executemany("INSERT INTO entries VALUES (?, '', ?, ?, ?)", rows)


async def test_format_1_still_opens(store_url, monkeypatch):
    restore(store_url)
    monkeypatch.setattr(time, "time", lambda: WRITTEN_AT + 60)
    runs = []
    async with Client(shop(store_url, runs.append), on_question=agree) as client:

        async def answer(name, **arguments):
            return text(await client.request("tools/call", call(name, **arguments)))

        assert await answer("pay", cents=5, tags=["é"], note="", idempotency_key="a") == "paid"
        assert "other arguments" in await answer("pay", cents=6, idempotency_key="a")
        assert "outcome is unknown" in await answer("pay", cents=5, idempotency_key="cut")
        assert await answer("tip", amount=5.0, tags=[], idempotency_key="a") == "tipped"
        assert await answer("refuse", idempotency_key="a") == "refused"
        assert await answer("cart", id=CART) == "Cart(items=['tea'])"
        ordered = await client.call_tool("order", {"idempotency_key": "a"})
        assert ordered.text == "Decimal('1.50')"
        closed = await client.request("tools/call", call("close") | {"requestState": STATE})
        assert text(closed) == "closed"
        task = await client.request("tasks/get", {"taskId": TASK})
        assert (task["status"], text(task["result"])) == ("completed", "counted")
    assert runs == []
