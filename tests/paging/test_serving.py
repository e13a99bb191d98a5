"""Pages from real servers: each era, transport and store, and each way that a call can run."""

import asyncio
import json
import sqlite3
import uuid

import pytest

from tercet import (
    APIKeys,
    Client,
    DefinitionError,
    Limits,
    MCPError,
    MCPServer,
    Remote,
    ResultPages,
)
from tests.paging.library import ANN, ANN_SCOPED, BOB, BOOKS, lend
from tests.paging.support import (
    READER,
    Fixed,
    call,
    notice,
    pages_from,
    read_all,
    rebuilt,
    structured,
)
from tests.state.support import effects
from tests.support import TERCET, free_port, is_listening, until

WHOLE = ({"result": BOOKS}, [])


async def test_any_worker_serves_any_page_and_the_tool_runs_once(anywhere, tag):
    async with anywhere() as client:
        await client.list_tools()  # so that each result is held to its schema
        for runs, name in enumerate(["sync", "async", "asking", "confirmed", "task"], 1):
            first = await call(client, name, {"tag": tag})
            assert rebuilt(await pages_from(client, first)) == WHOLE
            wanted = notice(first)["next"] | {"select": "result[-1].id"}
            assert (await call(client, READER, wanted))["structuredContent"] == {"result": 199}
            assert len(effects(tag)) == runs


@pytest.mark.parametrize("name", ["keyed", "keyed_task"])
async def test_a_replay_gets_the_same_first_page(anywhere, tag, name):
    arguments = {"tag": tag, "idempotency_key": str(uuid.uuid4())}
    async with anywhere() as client:
        first = await call(client, name, arguments)
        again = await call(client, name, dict(reversed(arguments.items())))
        assert again["structuredContent"] == first["structuredContent"]
        assert rebuilt(await pages_from(client, again)) == WHOLE
    assert effects(tag) == ["ran"]


async def test_another_caller_is_told_that_there_is_no_such_result(pair, tag):
    async with pair.client(0) as ann, pair.client(0, token=BOB) as bob:
        following = notice(await call(ann, "sync", {"tag": tag}))["next"]
        unknown = await call(bob, READER, {"result_id": "0" * 32})
        assert unknown["isError"]
        for more in ({}, {"select": "@"}):
            assert await call(bob, READER, following | more) == unknown


@pytest.mark.parametrize(
    ("name", "ask"),
    [
        ("scoped", None),
        ("through_the_vault", False),
        ("through_the_vault", True),
        ("vault_task", False),
    ],
)
async def test_pages_need_every_scope_that_the_call_used(pair, tag, name, ask):
    arguments = {"tag": tag} if ask is None else {"ask": ask, "idempotency_key": str(uuid.uuid4())}
    async with pair.client(0, token=ANN_SCOPED) as wide, pair.client(1) as narrow:
        for _ in ("the call", "its replay"):
            first = await call(wide, name, arguments)
            following = notice(first)["next"]
            selected = await call(wide, READER, following | {"select": "result"})
            for wanted in (following, following | {"select": "@"}, notice(selected)["next"]):
                with pytest.raises(MCPError, match="vault"):
                    await call(narrow, READER, wanted)
    async with pair.client(1, token=ANN_SCOPED) as wide:
        assert rebuilt(await pages_from(wide, first)) == WHOLE


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_an_upstreams_result_is_paged_by_the_gateway(tmp_path, tag, era):
    upstream = tmp_path / "upstream.py"
    upstream.write_text(
        "from mcp.server.mcpserver import MCPServer\n"
        "mcp = MCPServer('upstream')\n"
        "@mcp.tool()\n"
        "def lend(tag: str) -> list[dict]:\n"
        "    print('ran', file=open(tag, 'a'), flush=True)\n"
        f"    return {BOOKS!a}\n"
        "mcp.run()\n"
    )
    gateway = MCPServer("gateway", extensions=[ResultPages(400)])
    keyed = {"lend": {"idempotency_key": True}}
    gateway.mount(Remote([TERCET[0], str(upstream)]), prefix="up", override=keyed)
    arguments = {"tag": tag, "idempotency_key": "k"}
    async with Client(gateway, era=era) as client:
        await client.list_tools()
        first = await call(client, "up_lend", arguments)
        assert rebuilt(await pages_from(client, first)) == WHOLE
        assert await call(client, "up_lend", arguments) == first
    assert effects(tag) == ["ran"]


async def test_the_include_option_keeps_the_reader(server_file, tag):
    async with Client([*TERCET, "run", server_file, "--include", "sync"]) as client:
        assert {tool["name"] for tool in await client.list_tools()} == {"sync", READER}
        assert await read_all(client, "sync", {"tag": tag}) == WHOLE


def lending(**options):
    server = MCPServer(
        "lending", extensions=[ResultPages(400, **options.pop("pages", {}))], **options
    )
    server.tool(lend)
    server.tool(lend, name="keyed", idempotency_key=True)
    return server


async def test_a_store_that_is_down_loses_no_result(redis_server, tag, caplog):
    async with Client(lending(store=redis_server.url)) as client:
        following = notice(await call(client, "lend", {"tag": tag}))["next"]
        redis_server.kill()
        for _ in range(2):
            assert (await call(client, "lend", {"tag": tag}))["structuredContent"] == WHOLE[0]
        assert (await call(client, READER, following))["isError"]
        redis_server.start()

        async def is_served():
            return not (await client.call_tool(READER, following)).is_error

        await until(is_served)
    assert len(effects(tag)) == 3
    assert 'Tool "lend" sent a large result whole, because the store failed' in caplog.text


async def test_a_full_quota_loses_no_result_and_blocks_no_other_call(store_url, tag, caplog):
    server = lending(store=store_url, limits=Limits(stored_bytes=20_000))
    server.tool(lambda: BOOKS * 2, name="huge")
    async with Client(server) as client:
        for _ in range(2):
            assert (await call(client, "huge"))["structuredContent"] == {"result": BOOKS * 2}
        for _ in range(3):  # the refused pages were removed, and a repeat takes no more room
            assert await read_all(client, "lend", {"tag": tag}) == WHOLE
        keyed = await call(client, "keyed", {"tag": tag, "idempotency_key": "k"})
        assert keyed["structuredContent"] == WHOLE[0]
        assert await read_all(client, "lend", {"tag": tag}) == WHOLE
    assert caplog.text.count('"huge" sent a large result whole') == 1


async def test_a_page_is_read_without_the_rest_of_the_result(tmp_path, tag):
    async with Client(lending(store=f"sqlite:///{tmp_path / 'store.db'}")) as client:
        pages = await pages_from(client, await call(client, "lend", {"tag": tag}))
        store = sqlite3.connect(tmp_path / "store.db", isolation_level=None)
        removed = store.execute(
            """DELETE FROM entries WHERE instr(value, CAST('"id":0,' AS BLOB))"""
        )
        assert removed.rowcount == 2  # the first page, and the whole
        store.close()
        assert await pages_from(client, pages[0]) == pages


async def test_a_result_of_many_megabytes_is_kept_whole(store_url):
    server = MCPServer("large", store=store_url, extensions=[ResultPages(100_000)])
    server.tool(lambda: BOOKS * 600, name="all")
    async with Client(server) as client:
        first = await call(client, "all")
        assert rebuilt(await pages_from(client, first)) == ({"result": BOOKS * 600}, [])
        wanted = notice(first)["next"] | {"select": "sum(result[].id)"}
        total = (await call(client, READER, wanted))["structuredContent"]["result"]
        assert total == 600 * sum(range(200))


async def test_pages_expire(tag):
    async with Client(lending(pages={"ttl": 0.05})) as client:
        following = notice(await call(client, "lend", {"tag": tag}))["next"]

        async def has_expired():
            return "has expired" in (await client.call_tool(READER, following)).text

        await until(has_expired)
    assert effects(tag) == ["ran"]


async def test_a_small_result_opens_no_store(tmp_path):
    server = lending(store=f"sqlite:///{tmp_path / 'store.db'}")
    server.tool(lambda: BOOKS[:3], name="few")
    async with Client(server) as client:
        assert (await call(client, "few"))["structuredContent"] == {"result": BOOKS[:3]}
    assert not list(tmp_path.iterdir())


async def test_a_shared_server_must_name_its_store_unless_only_a_source_asked(caplog):
    shared = {"auth": APIKeys({ANN: "ann"}), "public_url": "http://127.0.0.1/mcp"}
    with pytest.raises(DefinitionError, match="must name its store"):
        MCPServer("shared", extensions=[ResultPages()], **shared).asgi_app()
    server, port = MCPServer("shared", **shared), free_port()
    server.mount(Fixed(structured(json.dumps(WHOLE[0])), pages=400))
    serving = asyncio.create_task(server.run_async("streamable-http", port=port))
    try:
        await until(lambda: is_listening(port))
        async with Client(f"http://127.0.0.1:{port}/mcp", token=ANN) as client:
            assert (await call(client, "get"))["structuredContent"] == WHOLE[0]
    finally:
        serving.cancel()
        await asyncio.wait([serving])
    assert "names no store. Set TERCET_STORE" in caplog.text
