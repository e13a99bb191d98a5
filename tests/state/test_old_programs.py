"""The stores on the oldest Redis that we support, and on a Python with a stricter sqlite3."""

import asyncio

import pytest
import redis

from tercet.state.errors import QuotaError, StoreError
from tercet.state.ledger import Claim
from tests.state.support import until
from tests.support import ROOT, Service, free_port, missing, output_of


def installed(folder, name):
    path = ROOT / ".tools" / folder / "bin" / name
    return path if path.exists() else missing(folder)


@pytest.fixture
def store_url(tmp_path):
    port = free_port()
    command = [installed("old-redis", "redis-server"), "--bind", "127.0.0.1", "--port", port]
    with Service([*command, "--appendonly", "yes"], port, cwd=tmp_path):
        yield f"redis://127.0.0.1:{port}/0"


async def test_every_kind_of_write_works_on_redis_5(store_url, connect, other, caplog):
    state, heard = connect(store_url, quota=1000), []
    await other.subscribe(heard.append, heard.clear)
    await (await state.claim("ann", "k", ttl=60)).record(b"done")
    assert (await other.claim("ann", "k", ttl=60)).result == b"done"
    with pytest.raises(QuotaError):
        await state.put("ann", "large", b"x" * 1000, 60)
    await (await state.claim("ann", "brief", ttl=0.05)).record(b"done")
    await asyncio.sleep(0.1)
    assert isinstance(await state.claim("ann", "brief", ttl=60), Claim)
    assert [(await worker.increment("", "n", 60))[0] for worker in (state, other)] == [1, 2]
    await state.publish(b"event")
    assert await until(lambda: heard) == [b"event"]
    assert not caplog.text


async def test_a_full_redis_5_is_named_as_full(store_url, state):
    with redis.Redis.from_url(store_url, protocol=2) as admin:
        admin.config_set("maxmemory", 1)
    with pytest.raises(StoreError, match=r"is full\. Raise its maxmemory"):
        await state.put("ann", "k", b"v", 60)


def test_the_sqlite_store_warns_of_nothing_on_python_3_12_1(tmp_path):
    source = """if True:
        from pathlib import Path
        from tercet.state.sqlite import SQLiteStore
        from tercet.state.store import Increment, Publish, Swap, Witness

        store = SQLiteStore(Path("store.db"), "desk")
        store.write([Swap("k", "ann", None, b"old", 60, 1000), Increment("n", 60), Publish(b"")])
        store.write([Swap("k", "ann", b"old", b"new", 60, 1000, Witness("n", store.history))])
        store.sweep()
        print(store.read(["k", "n"]), store.feed().poll())
    """
    python = installed("python-3.12.1", "python")
    env = {"PYTHONPATH": str(ROOT / "src")}
    printed = output_of(python, "-BW", "error", "-c", source, cwd=tmp_path, env=env)
    assert printed == "[b'new', b'1'] [b'']\n"
