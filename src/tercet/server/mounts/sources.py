"""A source under a mount's rules. What it lists may change, so the rules are checked as it does."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from tercet.protocol.errors import INTERNAL_ERROR, DefinitionError, MCPError, quoted
from tercet.protocol.kinds import NAMES_OF, Kind
from tercet.server.core.entry import Entry, Source, Wrapper
from tercet.server.core.foreign import BrokenRule
from tercet.server.core.logs import logger
from tercet.server.core.lookup import is_unchanged
from tercet.server.core.patterns import words_of
from tercet.server.core.request import Request
from tercet.server.mounts.entries import Overridden
from tercet.server.mounts.rules import Rule, Rules

_MOST_REMEMBERED = 20_000
_NAMED = ("tool", "prompt")


class Coverage:
    """Whether each rule matches something in the sources of one mount."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.sources: list[RuledSource] = []
        self.wanted = list(rules.all)
        """The rules that only a source can satisfy."""
        self._last_matched: dict[Rule, Kind] = {}
        self._told: set[str] = set()

    def sources_for(self, rule: Rule) -> "list[RuledSource]":
        """Those whose prefix the pattern begins with, or else all."""
        named = [each for each in self.sources if each.is_named_by(rule)]
        return named or self.sources

    def check_pinned(self) -> None:
        """Raises `DefinitionError` for a mistake that the locks show, with no source started."""
        known = {each: each.pinned_unruled() for each in self.sources}
        for rule in list(self.wanted):
            lists = [known[each] for each in self.sources_for(rule)]
            entries = [entry for listed in lists for entry in listed or ()]
            if any(rule.covers(entry.kind, words_of(entry)) for entry in entries):
                self.wanted.remove(rule)  # for good, since a pinned entry keeps its name
            elif None not in lists:
                raise DefinitionError(rule.unmatched(entries))
        for source in self.sources:
            source.pinned("tool")  # which applies the overrides

    async def check(self, kind: Kind, request: Request, asker: "RuledSource | None") -> None:
        """Raises if a rule that may have been meant for an entry of this kind matches nothing."""
        lists: dict[tuple[RuledSource, Kind], Sequence[Entry]] = {}
        for rule in self.wanted:
            sources = sorted(self.sources_for(rule), key=lambda each: each is not asker)
            if sources[0] is not asker and sources[0].is_named_by(rule):
                continue
            last = self._last_matched.get(rule)
            if last and (last != kind or rule.option == "include"):
                continue
            if await self._is_matched(rule, sources, request, lists):
                continue
            problem = rule.unmatched(entry for listed in lists.values() for entry in listed)
            silent = [s for s in sources if not any(lists[s, each] for each in NAMES_OF)]
            if not any(each is not asker and each.may_hold(rule.pattern) for each in silent):
                self.tell(f"{problem} Entries that it may be meant for are withheld.")
                raise MCPError(INTERNAL_ERROR, problem)
            self.tell(f"{problem} It may be meant for a server that has listed nothing so far.")

    async def _is_matched(
        self,
        rule: Rule,
        sources: "list[RuledSource]",
        request: Request,
        lists: "dict[tuple[RuledSource, Kind], Sequence[Entry]]",
    ) -> bool:
        for source in sources:
            for kind in NAMES_OF:
                if (source, kind) not in lists:
                    lists[source, kind] = ()
                    with contextlib.suppress(Exception):  # it is down, as its own callers are told
                        lists[source, kind] = await source.unruled(kind, request)
                if any(rule.covers(kind, words_of(entry)) for entry in lists[source, kind]):
                    self._last_matched[rule] = kind
                    return True
        return False

    def tell(self, problem: str) -> None:
        if problem not in self._told and len(self._told) < _MOST_REMEMBERED:
            self._told.add(problem)
            logger.error("%s", problem)


class RuledSource(Wrapper):
    """`prefix` is one that a mounted server gave its source, and so part of what rules match."""

    def __init__(self, source: Source, coverage: Coverage, prefix: str = "") -> None:
        super().__init__(source)
        self.prefix = prefix
        self._coverage, self._rules = coverage, coverage.rules
        coverage.sources.append(self)
        self._old_names: dict[str, str] = {}
        self._has_listed: set[Kind] = set()
        """A fault in the first list fails it. A later one costs only the entries it touches."""
        self._cleared: dict[tuple[str, ...], tuple[Entry, Entry | None] | None] = {}
        """Each entry that was there while every rule matched, and what the rules made of it."""
        self._last: dict[Kind, tuple[list[Entry], list[Entry]]] = {}
        """The latest list that was cleared whole, and what was served of it."""

    def is_named_by(self, rule: Rule) -> bool:
        return bool(self.prefix) and rule.pattern.startswith(self.prefix)

    def may_hold(self, pattern: str) -> bool:
        start = re.split(r"[*?[]", pattern)[0]
        return ":" in pattern or start.startswith(self.prefix) or self.prefix.startswith(start)

    def pinned_unruled(self) -> list[Entry] | None:
        if self._pinned("tool") is None:
            return None
        return [entry for kind in NAMES_OF for entry in self._pinned(kind) or ()]

    def pinned(self, kind: Kind) -> list[Entry] | None:
        listed = self._pinned(kind)
        return None if listed is None else self._served(kind, [self._apply(e) for e in listed])

    def _pinned(self, kind: Kind) -> list[Entry] | None:
        listed = self.inner.pinned(kind) if getattr(self.inner, "foreign", None) else None
        return None if listed is None else [self._prefixed(entry) for entry in listed]

    async def unruled(self, kind: Kind, request: Request) -> Sequence[Entry]:
        return [self._prefixed(entry) for entry in await self.inner.entries(kind, request)]

    async def entries(self, kind: Kind, request: Request) -> Sequence[Entry]:
        given = list(await self.inner.entries(kind, request))
        if kind in self._last and is_unchanged(given, self._last[kind][0]):
            return self._last[kind][1]
        listed, is_whole = [self._prefixed(entry) for entry in given], True
        try:
            await self._clear(kind, listed, request)
        except MCPError as error:
            is_whole = False
            if not any(_identity(entry) in self._cleared for entry in listed):
                raise BrokenRule(error.message) from None
        ruled = []
        for entry in listed:
            try:
                ruled.append(self._ruled(entry) if _identity(entry) in self._cleared else None)
            except DefinitionError as error:
                if kind not in self._has_listed:
                    raise self._broken(error) from None
                self._coverage.tell(f"An entry is left out of the list. {error}")
        try:
            served = self._served(kind, ruled)
        except DefinitionError as error:
            raise self._broken(error) from None
        if listed:
            self._has_listed.add(kind)
        if is_whole:
            self._last[kind] = given, served
        return served

    def _served(self, kind: Kind, ruled: list[Entry | None]) -> list[Entry]:
        served = [entry for entry in ruled if entry is not None]
        for name in self._rules.renames if kind == "tool" else ():
            if sum(entry.key == name for entry in served) > 1:
                problem = f"mount: override= would give two tools the name {quoted(name)}."
                raise DefinitionError(f"{problem} Give each its own.")
        return served

    def _broken(self, error: DefinitionError) -> BrokenRule:
        self._coverage.tell(f"A source's list is withheld. {error}")
        return BrokenRule(str(error))

    async def find(self, kind: Kind, key: str, request: Request) -> Entry | None:
        rule = self._rules.renames.get(key) if kind == "tool" else None
        if rule and self in (sources := self._coverage.sources_for(rule)):
            # Among several, one that is down must not keep the call from the right one.
            with contextlib.suppress(*([Exception] if len(sources) > 1 else [])):
                return await self._renamed(key, request)
        found = await self._find(kind, key, request)
        if found is None or (kind == "tool" and found.key != key):
            return None
        is_open = found.kind == kind or self._rules.lets_read(key, found, request.caller)
        return found if is_open else None

    async def _renamed(self, name: str, request: Request) -> Entry | None:
        old = self._old_names.get(name)
        found = await self._find("tool", old, request) if old else None
        if found is not None and found.key == name:
            return found
        return next((e for e in await self.entries("tool", request) if e.key == name), None)

    async def _find(self, kind: Kind, key: str, request: Request) -> Entry | None:
        prefix = self.prefix if kind in _NAMED else ""
        if not key.startswith(prefix):
            return None
        if (found := await self.inner.find(kind, key.removeprefix(prefix), request)) is None:
            return None
        entry = self._prefixed(found)
        if _identity(entry) not in self._cleared:
            # With the others that are there now, in case a rule's own tool is withheld later.
            others = await self.unruled(kind, request) if kind in _NAMED else ()
            await self._clear(entry.kind, [entry, *others], request)
        try:
            return self._ruled(entry)
        except DefinitionError as error:
            raise MCPError(INTERNAL_ERROR, str(error)) from None

    async def _clear(self, kind: Kind, entries: Sequence[Entry], request: Request) -> None:
        """A new name may be that of a tool which a rule was written for, before it was renamed."""
        present = list(map(_identity, entries))
        if not all(each in self._cleared for each in present):
            await self._coverage.check(kind, request, self)
            if len(self._cleared) > _MOST_REMEMBERED:
                self._cleared = {k: v for k, v in self._cleared.items() if k[0] != kind}
            for each in present:
                self._cleared.setdefault(each)

    def _prefixed(self, entry: Entry) -> Any:
        return _Prefixed(entry, self.prefix) if self.prefix and entry.kind in _NAMED else entry

    def _apply(self, entry: Any) -> Entry | None:
        changes = self._rules.changes(entry)
        return None if changes is None else Overridden(entry, changes) if changes else entry

    def _ruled(self, entry: Any) -> Entry | None:
        identity, plain = _identity(entry), entry.inner if type(entry) is _Prefixed else entry
        known = self._cleared.get(identity)
        if known is None or known[0] is not plain:
            ruled = self._apply(entry)
            known = self._cleared[identity] = (plain, ruled)
            if ruled is not None and ruled.key != entry.key:
                self._old_names[ruled.key] = entry.key
        return known[1]


def under_rules(source: Source, rules: Rules) -> RuledSource:
    ruled = RuledSource(source, coverage := Coverage(rules))
    coverage.check_pinned()
    return ruled


class _Prefixed(Wrapper):
    def __init__(self, inner: Entry, prefix: str) -> None:
        super().__init__(inner)
        self.key = prefix + inner.key


def _identity(entry: Entry) -> tuple[str, ...]:
    return (entry.kind, *words_of(entry))
