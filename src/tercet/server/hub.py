"""Events by topic, from any worker to every worker."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec

from tercet.protocol import wire
from tercet.server.failures import logger, sendable
from tercet.server.registry import Registry
from tercet.state.errors import StoreError
from tercet.state.state import State

GAP = "gap"
"""The topic on which listeners hear that events may have been missed."""

MAX_OVERDUE = 1_000
"""How many topics may wait for the store. Any more are announced as a gap."""

Listener = Callable[[Any], None]


def event(topic: str, payload: Any = None) -> bytes:
    return wire.encode((sendable(topic), payload))


class Hub:
    def __init__(self, state: State, spawn: Callable[[Coroutine[Any, Any, None]], object]) -> None:
        self._state = state
        self._spawn = spawn
        self._listeners: dict[str, dict[Listener, None]] = {}
        self._joining = asyncio.Lock()
        self._has_joined = False
        self._overdue: set[str] = set()

    async def join(self) -> None:
        """Return once every later event is sure to be heard, or reported as a gap."""
        async with self._joining:
            if not self._has_joined:
                await self._state.subscribe(self._receive, partial(self.deliver, GAP, None))
                self._has_joined = True

    def on(self, topic: str, listener: Listener) -> None:
        self._listeners.setdefault(topic, {})[listener] = None

    def off(self, topic: str, listener: Listener) -> None:
        listeners = self._listeners[topic]
        del listeners[listener]
        if not listeners:
            del self._listeners[topic]

    @contextmanager
    def listening(self, topic: str, listener: Listener) -> Iterator[None]:
        self.on(topic, listener)
        try:
            yield
        finally:
            self.off(topic, listener)

    def deliver(self, topic: str, payload: Any) -> None:
        """Tell this worker's listeners only."""
        for listener in list(self._listeners.get(topic, ())):
            listener(payload)

    async def publish(self, topic: str, payload: Any = None) -> None:
        await self._state.publish(event(topic, payload))

    async def announce(self, topic: str) -> None:
        """Publish news of a change already made, without failing the call that made it."""
        try:
            await self.publish(topic)
        except StoreError as error:
            logger.warning("Subscribers will hear of a change late. %s", error)
            topic = topic if len(self._overdue) < MAX_OVERDUE else GAP
            if topic not in self._overdue:
                self._overdue.add(topic)
                self._spawn(self._catch_up(topic))

    async def _catch_up(self, topic: str) -> None:
        await self._state.keep_publishing(event(topic))
        self._overdue.discard(topic)

    def _receive(self, data: bytes) -> None:
        self.deliver(*msgspec.json.decode(data, type=tuple[str, Any]))


async def announce_from_outside(registry: Registry, topic: str) -> None:
    """Publish through each running server that serves `registry`, or else straight to the store."""
    runtimes = [root.runtime for root in registry.roots()]
    running = [runtime for runtime in runtimes if runtime.is_running]
    for runtime in running:
        await runtime.begin(runtime.announce(topic))
    if not running:
        state = runtimes[-1].open_state(runtimes[-1].store_url)
        try:
            await state.publish(event(topic))
        finally:
            await state.close()
