from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import msgspec
import pydantic
import pytest

from tercet.protocol.errors import DefinitionError
from tercet.signatures.faults import ArgumentError
from tercet.signatures.forms import Form
from tests.signatures.records import PLACES, Level, Page, PlaceData, Priority


@dataclass
class Booking:
    day: Annotated[date, "When?"]
    code: Annotated[str, msgspec.Meta(pattern="^[A-Z]+$", title="Code")]
    price: Decimal = Decimal("1.5")
    level: Level = Level.ONE
    extras: list[Literal["cot", "desk"]] = field(default_factory=list)
    note: str | None = None


def test_a_record_becomes_a_form_in_the_specifications_vocabulary():
    assert Form(Booking).schema == {
        "type": "object",
        "properties": {
            "day": {"type": "string", "format": "date", "description": "When?"},
            "code": {"type": "string", "title": "Code"},
            "price": {"type": "number", "default": 1.5},
            "level": {"type": "string", "enum": ["1", "2"], "default": "1"},
            "extras": {"type": "array", "items": {"type": "string", "enum": ["cot", "desk"]}},
            "note": {"type": "string"},
        },
        "required": ["day", "code"],
    }


def test_an_answer_is_typed_and_held_to_limits_that_the_form_could_not_show():
    answer = {"day": "2025-01-31", "code": "AB", "level": "2"}
    assert Form(Booking).decode(answer) == Booking(date(2025, 1, 31), "AB", level=Level.TWO)
    with pytest.raises(ArgumentError, match=r"^code: expected a string"):
        Form(Booking).decode({**answer, "code": "ab"})


@pytest.mark.parametrize("place", PLACES)
def test_keys_that_were_not_asked_for_are_ignored(place):
    assert Form(place).decode({"city": "a", "admin": True}) == place(city="a")


@pytest.mark.parametrize(
    ("source", "answer", "value"),
    [(str, "a", "a"), (int, 1, 1), (bool, "false", False), (Priority, "low", Priority.LOW)],
)
def test_a_single_value_is_asked_as_one_field(source, answer, value):
    assert Form(source).schema["required"] == ["value"]
    assert Form(source).decode({"value": answer}) == value
    with pytest.raises(ArgumentError, match=r"^value: "):
        Form(source).decode({})


def test_a_record_with_no_fields_asks_only_for_consent():
    class Nothing(pydantic.BaseModel): ...

    assert Form(Nothing).schema == {"type": "object", "properties": {}}


def test_a_raw_schema_is_sent_unchanged_and_enforced():
    choices = [{"const": "a", "title": "A"}, {"const": "b", "title": "B"}]
    schema = {
        "type": "object",
        "properties": {
            "one": {"type": "string", "oneOf": choices},
            "many": {"type": "array", "items": {"anyOf": choices}},
        },
    }
    assert Form(schema).schema == schema
    assert Form(schema).decode({"one": "a", "many": ["b"], "x": 1}) == {"one": "a", "many": ["b"]}
    with pytest.raises(ArgumentError, match=r"^one: "):
        Form(schema).decode({"one": "c"})


@pytest.mark.parametrize(
    "source",
    [
        Page[PlaceData],
        list[str],
        dict[str, str],
        {"type": "string"},
        {"type": "object", "properties": {"a": {"type": "object"}}},
    ],
)
def test_what_a_form_cannot_show_is_refused(source):
    with pytest.raises(DefinitionError, match=r"^The form"):
        Form(source)
