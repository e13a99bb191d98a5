"""Enforces a JSON Schema that the author wrote."""

import contextlib
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

import jsonschema_rs
import msgspec

from tercet.protocol.errors import DefinitionError
from tercet.protocol.wire import JSON_TYPES
from tercet.signatures import wording
from tercet.signatures.encoding import read_exactly, write_exactly
from tercet.signatures.faults import (
    MAX_FAULTS,
    UNREADABLE,
    ArgumentError,
    Fault,
    ResultError,
    spell,
    unreadable,
)
from tercet.signatures.repair import ArgumentRepair
from tercet.signatures.result_repair import ResultRepair
from tercet.signatures.shapes import Shapes
from tercet.signatures.type_schema import Schema

_VALUE = "the value"


class _Fraction(Exception):
    pass


def _stop(number: str) -> None:
    raise _Fraction


_read_without_fractions = msgspec.json.Decoder(dict, float_hook=_stop).decode
_read_object = msgspec.json.Decoder(dict, float_hook=Decimal).decode


def _never_fetch(uri: str) -> Any:
    raise LookupError("references are never fetched; put the definition under $defs")


class Handwritten:
    """jsonschema-rs decides what is valid. The shape guides repair and words common faults."""

    def __init__(self, schema: Schema, *, what: str) -> None:
        try:
            self._validator = jsonschema_rs.validator_for(
                schema, validate_formats=True, retriever=_never_fetch, mask=_VALUE
            )
        except (ValueError, TypeError, jsonschema_rs.ReferencingError) as error:
            place = spell(tuple(getattr(error, "instance_path", ())))
            cause = str(getattr(error, "message", error)).rstrip(".")
            raise DefinitionError(
                f"{what} is not valid JSON Schema{place and f' at {place}'}: {cause}."
            ) from None
        self.shape = Shapes(schema, generated=False).of(schema)

    def read(self, raw: bytes | msgspec.Raw, keep: Callable[[Any], dict[str, Any]]) -> Any:
        """The part of a JSON object that `keep` selects, valid and repaired if need be."""
        try:
            value = keep(msgspec.json.decode(raw, type=dict))
            if self._validator.is_valid(value):
                return value
            return self._repaired(keep(read_exactly(raw)))[1]
        except UNREADABLE as error:
            raise ArgumentError(unreadable(error)) from None

    def read_exactly(self, raw: bytes | msgspec.Raw) -> Any:
        """As `read`, for a value that is passed on: a fraction is a `Decimal`, with every digit."""
        try:
            # Any fraction goes to repair, which makes 5.0 an integer where one is wanted.
            with contextlib.suppress(_Fraction):
                if self._validator.is_valid(value := _read_without_fractions(raw)):
                    return value
            return self._repaired(_read_object(raw))[0]
        except UNREADABLE as error:
            raise ArgumentError(unreadable(error)) from None

    def _repaired(self, exact: Any) -> tuple[Any, Any]:
        """With exact numbers, and with floats."""
        repair = ArgumentRepair()
        mended = repair.fit(exact, self.shape, ())
        value = msgspec.json.decode(write_exactly(mended))
        if faults := self._faults(value, repair.faults):
            raise ArgumentError(faults)
        return mended, value

    def check(self, data: bytes) -> None:
        """Raise `ResultError` unless the JSON is valid."""
        value = msgspec.json.decode(data)
        if self._validator.is_valid(value):
            return
        repair = ResultRepair()
        repair.fit(value, self.shape, ())
        raise ResultError(repair.faults or list(self._broken_rules(value)))

    def _broken_rules(self, value: Any) -> Iterator[Fault]:
        # The validator's own paths and messages may quote the result's keys.
        for error in islice(self._validator.iter_errors(value), MAX_FAULTS + 1):
            got = wording.KINDS[JSON_TYPES[type(error.instance)]]
            yield (), f"{got} breaks the rule at {'/'.join(map(str, ['#', *error.schema_path]))}"

    def _faults(self, value: Any, known: list[Fault]) -> list[Fault]:
        errors = list(islice(self._validator.iter_errors(value), MAX_FAULTS + 1))
        if not errors:
            return []
        covered = {path[:end] for path, _ in known for end in range(len(path) + 1)}
        return known + [
            (path, error.message[:300].replace(_VALUE, wording.sample(error.instance), 1))
            for error in errors
            if (path := tuple(error.instance_path)) not in covered
        ]
