"""One server's catalogue, with those of the servers mounted in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

from tercet.protocol import portability
from tercet.protocol.errors import INVALID_PARAMS, DefinitionError, MCPError
from tercet.server.items import Home, Item
from tercet.server.settings import Settings

if TYPE_CHECKING:
    from tercet.server.completion import Completer
    from tercet.server.resources import Resource
    from tercet.server.runtime import Runtime


class Registry:
    runtime: Runtime

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.home = Home(self, settings.expose_errors, settings.ignore_arguments)
        self.items: dict[str, dict[str, Item]] = {
            kind: {} for kind in ("tool", "resource", "template", "prompt")
        }
        self.completers: dict[tuple[str, str] | None, Completer] = {}
        self.declares_handles = False
        self.is_on_http = False
        self.derived: dict[object, Any] = {}
        """Whatever is worked out from the catalogue, such as encoded lists. A change clears it."""
        self.on_change: Callable[[str], None] | None = None
        """Set while the server is running."""
        self._parents: list[tuple[Registry, str]] = []
        self._children: list[Registry] = []

    def __iter__(self) -> Iterator[Item]:
        return (item for items in self.items.values() for item in list(items.values()))

    def add(self, item: Item) -> None:
        self._commit(list(self._placements(item)))

    def remove(self, kind: str, key: str) -> None:
        if key not in self.items[kind]:
            raise DefinitionError(f'Server "{self.settings.name}" has no {kind} "{key}" to remove.')
        places = list(self._placements(self.items[kind][key]))
        for registry, _ in places:
            registry._check_may_change()
        for registry, item in places:
            registry.items[kind].pop(item.key, None)
            registry._changed(kind)

    def mount(self, child: Registry, prefix: str) -> None:
        own, other = self.settings, child.settings
        if self in child.family():
            raise DefinitionError(f'Server "{other.name}" cannot be mounted inside itself.')
        if other.auth is not None and other.auth is not own.auth:
            raise DefinitionError(
                f'Server "{other.name}" has its own auth=, which "{own.name}" would not apply. '
                f'Give auth= to "{own.name}" alone, or the same object to both.'
            )
        if any(registry.on_change for registry in self.roots()) and other.lifespan:
            raise DefinitionError(
                f'Server "{other.name}" has a lifespan, so mount it before "{own.name}" starts.'
            )
        if any(member.settings.local_only for member in child.family()) and any(
            registry.is_on_http for registry in self.roots()
        ):
            raise DefinitionError(
                f'Server "{other.name}" is local_only, and "{own.name}" is being served over HTTP.'
            )
        moved = (item.moved_to(item.home.mounted(child, self, prefix)) for item in child)
        self._commit([place for item in moved for place in self._placements(item)])
        child._parents.append((self, prefix))
        self._children.append(child)

    def family(self) -> list[Registry]:
        """This registry and all that are mounted in it, outermost first."""
        return list(dict.fromkeys([self, *(r for c in self._children for r in c.family())]))

    def roots(self) -> list[Registry]:
        """This registry and all that it is mounted in, innermost first."""
        return list(dict.fromkeys([self, *(r for p, _ in self._parents for r in p.roots())]))

    def scopes(self) -> list[str]:
        return sorted({scope for item in self for scope in item.scopes})

    def find_resource(self, uri: str) -> tuple[Item, dict[str, str]] | None:
        """A fixed URI wins, and then the template with the most literal text."""
        if resource := self.items["resource"].get(uri):
            return resource, {}
        for length, by_prefix in self.derived.get("templates") or self._index_templates():
            for candidate in by_prefix.get(uri[:length], ()):
                try:
                    values = candidate.template.match(uri)
                except ValueError as error:
                    raise MCPError(INVALID_PARAMS, f"{candidate.label}: {error}") from None
                if values is not None:
                    return candidate, values
        if "%" in uri:  # some clients encode what the author wrote plainly
            from urllib.parse import unquote

            if resource := self.items["resource"].get(unquote(uri)):
                return resource, {}
        return None

    def _index_templates(self) -> list[tuple[int, dict[str, list[Resource]]]]:
        index: dict[int, dict[str, list[Resource]]] = {}
        templates = cast("list[Resource]", list(self.items["template"].values()))
        for item in sorted(templates, key=_literal_length, reverse=True):
            prefix = item.template.prefix
            index.setdefault(len(prefix), {}).setdefault(prefix, []).append(item)
        self.derived["templates"] = found = sorted(index.items(), reverse=True)
        return found

    def _placements(self, item: Item) -> Iterator[tuple[Registry, Item]]:
        yield self, item
        for parent, prefix in self._parents:
            yield from parent._placements(item.moved_to(item.home.mounted(self, parent, prefix)))

    def _commit(self, places: list[tuple[Registry, Item]]) -> None:
        for registry, item in places:
            registry._check_may_change()
            registry._check_name(item)
        for registry, item in places:
            registry.items[item.kind][item.key] = item
            registry._changed(item.kind)

    def _check_name(self, item: Item) -> None:
        name = self.settings.name
        if item.kind == "tool" and (problem := portability.name_problem(name, item.key)):
            raise DefinitionError(f"{item.label}: {problem}")
        if taken := self.items[item.kind].get(item.key):
            where = f" (at {':'.join(map(str, taken.location))})" if taken.location else ""
            is_named = item.kind in ("tool", "prompt")
            fix = "another name=, or mount it with a prefix=" if is_named else "another URI"
            raise DefinitionError(f'{item.label}: "{name}" already has one{where}. Give it {fix}.')

    def _check_may_change(self) -> None:
        if self.on_change is not None and not self.settings.dynamic:
            raise DefinitionError(
                f'Server "{self.settings.name}" is running, and its clients were told that its '
                "catalogue is fixed. Register everything first, or pass dynamic=True."
            )

    def _changed(self, kind: str) -> None:
        self.derived = {}
        if self.on_change is not None:
            self.on_change("resources" if kind in ("resource", "template") else f"{kind}s")


def _literal_length(item: Resource) -> int:
    return sum(len(part.rpartition("}")[2]) for part in item.key.split("{"))
