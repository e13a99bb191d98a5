"""What lives as long as a server runs: lifespans, threads, the store, background work."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from tercet.protocol import wire
from tercet.protocol.revisions import SERVER_INFO_KEY
from tercet.server.admission import Pace, Slots
from tercet.server.awaitables import Pending, on_loop
from tercet.server.registry import Registry
from tercet.server.threads import Threads

if TYPE_CHECKING:
    from tercet.server.context import Context
    from tercet.server.dispatch import Route
    from tercet.server.hub import Hub
    from tercet.state.state import State

T = TypeVar("T")

CLEAN_UP_SECONDS = 0.1
"""How long cancelled work gets to unwind. A host's SIGKILL follows its SIGINT by half a second."""


class Runtime:
    loop: asyncio.AbstractEventLoop
    threads: Threads
    _started: asyncio.Future[None]
    _stopped: asyncio.Event
    route: Route
    """The dispatcher's routing with the middleware around it, for reads made by handlers."""

    def __init__(self, registry: Registry) -> None:
        self.registry, registry.runtime = registry, self
        self.settings = settings = registry.settings
        limits = settings.limits
        self.calls = Slots("calls in flight", limits.calls, limits.calls_per_caller)
        self.streams = Slots("open streams", limits.streams, limits.streams_per_caller)
        buffered = max(limits.buffered_bytes, limits.message_bytes)
        share = max(buffered // 4, limits.message_bytes)
        self.buffers = Slots("bytes of requests and unread replies", buffered, share)
        self.pace = Pace(limits.calls_per_second)
        self.stamp = self.result()[:-1] + b","
        """How every complete result begins."""
        self.lifespans: dict[Registry, Any] = {}
        self.is_running = False
        self.is_stopping = False
        self.is_abandoning = False
        self.stop_by = 0.0
        self.on_stop: set[Callable[[], None]] = set()
        self.background: set[asyncio.Task[Any]] = set()
        self._users = 0
        self._life: asyncio.Task[None] | None = None
        self._patience = 0.0
        self._is_scratch = False
        self._scratch_stores: WeakKeyDictionary[object, str] = WeakKeyDictionary()

    def result(self, meta: Mapping[str, Any] | None = None, /, **members: Any) -> bytes:
        meta = {**(meta or {}), SERVER_INFO_KEY: self.settings.identity}
        return wire.encode({"resultType": "complete", "_meta": meta, **members})

    # Starting and stopping

    @asynccontextmanager
    async def serving(self, *, scratch: bool = False, patience: float = 0) -> AsyncIterator[None]:
        """Run the server. Overlapping users, such as two test clients, share one run."""
        self._users += 1
        try:
            await self.start(scratch=scratch)
            yield
        finally:
            self._users -= 1
            if not self._users:
                await self.stop(patience)

    async def start(self, *, scratch: bool = False) -> None:
        """Start, unless that has been done. A start that failed is tried again."""
        loop = asyncio.get_running_loop()
        if self._life is not None and self.loop is loop and self._stopped.is_set():
            await asyncio.wait([self._life])
        if self._life is None or self._life.done() or self.loop is not loop:
            self.loop, self._is_scratch = loop, scratch
            self._started = loop.create_future()
            self._stopped = asyncio.Event()
            # One task enters and leaves the lifespans, as task groups and cancel scopes demand.
            self._life = loop.create_task(self._live())
        await asyncio.shield(self._started)

    def wind_down(self) -> None:
        """End the streams, which would otherwise keep a graceful stop waiting for ever."""
        if not self.is_stopping:
            self.is_stopping = True
            self.stop_by = self.loop.time() + self.settings.limits.stop_seconds
        for end in list(self.on_stop):
            end()

    async def stop(self, patience: float = 0) -> None:
        """Cancel what outlasts `patience`, then leave the lifespans and close the store."""
        if self._life is None or self._life.done():
            return
        self.wind_down()
        if not self.is_running:
            self._life.cancel()
        self._patience = patience
        self._stopped.set()
        await asyncio.wait([self._life])
        if not self._life.cancelled():
            self._life.result()

    async def finish(self, tasks: set[asyncio.Task[Any]], patience: float) -> None:
        """Let `tasks` and the background work end by themselves, for up to `patience` seconds."""
        deadline = self.loop.time() + patience
        while left := {task for task in tasks | self.background if not task.done()}:
            if self.loop.time() >= deadline:
                return
            await asyncio.wait(left, timeout=deadline - self.loop.time())

    async def abandon(self, tasks: set[asyncio.Task[Any]]) -> None:
        self.is_abandoning = True
        # Twice, since a task that is waiting for a thread sits out the first cancel.
        for _ in range(2):
            for task in tasks | self.background:
                task.cancel()
            await self.finish(tasks, CLEAN_UP_SECONDS)

    async def _live(self) -> None:
        self.threads = Threads(self.loop)
        self.is_stopping = self.is_abandoning = False
        try:
            async with AsyncExitStack() as stack:
                stack.push_async_callback(self._release)
                for registry in self.registry.family():
                    if lifespan := registry.settings.lifespan:
                        self.lifespans[registry] = await stack.enter_async_context(lifespan())
                self.is_running, self.registry.on_change = True, self._announce_change
                self._started.set_result(None)
                try:
                    await self._stopped.wait()
                    await self.finish(set(), self._patience)
                except asyncio.CancelledError:
                    pass  # the loop is closing; a lifespan with no `finally` still cleans up
                self.is_running, self.registry.on_change = False, None
                await self.abandon(set())
        except Exception as error:
            if self._started.done():
                raise
            self._started.set_exception(error)
        finally:
            self._started.cancel()

    async def _release(self) -> None:
        self.is_running, self.registry.on_change = False, None
        self.lifespans.clear()
        self.threads.close()
        vars(self).pop("hub", None)
        if state := vars(self).pop("state", None):
            await state.close()

    # The store

    @property
    def store_url(self) -> str | None:
        return self.settings.store or os.environ.get("TERCET_STORE") or None

    @cached_property
    def state(self) -> State:
        return self.open_state(self.store_url or (self._scratch() if self._is_scratch else None))

    @cached_property
    def hub(self) -> Hub:
        from tercet.server.hub import Hub

        return Hub(self.state, self.spawn)

    def open_state(self, url: str | None) -> State:
        from tercet.state.state import State

        settings = self.settings
        quota = settings.limits.stored_bytes
        return State(settings.name, url=url, origin=settings.origin, quota=quota)

    def _scratch(self) -> str:
        """A store that lasts as long as the event loop, which is to say as long as one test."""
        if self.loop not in self._scratch_stores:
            import shutil
            import tempfile
            import weakref

            folder = tempfile.mkdtemp(prefix="tercet-")
            weakref.finalize(self.loop, shutil.rmtree, folder, ignore_errors=True)
            self._scratch_stores[self.loop] = f"sqlite:///{os.path.join(folder, 'store.db')}"
        return self._scratch_stores[self.loop]

    async def announce(self, topic: str) -> None:
        await self.hub.announce(topic)

    def _announce_change(self, kind: str) -> None:
        self.loop.call_soon_threadsafe(lambda: self.spawn(self.announce(f"changed {kind}")))

    # Work that may outlive a request

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self.loop.create_task(work)
        self.background.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self.background.discard(task)
        if not task.cancelled():
            task.exception()  # handlers' failures are logged where they happen

    def begin(self, work: Coroutine[Any, Any, T]) -> Pending[T]:
        """Like `on_loop`, but `work` is done even if nobody awaits it."""
        if asyncio._get_running_loop() is self.loop:
            return Pending(self.spawn(work))
        return on_loop(self.loop, work)

    def start_work(self, ctx: Context, work: Coroutine[Any, Any, T]) -> Work:
        ctx._work = started = Work(self.spawn(work), self.calls, ctx._channel.account)
        return started


class Work:
    """A handler running in a task of its own, which its request may leave behind."""

    def __init__(self, task: asyncio.Task[Any], slots: Slots, account: str | None) -> None:
        self.task = task
        self._slots = slots
        self._account = account
        self._is_left = False
        self.cancelled = False

    def leave(self) -> None:
        """Let it run on, still counted among the calls in flight."""
        if not self._is_left and not self.task.done():
            self._is_left = True
            self._slots.keep(self._account)
            self.task.add_done_callback(lambda _: self._slots.give_back(self._account))

    def cancel(self) -> None:
        self.leave()
        self.cancelled = not self.task.done()
        self.task.cancel()
