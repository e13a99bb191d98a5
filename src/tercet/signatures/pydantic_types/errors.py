"""Pydantic's validation errors, as faults with plain paths."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic_core import ValidationError

from tercet.signatures.faults import MAX_FAULTS, Fault, Path, unknown_key

# Pydantic names a union's member in an error's location, where it looks like a key. Our copies of
# its schemas start such a name with one of these, which no caller can guess.
MEMBER = f"member {os.urandom(8).hex()}"
AFTER_TAG = f"tag {os.urandom(8).hex()}"
PASSED = f"passed {os.urandom(8).hex()}"

UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
_AUTHORS_OWN = ("value_error", "assertion_error")


class Error(NamedTuple):
    location: Path
    type: str
    message: str
    input: Any

    @property
    def path(self) -> Path:
        """The location without the steps that name a union's member."""
        path: list[str | int] = []
        for step in self.location:
            if step == AFTER_TAG:
                path.pop()
            elif not _is_member(step):
                path.append(step)
        is_of_key = path[-1:] == ["[key]"] and self.type not in UNKNOWN_KEY
        return tuple(path[:-1] if is_of_key else path)


class Nested(ValueError):
    """Carries the errors of an inner validation through the validator that ran it."""

    def __init__(self, errors: list[Error]) -> None:
        self.errors = errors

    def __str__(self) -> str:
        return "it does not fit"


def errors_of(error: ValidationError) -> list[Error]:
    return list(_unpacked(error))


def _unpacked(error: ValidationError) -> Iterator[Error]:
    for found in error.errors(include_url=False):
        location = tuple(step for step in found["loc"] if step != PASSED)
        cause = found.get("ctx", {}).get("error")
        if isinstance(cause, Nested):
            yield from (e._replace(location=(*location, *e.location)) for e in cause.errors)
        else:
            message = found["msg"].removeprefix("Value error, ")
            yield Error(location, found["type"], message, found["input"])


def meant(errors: list[Error], depth: int = 0) -> list[Error]:
    """Keeps, of each union, only the errors of the member that the value comes nearest to."""
    kept = []
    unions: dict[Path, dict[str | int, list[Error]]] = {}
    for error in errors:
        steps = error.location
        at = next((n for n in range(depth, len(steps)) if _is_member(steps[n])), None)
        if at is None:
            kept.append(error)
        else:
            unions.setdefault(steps[:at], {}).setdefault(steps[at], []).append(error)
    for place, members in unions.items():
        inside = len(place) + 1
        ranked = [(_distance(e := meant(some, inside), inside), e) for some in members.values()]
        (_, wrong_tags, _), nearest = min(ranked, key=lambda pair: pair[0])
        kept += [e for e in nearest if _is_tag(e, inside)] if wrong_tags else nearest
    return kept


def _distance(errors: list[Error], depth: int) -> tuple[bool, bool, int]:
    is_other_kind = any(len(e.location) == depth and e.type.endswith("_type") for e in errors)
    return is_other_kind, any(_is_tag(error, depth) for error in errors), len(errors)


def _is_tag(error: Error, depth: int) -> bool:
    return error.type == "literal_error" and len(error.location) == depth + 1


def _is_member(step: str | int) -> bool:
    return isinstance(step, str) and step.startswith(MEMBER)


def argument_faults(errors: list[Error], worded: list[Fault]) -> list[Fault]:
    """Pydantic says where the faults are. Where repair found one too, its wording is used."""
    faults: list[Fault] = []
    for error in meant(errors)[: 10 * MAX_FAULTS]:
        path = error.path
        ours = [fault for fault in worded if fault[0] == path]
        if error.type.startswith(("union_tag", "within")):  # these are about a part of the value
            ours = [fault for fault in worded if fault[0][: len(path)] == path]
        if error.type not in UNKNOWN_KEY:  # repair knows a field only by its published name
            ours = [f for f in ours if f[0] != path or not f[1].startswith("unknown key")]
        if ours and error.type not in _AUTHORS_OWN:
            faults += ours
        elif error.type in UNKNOWN_KEY:
            faults.append((path, unknown_key(str(path[-1]), None)))
        elif error.type == "union_tag_invalid":  # its message holds the tag, however long
            faults.append(
                (path, f"expected one of the tags {error.message.rpartition('tags: ')[2]}")
            )
        else:
            faults.append((path, "missing" if error.type == "missing" else error.message))
    return list(dict.fromkeys(faults))
