"""Discovery and the four lists. Each page is encoded once for each set of scopes that sees it."""

import binascii
from typing import Any, cast

from msgspec import Raw

from tercet.protocol import wire
from tercet.protocol.errors import INVALID_PARAMS, MCPError
from tercet.protocol.revisions import MODERN, TASKS_EXTENSION
from tercet.server.context import Context
from tercet.server.registry import Registry

PAGE_SIZE = 500
_MAX_VIEWS = 256

_MEMBER = {
    "tool": "tools",
    "prompt": "prompts",
    "resource": "resources",
    "template": "resourceTemplates",
}


def capabilities(registry: Registry) -> dict[str, Any]:
    items, is_dynamic = registry.items, registry.settings.dynamic
    # Hosts hold a stream open for any server that says its lists may change.
    changing = {"listChanged": True} if is_dynamic else {}
    found: dict[str, Any] = {}
    if is_dynamic or items["tool"] or not any(items.values()):
        found["tools"] = changing
    if is_dynamic or items["resource"] or items["template"]:
        found["resources"] = {"subscribe": True, **changing}
    if is_dynamic or items["prompt"]:
        found["prompts"] = changing
    if is_dynamic or items["prompt"] or items["template"]:
        found["completions"] = {}
    if is_dynamic or any(item.handler.takes_context for item in registry):
        found["logging"] = {}
    if any(tool.task for tool in items["tool"].values()):
        found["extensions"] = {TASKS_EXTENSION: {}}
    return found


async def discover(ctx: Context) -> bytes:
    registry = ctx._runtime.registry
    derived = registry.derived
    if "discovery" not in derived:
        derived["discovery"] = ctx._runtime.result(
            **registry.settings.cache.hints(varies=False),
            supportedVersions=[MODERN],
            capabilities=capabilities(registry),
            **wire.present(instructions=registry.settings.instructions),
        )
    return cast(bytes, derived["discovery"])


async def list_items(kind: str, ctx: Context) -> bytes:
    registry = ctx._runtime.registry
    derived = registry.derived
    survey: _Survey = derived.get(kind) or derived.setdefault(kind, _Survey(registry, kind))
    allowed = frozenset(filter(ctx.caller.holds, survey.scope_sets)) if survey.scope_sets else None
    if survey.listers:
        entries = survey.entries(allowed)
        for template in survey.listers:
            if ctx.caller.holds(template.scopes):
                for uri, entry in await template.curated(ctx):
                    entries.setdefault(uri, entry)
        return _Pages(ctx, kind, entries, varies=True).page(ctx._params.cursor)
    pages = survey.views.get(allowed)
    if pages is None:
        if len(survey.views) >= _MAX_VIEWS:
            survey.views.clear()
        pages = _Pages(ctx, kind, survey.entries(allowed), varies=allowed is not None)
        survey.views[allowed] = pages
    return pages.page(ctx._params.cursor)


class _Survey:
    """What can make one list differ between callers."""

    def __init__(self, registry: Registry, kind: str) -> None:
        self._items = list(registry.items[kind].values())
        self.scope_sets = {item.scopes for item in self._items if item.scopes}
        templates: list[Any] = list(registry.items["template"].values())
        self.listers = [t for t in templates if t.lister] if kind == "resource" else []
        self.views: dict[frozenset[frozenset[str]] | None, _Pages] = {}

    def entries(self, allowed: frozenset[frozenset[str]] | None) -> dict[str, bytes]:
        return {
            item.key: item.listing
            for item in self._items
            if not item.scopes or (allowed and item.scopes in allowed)
        }


class _Pages:
    """A cursor names the entry that its page starts with, so any worker can honour it."""

    def __init__(self, ctx: Context, kind: str, entries: dict[str, bytes], *, varies: bool) -> None:
        self._runtime = ctx._runtime
        self._member = _MEMBER[kind]
        self._hints = ctx._runtime.settings.cache.hints(varies=varies)
        self._entries = entries
        self._keys = list(entries)
        self._encoded: dict[str | None, bytes] = {}

    def page(self, cursor: str | None) -> bytes:
        if (encoded := self._encoded.get(cursor)) is not None:
            return encoded
        start = self._position(cursor) if cursor else 0
        end = start + PAGE_SIZE
        page = [Raw(self._entries[key]) for key in self._keys[start:end]]
        more = {"nextCursor": self._cursor(end)} if end < len(self._keys) else {}
        encoded = self._runtime.result(None, **self._hints, **{self._member: page}, **more)
        if start % PAGE_SIZE == 0 and cursor == (self._cursor(start) if start else None):
            self._encoded[cursor] = encoded
        return encoded

    def _cursor(self, position: int) -> str:
        return self._keys[position].encode().hex()

    def _position(self, cursor: str) -> int:
        try:
            return self._keys.index(binascii.a2b_hex(cursor).decode())
        except ValueError:
            message = "The cursor is not valid, or the list has changed. List again without one."
            raise MCPError(INVALID_PARAMS, message) from None
