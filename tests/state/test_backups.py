"""Putting a backup in the place of a SQLite store's file."""

import asyncio
import contextlib
import shutil
import signal
import sqlite3
import sys

import pytest

from tercet.state import presence
from tercet.state.errors import OutcomeUnknown
from tests.state.support import until, worker_process
from tests.state.test_handles import append, lists

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be replaced")

FILL = """
    for n in range(600):
        await state.put("ann", str(n), b"later" * 100, 600)
    await state.put("ann", "k", b"later", 600)
    print()
    sys.stdin.read()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "live" / "store.db"


@pytest.fixture
def store_url(path):
    return f"sqlite:///{path}"


@pytest.fixture(params=["backup", "vacuum"])
async def backup(request, store_url, connect, path, tmp_path):
    """A copy, made in each way that SQLite offers, of a store in which "k" is "saved"."""
    state, backup = connect(store_url), tmp_path / "backup.db"
    await state.put("ann", "k", b"saved", 600)
    await state.close()
    with contextlib.closing(sqlite3.connect(path)) as db:
        if request.param == "vacuum":
            db.execute("VACUUM INTO ?", (str(backup),))
        else:
            with contextlib.closing(sqlite3.connect(backup)) as copy:
                db.backup(copy)
    return backup


async def fill(state):
    for n in range(600):
        await state.put("ann", str(n), b"later" * 100, 600)
    await state.put("ann", "k", b"later", 600)


def soundness(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        (entries,) = db.execute("SELECT count(*) FROM entries").fetchone()
        return db.execute("PRAGMA integrity_check").fetchone()[0], entries


async def test_every_worker_moves_to_the_backup_with_no_failed_call(backup, state, other, path):
    heard = []
    await other.get("ann", "k")
    await other.subscribe(heard.append, lambda: heard.append("gap"))
    await fill(state)
    backup.replace(path)
    assert await state.swap("ann", "k", b"saved", b"first", 600)
    assert await other.swap("ann", "k", b"first", b"second", 600)
    assert [await state.get("ann", key) for key in ("k", "599")] == [b"second", None]
    await until(lambda: heard == ["gap", "gap"])
    await state.publish(b"after")
    await until(lambda: heard[2:] == [b"after"])
    await asyncio.gather(state.close(), other.close())
    assert soundness(path) == ("ok", 1)


@pytest.mark.parametrize("is_killed", [False, True])
async def test_a_new_worker_does_not_apply_the_old_log(backup, store_url, state, path, is_killed):
    async with worker_process(store_url, FILL) as process:
        assert await process.stdout.readline()
        if is_killed:
            process.kill()
            await process.wait()
        else:
            process.send_signal(signal.SIGSTOP)  # so that it cannot notice first
        backup.replace(path)
        assert await state.swap("ann", "k", b"saved", b"new", 600)
    await state.close()
    assert soundness(path) == ("ok", 1)


async def test_a_server_that_stops_right_after_leaves_the_backup_sound(backup, state, path):
    await fill(state)
    backup.replace(path)
    await state.close()
    assert soundness(path) == ("ok", 1)


async def test_a_folder_copied_after_a_crash_keeps_its_log(store_url, connect, path, tmp_path):
    async with worker_process(store_url, FILL) as process:
        assert await process.stdout.readline()
    copy = shutil.copytree(path.parent, tmp_path / "copy")
    assert await connect(f"sqlite:///{copy / path.name}").get("ann", "k") == b"later"


async def test_what_a_backup_caught_in_mid_call_is_not_held_for_ever(
    state, other, path, tmp_path, monkeypatch
):
    monkeypatch.setattr(presence, "LEASE", 2)
    id = await lists(state).create([])
    claim = await state.claim("ann", "k", ttl=600)
    async with lists(state).edit(id):
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.execute("VACUUM INTO ?", (str(tmp_path / "backup.db"),))
    await claim.record(b"done")
    (tmp_path / "backup.db").replace(path)
    async with asyncio.timeout(20):
        await append(lists(other), id, "after")
        with pytest.raises(OutcomeUnknown):
            await other.claim("ann", "k", ttl=600)
    assert await lists(state).get(id) == ["after"]
