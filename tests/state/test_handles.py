import asyncio
import itertools
import json
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

import pytest

from tercet.protocol.errors import DefinitionError, ToolError
from tercet.signatures.values import Codec
from tercet.state import handles, presence
from tercet.state.errors import QuotaError
from tercet.state.handles import Handles
from tests.state.support import until


def lists(state, owner="ann", ttl=60, kind="Draft", decode=json.loads):
    return Handles(
        kind,
        ttl=ttl,
        encode=lambda value: json.dumps(value).encode(),
        decode=decode,
        locate=lambda: (state, owner),
    )


async def append(drafts, id, item):
    async with drafts.edit(id) as draft:
        await asyncio.sleep(0)
        draft.append(item)


async def failure(action):
    try:
        await action
    except ToolError as error:
        return str(error)


async def test_concurrent_edits_on_two_workers_are_all_kept(state, other):
    workers = [lists(state), lists(other)]
    id = await workers[0].create([])
    await asyncio.gather(*(append(workers[n % 2], id, n) for n in range(100)))
    assert sorted(await workers[1].get(id)) == list(range(100))


async def test_sync_handlers_can_edit_from_loops_of_their_own(state):
    drafts = lists(state)
    id = await drafts.create([])
    await asyncio.gather(
        *(asyncio.to_thread(asyncio.run, append(drafts, id, n)) for n in range(10))
    )
    assert sorted(await drafts.get(id)) == list(range(10))


async def test_unknown_deleted_expired_and_foreign_handles_fail_alike(state):
    drafts = lists(state)
    expired, deleted = await lists(state, ttl=0.05).create([]), await drafts.create([])
    foreign, other_kind = await lists(state, "bob").create([1]), lists(state, kind="Cart")
    await drafts.delete(deleted)
    await until(lambda: failure(drafts.get(expired)))
    messages = {
        await failure(action)
        for id in (
            "",
            "\ud800",
            "x" * 10**6,
            expired,
            deleted,
            foreign,
            await other_kind.create([]),
        )
        for action in (drafts.get(id), drafts.delete(id), append(drafts, id, 0))
    }
    assert messages == {"This Draft handle is unknown or has expired. Start a new one."}
    assert await lists(state, "bob").get(foreign) == [1]


@pytest.mark.parametrize("ending", [ValueError, asyncio.CancelledError])
async def test_an_edit_that_raises_saves_nothing_and_lets_the_next_in(state, other, ending):
    id = await lists(state).create([])
    with pytest.raises(ending):
        async with lists(state).edit(id) as draft:
            draft.append("lost")
            assert await lists(other).get(id) == []
            raise ending
    await append(lists(other), id, "kept")
    assert await lists(state).get(id) == ["kept"]


async def test_an_edit_that_lost_its_lock_fails_and_overwrites_nothing(state, other, monkeypatch):
    monkeypatch.setattr(presence, "LEASE", 600)
    id = await lists(state).create([])
    with pytest.raises(ToolError, match="was not saved"):
        async with lists(state).edit(id) as draft:
            await state.close()  # to the others, this worker has gone
            await append(lists(other), id, "first")
            draft.append("stale")
    assert await lists(state).get(id) == ["first"]


async def test_an_edit_does_not_bring_back_a_deleted_handle(state):
    drafts = lists(state)
    id = await drafts.create([])
    with pytest.raises(ToolError, match="Start a new one"):
        async with drafts.edit(id):
            await drafts.delete(id)
    assert await failure(drafts.get(id))


async def test_an_edit_gives_up_on_one_that_never_ends(state, other, monkeypatch):
    monkeypatch.setattr(handles, "PATIENCE", 0.1)
    drafts = lists(state)
    id = await drafts.create([])
    async with drafts.edit(id) as draft:
        for waiter in (drafts, lists(other)):
            late = asyncio.create_task(append(waiter, id, "late"))
            assert "this edit was not made" in await failure(late)
        with pytest.raises(DefinitionError, match="would wait for itself"):
            await append(drafts, id, "nested")
        draft.append("slow")
    assert await drafts.get(id) == ["slow"]


async def test_a_caller_at_its_quota_can_still_shrink_and_delete(store_url, connect):
    drafts = lists(connect(store_url, quota=1000))
    id = await drafts.create(["x" * 800])
    for growth in (lambda: drafts.create([]), lambda: append(drafts, id, "y" * 100)):
        with pytest.raises(QuotaError):
            await growth()
    async with drafts.edit(id) as draft:
        draft[0] = "x" * 799
    await drafts.delete(id)
    await drafts.create(["x" * 800])


async def test_mistakes_that_would_lose_data_are_named(connect, tmp_path):
    state = connect(f"sqlite:///{tmp_path}/store.db")
    id = await lists(state).create("text")
    with pytest.raises(TypeError, match="a str cannot be changed in place"):
        await append(lists(state), id, 0)
    assert "another version" in await failure(lists(state, decode=int).get(id))
    for ttl in (0, -1, float("inf"), float("nan")):
        with pytest.raises(DefinitionError, match="ttl must be above zero"):
            lists(state, ttl=ttl)


@dataclass(eq=False)
class Note:
    due: date
    counts: dict[int, tuple[int, ...]]
    extra: dict[Any, Any] = field(default_factory=dict)


@pytest.mark.parametrize(
    "extra",
    [{1: 2}, *({"a": [x]} for x in (date.min, Decimal(1), b"", float("nan"), Note(date.min, {})))],
)
async def test_a_value_that_would_come_back_changed_is_refused(connect, tmp_path, extra):
    state, codec = connect(f"sqlite:///{tmp_path}/store.db"), Codec(Note, label="Note")
    notes = Handles(
        "Note", ttl=60, encode=codec.store, decode=codec.decode, locate=lambda: (state, "ann")
    )
    id = await notes.create(Note(date.max, {1: [2]}, {"a": [None, 1.5, {"b": "c"}]}))
    with pytest.raises(DefinitionError, match="would come back as"):
        async with notes.edit(id) as note:
            note.extra = extra
    assert (await notes.get(id)).extra == {"a": [None, 1.5, {"b": "c"}]}


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("inner", [lambda edit: edit, asyncio.create_task], ids=["inline", "task"])
async def test_one_of_the_edits_that_wait_for_each_other_gives_way_at_once(
    state, other, size, workers, inner
):
    sets = [lists(state), lists(other)][:workers]
    ids = [await sets[0].create([]) for _ in range(size)]
    all_hold_one = asyncio.Barrier(size)

    async def move(n):
        drafts = sets[n % workers]
        async with drafts.edit(ids[n]) as draft:
            draft.append(n)
            await all_hold_one.wait()
            await inner(append(drafts, ids[(n + 1) % size], n))

    async with asyncio.timeout(handles.PATIENCE / 3):
        failures = await asyncio.gather(*(failure(move(n)) for n in range(size)))
    (message,) = filter(None, failures)
    assert "gave way" in message
    saved = sorted([n for id in ids for n in await sets[0].get(id)])
    assert saved == [n for n in range(size) if not failures[n] for _ in "12"]


async def test_an_edit_inside_another_waits_its_turn_when_there_is_no_deadlock(state, other):
    sets = [lists(state), lists(other)]
    ids = [await sets[0].create([]) for _ in range(3)]

    async def edit_both(drafts, first, second):
        async with drafts.edit(first) as draft:
            draft.append(0)
            async with drafts.edit(second) as draft:
                await asyncio.sleep(0.02)
                draft.append(0)

    for order in (ids, ids[::-1]):
        pairs = list(itertools.combinations(order, 2))
        await asyncio.gather(*(edit_both(drafts, *pair) for pair in pairs for drafts in sets))
    assert [len(await sets[0].get(id)) for id in ids] == [8, 8, 8]
