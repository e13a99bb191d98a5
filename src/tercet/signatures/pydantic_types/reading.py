"""Reads an argument as Pydantic would, but refuses unknown keys and conversions that lose data."""

import functools
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

import msgspec
from pydantic_core import PydanticOmit, ValidationError, core_schema

from tercet.signatures.encoding import read_exactly, write_exactly
from tercet.signatures.faults import UNREADABLE, ArgumentError, Path, unreadable
from tercet.signatures.pydantic_types import notes
from tercet.signatures.pydantic_types.errors import (
    PASSED,
    UNKNOWN_KEY,
    Error,
    Nested,
    argument_faults,
    errors_of,
    meant,
)
from tercet.signatures.pydantic_types.rewrite import (
    FIELD_LISTS,
    RECORDS,
    Node,
    Rewrite,
    alias_paths,
    fields_in,
    under_validators,
)
from tercet.signatures.repair import PartialRepair, loses_digits
from tercet.signatures.shapes import Shape

_OUR_CHECKS = (*UNKNOWN_KEY, "lossy", "within_limits")
_NUMBERS = ("int", "float", "decimal", "timedelta", "enum", "literal")
_TOO_MANY_TO_LIST = 10_000


class ArgumentReader:
    def __init__(self, schema: Node) -> None:
        self._schema = schema
        self._validate = _Plain(schema).validator.validate_json

    def read(self, data: bytes | msgspec.Raw) -> Any:
        """For JSON that is known to fit the published schema."""
        return self._validate(bytes(data))

    def decode(self, data: bytes, shape: Shape) -> Any:
        """For any JSON. Only the parts that Pydantic refuses are repaired."""
        try:
            sent = read_exactly(data)
            value, errors = self._attempt(data, sent)
            if errors == []:
                return value
            repair = PartialRepair([()] if errors is None else _refused_paths(errors))
            mended = repair.fit(sent, shape, ())
            if repair.changes:
                value, errors = self._attempt(write_exactly(mended), mended)
        except UNREADABLE as error:
            raise ArgumentError(unreadable(error)) from None
        if errors is None:
            raise ArgumentError(repair.faults or "has too many faults to list.")
        if errors:
            raise ArgumentError(argument_faults(errors, repair.faults))
        return value

    @functools.cached_property
    def _guarded(self) -> Callable[[bytes], Any]:
        return _Guarded(self._schema).validator.validate_json

    def _attempt(self, data: bytes, sent: Any) -> tuple[Any, list[Error] | None]:
        """The value, or else its errors. None stands for more than are worth building."""
        call = _Call(rounded_numbers(data))
        token = _call.set(call)
        try:
            value = self._guarded(data)
            return self._validate(data) if call.has_omitted else value, []
        except ValidationError as error:
            if error.error_count() > _TOO_MANY_TO_LIST:
                return None, None
            errors = errors_of(error)
        finally:
            _call.reset(token)
        # A key is not unknown if one of the author's validators read it, or put it there.
        suspects = {key.casefold() for key in _keys_in(sent) if key not in call.keys_read}

        def counts(error: Error) -> bool:
            return error.type not in UNKNOWN_KEY or str(error.location[-1]).casefold() in suspects

        if any(map(counts, meant(errors))):
            return None, list(filter(counts, errors))
        try:
            return self._validate(data), []
        except ValidationError as error:
            return None, errors_of(error)


def _refused_paths(errors: list[Error]) -> list[Path]:
    # A union's member of another JSON type refuses the whole value, which needs no repair.
    others = (error for error in errors if not error.type.endswith("_type"))
    return [error.path for error in (*meant(errors), *others)]


def rounded_numbers(data: bytes | msgspec.Raw) -> set[float]:
    """The numbers in some JSON that lose digits when they are read as floats."""
    rounded = set()

    def note(text: str) -> None:
        if math.isinf(number := float(text)):
            raise OverflowError
        if loses_digits(Decimal(text)):
            rounded.add(number)

    msgspec.json.Decoder(float_hook=note).decode(data)
    return rounded


def _keys_in(value: Any) -> Iterator[str]:
    pending = [value]
    for part in pending:
        if isinstance(part, dict):
            yield from part
            pending += part.values()
        elif isinstance(part, list):
            pending += part
        elif isinstance(part, str) and "{" in part:  # JSON in a string, which `Json` would read
            yield from re.findall(r'"([^"]*)"\s*:', part)


class _Call:
    """What the guards need to know about the validation that is running."""

    def __init__(self, rounded: set[float]) -> None:
        self.rounded = rounded
        self.keys_read: set[str] = set()
        self.has_omitted = False
        """Whether `_omit` dropped an item, which Pydantic, reading JSON, may keep."""


_call: ContextVar[_Call] = ContextVar("call")


class _Plain(Rewrite):
    def change(self, node: Node, original: Node, config: Node) -> Node:
        if node.get("type") in FIELD_LISTS:
            for name, field in fields_in(node).items():
                # The schema cannot show an `AliasPath`, so it offers the field's own name.
                if (paths := alias_paths(field)) and all(len(path) > 1 for path in paths):
                    field["validation_alias"] = [*paths, [name]]
        is_smart = node.get("type") == "union" and node.get("mode") != "left_to_right"
        if is_smart and "str" in map(_kind_of, node["choices"]):
            # In JSON any text fits `bytes`, and the first member would win. Text stays text.
            node["choices"] = sorted(node["choices"], key=lambda m: _kind_of(m) == "bytes")
        return node["json_schema"] if node.get("type") == "json-or-python" else node


def _kind_of(choice: Node) -> str:
    member = choice[0] if isinstance(choice, tuple) else choice
    return str(member["type"])


class _Guarded(_Plain):
    def change(self, node: Node, original: Node, config: Node) -> Node:
        kind = node.get("type")
        node = super().change(node, original, config)
        extra = node.get("extra_behavior") or config.get("extra_fields_behavior")
        if kind in FIELD_LISTS and extra != "allow":
            node["extra_behavior"] = "forbid"
        if kind in (*RECORDS, "named-tuple"):
            notes.enforce_limits(node)
        if kind in ("function-before", "function-wrap"):
            function = node["function"]["function"]
            if under_validators(original)["type"] in (*RECORDS, *FIELD_LISTS, "definition-ref"):
                function = _watching(function)
            if kind == "function-wrap":
                function = _unforgiving(function)
            node["function"] = node["function"] | {"function": function}
        elif kind == "tagged-union" and callable(node["discriminator"]):
            node["discriminator"] = _watching(node["discriminator"])
        elif node.get("on_error") == "omit":
            node["on_error"] = "raise"
            omit = _unforgiving(_omit)
            node["schema"] = core_schema.no_info_wrap_validator_function(omit, node["schema"])
        elif kind in _NUMBERS and not node.get("strict", config.get("strict")):
            choices = node.get("expected") or [each.value for each in node.get("members", ())]
            if not any(isinstance(choice, bool) for choice in choices):
                return _unless_lossy(node)
        elif kind == "model" and node.get("custom_init"):
            return _checked_before_init(node)
        return node


def _unless_lossy(number: Node) -> Node:
    kind = number["type"]

    def verdict(value: Any) -> str | None:
        if type(value) is float:
            is_lossy = kind in ("int", "decimal") and value in _call.get().rounded
        elif type(value) is int:
            is_lossy = kind == "float" and abs(value) > sys.float_info.max
        else:
            is_lossy = type(value) is bool
        return None if is_lossy else PASSED

    # A validator would pass on a Python value, which a union ranks differently from JSON.
    return core_schema.tagged_union_schema(
        {PASSED: number},
        verdict,
        custom_error_type="lossy",
        custom_error_message="Input should not be a boolean, or a number that would lose digits",
    )


def _unforgiving(validator: Callable[..., Any]) -> Callable[..., Any]:
    """A wrap validator may forgive Pydantic's errors. Forgiving ours would drop a good value."""

    def run(value: Any, handler: Callable[..., Any], *rest: Any) -> Any:
        ours: list[Error] = []

        def validate(*given: Any, **named: Any) -> Any:
            try:
                return handler(*given, **named)
            except ValidationError as error:
                if error.error_count() <= _TOO_MANY_TO_LIST:
                    errors = meant(errors_of(error))
                    ours.extend(errors if all(e.type in _OUR_CHECKS for e in errors) else ())
                raise

        try:
            return validator(value, validate, *rest)
        finally:
            if ours:
                raise Nested(ours)

    return run


def _omit(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        _call.get().has_omitted = True
        raise PydanticOmit from None


class _Watched(dict[str, Any]):
    """Notes the keys that a validator asks for by name."""

    _is_looping = False

    def _note(self, key: Any) -> Any:
        if not self._is_looping and (call := _call.get(None)):
            call.keys_read.add(key)
        return key

    def __iter__(self) -> Iterator[str]:
        self._is_looping = True  # a loop reads every key, misspelt ones too
        return super().__iter__()

    def keys(self) -> Any:
        self._is_looping = True
        return super().keys()

    def __getitem__(self, key: str) -> Any:
        return super().__getitem__(self._note(key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._note(key))

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(self._note(key), default)

    def copy(self) -> "_Watched":
        return _Watched(self.items())


def _watching(validator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value, *rest: validator(_Watched(value) if type(value) is dict else value, *rest)


def _checked_before_init(model: Node) -> Node:
    """A model's own `__init__` runs the class's validator, which has none of our guards."""
    parameters = inspect.signature(model["cls"].__init__).parameters

    def check(value: Any, validate: Callable[[Any], Any]) -> Any:
        _call.get().keys_read.update(parameters)
        try:
            validate(_copied(value))
        except ValidationError as error:
            if ours := [e for e in meant(errors_of(error)) if e.type in _OUR_CHECKS]:
                raise Nested(ours) from None
        return value

    trial = {key: value for key, value in model.items() if key not in ("custom_init", "post_init")}
    checked = core_schema.no_info_wrap_validator_function(check, trial)
    return core_schema.chain_schema([checked, model])


def _copied(value: Any) -> Any:
    """Validators often edit their input in place."""
    if isinstance(value, dict):
        return {key: _copied(member) for key, member in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value
