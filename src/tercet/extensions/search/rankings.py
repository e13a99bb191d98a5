"""Keeps a ranking for each set of tools, since a source may give each caller another."""

import asyncio
from collections.abc import Sequence
from hashlib import sha256

from tercet.extensions.search.meaning import Embedder
from tercet.extensions.search.ranking import InThread, Ranking
from tercet.server.core.entry import CatalogueEntry

_MOST_RANKINGS, _MOST_TOOLS = 256, 50_000  # past either, those used longest ago are dropped
_BATCH_SECONDS = 5


class Rankings:
    def __init__(self, embedder: Embedder | None, run: InThread) -> None:
        self._embedder, self._run = embedder, run
        self._latest: tuple[Sequence[CatalogueEntry], bytes] = (), b""
        """The tools that were last searched, and their digest."""
        self._known: dict[tuple[bytes, int], asyncio.Task[Ranking]] = {}
        self._building: set[asyncio.Task[Ranking]] = set()

    async def of(self, tools: Sequence[CatalogueEntry]) -> Ranking:
        """Built once for all who wait for it, in a task that outlives any one of them."""
        if self._latest[0] is not tools:
            self._latest = tools, sha256(b"".join(each.listing for each in tools)).digest()
        known, key = self._known, (self._latest[1], len(tools))
        task = known.pop(key, None)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            listings = [each.listing for each in tools]
            # Not the runtime's background work, for which a stopping server would wait.
            task = asyncio.create_task(Ranking.of(listings, self._embedder, self._run))
            self._building.add(task)
            task.add_done_callback(self._forget)
            while len(known) >= _MOST_RANKINGS or sum(size for _, size in known) > _MOST_TOOLS:
                del known[next(iter(known))]
        known[key] = task
        return await asyncio.shield(task)

    async def close(self) -> None:
        """Waits for the batch in hand: a process that exits while the model runs is aborted."""
        for task in self._building:
            task.cancel()
        if self._building:
            await asyncio.wait(self._building, timeout=_BATCH_SECONDS)

    def _forget(self, task: asyncio.Task[Ranking]) -> None:
        self._building.discard(task)
        if not task.cancelled():
            task.exception()  # those who wait are given it, and there may be none
