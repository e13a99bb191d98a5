"""The contract that both stores keep."""

import asyncio
import contextlib
import random

import pytest

from tercet.state.errors import QuotaError
from tercet.state.store import OVERHEAD
from tests.state.support import until, worker_process


async def is_gone(state, owner, key):
    return await state.get(owner, key) is None


async def test_any_bytes_under_any_key_come_back_on_another_worker(state, other):
    values = {"": b"", "a\0b": b"\0\xff", "\ud800 *?": b"x" * 3_000_000, "k" * 100_000: b"'; --"}
    for key, value in values.items():
        assert await other.get("ann", key) is None
        await state.put("ann", key, value, 60)
    assert {key: await other.get("ann", key) for key in values} == values


async def test_callers_and_servers_never_see_each_others_keys(store_url, connect, state):
    await state.put("a", "b/c", b"mine", 60)
    for owner, key in [("b", "b/c"), ("", "b/c"), ("a/b", "c"), ("ab", "/c")]:
        assert await state.get(owner, key) is None
    assert await connect(store_url, name="Desk").get("a", "b/c") is None


async def test_swaps_and_the_quota_agree_with_a_dictionary(store_url, connect):
    quota = 3 * OVERHEAD + 100
    workers = [connect(store_url, quota=quota) for _ in range(2)]
    chance, model, refused = random.Random(1), {}, 0
    values = [None, b"", b"a", b"b" * 60, b"c" * 100]
    for _ in range(400):
        key, new = chance.choice("wxyz"), chance.choice(values)
        old = chance.choice([model.get(key), chance.choice(values)])
        after = {k: v for k, v in {**model, key: new}.items() if v is not None}
        swap = chance.choice(workers).swap("ann", key, old, new, 60)
        if old != model.get(key):
            assert not await swap
        elif sum(len(value) + OVERHEAD for value in after.values()) > quota:
            refused += 1
            with pytest.raises(QuotaError, match="limit of 484 bytes"):
                await swap
        else:
            assert await swap
            model = after
        assert await chance.choice(workers).get("ann", key) == model.get(key)
    assert refused


async def test_an_expired_key_is_absent(state):
    await state.put("ann", "k", b"old", 0.05)
    await until(lambda: is_gone(state, "ann", "k"))
    assert not await state.swap("ann", "k", b"old", b"new", 60)
    assert await state.swap("ann", "k", None, b"new", 60)


async def test_the_quota_is_per_caller_and_frees_as_data_expires(store_url, connect):
    state = connect(store_url, quota=100_000)
    await state.put("ann", "kept", b"x" * 40_000, 60)
    await asyncio.gather(*(state.put("ann", f"brief {n}", b"x" * 10, 0.2) for n in range(300)))
    await state.put("ann", "last", b"x" * 10, 0.2)
    await state.put("bob", "k", b"x" * 90_000, 60)
    await state.put("", "k", b"x" * 200_000, 60)
    await until(lambda: is_gone(state, "ann", "last"))
    await state.put("ann", "fits", b"x" * (60_000 - 2 * OVERHEAD), 60)
    with pytest.raises(QuotaError):
        await state.put("ann", "one more", b"", 60)


async def test_one_of_many_racing_swaps_wins(state, other):
    swaps = [(state, other)[n % 2].swap("ann", "k", None, b"%d" % n, 60) for n in range(600)]
    won = await asyncio.gather(*swaps)
    assert sum(won) == 1
    assert await state.get("ann", "k") == b"%d" % won.index(True)


async def test_workers_count_in_one_window_which_then_starts_again(state, other):
    counts = await asyncio.gather(*(s.increment("ann", "k", 600) for s in [state, other] * 50))
    assert sorted(count for count, _ in counts) == list(range(1, 101))
    assert all(300 < left <= 600.001 for _, left in counts)

    async def is_first():
        return (await state.increment("ann", "brief", 0.2))[0] == 1

    assert await is_first()
    await until(is_first)


async def test_events_reach_every_worker_of_that_server_in_order(store_url, connect, state, other):
    await state.publish(b"before")
    heard = {worker: [] for worker in (state, other, connect(store_url, name="other"))}
    for worker, events in heard.items():
        await worker.subscribe(events.append, lambda events=events: events.append("gap"))
    sent = [b"", *(b"\xff%d" % n for n in range(2500))]
    await asyncio.gather(*map(state.publish, sent))
    await [*heard][2].publish(b"apart")
    await until(lambda: list(heard.values()) == [sent, sent, [b"apart"]])


async def test_one_failing_delivery_does_not_stop_the_next(state, caplog):
    heard = []
    await state.subscribe(lambda event: heard.append(int(event)), heard.clear)
    await asyncio.gather(state.publish(b"x"), state.publish(b"1"))
    await until(lambda: heard == [1])
    assert "could not be delivered" in caplog.text


async def test_a_closed_state_opens_again_on_another_loop(state):
    async def visit(n):
        await state.subscribe(print, print)
        token = await state.seal(n, bound_to=b"", ttl=60)
        await state.close()
        payload = await state.unseal(token, bound_to=b"")
        await state.close()
        return payload

    for n in (b"1", b"2"):
        assert await asyncio.to_thread(asyncio.run, visit(n)) == n


async def test_nothing_acknowledged_is_lost_when_the_writer_is_killed(store_url, state):
    body = """
        for n in range(10**6):
            await state.put("ann", str(n), b"kept", 600)
            print(n)
    """
    async with worker_process(store_url, body) as process:
        for _ in range(100):
            await process.stdout.readline()
        process.kill()
        acknowledged = 100 + (await process.stdout.read()).count(b"\n")
    values = await asyncio.gather(*(state.get("ann", str(n)) for n in range(acknowledged)))
    assert set(values) == {b"kept"}


async def test_processes_that_open_a_new_store_at_once_all_get_in(store_url, state):
    body = """
        import tercet.state.sqlite
        print("ready")
        input()
        print((await state.increment("", "arrivals", 600))[0])
    """
    async with contextlib.AsyncExitStack() as stack:
        processes = [
            await stack.enter_async_context(worker_process(store_url, body)) for _ in "1234"
        ]
        for process in processes:
            await process.stdout.readline()
        for process in processes:
            process.stdin.write(b"\n")
        assert sorted([int(await p.stdout.readline()) for p in processes]) == [1, 2, 3, 4]
