"""An answer that is sent again after the store has lost the record of its call."""

import contextlib
import shutil
import sqlite3
from typing import Annotated

import pytest
import redis

from tercet import Ask, Client, Confirm, MCPServer
from tests.state.support import agree, answered, call, redis_service, text
from tests.support import free_port

CALLS = [call("close"), call("refund", idempotency_key="k"), call("book"), call("close_and_book")]


@pytest.fixture
def runs():
    return []


@pytest.fixture
def client(runs):
    def client(store):
        mcp = MCPServer("desk", store=store)

        def act() -> str:
            runs.append(1)
            return f"run {len(runs)}"

        def book(sure: Annotated[bool, Ask(lambda: Confirm("Book?"))]) -> str:
            return act()

        @mcp.tool
        def sign_up(
            sure: Annotated[bool, Ask(lambda: True if runs else Confirm("Sign up?"))],
        ) -> str:
            return act()

        mcp.tool(name="close", confirm="Close?")(act)
        mcp.tool(name="refund", confirm="Refund?", idempotency_key=True)(act)
        mcp.tool(book)
        mcp.tool(name="close_and_book", confirm="Close?")(book)
        return Client(mcp, on_question=agree)

    return client


@pytest.fixture(
    params=["redis snapshot", "sqlite backup", "sqlite restore", "redis emptied", "sqlite deleted"]
)
def store(request, tmp_path, monkeypatch):
    """A store's URL, a function that saves its data, and one that loses what came after."""
    path, backup = tmp_path / "store.db", tmp_path / "backup.db"
    if request.param in ("redis emptied", "sqlite deleted"):
        monkeypatch.setenv("TERCET_SECRET", "s" * 32)
    if request.param == "sqlite backup":
        yield f"sqlite:///{path}", lambda: back_up(path, backup), lambda: backup.replace(path)
    elif request.param == "sqlite restore":
        yield f"sqlite:///{path}", lambda: copy(path, backup), lambda: copy(backup, path)
    elif request.param == "sqlite deleted":
        yield f"sqlite:///{path}", lambda: None, path.unlink
    else:
        server = redis_service(tmp_path, durable=False)
        with server, redis.Redis.from_url(server.url) as admin:
            is_emptied = request.param == "redis emptied"
            yield server.url, admin.save, admin.flushall if is_emptied else lambda: crash(server)


def back_up(path, backup):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("VACUUM INTO ?", (str(backup),))


def copy(source, target):
    """As `.backup` and `.restore` do in SQLite's shell."""
    with (
        contextlib.closing(sqlite3.connect(source)) as a,
        contextlib.closing(sqlite3.connect(target)) as b,
    ):
        a.backup(b)


def crash(server):
    server.kill()
    server.start()


async def agree_to_all(client, params):
    """The request that carries the last answer, and its result."""
    while "inputRequests" in (result := await client.request("tools/call", params)):
        params = answered(params, result)
    return params, result


@pytest.mark.parametrize("params", CALLS, ids=lambda params: params["name"])
@pytest.mark.parametrize("is_same_worker", [True, False])
async def test_a_resent_yes_asks_again_and_runs_nothing(
    client, store, runs, params, is_same_worker
):
    url, save, lose = store
    async with client(url) as first, client(url) as second:
        yes = answered(params, await first.request("tools/call", params))
        save()
        last_yes, result = await agree_to_all(first, yes)
        assert text(result) == "run 1"
        lose()
        worker = first if is_same_worker else second
        for resent in (yes, last_yes):
            asked = await worker.request("tools/call", resent)
            (question,) = asked["inputRequests"].values()
            assert "cannot tell whether it acted" in question["params"]["message"]
        assert len(runs) == 1
        for worker in (first, second):
            _, result = await agree_to_all(worker, answered(params, asked))
            assert text(result) == "run 2"


async def test_a_resent_yes_runs_nothing_even_if_there_is_nothing_left_to_ask(client, store, runs):
    url, save, lose = store
    async with client(url) as client:
        yes = answered(call("sign_up"), await client.request("tools/call", call("sign_up")))
        save()
        assert text(await client.request("tools/call", yes)) == "run 1"
        lose()
        assert "Nothing was run now" in text(await client.request("tools/call", yes))
    assert len(runs) == 1


async def test_copies_of_a_yes_that_are_each_asked_again_run_once(client, redis_server, runs):
    async with client(redis_server.url) as client:
        yes = answered(call("close"), await client.request("tools/call", call("close")))
        crash(redis_server)
        copies = [await client.request("tools/call", yes) for _ in range(2)]
        for asked in copies:
            assert text(await client.request("tools/call", answered(yes, asked))) == "run 1"
        crash(redis_server)
        assert text(await client.request("tools/call", yes)) == "run 1"
    assert len(runs) == 1


@pytest.mark.parametrize("is_restored", [False, True])
async def test_a_yes_outlives_a_stop_but_not_a_file_copied_in_meanwhile(
    client, tmp_path, runs, is_restored
):
    path, backup = tmp_path / "store.db", tmp_path / "backup.db"
    async with client(f"sqlite:///{path}") as worker:
        yes = answered(call("close"), await worker.request("tools/call", call("close")))
    back_up(path, backup)
    async with client(f"sqlite:///{path}") as worker:
        assert text(await worker.request("tools/call", yes)) == "run 1"
    if is_restored:
        shutil.copyfile(backup, path)
    async with client(f"sqlite:///{path}") as worker:
        assert ("inputRequests" in await worker.request("tools/call", yes)) == is_restored
    assert len(runs) == 1


async def test_a_yes_is_asked_again_after_redis_has_been_a_replica(client, redis_server, runs):
    async with client(redis_server.url) as first:
        yes = answered(CALLS[0], await first.request("tools/call", CALLS[0]))
    with redis.Redis.from_url(redis_server.url) as admin:
        admin.replicaof("127.0.0.1", free_port())
        admin.replicaof("NO", "ONE")
    async with client(redis_server.url) as second:
        assert "inputRequests" in await second.request("tools/call", yes)
    assert runs == []
