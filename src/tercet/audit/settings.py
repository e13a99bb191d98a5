"""The `[tool.tercet.check]` table of a project's pyproject.toml."""

import tomllib
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import msgspec

from tercet.audit.catalogue import AuditError
from tercet.audit.findings import RETIRED, RULES, Finding
from tercet.protocol.errors import nearest, quoted
from tercet.protocol.untrusted import object_of


class CheckSettings(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    ignore: tuple[str, ...] = ()
    per_item_ignores: dict[str, tuple[str, ...]] = {}
    budget: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        for rule in sum(self.per_item_ignores.values(), self.ignore):
            if rule not in RULES and rule not in RETIRED:
                near = nearest(rule, RULES)
                hint = f'the nearest is "{near}"' if near else f"there are {', '.join(RULES)}"
                raise ValueError(f"There is no rule {quoted(rule)}; {hint}")

    def ignores(self, finding: Finding) -> bool:
        return finding.rule in self.ignore or any(
            finding.rule in rules and (finding.name == name or fnmatchcase(finding.name, name))
            for name, rules in self.per_item_ignores.items()
        )


def find(*starts: Path) -> CheckSettings:
    """The settings in the nearest pyproject.toml that has any, at or above each place in turn."""
    for start in map(Path.resolve, starts):
        for folder in (start, *start.parents):
            path = folder / "pyproject.toml"
            if path.is_file() and (settings := read(path)) is not None:
                return settings
    return CheckSettings()


def read(path: Path) -> CheckSettings | None:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise AuditError(f"{path} is not UTF-8, as TOML must be. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise AuditError(f"Cannot read {path}: {error}.") from None
    ours = object_of(object_of(document.get("tool")).get("tercet"))
    if stray := sorted(ours.keys() - {"check"}):
        cause = f"[tool.tercet] has no {quoted(stray[0])}"
        raise AuditError(f"{path}: {cause}. Put settings under [tool.tercet.check].")
    table = ours.get("check")
    try:
        return None if table is None else msgspec.convert(table, CheckSettings)
    except msgspec.ValidationError as error:
        raise AuditError(
            f"{path}, [tool.tercet.check]: {error}. "
            "The table takes ignore, per-item-ignores and budget."
        ) from None
