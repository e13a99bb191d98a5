"""Runs when strict decoding fails: converts values where nothing is lost, and reports the rest."""

import contextlib
import math
import operator
import re
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from tercet.protocol.errors import listed, nearest
from tercet.protocol.wire import JSON_TYPES
from tercet.signatures import encoding, wording
from tercet.signatures.encoding import read_exactly
from tercet.signatures.faults import (
    MAX_FAULTS,
    UNREADABLE,
    UNWRITABLE,
    Fault,
    Path,
    unknown_key,
    unreadable,
)
from tercet.signatures.hints import is_record
from tercet.signatures.shapes import ANYTHING, Shape
from tercet.signatures.type_schema import LIMITS

_MEETS: dict[str, Callable[[Any, Any], Any]] = {
    "ge": operator.ge,
    "gt": operator.gt,
    "le": operator.le,
    "lt": operator.lt,
    "multiple_of": lambda value, step: Decimal(str(value)) % Decimal(str(step)) == 0,
    "min_length": lambda value, limit: len(value) >= limit,
    "max_length": lambda value, limit: len(value) <= limit,
    "pattern": lambda value, pattern: re.search(pattern, value),
}


def kind_of(value: Any) -> str | None:
    """A value's JSON type, or None if it has none."""
    if type(value) in (float, Decimal):
        return "number" if math.isfinite(value) else None
    return JSON_TYPES.get(type(value))


class Repair:
    """One walk of a value beside its shape. `fit` returns the mended value and fills `faults`."""

    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self.changes = 0
        # Remember each choice among a union's members, or a recursive union takes exponential time.
        self._chosen: dict[tuple[int, Shape], tuple[Any, Any, list[Fault], int]] = {}

    def fit(self, value: Any, shape: Shape, path: Path) -> Any:
        return self.fit_plain(value, shape, path)

    def convert(self, value: Any, shape: Shape) -> Any:
        """The same value in a JSON type that the shape takes, if there is one."""
        is_whole = kind_of(value) == "number" and value == int(value)
        return int(value) if is_whole and "integer" in shape.kinds else value

    def got(self, value: Any) -> str:
        raise NotImplementedError

    def stray(self, key: str, record: dict[str, Any], shape: Shape, path: Path) -> bool:
        """Deal with a key that the record does not declare, and say whether it stays."""
        raise NotImplementedError

    def step(self, key: str) -> str:
        """How a mapping's key appears in a path."""
        return key

    def refuse(self, value: Any, shape: Shape, path: Path) -> Any:
        self.faults.append((path, f"expected {wording.expected(shape)}, got {self.got(value)}"))
        return value

    def fit_plain(self, value: Any, shape: Shape, path: Path, *, declared: bool = False) -> Any:
        if (kind := kind_of(value)) not in shape.kinds:
            mended = self.convert(value, shape)
            if (kind := kind_of(mended)) not in shape.kinds:
                return self.refuse(value, shape, path)
            value = mended
            self.changes += 1
        if shape.options:
            return self.choose(value, shape, path, declared)
        if not _within_limits(value, str(kind), shape):
            self.refuse(value, shape, path)
        if kind == "array":
            return self.array(value, shape, path)
        return self.object(value, shape, path) if kind == "object" else value

    def array(self, values: list[Any], shape: Shape, path: Path) -> list[Any]:
        fitted, prefix = [], shape.prefix
        for index, value in enumerate(values):
            member = prefix[index] if index < len(prefix) else shape.items
            fitted.append(self.fit(value, member, (*path, index)))
            if len(self.faults) > MAX_FAULTS:
                return values
        return fitted

    def object(self, record: dict[str, Any], shape: Shape, path: Path) -> dict[str, Any]:
        fitted = {}
        for key, value in record.items():
            if member := shape.properties.get(key):
                if key in shape.required or not self.means_absent(value, member):
                    fitted[key] = self.fit(value, member, (*path, key))
                else:
                    self.changes += 1
            elif shape.others:
                where = (*path, self.step(key))
                if shape.keys is not ANYTHING and not _within_limits(key, "string", shape.keys):
                    self.faults.append((where, f"expected a key: {wording.expected(shape.keys)}"))
                fitted[key] = self.fit(value, shape.others, where)
            elif self.stray(key, record, shape, path):
                fitted[key] = value
            if len(self.faults) > MAX_FAULTS:
                return record
        for key in shape.required:
            if key not in record:
                wanted = wording.expected(shape.properties.get(key, ANYTHING))
                self.faults.append(((*path, key), f"missing, expected {wanted}"))
        return fitted

    def means_absent(self, value: Any, shape: Shape) -> bool:
        return False

    def choose(self, value: Any, shape: Shape, path: Path, declared: bool) -> Any:
        """Fit a union's nearest member: the one with the fewest faults, then the fewest changes."""
        kind = kind_of(value)
        options = [
            option
            for option in shape.options
            if kind in option.kinds or (kind == "number" and "integer" in option.kinds)
        ]
        if kind == "object" and len(options) > 1:
            # An instance of a class must not pass as a mapping, or all its fields would leave.
            records = [option for option in options if option.properties]
            options = self.by_tag(value, records if declared and records else options, path)
        if len(options) <= 1:
            return self.fit_plain(value, options[0], path) if options else value
        if kind not in ("array", "object"):
            fitted, faults, changes = self.best(value, options, path)
            if faults:
                return self.refuse(value, shape, path)
        else:
            if (id(value), shape) not in self._chosen:
                self._chosen[id(value), shape] = (value, *self.best(value, options, path))
            _, fitted, faults, changes = self._chosen[id(value), shape]
        self.faults += faults
        self.changes += changes
        return fitted

    def by_tag(self, record: dict[str, Any], options: list[Shape], path: Path) -> list[Shape]:
        tagged = [o for o in options if all(record.get(k, v) == v for k, v in o.tags.items())]
        common = [key for key in options[0].tags if all(key in o.tags for o in options)]
        if tagged or not common or common[0] not in record:
            return tagged or options
        key = common[0]
        wanted = wording.one_of([option.tags[key] for option in options])
        self.faults.append(((*path, key), f"expected {wanted}, got {self.got(record[key])}"))
        return []

    def best(self, value: Any, options: list[Shape], path: Path) -> tuple[Any, list[Fault], int]:
        before, trials = (self.faults, self.changes), []
        for option in options:
            self.faults, self.changes = [], 0
            trials.append((self.fit_plain(value, option, path), self.faults, self.changes))
            if not (self.faults or self.changes):
                break
        self.faults, self.changes = before
        return min(trials, key=lambda trial: (len(trial[1]), trial[2]))


def _within_limits(value: Any, kind: str, shape: Shape) -> bool:
    if type(value) is Decimal:
        value = float(value)
    if kind == "integer" and "number" in shape.kinds and abs(value) > sys.float_info.max:
        return shape is ANYTHING
    if shape.choices is not None:
        return any(value == c and (type(value) is bool) == (type(c) is bool) for c in shape.choices)
    try:
        if kind == "string" and shape.format:
            msgspec.convert(value, shape.format)
        return not shape.limits or all(
            _MEETS[name](value, shape.limits[keyword])
            for name, keyword in LIMITS.get(kind, {}).items()
            if keyword in shape.limits
        )
    except UNREADABLE:
        return False


class ArgumentRepair(Repair):
    """Values come as `read_exactly` gives them, or as `Raw` bytes that are read only if need be."""

    def fit(self, value: Any, shape: Shape, path: Path) -> Any:
        if type(value) is msgspec.Raw:
            with contextlib.suppress(*UNREADABLE):
                shape.check(value)
                return value
            try:
                value = read_exactly(value)
            except UNREADABLE as error:
                self.faults.append((path, unreadable(error)))
                return value
        return self.fit_plain(value, shape, path)

    def convert(self, value: Any, shape: Shape) -> Any:
        if type(value) is str:
            with contextlib.suppress(*UNREADABLE):
                value = read_exactly(value)
        return value if kind_of(value) in shape.kinds else super().convert(value, shape)

    def means_absent(self, value: Any, shape: Shape) -> bool:
        if type(value) is msgspec.Raw and len(value) <= len('"null"'):
            value = {b"null": None, b'"null"': "null"}.get(bytes(value), value)
        is_null = value is None or (value == "null" and "string" not in shape.kinds)
        return is_null and "null" not in shape.kinds

    def got(self, value: Any) -> str:
        return wording.sample(value)

    def stray(self, key: str, record: dict[str, Any], shape: Shape, path: Path) -> bool:
        self.faults.append(((*path, key), unknown_key(key, list(shape.properties))))
        return True


class ResultRepair(Repair):
    """Takes any Python object a level at a time, so an undeclared field is never encoded."""

    def __init__(self) -> None:
        super().__init__()
        self._opened: dict[int, tuple[Any, Any]] = {}

    def fit(self, value: Any, shape: Shape, path: Path) -> Any:
        if type(value) is str and not (value.isascii() or _is_writable(value)):
            self.faults.append((path, "expected valid Unicode, got a lone surrogate"))
            return value
        if type(value) in JSON_TYPES and type(value) is not dict:
            return self.fit_plain(value, shape, path)
        if id(value) not in self._opened:  # once, since `_chosen` goes by identity
            self._opened[id(value)] = value, _open(value)
        opened = self._opened[id(value)][1]
        if type(value) is Decimal and "string" not in shape.kinds:
            return self.refuse(value, shape, path)  # so that the error says Decimal, not string
        return self.fit_plain(opened, shape, path, declared=is_record(type(value)))

    def convert(self, value: Any, shape: Shape) -> Any:
        if type(value) is float and not math.isfinite(value):
            return None
        if type(value) is int and shape.is_decimal:  # such as the sum of no decimals
            return str(value)
        return super().convert(value, shape)

    def got(self, value: Any) -> str:
        if type(value) is not Decimal and (kind := kind_of(value)):
            return wording.KINDS[kind]
        if isinstance(value, dict):
            return "a mapping whose keys are not all strings or numbers"
        cls = type(value)
        return "NaN or infinity" if cls is float else f"an instance of {cls.__name__}"

    def refuse(self, value: Any, shape: Shape, path: Path) -> Any:
        problem = f"expected {wording.expected(shape)}, got {self.got(value)}"
        if hasattr(value, "__pydantic_serializer__"):
            problem = f"this {type(value).__name__} holds a value with no JSON form"
        elif JSON_TYPES.get(type(value)) in shape.kinds and kind_of(value):
            problem += " that does not fit"
        self.faults.append((path, problem))
        return value

    def step(self, key: str) -> str:
        return "*"  # keys may be private data, so errors do not show them

    def stray(self, key: str, record: dict[str, Any], shape: Shape, path: Path) -> bool:
        # An extra key is dropped. One that seems to replace a declared key is a mistake.
        self.changes += 1
        absent = [name for name in shape.properties if name not in record]
        if absent and len(absent) == len(shape.properties):
            fault = (path, f"expected the keys {listed(absent)}, got only others")
        elif absent and (meant := nearest(key, absent, cutoff=0.85)):
            fault = ((*path, meant), "missing, but a key with a similar name is there")
        else:
            return False
        if fault not in self.faults:
            self.faults.append(fault)
        return False


class _Unkeyed(dict[Any, Any]):
    """A mapping with a key that JSON cannot hold."""


def _is_writable(value: Any) -> bool:
    try:
        encoding.encode(value)
    except UNWRITABLE:
        return False
    return True


def _open(value: Any) -> Any:
    """The top level of a value in JSON's types. One that has no such form is returned as it is."""
    try:
        if isinstance(value, dict):
            return dict(zip(encoding.plain(dict.fromkeys(value)), value.values(), strict=True))
        if isinstance(value, list | tuple | set | frozenset):
            return list(value)
        if is_record(type(value)):
            return _fields(value)
        if isinstance(value, float):
            return float(value)
        return encoding.plain(value) if _is_writable(value) else _open(encoding.simplify(value))
    except UNWRITABLE:
        return _Unkeyed() if isinstance(value, dict) else value


def _fields(record: Any) -> Any:
    config = getattr(record, "__struct_config__", None)
    if config:
        names, keys = record.__struct_fields__, record.__struct_encode_fields__
    elif hasattr(record, "__attrs_attrs__"):
        names = keys = [field.name for field in record.__attrs_attrs__]
    else:
        import dataclasses

        names = keys = [field.name for field in dataclasses.fields(record)]
    fields = {config.tag_field: config.tag} if config and config.tag_field else {}
    for name, key in zip(names, keys, strict=True):
        if (value := getattr(record, name, msgspec.UNSET)) is not msgspec.UNSET:
            fields[key] = value
    return list(fields.values()) if config and config.array_like else fields
