"""Restarts, kills, outages and the passing of time, as a client sees them."""

import asyncio
import contextlib
import sqlite3
import sys
import time

import pytest
import redis

from benchmarks.drill import FAILURES, drill
from tercet import APIKeys, Client, Context, DefinitionError, Limits, MCPError, MCPServer, ToolError
from tercet.client.errors import ClientError
from tests.state.support import (
    ANN,
    DESK,
    Pair,
    agree,
    answered,
    call,
    effects,
    hold,
    reaches,
    start,
    text,
    until,
)
from tests.support import TERCET


@pytest.fixture
def runs():
    return []


@pytest.fixture
def server(runs):
    def server(**options):
        mcp = MCPServer("desk", **options)

        def act(note: str = "") -> str:
            runs.append(note)
            return f"run {len(runs)}"

        mcp.tool(name="keyed", idempotency_key=True)(act)
        mcp.tool(name="confirmed", confirm="Sure?")(act)
        mcp.tool(name="task", task=True)(act)
        mcp.tool(name="plain")(act)
        return mcp

    return server


@pytest.fixture
def later(monkeypatch):
    now = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: now() + seconds)


async def refusal(client, params):
    """The text of an error, on either channel."""
    try:
        result = await client.request("tools/call", params)
    except MCPError as error:
        return error.message
    assert result["isError"]
    return text(result)


async def test_a_killed_worker_loses_nothing_acknowledged_and_repeats_nothing(
    store_url, tag, monkeypatch
):
    monkeypatch.setenv("DESK_LEASE", "2")
    done, cut, job, edit = (f"{tag}-{name}" for name in ("done", "cut", "job", "edit"))
    with Pair(store_url) as pair:
        async with pair.client(0) as a, pair.client(1) as b:
            keyed, confirm = (
                call("send", tag=done, idempotency_key="done"),
                call("escalate", tag=tag),
            )
            first = await a.request("tools/call", keyed)
            confirmed = answered(confirm, await a.request("tools/call", confirm))
            draft = (await a.call_tool("start_draft")).text
            await a.call_tool("extend_draft", {"id": draft, "line": 1})

            for each in (cut, job, edit):
                hold(each)
            task = await start(a, "job", tag=job)
            cut_off = [
                call("send", tag=cut, idempotency_key="cut"),
                answered(
                    call("escalate", tag=cut),
                    await a.request("tools/call", call("escalate", tag=cut)),
                ),
                call("extend_draft", id=draft, line=2, tag=edit),
            ]
            flying = asyncio.gather(
                *(a.request("tools/call", c) for c in cut_off), return_exceptions=True
            )
            await until(lambda: len(effects(cut)) == 2 and effects(job) and effects(edit))
            pair.workers[0].kill()
            assert all(isinstance(error, ClientError) for error in await flying)

            async with asyncio.timeout(60):
                failed, _, *unknown = await asyncio.gather(
                    reaches(b, task, "failed"),
                    b.call_tool("extend_draft", {"id": draft, "line": 3}),
                    *(refusal(b, params) for params in cut_off[:2]),
                )
            assert "outcome is unknown" in failed["error"]["message"]
            assert all("outcome is unknown" in message for message in unknown)

            pair.workers[1].kill()
            pair.workers[0].start()
            assert text(await a.request("tools/call", keyed)) == text(first)
            assert not (await a.request("tools/call", confirmed)).get("isError")
            assert (await a.call_tool("read_draft", {"id": draft})).structured_content == {
                "lines": [1, 3]
            }
            assert (await a.request("tasks/get", task))["status"] == "failed"
    assert (effects(done), effects(tag)) == (["ran", "finished"],) * 2
    assert (effects(cut), effects(job)) == (["ran", "ran"], ["ran"])


async def test_a_task_cut_off_by_a_restart_on_stdio_has_failed_at_once(tmp_path, tag):
    options = {"env": {"TERCET_STORE": f"sqlite:///{tmp_path}/store.db"}, "on_question": agree}
    async with Client([*TERCET, "run", DESK], **options) as client:
        task = await start(client, "interview", tag=tag)
        await reaches(client, task, "input_required")
        confirm = call("escalate", tag=tag)
        confirmed = answered(confirm, await client.request("tools/call", confirm))
    async with Client([*TERCET, "run", DESK], **options) as client:
        assert (await client.request("tasks/get", task))["status"] == "failed"
        await client.request("tools/call", confirmed)
    assert effects(tag) == ["ran", "ran", "finished"]


async def test_a_repeat_is_replayed_then_refused_then_forgotten(server, runs, later):
    keyed = call("keyed", idempotency_key="restart-1")
    async with Client(server()) as client:
        await client.request("tools/call", keyed)
        later(9 * 60)
        assert text(await client.request("tools/call", keyed)) == "run 1"
        for age in (11 * 60, 23 * 3600):
            later(age)
            assert "new" in await refusal(client, keyed)
        assert len(runs) == 1
        later(25 * 3600)
        assert text(await client.request("tools/call", keyed)) == "run 2"


async def test_a_confirmation_expires_before_its_record_does(server, runs, later):
    first = call("confirmed")
    async with Client(server(), on_question=agree) as client:
        retry = answered(first, await client.request("tools/call", first))
        for minutes in range(0, 48 * 60, 9):
            later(minutes * 60)
            with contextlib.suppress(MCPError):
                await client.request("tools/call", retry)
        assert "expired" in await refusal(client, retry)
    assert len(runs) == 1


async def test_with_the_store_down_calls_that_need_it_fail_and_the_rest_go_on(
    server, runs, redis_server
):
    keyed = call("keyed", idempotency_key="k")
    async with Client(server(store=redis_server.url), on_question=agree) as client:
        retry = answered(call("confirmed"), await client.request("tools/call", call("confirmed")))
        redis_server.kill()
        for params in (keyed, retry, call("task")):
            assert "store is down" in await refusal(client, params)
        assert (await client.call_tool("plain")).text == "run 1"
        redis_server.start()

        async def is_back():
            return text(await client.request("tools/call", keyed)) == "run 2"

        await until(is_back)
        retry = answered(retry, await client.request("tools/call", retry))  # Redis has restarted
        assert text(await client.request("tools/call", retry)) == "run 3"


async def test_a_store_that_lost_its_records_runs_no_old_confirmation(server, runs, store_url):
    async with Client(server(store=store_url), on_question=agree) as client:
        retry = answered(call("confirmed"), await client.request("tools/call", call("confirmed")))
        await client.request("tools/call", retry)
        if store_url.startswith("redis"):
            with redis.Redis.from_url(store_url) as admin:
                admin.flushall()
        else:
            with contextlib.closing(sqlite3.connect(store_url.removeprefix("sqlite:///"))) as db:
                db.executescript("DELETE FROM entries")
        assert "may have lost its data" in await refusal(client, retry)
    assert len(runs) == 1


async def test_cancelling_a_task_on_a_full_store_fails_and_does_not_hang(server, redis_server):
    mcp = server(store=redis_server.url)

    @mcp.tool(task=True)
    async def endless() -> None:
        await asyncio.Event().wait()

    async with Client(mcp) as client:
        task = await start(client, "endless")
        with redis.Redis.from_url(redis_server.url) as admin:
            admin.config_set("maxmemory", 1)
            with pytest.raises(MCPError, match="is full"):
                await asyncio.wait_for(client.request("tasks/cancel", task), 60)
            admin.config_set("maxmemory", 0)
        await client.request("tasks/cancel", task)
        await reaches(client, task, "cancelled")


async def test_a_task_whose_question_cannot_be_sent_still_ends(server):
    mcp = server()

    @mcp.tool(task=True)
    async def asks(ctx: Context) -> None:
        await ctx.sample("Hello", key="k", metadata=object())

    able = {"sampling": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
    async with Client(mcp, client_capabilities=able) as client:
        ended = await reaches(client, await start(client, "asks"), "completed")
    assert "incident" in text(ended["result"])


async def test_a_late_repeat_says_how_the_first_call_ended(server, later):
    mcp = server()

    @mcp.tool(idempotency_key=True)
    def declined() -> None:
        raise ToolError("Card declined.")

    @mcp.tool(idempotency_key=True, task=True)
    async def endless() -> None:
        await asyncio.Event().wait()

    async with Client(mcp) as client:
        await refusal(client, call("declined", idempotency_key="k"))
        task = await start(client, "endless", idempotency_key="k")
        later(3600)
        assert "ended in an error" in await refusal(client, call("declined", idempotency_key="k"))
        assert await start(client, "endless", idempotency_key="k") == task  # it is still running
        await client.request("tasks/cancel", task)
        repeat = call("endless", idempotency_key="k")
        assert (await client.request("tools/call", repeat))["status"] == "cancelled"
        later(2 * 3600)
        assert "was cancelled at" in await refusal(client, repeat)


async def test_a_duplicate_that_is_cancelled_while_it_waits_holds_no_slot(server):
    mcp, arrived = server(limits=Limits(calls=2)), []

    @mcp.tool(idempotency_key=True)
    async def endless() -> None:
        arrived.append(1)
        await asyncio.Event().wait()

    async with Client(mcp) as client:
        for _ in range(2):
            attempt = asyncio.create_task(client.call_tool("endless", {"idempotency_key": "k"}))
            await until(lambda: arrived)
            await asyncio.wait([attempt], timeout=0.1)
            attempt.cancel()

        async def has_room():
            with contextlib.suppress(MCPError):
                return await client.call_tool("plain")

        await until(has_room)


async def test_a_caller_past_its_quota_is_refused_before_anything_runs(server, runs):
    async with Client(server(limits=Limits(stored_bytes=2000))) as client:
        with pytest.raises(MCPError, match="limit of 2,000 bytes") as refused:
            for n in range(100):
                await client.call_tool("keyed", {"idempotency_key": str(n)})
        assert refused.value.code == 429 and len(runs) == n
        assert (await client.call_tool("keyed", {"idempotency_key": "0"})).text == "run 1"


def test_a_shared_server_with_state_must_name_its_store(server):
    with pytest.raises(DefinitionError, match="TERCET_STORE"):
        server(auth=APIKeys({ANN: "ann"}), public_url="https://desk.example/mcp").asgi_app()


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_a_plain_server_creates_no_file_and_imports_none_of_this(tmp_path, era):
    source = """if True:
        import sys
        from tercet import Context, MCPServer
        mcp = MCPServer("plain")
        mcp.resource("plain://a", name="a")(lambda: "a")

        @mcp.tool
        async def modules(ctx: Context) -> str:
            return " ".join(sys.modules)

        mcp.run()
    """
    env = dict.fromkeys(["HOME", "XDG_STATE_HOME", "LOCALAPPDATA"], str(tmp_path))
    async with Client([sys.executable, "-c", source], era=era, env=env, cwd=tmp_path) as client:
        await client.read_resource("plain://a")
        modules = (await client.call_tool("modules")).text.split()
    heavy = ("tercet.state", "sqlite3", "redis", "cryptography")
    assert [name for name in modules if name.startswith(heavy)] == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("store", ["redis", "forgetful-redis"])
async def test_the_fault_drill_passes_and_fails_without_persistence(tmp_path, store):
    sound = store == "redis"
    options = {"calls": 400, "faults": 4} if sound else {"calls": 20, "faults": 0}
    counts = await drill(tmp_path, seed=1, store=store, limit=200, **options)
    assert counts["acknowledged"] > counts["calls"] / 2
    assert [bool(counts[failure]) for failure in FAILURES] == [not sound, not sound, False]
