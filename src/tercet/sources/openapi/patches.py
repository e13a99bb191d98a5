"""Repair reads a null that is not allowed as "left out". In a patch, it means "clear this"."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from tercet.signatures.encoding import read_exactly
from tercet.signatures.faults import ArgumentError, Path
from tercet.sources.openapi.documents import Json
from tercet.sources.openapi.operations import Operation

_NO_NULL = "the API takes no null here. Leave it out to keep its value, or give another"


def is_merge_patch(operation: Operation) -> bool:
    return operation.body is not None and "merge-patch" in operation.body.media_type


def keep_nulls(operation: Operation, sent: Raw, repaired: Json) -> None:
    """Puts them back in a merge patch, and refuses them in any other."""
    is_merge = is_merge_patch(operation)
    if not (is_merge or operation.method == "PATCH"):
        return
    for path, record in _dropped(read_exactly(sent), repaired, ()):
        place = operation.fields[str(path[0])].place
        if place != "body" and not (place == "whole" and path[1:]):
            continue
        if not is_merge:
            raise ArgumentError([(path, f"{_NO_NULL}.")])
        record[str(path[-1])] = None


def _dropped(sent: Any, repaired: Any, path: Path) -> Iterator[tuple[Path, Json]]:
    """Each key that repair has dropped, with the record that now lacks it."""
    if not isinstance(repaired, dict | list):
        return
    if isinstance(sent, str):  # JSON inside a string
        sent = read_exactly(sent)
    for key, value in sent.items() if isinstance(sent, dict) else enumerate(sent):
        if isinstance(repaired, dict) and key not in repaired:
            yield (*path, key), repaired
        else:
            yield from _dropped(value, repaired[key], (*path, key))
