"""Which tools a caller is shown: in the short list, and by a search."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import sha256
from itertools import islice

from msgspec import Raw

from tercet.extensions.search.meaning import Embedder
from tercet.extensions.search.ranking import Ranking
from tercet.protocol import wire
from tercet.protocol.errors import DefinitionError, quoted
from tercet.protocol.portability import HOST_ASKS_KEY, MAX_INLINE_RESULT
from tercet.server.core.catalogue import Catalogue
from tercet.server.core.entry import CatalogueEntry
from tercet.server.core.logs import logger
from tercet.server.core.patterns import matches, words_of
from tercet.server.core.request import Request
from tercet.server.core.result import Result
from tercet.server.core.settings import Settings

Tools = Sequence[CatalogueEntry]

# Sources may give each caller other tools. The rankings used longest ago are dropped.
_MOST_RANKINGS, _MOST_RANKED = 256, 50_000
_warn_once = lru_cache(maxsize=1_000)(logger.warning)


class Finder:
    def __init__(
        self,
        catalogue: Catalogue,
        kept: Sequence[tuple[Settings, Sequence[str]]],
        embedder: Embedder | None,
    ) -> None:
        """`kept` has each server that asked for a search, with its `keep`."""
        self._catalogue, self._kept, self._embedder = catalogue, kept, embedder
        # What was last worked out, each after the tools that it was worked out from.
        self._listed: tuple[Tools, Tools] = (), ()
        self._digest: tuple[Tools, bytes] = (), b""
        if not (catalogue.sources or catalogue.settings.dynamic):
            for problem in self._unmatched(catalogue.entries["tool"].values()):
                raise DefinitionError(problem)

    def is_listed(self, tool: CatalogueEntry) -> bool:
        keeps = self._keeps(tool)
        if not keeps or tool.is_common or any(matches(*each) for each in keeps):
            return True
        # The host must see these for itself: to ask the user first, or to show an app.
        meta = tool.definition.get("_meta") if b'"_meta"' in tool.listing else None
        return isinstance(meta, dict) and (meta.get(HOST_ASKS_KEY) is True or "ui" in meta)

    async def listed(self, request: Request) -> Tools:
        tools = await self._catalogue.offered("tool", request)
        if self._listed[0] is not tools:
            self._listed = tools, [each for each in tools if self.is_listed(each)]
            for problem in self._unmatched(self._listed[1]):
                _warn_once("%s", problem)
        return [each for each in self._listed[1] if await self._may_use(each, request)]

    async def search(self, request: Request, query: str, limit: int) -> list[bytes]:
        """The best definitions: no more than a host would show, but always the first."""
        tools = await self._catalogue.offered("tool", request)
        ranking = await self._ranking(tools, request)
        order = await request.runtime.threads.run(lambda: ranking.order(query))
        found: list[bytes] = []
        room, wanted = MAX_INLINE_RESULT - len('{"tools":[]}'), min(limit, 100)
        while batch := [tools[each] for each in islice(order, wanted)]:
            usable = [each.listing for each in batch if await self._may_use(each, request)]
            for listing in await self._past_middleware(usable, request):
                room -= len(listing) + 1
                if room >= 0 or not found:
                    found.append(listing)
                if room < 0 or len(found) == limit:
                    return found
            wanted *= 2
        return found

    async def _may_use(self, tool: CatalogueEntry, request: Request) -> bool:
        return request.caller.holds(tool.scopes) and await self._catalogue.is_visible(tool, request)

    async def _past_middleware(self, listings: list[bytes], request: Request) -> list[bytes]:
        """Middleware that filters or rewrites `tools/list` is shown these as such a list."""
        settings = self._catalogue.settings
        if not (listings and settings.middleware):
            return listings

        async def as_list(inner: Request) -> Result:
            return Result.of({**settings.cache.hints(varies=True), "tools": [*map(Raw, listings)]})

        result = await request.make("tools/list", own_method=as_list)
        names = {wire.read(each, dict, "tool")["name"] for each in listings}
        shown = wire.read(result.body, dict, "list")["tools"]
        return [wire.encode(each) for each in shown if each["name"] in names]

    async def _ranking(self, tools: Tools, request: Request) -> Ranking:
        """Built once for all who wait for it, in a task that outlives any one of them."""
        if self._digest[0] is not tools:
            self._digest = tools, sha256(b"".join(each.listing for each in tools)).digest()
        runtime, key = request.runtime, (self._digest[1], len(tools))
        known: dict[tuple[bytes, int], asyncio.Task[Ranking]] = runtime.notes.setdefault(self, {})
        task = known.pop(key, None)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            listings = [each.listing for each in tools]
            task = runtime.spawn(Ranking.of(listings, self._embedder, runtime.threads.run))
            while len(known) >= _MOST_RANKINGS or sum(size for _, size in known) > _MOST_RANKED:
                del known[next(iter(known))]
        known[key] = task
        return await asyncio.shield(task)

    def _keeps(self, tool: CatalogueEntry) -> list[tuple[list[str], Sequence[str]]]:
        """For each search that covers a tool: the tool's name and tags there, and `keep`."""
        return [
            ([tool.key.removeprefix(added), *words_of(tool)[1:]], patterns)
            for server, added in tool.home.servers
            for searched, patterns in self._kept
            if searched is server
        ]

    def _unmatched(self, tools: Iterable[CatalogueEntry]) -> Iterable[str]:
        words = [word for tool in tools for words, _ in self._keeps(tool) for word in words]
        for pattern in (each for _, patterns in self._kept for each in patterns):
            if not matches(words, [pattern]):
                yield f"ToolSearch: {quoted(pattern)} in keep= matches no tool's name or tag."
