"""Which workers are alive. Each renews a key from its store thread, however busy its loop is."""

import asyncio
import itertools
import random
import secrets
import time
import zlib
from collections.abc import Iterator

from tercet.state.keyspace import Keyspace
from tercet.state.store import Write

LEASE = 10.0
"""A worker that was killed is known to be dead within this many seconds."""

# Fractions of the lease: how often a worker renews its key, how long the key lasts, and how long
# others wait for a missing key to come back, as it does after a store outage or a laptop's sleep.
BEAT, KEY_TTL, GRACE = 0.15, 0.6, 0.3

ID_SIZE = 16
SIGNATURE_SIZE = 2 * ID_SIZE
ALIVE, GONE = b"alive", b"gone"

_serials = itertools.count()


class Presence:
    def __init__(self, keys: Keyspace) -> None:
        self.keys = keys
        self.thread = keys.thread
        self._id = secrets.token_hex(ID_SIZE // 2)
        self._beating = False
        self._dead: dict[str, float] = {}
        self._doubted: dict[bytes, float] = {}

    async def worker(self) -> str:
        if not self._beating:
            beat = self._mark(ALIVE, LEASE * KEY_TTL)
            await self.thread.send(beat)
            if not self._beating:
                self._beating = True
                self.thread.repeat(beat, LEASE * BEAT)
        return self._id

    async def is_alive(self, worker: str) -> bool:
        if worker == self._id:
            return True
        deadline = time.monotonic() + LEASE * GRACE
        while True:
            now = time.monotonic()
            if mark := await self.keys.get("", f"worker/{worker}"):
                self._dead.pop(worker, None)
                return mark == ALIVE
            if worker in self._dead:
                return False
            if now > deadline:
                self._dead = {dead: at for dead, at in self._dead.items() if at > now - 3600}
                self._dead[worker] = now
                return False
            await asyncio.sleep(0.1)

    async def signature(self) -> bytes:
        """Marks one claim or lock: the worker that holds it, the store's history, and a serial."""
        return f"{await self.worker()}{self._history()}{next(_serials):010x}".encode()

    async def is_held(self, signature: bytes) -> bool:
        worker, history = signature[:ID_SIZE].decode(), signature[ID_SIZE:-10].decode()
        if history not in (self._history(), "000000"):  # release 0.1.0 writes zeros
            # A restored store may show a hold that a live worker ended long ago, and nothing would
            # end it again. Giving up on a real one is safe too: nothing is repeated or overwritten.
            now = time.monotonic()
            self._doubted = {held: at for held, at in self._doubted.items() if at > now - 3600}
            if now > self._doubted.setdefault(signature, now) + LEASE:
                return False
        return await self.is_alive(worker)

    def farewell(self) -> Write | None:
        """Says that this worker has stopped, so that the others need not wait out the lease."""
        return self._mark(GONE, 3600) if self._beating else None

    def _history(self) -> str:
        return f"{zlib.crc32(self.thread.history.encode()) >> 8:06x}"

    def _mark(self, mark: bytes, ttl: float) -> Write:
        return self.keys.change("", f"worker/{self._id}", ..., mark, ttl)


def backoff() -> Iterator[float]:
    """How long to wait between looks at something that another call holds."""
    pause = 0.002
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(pause * 1.5, 0.1)
