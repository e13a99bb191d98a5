"""Which workers are alive. Each renews a key from its store thread, however busy its loop is."""

from __future__ import annotations

import asyncio
import itertools
import random
import secrets
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tercet.state.courier import Courier
    from tercet.state.state import State
    from tercet.state.store import Write

LEASE = 10.0
"""A worker that was killed is known to be dead within this many seconds."""

# Shares of the lease. The key lasts for several beats. Once it is missing the worker has a
# grace of more than one beat to bring it back, as it will after a store outage or a laptop's sleep.
BEAT, KEY_TTL, GRACE = 0.15, 0.6, 0.3

ID_SIZE = 16
ALIVE, GONE = b"alive", b"gone"

_serials = itertools.count()


class Presence:
    def __init__(self, state: State, courier: Courier) -> None:
        self._state = state
        self._courier = courier
        self._id = secrets.token_hex(ID_SIZE // 2)
        self._beating = False
        self._dead: dict[str, float] = {}

    async def worker(self) -> str:
        if not self._beating:
            beat = self._mark(ALIVE, LEASE * KEY_TTL)
            await self._courier.send(beat)
            if not self._beating:
                self._beating = True
                self._courier.repeat(beat, LEASE * BEAT)
        return self._id

    async def is_alive(self, worker: str) -> bool:
        if worker == self._id:
            return True
        deadline = time.monotonic() + LEASE * GRACE
        while True:
            now = time.monotonic()
            if mark := await self._state.get("", f"worker/{worker}"):
                self._dead.pop(worker, None)
                return mark == ALIVE
            if worker in self._dead:
                return False
            if now > deadline:
                self._dead = {dead: at for dead, at in self._dead.items() if at > now - 3600}
                self._dead[worker] = now
                return False
            await asyncio.sleep(0.1)

    def farewell(self) -> Write | None:
        """Tells the others at once, where a crash leaves them to wait out the lease."""
        return self._mark(GONE, 3600) if self._beating else None

    def _mark(self, mark: bytes, ttl: float) -> Write:
        return self._state.change("", f"worker/{self._id}", ..., mark, ttl)


async def signature(state: State) -> bytes:
    """Marks one claim or lock: the worker that holds it, then something unique."""
    return f"{await state.worker()}{next(_serials):0{ID_SIZE}x}".encode()


async def is_held(state: State, signature: bytes) -> bool:
    return await state.is_alive(signature[:ID_SIZE].decode())


def pauses() -> Iterator[float]:
    """How long to wait between looks at something that another call holds."""
    pause = 0.002
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 1.5, 0.1)
