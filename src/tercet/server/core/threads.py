"""Runs sync handlers off the event loop, for a fraction of what an executor costs."""

import asyncio
import contextlib
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from importlib import import_module
from queue import Empty, SimpleQueue
from typing import Any

IDLE_SECONDS = 60
MOMENT_SECONDS = 0.0002

_Job = tuple[asyncio.Future[Any], Context, Callable[[], Any]]


class Threads:
    """A pool that wakes one thread at a time.

    A thread that takes a job while more are waiting wakes the next, in case its own job blocks.
    So quick jobs share one thread and one wake-up, and no job waits behind a slow one. The limit
    on calls in flight bounds the number of threads. They are daemons: a stuck one cannot keep the
    process alive.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._jobs: deque[_Job] = deque()
        self._results: deque[tuple[asyncio.Future[Any], Any]] = deque()
        self._lock = threading.Lock()
        self._idle: list[threading.Lock] = []
        self._waking = False
        self._delivering = False
        self._is_waiting = False
        self._nudges: SimpleQueue[None] = SimpleQueue()
        self._closed = False
        self._anyio: Any = None

    async def run(self, function: Callable[[], Any], *, is_alone: bool = False) -> Any:
        """A thread cannot be interrupted, so a first cancel waits for it. A second does not.

        With nothing else to do, the loop waits a moment on the spot: a quick function is done
        in less time than it takes to put the loop to sleep and wake it. That takes a sync call's
        round trip over stdio from 124 to 89 µs.
        """
        done = _Uninterrupted(loop=self._loop)
        if "anyio" in sys.modules:
            function = self._as_anyio_worker(function)
        if is_alone:
            self._is_waiting = True
        self._jobs.append((done, copy_context(), function))
        if not self._waking:
            with self._lock:
                self._wake_one()
        if is_alone:
            with contextlib.suppress(Empty):
                self._nudges.get(timeout=MOMENT_SECONDS)
            self._is_waiting = False
            self._deliver()
        value, error = await done
        if error is not None:
            raise error
        return value

    def _as_anyio_worker(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """`anyio.from_thread.run` finds its loop in a thread-local that has no public setter."""
        if self._anyio is None:
            self._anyio = ()
            with contextlib.suppress(ImportError, AttributeError):  # anyio's error then says why
                token = import_module("anyio.lowlevel").current_token()
                self._anyio = import_module("anyio.from_thread").threadlocals, token

        def run() -> Any:
            threadlocals, token = self._anyio
            threadlocals.current_token = token
            return function()

        return run if self._anyio else function

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().release()

    def _wake_one(self) -> None:
        if self._waking:
            return
        self._waking = True
        if self._idle:
            self._idle.pop().release()
            return
        try:
            threading.Thread(target=self._work, name="tercet-handler", daemon=True).start()
        except RuntimeError:  # the system has no more threads, so the job waits for one of ours
            self._waking = False

    def _work(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        woken = True
        while True:
            with self._lock:
                if woken:
                    self._waking = False
                job = self._jobs.popleft() if self._jobs else None
                if job is None:
                    if self._closed:
                        return
                    self._idle.append(bell)
                elif self._jobs:
                    self._wake_one()
            woken = job is None
            if job is not None:
                self._do(*job)
            elif not bell.acquire(timeout=IDLE_SECONDS):
                with self._lock:
                    if bell in self._idle:
                        self._idle.remove(bell)
                        return
                bell.acquire()

    def _do(self, done: asyncio.Future[Any], context: Context, function: Callable[[], Any]) -> None:
        try:
            self._results.append((done, (context.run(function), None)))
        except StopIteration as error:  # a coroutine cannot pass this one on
            self._results.append((done, (None, RuntimeError(repr(error)))))
        except BaseException as error:
            self._results.append((done, (None, error)))
        if self._is_waiting:
            self._nudges.put(None)
        elif not self._delivering:
            self._delivering = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._delivering = False
        while self._results:
            done, outcome = self._results.popleft()
            if not done.done():
                done.set_result(outcome)


class _Uninterrupted(asyncio.Future[Any]):
    """Declines its first cancel, which asyncio then delivers to the task when this is done."""

    _asked = False

    def cancel(self, msg: Any = None) -> bool:
        asked, self._asked = self._asked, True
        return asked and super().cancel(msg)
