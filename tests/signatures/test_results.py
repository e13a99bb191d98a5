import math
import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any, TypedDict
from uuid import UUID

import msgspec
import numpy as np
import pandas as pd
import pydantic
import pytest

from tercet.protocol.errors import DefinitionError
from tercet.signatures.faults import ResultError
from tests.signatures.records import (
    PLACES,
    Cat,
    Circle,
    Dog,
    Event,
    Page,
    PlaceData,
    PlaceDict,
    PlaceModel,
    PlaceStruct,
    Point,
    Square,
    Tree,
    TreeModel,
)
from tests.signatures.support import codec, mismatch, sent, validate

OSLO = {"city": "Oslo", "floor": 1}


@dataclass
class SecretData(PlaceData):
    password_hash: Any = "hunter2"


class SecretStruct(PlaceStruct):
    password_hash: str = "hunter2"


class SecretModel(PlaceModel):
    password_hash: str = "hunter2"


SECRETS = [
    (PlaceData, SecretData(**OSLO)),
    (PlaceData, SecretData(**OSLO, password_hash=threading.Lock())),
    (PlaceData, SecretModel(**OSLO)),
    (PlaceStruct, SecretStruct(**OSLO)),
    (PlaceModel, SecretModel(**OSLO)),
    (PlaceModel, SecretData(**OSLO)),
    (PlaceModel, {**OSLO, "password_hash": "hunter2"}),
    (PlaceDict, {**OSLO, "password_hash": "hunter2"}),
]


@pytest.mark.parametrize(("declared", "value"), SECRETS)
def test_only_declared_fields_leave_at_any_depth(declared, value):
    assert sent(declared, value) == OSLO
    assert sent(dict[str, list[declared | None]], {"a": [value]}) == {"a": [OSLO]}
    assert sent(Page[declared], Page([value])) == {"items": [OSLO], "next": None}
    assert sent(Cat | declared | str, value) == OSLO


@pytest.mark.parametrize(("declared", "value"), [SECRETS[0], SECRETS[3], SECRETS[4]])
def test_a_subclass_does_not_pass_as_a_mapping_beside_its_parent(declared, value):
    assert sent(dict[str, Any] | declared, value) == OSLO
    assert sent(dict[str, Any] | declared, {**OSLO, "more": 1}) == {**OSLO, "more": 1}


@pytest.mark.parametrize("place", PLACES)
def test_json_is_compact_and_records_are_open_objects(place):
    assert codec(list[place]).encode([place(**OSLO)]) == b'[{"city":"Oslo","floor":1}]'
    assert codec(place).schema["type"] == "object"
    assert "additionalProperties" not in codec(place).schema


class Loose(TypedDict, total=False):
    name: str
    colour: str


class Reading(pydantic.BaseModel):
    value: float


@pytest.mark.parametrize(
    ("declared", "value", "told"),
    [
        (int, "hunter2", "result: expected an integer, got a string"),
        (int, True, "result: expected an integer, got a boolean"),
        (int, None, "result: expected an integer, got null"),
        (float, math.nan, "result: expected a number, got NaN or infinity"),
        (list[float], [1, math.inf], "result[1]: expected a number, got NaN or infinity"),
        (float, np.float64("nan"), "result: expected a number, got NaN or infinity"),
        (Reading, Reading(value=math.nan), "result.value: expected a number, got null"),
        (
            Decimal,
            Decimal("NaN"),
            'result: expected a decimal like "12.50", got a string that does not fit',
        ),
        (PlaceData, PlaceData("a", "hunter2"), "result.floor: expected an integer, got a string"),
        (
            PlaceModel,
            PlaceModel.model_construct(city=5),
            "result.city: expected a string, got an integer",
        ),
        (PlaceData, {"floor": 1, "hunter2": 1}, "result.city: missing, expected a string"),
        (Loose, {"hunter2": 1}, "result: expected the keys name, colour, got only others"),
        (
            Loose,
            {"name": "a", "color": "b"},
            "result.colour: missing, but a key with a similar name is there",
        ),
        (dict[str, int], {"hunter2": "x"}, "result.*: expected an integer, got a string"),
        (Any, [threading.Event()], "result[0]: expected a JSON value, got an instance of Event"),
        (Loose, object(), "result: expected an object, got an instance of object"),
        (PlaceModel, object(), "result: expected an object, got an instance of object"),
        (list[str], ["\ud800"], "result[0]: expected valid Unicode, got a lone surrogate"),
        (
            PlaceModel,
            PlaceModel.model_construct(city="\ud800"),
            "result: this PlaceModel holds a value with no JSON form",
        ),
        (
            date,
            datetime(2025, 1, 1),
            'result: expected a date like "2025-01-31", got a string that does not fit',
        ),
        (UUID, "0" * 32, "result: expected a UUID with hyphens, got a string that does not fit"),
        (
            Annotated[int, pydantic.Field(ge=0)],
            -1,
            "result: expected an integer (at least 0), got an integer that does not fit",
        ),
    ],
)
def test_a_wrong_result_is_refused_without_repeating_it(declared, value, told):
    assert mismatch(declared, value) == told


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    assert "contains itself" in mismatch(Any, loop)


def test_nan_becomes_null_where_null_is_allowed():
    assert sent(list[float | None], [math.nan, 1.5]) == [None, 1.5]


@dataclass
class Visit:
    at: datetime
    note: str = None


class VisitModel(pydantic.BaseModel):
    at: datetime
    note: str = None


@pytest.mark.parametrize("visit", [Visit, VisitModel])
def test_the_schema_promises_only_what_every_value_meets(visit):
    assert codec(visit).schema["properties"] == {
        "at": {"type": "string"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
    }
    assert sent(visit, visit(at=datetime(2025, 1, 1))) == {
        "at": "2025-01-01T00:00:00",
        "note": None,
    }


@pytest.mark.parametrize(
    "aware", [Annotated[datetime, msgspec.Meta(tz=True)], pydantic.AwareDatetime]
)
def test_a_datetime_that_must_have_an_offset_keeps_its_format(aware):
    assert codec(aware).schema == {"type": "string", "format": "date-time"}
    assert sent(aware, datetime(2025, 1, 1, tzinfo=UTC)) == "2025-01-01T00:00:00Z"
    assert "expected a date and time" in mismatch(aware, datetime(2025, 1, 1))


@pytest.mark.parametrize("tree", [Tree, TreeModel])
def test_a_recursive_record_is_still_an_object_at_the_root(tree):
    schema = codec(tree).schema
    assert (schema["type"], list(schema["$defs"])) == ("object", [tree.__name__])


def test_a_models_own_serialisers_decide_its_json():
    class Lease(pydantic.BaseModel):
        start: datetime
        length: timedelta
        url: pydantic.HttpUrl

        @pydantic.field_serializer("start")
        def year(self, start):
            return start.year

    lease = Lease(start=datetime(2025, 1, 1), length=timedelta(365), url="https://example.com/")
    assert sent(Lease, lease) == {"start": 2025, "length": "P1Y", "url": "https://example.com/"}
    validate(codec(Lease).schema, sent(Lease, lease))
    assert codec(Lease).schema["properties"]["url"]["type"] == "string"


TABLE = pd.DataFrame({"city": ["a", "a"], "n": [1.5, None]})


@pytest.mark.parametrize(
    ("declared", "value", "expected"),
    [
        (int, np.int64(3), 3),
        (int, 3.0, 3),
        (float, np.float32(0.1), 0.1),
        (bool, np.bool_(True), True),
        (np.float64, np.float64(1.5), 1.5),
        (list[list[int]], np.eye(2, dtype=int), [[1, 0], [0, 1]]),
        (np.typing.NDArray[np.float64], np.array([0.5]), [0.5]),
        (datetime, np.datetime64("2025-01-01T00:00:00", "ns"), "2025-01-01T00:00:00"),
        (datetime, pd.Timestamp("2025-01-01"), "2025-01-01T00:00:00"),
        (Any, [pd.NaT, pd.NA, pd.Timedelta(seconds=1)], [None, None, "PT1S"]),
        (pd.DataFrame, TABLE, [{"city": "a", "n": 1.5}, {"city": "a", "n": None}]),
        (Any, TABLE.groupby("city").sum(), [{"city": "a", "n": 1.5}]),
        (dict[str, int], TABLE.city.value_counts(), {"a": 2}),
        (list[float | None], TABLE.n, [1.5, None]),
        (dict[int, str], {np.int64(1): np.str_("a")}, {"1": "a"}),
        (PlaceData, PlaceData("a", np.int8(1)), {"city": "a", "floor": 1}),
        (PlaceModel, PlaceModel.model_construct(city="a", floor=np.int8(1)), {**OSLO, "city": "a"}),
        (Any, {"p": PurePosixPath("/a"), "m": PlaceModel(**OSLO)}, {"p": "/a", "m": OSLO}),
    ],
)
def test_values_from_other_libraries_encode(declared, value, expected):
    assert sent(declared, value) == expected


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        *((place, place(**OSLO)) for place in PLACES),
        (list[Cat | Dog], [Cat("cat", 9), Dog("dog", True)]),
        (Circle | Square, Circle(1.0)),
        (dict[int, set[Decimal]], {1: {Decimal("1.10")}}),
        (tuple[Point, bytes, PurePosixPath], (Point(1), b"\xff", PurePosixPath("a"))),
        (Event, Event(at=datetime(2025, 1, 1), shortCode="zz")),
    ],
)
def test_a_stored_value_comes_back_as_it_went(declared, value):
    assert codec(declared).decode(codec(declared).store(value)) == value


def test_a_stored_model_keeps_its_fields_or_is_refused():
    class Login(pydantic.BaseModel, extra="forbid"):
        user: str = pydantic.Field("", serialization_alias="name")
        password: pydantic.SecretStr | None = None

        @pydantic.computed_field
        def initial(self) -> str:
            return self.user[:1]

    assert codec(Login).decode(codec(Login).store(Login(user="ab"))) == Login(user="ab")
    with pytest.raises(ResultError, match="would not come back unchanged"):
        codec(Login).store(Login(password="hunter2"))


def test_a_type_with_no_json_form_is_refused_at_registration():
    with pytest.raises(DefinitionError, match='Tool "t": the result is Event'):
        codec(threading.Event)


def test_a_hand_written_schema_is_enforced_without_repeating_the_value():
    schema = {"type": "object", "properties": {"mail": {"type": "string", "format": "email"}}}
    assert codec(Any, schema=schema).schema == schema
    assert codec(Any, schema=schema).encode({"mail": "a@example.com", "n": 1}).endswith(b":1}")
    assert mismatch(Any, {"mail": 1}, schema=schema).startswith("result.mail: expected a string")
    told = mismatch(Any, {"mail": "hunter2"}, schema=schema)
    assert told == "result: a string breaks the rule at #/properties/mail/format"


def test_ready_made_json_cannot_break_the_line_that_carries_it():
    assert codec(Any).encode({"a": msgspec.Raw(b'{\r\n"b": 1.10\n}')}) == b'{"a":{"b":1.10}}'


def test_the_sum_of_no_decimals_is_a_decimal():
    assert sent(Decimal | None, sum([])) == "0"


@pytest.mark.parametrize(
    ("declared", "value", "written"),
    [(int, "3", b"3"), (int, "3.00", b"3"), (float, "1.5", b"1.5"), (float | None, "0.10", b"0.1")],
)
def test_a_decimal_is_sent_as_the_number_that_was_declared(declared, value, written):
    assert codec(list[declared]).encode([Decimal(value)]) == b"[%b]" % written


@pytest.mark.parametrize(("declared", "value"), [(int, "1.5"), (float, "0.12345678901234567891")])
def test_a_decimal_that_would_lose_digits_is_refused(declared, value):
    assert "would lose digits. Round it, or declare Decimal" in mismatch(declared, Decimal(value))


@pytest.mark.parametrize("declared", [Any, pd.DataFrame, list[dict], list[PlaceModel]])
@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame([["a", "b"]], columns=["city", "city"]),
        pd.DataFrame({"city": ["a"]}).set_index("city", drop=False),
    ],
)
def test_a_tables_repeated_column_is_named(declared, table):
    assert 'has two columns named "city". Rename or drop one.' in mismatch(declared, table)


def test_a_table_with_columns_on_two_levels_names_the_fix():
    assert "Give each column one name" in mismatch(Any, TABLE.groupby("city").agg(["min", "max"]))


@pytest.mark.parametrize("place", PLACES)
def test_a_generator_is_read_once_so_a_fault_cannot_empty_it(place):
    assert sent(list[place], (place(**OSLO) for _ in range(2))) == [OSLO, OSLO]
    assert sent(list[Cat] | list[place], (OSLO for _ in range(2))) == [OSLO, OSLO]
    assert "result[0].city" in mismatch(list[place], iter([{"city": None}, OSLO]))


def test_a_database_row_is_a_mapping_unless_a_column_would_be_lost():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        assert sent(list[dict], db.execute("select 1 a, 2 b").fetchall()) == [{"a": 1, "b": 2}]
        twice = db.execute("select 1 a, 2 a").fetchone()
        assert 'two columns named "a"' in mismatch(dict, twice)
        assert sent(tuple[int, int], twice) == [1, 2]
        assert sent(list[PlaceModel], db.execute("select 'Oslo' city, 1 floor")) == [OSLO]
