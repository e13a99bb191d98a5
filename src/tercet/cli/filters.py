"""`--read-only`, `--include` and `--exclude`, as one visibility rule."""

import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from tercet.protocol.errors import DefinitionError, quoted


class Filters(NamedTuple):
    read_only: bool = False
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def apply(self, server: Any) -> None:
        catalogue = server._catalogue
        # A misspelt pattern would otherwise leave in what it was meant to keep out.
        for pattern in (*self.include, *self.exclude):
            if not any(_matches(entry, [pattern]) for entry in catalogue):
                problem = f"{quoted(pattern)} matches no name, URI or tag"
                if not (catalogue.sources or catalogue.settings.dynamic):
                    raise DefinitionError(f"{problem}. Run tercet inspect to see the names.")
                print(f"Warning: {problem} so far.", file=sys.stderr)
        if any(self):
            server.visible(self._allows)

    def _allows(self, entry: Any) -> bool:
        if self.read_only and entry.kind == "tool":
            hints = entry.definition.get("annotations", {})
            if hints.get("readOnlyHint") is not True:
                return False
        is_included = not self.include or _matches(entry, self.include)
        return is_included and not _matches(entry, self.exclude)


def _matches(entry: Any, patterns: Sequence[str]) -> bool:
    words = (
        entry.name,
        entry.definition.get("name", ""),
        *entry.tags,
        *(f"tag:{tag}" for tag in entry.tags),
    )
    return any(word == each or fnmatchcase(word, each) for each in patterns for word in words)
