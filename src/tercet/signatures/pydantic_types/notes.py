"""Applies the notes on a record's fields that Pydantic passes over: strings and `msgspec.Meta`."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from datetime import datetime, time
from typing import Annotated, Any, get_args, get_origin

import msgspec
from pydantic_core import PydanticCustomError, core_schema

from tercet.protocol.schema import Schema
from tercet.signatures import hints, type_schema, wording
from tercet.signatures.pydantic_types.rewrite import Node, fields_in, under_validators
from tercet.signatures.repair import kind_of, within_limits
from tercet.signatures.shapes import Shapes


def annotations_of(cls: Any) -> dict[str, Any]:
    """The annotations of a record's fields, for those that have such notes."""
    if hasattr(cls, "model_fields"):
        fields = {
            name: Annotated[(field.annotation, *field.metadata)]
            if field.metadata
            else field.annotation
            for name, field in cls.model_fields.items()
        }
    else:
        try:
            fields = {field.name: field.annotation for field in hints.fields_of(cls)}
        except NameError:  # Pydantic finds local names that typing cannot
            return {}
    return {name: each for name, each in fields.items() if any(_notes_in(each, set()))}


def _notes_in(annotation: Any, seen: set[int]) -> Iterator[bool]:
    if isinstance(annotation, type) or id(annotation) in seen:  # an alias may refer to itself
        return
    base, notes = hints.unwrap(annotation)
    yield any(isinstance(note, str | msgspec.Meta) for note in notes)
    for argument in get_args(base):
        yield from _notes_in(argument, seen | {id(annotation)})


def kept(named: Any) -> Any:
    """An alias or a `NewType`, with the notes inside it applied."""
    return Annotated[named, _Inner(named)] if any(_notes_in(named, set())) else named


class _Inner:
    def __init__(self, named: Any) -> None:
        self._named = named

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Node:
        check = functools.partial(_within_limits, self._named)
        return core_schema.no_info_after_validator_function(check, handler(source))

    def __get_pydantic_json_schema__(self, node: Node, handler: Any) -> Any:
        schema = handler(node)
        add_to_schema(schema, self._named, handler.resolve_ref_schema)
        return schema


def add_to_schema(
    schema: Any, annotation: Any, resolve: Callable[[Any], Any], seen: tuple[str, ...] = ()
) -> None:
    if not isinstance(schema, dict) or not any(_notes_in(annotation, set())):
        return
    base, notes = hints.unwrap(annotation)
    if "$ref" in schema and schema["$ref"] not in seen:
        # An alias is a definition, whose other uses may have other notes.
        with contextlib.suppress(RuntimeError):  # it is still being described
            if "properties" not in (named := resolve(schema)):
                seen = (*seen, schema.pop("$ref"))
                schema |= {k: v for k, v in copy.deepcopy(named).items() if k != "title"} | schema
    type_schema.annotate(schema, (note for note in notes if isinstance(note, str | msgspec.Meta)))
    members = [arg for arg in get_args(base) if arg not in (type(None), ...)]
    parts = schema.get("anyOf") or schema.get("prefixItems")
    if parts is None and (inner := schema.get("items") or schema.get("additionalProperties")):
        parts, members = [inner], members[-1:]
    parts = [part for part in parts or () if part != {"type": "null"}]
    if len(parts) == len(members):
        for part, member in zip(parts, members, strict=True):
            add_to_schema(part, member, resolve, seen)


def enforce_limits(record: Node) -> None:
    """Adds a check to each field that has notes. The record is changed in place."""
    holder = under_validators(record["schema"]) if "schema" in record else record
    if record.get("root_model") or "fields" not in holder or "cls" not in record:
        fields = {"root": record} if record.get("root_model") else {}
    else:
        fields = fields_in(holder)
    for name, annotation in annotations_of(record["cls"]).items() if fields else ():
        if field := fields.get(name):
            owner = field["schema"] if field["schema"]["type"] == "default" else field
            check = functools.partial(_within_limits, annotation)
            owner["schema"] = core_schema.no_info_after_validator_function(check, owner["schema"])


def _within_limits(annotation: Any, value: Any) -> Any:
    base, notes = hints.unwrap(annotation)
    for meta in notes:
        if isinstance(meta, msgspec.Meta) and (problem := _breach(meta, value)):
            raise PydanticCustomError("within_limits", "expected {it}", {"it": problem})
    inner = [argument for argument in get_args(base) if argument is not ...]
    if hints.is_union(base):
        parts = [(member, value) for member in inner if _may_hold(member, value)][:1]
    elif isinstance(value, dict) and len(inner) == 2:
        parts = [pair for item in value.items() for pair in zip(inner, item, strict=True)]
    elif len(inner) == 1 and _kind(value) == "array":
        parts = [(inner[0], member) for member in value]
    else:
        parts = list(zip(inner, value, strict=False)) if isinstance(value, tuple) else []
    for part in parts:
        _within_limits(*part)
    return value


def _may_hold(member: Any, value: Any) -> bool:
    base = hints.unwrap(member)[0]
    cls = get_origin(base) or base
    if hints.package_of(cls) == "collections":  # such as Sequence, which no list inherits from
        return isinstance(value, cls)
    return hints.is_union(base) or cls in type(value).__mro__


def _kind(value: Any) -> str:
    if isinstance(value, list | tuple | set | frozenset):
        return "array"
    return "number" if isinstance(value, float) else kind_of(value) or ""


def _breach(meta: msgspec.Meta, value: Any) -> str | None:
    if isinstance(value, datetime | time) and meta.tz not in (None, value.tzinfo is not None):
        return "a time with an offset" if meta.tz else "a time without an offset"
    schema: Schema = {"type": _kind(value)}
    type_schema.annotate(schema, [meta])
    shape = Shapes(schema, generated=True).of(schema)
    return None if within_limits(value, _kind(value), shape) else wording.expected(shape)
