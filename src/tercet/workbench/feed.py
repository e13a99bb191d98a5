"""All that the page shows, kept so that a page which opens late, or reads slowly, catches up."""

import asyncio
import itertools
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from typing import Any

from tercet.protocol import wire

MAX_LOG = 500
_BATCH_SECONDS = 0.02


class PageFeed:
    """Facts, of which only the latest counts, and logs, of which the last few are kept."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._facts: dict[tuple[str, str], tuple[int, bytes]] = {}
        self._logs: dict[str, deque[tuple[int, bytes]]] = defaultdict(lambda: deque(maxlen=MAX_LOG))
        self._changed = asyncio.Event()

    def state(self, topic: str, key: str = "", /, **fields: Any) -> None:
        self._facts[topic, key] = self._event(topic, {"key": key, **fields})

    def forget(self, topic: str, key: str) -> None:
        del self._facts[topic, key]

    def log(self, topic: str, /, **fields: Any) -> None:
        self._logs[topic].append(self._event(topic, fields))

    async def follow(self) -> AsyncIterator[bytes]:
        """Everything so far and then whatever is new, as lines of JSON."""
        seen = 0
        while True:
            changed = self._changed
            events = itertools.chain(self._facts.values(), *self._logs.values())
            if news := sorted(event for event in events if event[0] > seen):
                seen = news[-1][0]
                yield b"".join(line for _, line in news)
            await changed.wait()
            await asyncio.sleep(_BATCH_SECONDS)

    def _event(self, topic: str, fields: dict[str, Any]) -> tuple[int, bytes]:
        self._changed.set()
        self._changed = asyncio.Event()
        event = {"topic": topic, "at": time.time(), **fields}
        return next(self._numbers), wire.encode(event) + b"\n"
