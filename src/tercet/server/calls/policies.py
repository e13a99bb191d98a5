"""Chooses the wrappers around an entry, once, from its options. A plain entry gets none."""

from collections.abc import Sequence
from typing import Any

from tercet.server.calls.asking import OwnRounds
from tercet.server.calls.running import Detached
from tercet.server.calls.timeouts import Timed
from tercet.server.core.entry import CatalogueEntry, Wrapper
from tercet.server.core.extension import Extension

_NEED_THE_STORE = ("confirm", "idempotency_key", "rate_limit", "task")


def apply(entry: CatalogueEntry, extensions: Sequence[Extension]) -> None:
    """Wrap from the inside out: the timeout, the extensions, and then what uses the store."""
    options = entry.options
    entry.is_stateful = entry.asks_first or any(
        options.get(option) not in (None, False) for option in _NEED_THE_STORE
    )
    if entry.is_stateful:
        from tercet.server.calls import claims

    wrapped: Any = OwnRounds(entry) if entry.has_own_rounds else entry
    if options.get("timeout") is not None:
        wrapped = Timed(wrapped)
    extended = _extended(wrapped, [each for each in extensions if not each.answers_early])
    wrapped = extended if extended.serve == wrapped.serve else OwnRounds(extended)
    if entry.asks_first:
        wrapped = claims.AsksFirst(wrapped)
    wrapped = _extended(wrapped, [each for each in extensions if each.answers_early])
    if entry.is_stateful:
        wrapped = claims.guarded(wrapped)
    if entry.is_stateful or entry.may_ask:
        wrapped = Detached(wrapped)
    entry.with_policies, entry.listing = wrapped.serve, wrapped.listing
    entry.scopes = frozenset(wrapped.scopes)
    entry.budget, entry.paginate = wrapped.budget, wrapped.paginate


def _extended(entry: Any, extensions: Sequence[Extension]) -> Any:
    for extension in reversed(extensions):  # so the first is outermost
        outer = extension.wrap(entry, entry.options)
        entry = outer if outer is entry or isinstance(outer, Wrapper) else _Replaced(entry, outer)
    return entry


class _Replaced(Wrapper):
    """An extension's own kind of entry, with the rest of what the policies need to know."""

    def __init__(self, inner: Any, outer: Any) -> None:
        super().__init__(inner)
        vars(self).update(serve=outer.serve, listing=outer.listing, scopes=outer.scopes)
