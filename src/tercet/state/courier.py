"""The thread that talks to the store, so that the event loop never waits for it.

Whatever was asked while the thread was busy goes out as one transaction or one round trip.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from tercet.state.errors import StoreError, Unconfirmed
from tercet.state.store import Store, Write

logger = logging.getLogger("tercet")

BATCH = 256
SWEEP_INTERVAL = 5.0
RETRY_INTERVAL = 0.25
LOG_INTERVAL = 10.0


class Job(NamedTuple):
    request: Any  # a key to read, or a Write
    reply: asyncio.Future[Any] | None = None
    insist: bool = False


class Courier:
    def __init__(self, open_store: Callable[[], Store]) -> None:
        self._open_store = open_store
        self._store: Store | None = None
        self._opening = threading.Lock()
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._owed: list[Job] = []
        self._pulse: tuple[Write, float] | None = None
        self._retry_at = self._pulse_at = self._sweep_at = self._log_at = 0.0
        threading.Thread(target=self._run, name="tercet-store", daemon=True).start()

    def store(self) -> Store:
        """Call from a thread: the first call imports the store's library."""
        with self._opening:
            self._store = self._store or self._open_store()
            return self._store

    def send(self, request: str | Write | None, *, insist: bool = False) -> asyncio.Future[Any]:
        """Queue a request; cancelling the reply does not withdraw it.

        With `insist` a write is repeated until the store takes it, so it must be safe to repeat.
        Its reply never raises, and is false only if the server stopped first.
        """
        reply = asyncio.get_running_loop().create_future()
        self._jobs.put(Job(request, reply, insist))
        return reply

    def repeat(self, write: Write, interval: float) -> None:
        """Make this write at intervals from now on, whatever the event loop is doing."""
        self._pulse = (write, interval)
        self._jobs.put(Job(write))  # wakes the thread

    async def close(self, farewell: Write | None) -> None:
        self._pulse = None
        if farewell is not None:
            self._jobs.put(Job(farewell))
        await self.send(None)

    def _run(self) -> None:
        while True:
            jobs = self._take(self._chores())
            requests = [job for job in jobs if job.request is not None]
            self._deliver(requests)
            if len(requests) < len(jobs):
                break
        self._retry_owed()
        if self._store is not None:
            with suppress(StoreError):
                self._store.sweep()
            self._store.close()
        _answer([(job, False) for job in self._owed + [j for j in jobs if j.request is None]])

    def _take(self, timeout: float) -> list[Job]:
        try:
            jobs = [self._jobs.get(timeout=timeout)]
        except Empty:
            return []
        for _ in range(self._jobs.qsize()):
            jobs.append(self._jobs.get())
        return jobs

    def _chores(self) -> float:
        """Do what is due, and return the time until something else is."""
        now = time.monotonic()
        pulse = self._pulse
        if pulse and now >= self._pulse_at:
            taken = self._deliver([Job(pulse[0])])
            self._pulse_at = time.monotonic() + (pulse[1] if taken else RETRY_INTERVAL)
        if self._owed and now >= self._retry_at:
            self._retry_owed()
            self._retry_at = time.monotonic() + RETRY_INTERVAL
        if self._store is not None and now >= self._sweep_at:
            self._sweep_at = now + SWEEP_INTERVAL
            with suppress(StoreError):  # the next request reports it
                if self._store.sweep():
                    self._sweep_at = time.monotonic() + 0.02  # other processes get a turn
        due = self._sweep_at if self._store else now + SWEEP_INTERVAL
        due = min(due, self._pulse_at if pulse else due, self._retry_at if self._owed else due)
        return max(0.0, due - now)

    def _retry_owed(self) -> None:
        owed, self._owed = self._owed, []
        self._deliver(owed)

    def _deliver(self, jobs: list[Job]) -> bool:
        """Reads go apart from writes, since a full or read-only store still serves them."""
        writes = [job for job in jobs if not isinstance(job.request, str)]
        reads = [job for job in jobs if isinstance(job.request, str)]
        taken = not writes or self._carry(writes, lambda batch: self.store().write(batch))
        return (not reads or self._carry(reads, lambda batch: self.store().read(batch))) and taken

    def _carry(self, jobs: list[Job], perform: Callable[[list[Any]], Sequence[Any]]) -> bool:
        for start in range(0, len(jobs), BATCH):
            batch = jobs[start : start + BATCH]
            try:
                results = perform([job.request for job in batch])
            except Exception as error:
                self._fail(jobs[start:], error)  # the rest would only wait to hear the same
                return False
            _answer(list(zip(batch, results, strict=True)))
        return True

    def _fail(self, jobs: list[Job], error: Exception) -> None:
        if not isinstance(error, StoreError):
            logger.error("The store failed unexpectedly.", exc_info=error)
            error = Unconfirmed("The store failed unexpectedly. The server's log has the details.")
        elif time.monotonic() >= self._log_at:
            self._log_at = time.monotonic() + LOG_INTERVAL
            logger.error("%s%s", error, f" It is at {self._store.place}" if self._store else "")
        self._owed += [job for job in jobs if job.insist]
        _answer([(job, type(error)(*error.args)) for job in jobs if not job.insist])


def _answer(outcomes: list[tuple[Job, Any]]) -> None:
    """Wake each event loop once, however many of its replies are ready."""
    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], Any]]] = {}
    for job, outcome in outcomes:
        if job.reply is not None:
            by_loop.setdefault(job.reply.get_loop(), []).append((job.reply, outcome))
    for loop, replies in by_loop.items():
        with suppress(RuntimeError):  # that loop has closed
            loop.call_soon_threadsafe(settle, replies)


def settle(replies: list[tuple[asyncio.Future[Any], Any]]) -> None:
    for reply, outcome in replies:
        if reply.done():
            continue
        if isinstance(outcome, Exception):
            reply.set_exception(outcome)
        else:
            reply.set_result(outcome)
