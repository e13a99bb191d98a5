"""Schemas and behaviour agree, judged by a validator that Tercet does not use."""

import contextlib
import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from msgspec import Meta

from tercet.signatures.faults import ArgumentError, ResultError
from tests.signatures.records import (
    PLACES,
    Cat,
    Circle,
    Dog,
    Event,
    Level,
    Page,
    PlaceData,
    Point,
    Priority,
    Square,
)
from tests.signatures.support import codec, on_pydantic, send, taking, validate

TYPES = [
    *PLACES,
    int | str | None,
    list[float],
    Annotated[list[Annotated[int, Meta(gt=0, multiple_of=3)]], Meta(max_length=2)],
    tuple[bool, Literal["a", 1]],
    frozenset[Level],
    dict[Priority, date | None],
    dict[int, PurePosixPath],
    tuple[UUID, datetime, Decimal],
    Point,
    Page[PlaceData],
    list[Cat | Dog],
    Circle | Square,
    Event,
    dict[str, Any],
]
each_type = pytest.mark.parametrize("annotation", TYPES, ids=str)
quick = settings(max_examples=20, deadline=None, suppress_health_check=list(HealthCheck))

WORDS = st.sampled_from(["city", "floor", "kind", "cat", "items", "low", "1", "[1]", "null", "at"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 12) | st.floats(-3, 3) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=5,
)


def allowed_by(schema):
    # The generator knows only draft 7's spelling of a tuple, and lets `$` match before a newline.
    def older(node):
        if not isinstance(node, dict | list):
            return node
        if isinstance(node, list):
            return [older(member) for member in node]
        node = {key: older(member) for key, member in node.items()}
        if "prefixItems" in node:
            node["items"] = node.pop("prefixItems")
        if "pattern" in node:
            node["pattern"] = node["pattern"].removesuffix("$") + r"\Z"
        return node

    return from_schema(older(schema), custom_formats={"uuid": st.uuids().map(str)})


@each_type
def test_what_a_schema_allows_is_accepted_and_meets_the_output_schema_on_both_codecs(annotation):
    twins = [(taking(twin), codec(twin)) for twin in (annotation, on_pydantic(annotation))]

    @quick
    @given(allowed_by(twins[0][0].schema) | allowed_by(twins[1][0].schema))
    def holds(allowed):
        values = [send(decoder, **allowed)["x"] for decoder, _ in twins]
        assert values[0] == values[1]
        for (_, result), value in zip(twins, values, strict=True):
            validate(result.schema, json.loads(result.encode(value)))

    holds()


@each_type
def test_whatever_msgspec_takes_pydantic_takes_as_the_same_value(annotation):
    decoders = taking(annotation), taking(on_pydantic(annotation))

    def verdict(decoder, value):
        try:
            return send(decoder, x=value)
        except ArgumentError:
            return "refused"

    @quick
    @given(JSON)
    def holds(value):
        assert verdict(decoders[0], value) in ("refused", verdict(decoders[1], value))

    holds()


@each_type
def test_whatever_a_function_returns_is_refused_or_meets_the_schema(annotation):
    @quick
    @given(JSON | st.floats() | st.datetimes() | st.builds(PlaceData, JSON, JSON))
    def holds(value):
        for result in codec(annotation), codec(on_pydantic(annotation)):
            with contextlib.suppress(ResultError):
                validate(result.schema, json.loads(result.encode(value)))

    holds()


@given(JSON, st.integers(0, 40), st.binary(max_size=3))
def test_damaged_bytes_are_decoded_or_refused_and_raise_nothing_else(value, place, damage):
    raw = json.dumps({"x": value}).encode()
    with contextlib.suppress(ArgumentError):
        decoded = taking(list[Cat | Dog] | dict[str, Any]).decode(
            raw[:place] + damage + raw[place:]
        )
        assert isinstance(decoded["x"], list | dict)
