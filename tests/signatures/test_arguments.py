import enum
import gc
import json
import re
import subprocess
import sys
from collections import deque
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from time import process_time
from typing import Annotated, Any, Literal, NewType, TypedDict
from uuid import UUID

import msgspec
import pydantic
import pytest
from msgspec import Meta
from pydantic import Field
from typing_extensions import TypeAliasType

from tercet.protocol.errors import DefinitionError
from tercet.signatures.faults import ArgumentError
from tercet.signatures.function import Parameter
from tercet.signatures.markers import Header
from tests.signatures.records import (
    PLACES,
    Cat,
    Circle,
    Dog,
    Event,
    Level,
    Page,
    PlaceData,
    PlaceDict,
    PlaceModel,
    PlaceStruct,
    Point,
    Priority,
    Square,
    Tree,
    TreeModel,
)
from tests.signatures.support import (
    Context,
    arguments,
    mismatch,
    on_pydantic,
    refusal,
    send,
    taking,
)

ID = "12345678-1234-5678-1234-567812345678"
Nested = TypeAliasType("Nested", "int | list[Nested]")


class Ratio(enum.Enum):
    HALF = 0.5


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Person(TypedDict):
    name: str


class Lodger(TypedDict):
    place: PlaceModel


@dataclass
class Seeded:
    seed: InitVar[int]
    double: int = field(init=False, default=0)

    def __post_init__(self, seed):
        self.double = 2 * seed


@pytest.fixture(params=[lambda annotation: annotation, on_pydantic], ids=["msgspec", "pydantic"])
def take(request):
    return lambda annotation: taking(request.param(annotation))


@pytest.mark.parametrize(
    ("annotation", "given", "delivered"),
    [
        (Priority, "high", Priority.HIGH),
        (Level, 2, Level.TWO),
        (Ratio, 0.5, Ratio.HALF),
        (Access, 3, Access.READ | Access.WRITE),
        (Literal["a", 1, None], 1, 1),
        (date, "2025-01-31", date(2025, 1, 31)),
        (datetime, "2025-01-31T09:30:00Z", datetime(2025, 1, 31, 9, 30, tzinfo=UTC)),
        (datetime, "2025-01-31T09:30:00", datetime(2025, 1, 31, 9, 30)),
        (time, "09:30:00", time(9, 30)),
        (timedelta, "PT90S", timedelta(seconds=90)),
        (UUID, ID, UUID(ID)),
        (Path, "a/b", Path("a/b")),
        (list[Path] | None, ["a"], [Path("a")]),
        (Decimal, "1.10", Decimal("1.10")),
        (Decimal, 0.1, Decimal("0.1")),
        (float, 1, 1.0),
        (tuple[int, str], [1, "a"], (1, "a")),
        (tuple[int, ...], [1, 2], (1, 2)),
        (set[int], [1, 2], {1, 2}),
        (deque[int], [1], deque([1])),
        (dict[int, bool], {"1": True}, {1: True}),
        (dict[Priority, int], {"low": 1}, {Priority.LOW: 1}),
        (IPv4Address, "127.0.0.1", IPv4Address("127.0.0.1")),
        (NewType("UserId", int), 1, 1),
        (Nested, [1, [2]], [1, [2]]),
        (int | str, "1", "1"),
        (list[int] | list[str], ["1"], ["1"]),
        (Point, [1], Point(1)),
        (Seeded, {"seed": 2}, Seeded(2)),
        (Page[PlaceData], {"items": [{"city": "a"}]}, Page([PlaceData("a")])),
        (Tree, {"name": "a", "children": [{"name": "b"}]}, Tree("a", [Tree("b")])),
        (Cat | Dog, {"kind": "dog", "good": True}, Dog("dog", True)),
        (Circle | Square, {"type": "Circle", "outerRadius": 1}, Circle(1.0)),
        (PlaceDict | Person, {"name": "a"}, {"name": "a"}),
        (PlaceStruct | Cat, {"city": "a"}, PlaceStruct("a")),
        (Lodger, {"place": {"city": "a"}}, {"place": PlaceModel(city="a")}),
        # Repaired
        (list[int], "[1,2]", [1, 2]),
        (list[int], '["1",2.0]', [1, 2]),
        (int, "5", 5),
        (int, 5.0, 5),
        (int, "1e3", 1000),
        (float, "1.5", 1.5),
        (bool, "false", False),
        (Level, "2", Level.TWO),
        (int | None, "null", None),
        (dict[str, int], '{"a":"1"}', {"a": 1}),
        (PlaceData, '{"city":"007","floor":"2"}', PlaceData("007", 2)),
        (PlaceModel, {"city": "a", "floor": None}, PlaceModel(city="a")),
        (Cat | Dog, {"kind": "cat", "lives": "9"}, Cat("cat", 9)),
        # Never altered
        *((str | None, text, text) for text in ("[]", "007", '{"a":1}', "null", "")),
        (list[int] | str, "[1]", "[1]"),
        (Any, "5", "5"),
    ],
)
def test_the_declared_type_is_delivered(take, annotation, given, delivered):
    value = send(take(annotation), x=given)["x"]
    assert (value, type(value)) == (delivered, type(delivered))


@pytest.mark.parametrize(
    ("annotation", "given", "line"),
    [
        (int, "5.5", 'x: expected an integer, got "5.5"'),
        (int, 5.5, "x: expected an integer, got 5.5"),
        (int, True, "x: expected an integer, got true"),
        (int, None, "x: expected an integer, got null"),
        (Level, True, "x: expected one of 1, 2, got true"),
        (bool, 2, "x: expected a boolean, got 2"),
        (str, 5, "x: expected a string, got 5"),
        (Path, 5, "x: expected a string, got 5"),
        (Priority, "urgent", 'x: expected one of "low", "normal", "high", got "urgent"'),
        (date, "31/01/2025", 'x: expected a date like "2025-01-31", got "31/01/2025"'),
        (Decimal, "NaN", 'x: expected a decimal like "12.50", got "NaN"'),
        (list[int], [1, "a"], 'x[1]: expected an integer, got "a"'),
        (int | list[int], {}, "x: expected an integer or an array, got an object"),
        (Annotated[int, Meta(ge=1)], 0, "x: expected an integer (at least 1), got 0"),
        (Annotated[int | None, Meta(ge=1)], 0, "x: expected an integer (at least 1), got 0"),
        (Annotated[int, Field(ge=1)], "0", "x: expected an integer (at least 1), got 0"),
        (Cat | Dog, {"kind": "cow"}, 'x.kind: expected one of "cat", "dog", got "cow"'),
        (
            Cat | Dog,
            {"kind": "cat", "lives": 10},
            "x.lives: expected an integer (at least 1, at most 9), got 10",
        ),
    ],
)
def test_a_bad_value_is_told_with_its_path_what_was_expected_and_what_came(
    take, annotation, given, line
):
    assert refusal(take(annotation), x=given) == line


@pytest.mark.parametrize(
    ("annotation", "given"),
    [
        (int, "007"),
        (float, "NaN"),
        (bool, 1),
        (bool, "yes"),
        (Cat | Dog, {"kind": "dog", "good": 1}),
    ],
)
def test_pydantics_looser_conversions_stay_with_pydantics_types(annotation, given):
    assert "expected" in refusal(taking(annotation), x=given)


def test_a_number_is_repaired_only_if_no_digit_is_lost(take):
    assert take(int).decode(b'{"x":9007199254740993.0}') == {"x": 9007199254740993}
    with pytest.raises(ArgumentError):
        take(int).decode(b'{"x":5.0000000000000000001}')


def test_a_pattern_ends_where_the_string_ends(take):
    decoder = take(list[Annotated[str, Meta(pattern=r"^[A-Z$]{2}\$?$")]])
    assert send(decoder, x=["CA", "C$$"]) == {"x": ["CA", "C$$"]}
    assert refusal(decoder, x=["CA\n"]).startswith("x[0]: ")


@pytest.mark.parametrize("digits", ["0.12345678901234567890123", "1e23"])
def test_a_decimal_keeps_every_digit(take, digits):
    assert take(Decimal).decode(b'{"x":%b}' % digits.encode()) == {"x": Decimal(digits)}
    assert take(deque[Decimal]).decode(b'{"x":[%b]}' % digits.encode())["x"][0] == Decimal(digits)


@pytest.mark.parametrize("place", PLACES)
def test_an_unknown_key_at_any_depth_suggests_the_nearest_name(place):
    told = refusal(taking(dict[str, list[place | None]]), x={"a": [{"city": "x", "flor": 1}]})
    assert told == 'x.a[0].flor: unknown key. Did you mean "floor"?'


def test_every_fault_gets_a_line():
    def fn(city: str, days: int, event: Event): ...

    event = {"at": "2025-01-31T09:30:00Z", "shortCode": "ABC"}
    assert refusal(arguments(fn), citty="a", days="x", zzz=1, event=event).splitlines() == [
        'citty: unknown key. Did you mean "city"?',
        'days: expected an integer, got "x"',
        "zzz: unknown key. The keys are city, days, event.",
        "event.shortCode: String should match pattern '^[a-z]{2}$'",
        "city: missing, expected a string",
    ]


def test_a_refusal_stays_short_and_inert_whatever_was_sent():
    assert len(refusal(taking(list[int]), x=["\x1b[2J" * 1000] * 1000)) < 4000
    told = refusal(taking(int), **{f"\x1b{n}" * 500: 1 for n in range(100)})
    assert "\x1b" not in told
    assert len(told.splitlines()) == 21


def test_a_records_own_checks_are_reported_at_its_path():
    @dataclass
    class Span:
        start: int

        def __post_init__(self):
            raise ValueError("starts too late")

    assert refusal(taking(list[Span]), x=[{"start": 1}]) == "x[0]: starts too late"
    assert refusal(taking(list[on_pydantic(Span)]), x=[{"start": 1}]) == "x[0]: starts too late"


def test_msgspec_limits_hold_inside_a_pydantic_model():
    class Home(pydantic.BaseModel):
        cats: list[Cat]
        codes: list[Annotated[str, Meta(pattern="^a")]]

    told = refusal(taking(Home), x={"cats": [{"kind": "cat", "lives": 0}], "codes": ["b"]})
    assert [line.split(":")[0] for line in told.splitlines()] == ["x.cats[0].lives", "x.codes[0]"]


def test_a_union_of_models_asks_for_its_tag_and_blames_only_the_member_meant():
    class Mail(pydantic.BaseModel):
        via: Literal["mail"] = "mail"
        to: str = Field(pattern="@")

    class Post(pydantic.BaseModel):
        via: Literal["post"] = "post"

    tagged = taking(Annotated[Mail | Post, Field(discriminator="via")])
    assert [o["required"] for o in tagged.schema["properties"]["x"]["anyOf"]] == [
        ["to", "via"],
        ["via"],
    ]
    for decoder in tagged, taking(Mail | Post):
        assert (
            refusal(decoder, x={"via": "mail", "to": "a"})
            == "x.to: String should match pattern '@'"
        )


def test_a_model_that_allows_extra_keys_gets_them():
    class Open(pydantic.BaseModel, extra="allow"):
        n: int

    assert send(taking(Open), x={"n": "1", "more": 2})["x"].model_dump() == {"n": 1, "more": 2}


def test_null_means_the_default_only_where_null_is_not_taken():
    def fn(limit: int = 10, after: int | None = 5, name: str = None): ...  # noqa: RUF013

    assert send(arguments(fn), limit=None, after=None, name=None) == {
        "limit": 10,
        "after": None,
        "name": None,
    }


def test_ignored_keys_are_dropped_unless_they_name_a_parameter():
    def fn(city: str): ...

    decoder = arguments(fn, ignore=["toolCallId", "city"])
    assert send(decoder, city="a", toolCallId=1) == {"city": "a"}


@pytest.mark.parametrize("n", [1, "1"], ids=["strict", "repaired"])
def test_calls_never_share_a_mutable_default(n):
    sentinel = object()

    def fn(
        n: int,
        a: list[list[int]] = [[1]],  # noqa: B006
        b: PlaceData = PlaceData("a"),  # noqa: B008
        c: PlaceModel = PlaceModel(city="a"),  # noqa: B008
        d: list[int] = Field(default_factory=list),  # noqa: B008
        e: Any = sentinel,
    ): ...

    decoder = arguments(fn)
    first, second = send(decoder, n=n), send(decoder, n=n)
    assert first == second
    assert first["a"][0] is not second["a"][0]
    assert [name for name in "bcde" if first[name] is second[name]] == ["e"]


@pytest.mark.parametrize("annotation", [str, float, Any, list[Any], PlaceData, PlaceModel])
@pytest.mark.parametrize(
    "value",
    [
        b'"\xff\xfe"',
        b'"\\ud800"',
        b'{"city":"\\udc00"}',
        b'{"\xff":1}',
        b"1e999",
        b"[1e99999999999999999999999]",
        b"9" * 5000,
        b"[" * 100_000 + b"]" * 100_000,
        b"{",
    ],
    ids=lambda value: repr(value[:12]),
)
def test_bytes_that_are_no_usable_json_are_an_argument_error(take, annotation, value):
    with pytest.raises(ArgumentError) as caught:
        take(annotation).decode(b'{"x":%b}' % value)
    assert 0 < len(str(caught.value).encode()) < 300


def test_an_integer_too_large_for_a_float_is_refused(take):
    assert refusal(take(float), x=10**400).startswith("x: ")


@dataclass
class Both:
    left: "Both | Either | int"


@dataclass
class Either:
    left: "Both | Either | int"
    right: int = 0


def test_a_deep_recursive_union_is_refused_without_trying_every_combination():
    value = "bad"
    for _ in range(50):
        value = {"left": value}
    assert refusal(taking(Both), x=value).endswith('got "bad"')


def test_the_schema_is_the_subset_that_every_host_takes():
    def fn(
        priority: Priority,
        pair: tuple[int, str],
        rows: list,
        region: Annotated[str, Header("Region")],
        place: PlaceModel | None = None,
        mode: Literal["b", "a"] | None = None,
        limit: int | None = 10,
    ): ...

    assert arguments(fn).schema == {
        "type": "object",
        "properties": {
            "priority": {"type": "string", "enum": ["low", "normal", "high"]},
            "pair": {
                "type": "array",
                "prefixItems": [{"type": "integer"}, {"type": "string"}],
                "items": {"anyOf": [{"type": "integer"}, {"type": "string"}]},
                "minItems": 2,
                "maxItems": 2,
            },
            "rows": {"type": "array", "items": {}},
            "region": {"type": "string", "x-mcp-header": "Region"},
            "place": {
                "type": "object",
                "properties": {
                    "city": {"type": "string"},
                    "floor": {"type": "integer", "default": 0},
                },
                "required": ["city"],
                "additionalProperties": False,
            },
            "mode": {"type": "string", "enum": ["b", "a"]},
            "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": 10},
        },
        "required": ["priority", "pair", "rows", "region"],
        "additionalProperties": False,
    }


def test_only_recursive_records_are_left_as_definitions():
    def fn(a: Tree, b: list[TreeModel], c: Page[PlaceData]): ...

    schema = arguments(fn).schema
    assert list(schema["$defs"]) == ["Tree", "TreeModel"]
    assert schema["properties"]["a"]["type"] == "object"
    assert "title" not in json.dumps(schema)


def test_fields_are_described_by_annotations_and_by_the_class_docstring():
    @dataclass
    class Filter:
        """What to look for.

        Attributes:
            title: Words in the title.
        """

        title: str
        owner: Annotated[str | None, "Who has it."] = None
        page: Annotated[Annotated[int, Meta(ge=1)], "Which page."] = 1

    schema = taking(Filter).schema["properties"]["x"]
    assert schema["description"] == "What to look for."
    assert schema["properties"] == {
        "title": {"type": "string", "description": "Words in the title."},
        "owner": {"type": "string", "description": "Who has it."},
        "page": {"type": "integer", "minimum": 1, "description": "Which page.", "default": 1},
    }


@pytest.mark.parametrize("n", [1, "1"])
def test_a_field_alias_is_the_name_that_callers_use(n):
    def fn(from_: Annotated[int, Field(alias="from", ge=0)]): ...

    assert send(arguments(fn), **{"from": n}) == {"from_": 1}


def test_the_servers_own_arguments_come_beside_the_functions():
    def fn(n: int): ...

    assert send(arguments(fn, extra=[Parameter("key", str)]), n=1, key="k") == {"n": 1, "key": "k"}
    with pytest.raises(DefinitionError, match="Rename"):
        arguments(fn, extra=[Parameter("n", str)])


def test_text_values_become_their_declared_types():
    def fn(n: int, code: str, on: bool = False, tags: list[str] = (), limit: int = 3): ...

    decoder = arguments(fn)
    given = {"n": "12", "code": "007", "on": "true", "tags": '["a"]', "limit": ""}
    assert decoder.from_strings(given) == {
        "n": 12,
        "code": "007",
        "on": True,
        "tags": ["a"],
        "limit": 3,
    }
    for bad in ("x", "", "١٢", '1,"on":true', "\ud800"):
        with pytest.raises(ArgumentError):
            decoder.from_strings({"n": bad, "code": ""})


SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"place": {"type": "object", "properties": {"floor": {"type": "integer"}}}},
    "properties": {
        "name": {"type": "string", "pattern": "^\\p{L}+$"},
        "place": {"$ref": "#/$defs/place"},
    },
    "dependentRequired": {"place": ["name"]},
    "additionalProperties": False,
}


def anything(**arguments): ...


def test_a_hand_written_schema_is_published_unchanged_and_enforced():
    decoder = arguments(anything, schema=SCHEMA, ignore=["toolCallId"])
    assert decoder.schema == SCHEMA
    assert send(decoder, name="é", place='{"floor":"2"}', toolCallId=1) == {
        "name": "é",
        "place": {"floor": 2},
    }
    assert refusal(decoder, nme="a") == 'nme: unknown key. Did you mean "name"?'
    assert refusal(decoder, name="1").startswith('name: "1" does not match')
    assert refusal(decoder, place={}) == 'arguments: "name" is a required property'


def test_an_open_hand_written_schema_passes_only_what_the_function_takes():
    def named(city: str): ...
    def injected(ctx: Context, **rest): ...

    assert "city" in refusal(arguments(named, schema={"type": "object"}), citty="a")
    assert "ctx: unknown key" in refusal(arguments(injected, schema={"type": "object"}), ctx=1)
    with pytest.raises(DefinitionError, match='"name"'):
        arguments(named, schema=SCHEMA)


def test_an_invalid_hand_written_schema_is_refused_at_registration():
    with pytest.raises(DefinitionError, match=r"properties\.a\.type"):
        arguments(anything, schema={"type": "object", "properties": {"a": {"type": "text"}}})


def test_a_reference_is_never_fetched(tmp_path):
    (tmp_path / "a.json").write_text('{"type": "string"}')
    outside = {"$ref": (tmp_path / "a.json").as_uri()}
    with pytest.raises(DefinitionError, match="never fetched"):
        arguments(anything, schema={"type": "object", "properties": {"a": outside}})


def test_raw_json_is_decoded_where_it_lies(take):
    assert take(list[int]).decode(msgspec.Raw(b'{"x":["1"]}')) == {"x": [1]}


def test_ordinary_types_load_no_heavy_library():
    program = """
import dataclasses, sys
from tercet.signatures.arguments import Arguments
from tercet.signatures.function import Signature
from tercet.signatures.values import Codec
@dataclasses.dataclass
class Row:
    n: int
def fn(row: Row):
    "No argument section."
Arguments(Signature(fn, label="", context_type=Signature)).decode(b'{"row":{"n":"1"}}')
Codec(list[Row], label="").encode([Row(1)])
print(*{"pydantic", "jsonschema_rs", "docstring_parser", "numpy"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


class Size(enum.Enum):
    SMALL = (640, 480)


class Kind(enum.Enum):
    BOX = "box"
    BAG = "bag"


@pytest.mark.parametrize(
    ("annotation", "given", "delivered"),
    [
        (object, "a", "a"),
        (dict[str, object], {"a": [1]}, {"a": [1]}),
        (Size, [640, 480], Size.SMALL),
        (list[Literal[Kind.BOX]], ["box"], [Kind.BOX]),
    ],
)
def test_what_the_schema_of_an_unusual_type_allows_is_taken(take, annotation, given, delivered):
    assert send(take(annotation), x=given) == {"x": delivered}


def test_a_field_that_the_constructor_does_not_take_is_not_offered():
    decoder = taking(Seeded)
    assert list(decoder.schema["properties"]["x"]["properties"]) == ["seed"]
    assert refusal(decoder, x={"seed": 1, "double": 5}).startswith("x.double: unknown key")


def test_a_fault_inside_a_mapping_has_a_readable_path():
    with pytest.raises(ArgumentError, match=r"^x\.\*: Number out of range"):
        taking(dict).decode(b'{"x": {"a": 1e999}}')


def test_blank_text_means_the_default_unless_it_is_a_value():
    def fn(on: date | None = None, kind: Kind = Kind.BAG, cost: Decimal = 1, note: str = "-"): ...

    blanks = dict.fromkeys(["on", "kind", "cost", "note"], "")
    delivered = arguments(fn).from_strings(blanks)
    assert delivered == {"on": None, "kind": Kind.BAG, "cost": 1, "note": ""}


def test_zeros_may_pad_an_integer_that_can_only_come_as_text():
    assert taking(int).from_strings({"x": "05"}) == {"x": 5}
    assert taking(int | str).from_strings({"x": "05"}) == {"x": "05"}


def test_the_collector_rests_only_while_a_large_argument_is_decoded():
    @dataclass
    class Probe:
        text: str

        def __post_init__(self):
            self.collecting = gc.isenabled()

    decoder, large = taking(Probe), "x" * 2**20
    assert not send(decoder, x={"text": large})["x"].collecting
    refusal(decoder, x=large)
    assert send(decoder, x={"text": ""})["x"].collecting


def test_a_bug_in_a_constructor_is_not_shown_as_the_callers_mistake(take):
    @dataclass
    class Buggy:
        n: int

        def __post_init__(self):
            raise TypeError("secret")

    with pytest.raises((TypeError, RuntimeError)):
        send(take(Buggy), x={"n": 1})
    assert "hashable" in refusal(taking(set[Any]), x=[[1]])


def test_a_fractional_step_is_judged_as_it_is_written(take):
    tenths = Annotated[float, Meta(multiple_of=0.1)]

    @dataclass
    class Dose:
        grams: tenths

    assert send(take(tenths), x=0.3) == {"x": 0.3}
    assert send(take(Dose), x={"grams": 0.3}) == {"x": Dose(0.3)}
    assert "a multiple of 0.1" in refusal(take(tenths), x=0.35)


def test_a_pattern_that_pydantic_cannot_read_names_a_fix_that_works():
    with pytest.raises(DefinitionError, match=r"pattern=re\.compile"):
        taking(Annotated[str, Field(pattern="(?=a)")])
    decoder = taking(Annotated[str, Field(pattern=re.compile("(?=a)"))])
    assert send(decoder, x="a") == {"x": "a"} and refusal(decoder, x="b")


def test_a_schema_may_not_leave_out_what_the_function_needs():
    def fn(n): ...

    with pytest.raises(DefinitionError, match='leave out "n"'):
        arguments(fn, schema={"type": "object", "properties": {"n": {}}})


SLUG = Annotated[str, Meta(pattern="^([a-z0-9]+-?)+$")]
ENDING = Annotated[str, Meta(pattern="([a-z0-9]+-?)+$")]


@dataclass
class Post:
    slug: SLUG
    ending: ENDING = "a"


class PostStruct(msgspec.Struct):
    slug: SLUG


class PostModel(pydantic.BaseModel):
    slug: SLUG


@pytest.mark.parametrize(
    ("annotation", "holding"),
    [
        (SLUG, lambda text: text),
        (list[SLUG | None], lambda text: [text]),
        (SLUG | int, lambda text: text),
        (dict[SLUG, int], lambda text: {text: 1}),
        *((post, lambda text: {"slug": text}) for post in (Post, PostStruct, PostModel)),
    ],
)
def test_a_pattern_is_matched_in_linear_time(annotation, holding):
    decoder, started = taking(annotation), process_time()
    assert send(decoder, x=holding("a-b"))
    assert "^([a-z0-9]+-?)+$" in refusal(decoder, x=holding("a" * 27 + "!"))
    assert mismatch(annotation, holding("a" * 27 + "!"))
    assert process_time() - started < 1


def test_a_match_that_comes_late_in_the_text_is_found_in_linear_time():
    decoder, started = taking(Post), process_time()
    assert send(decoder, x={"slug": "a", "ending": "a" * 27 + "!a"})
    assert process_time() - started < 1


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [(r"^(?!x)\w+$", "a", "xa"), (r"^(a)+\Z", "aa", "aa\n"), (r"^\<(a)+\>$", "<a>", "a")],
)
def test_a_pattern_in_pythons_own_dialect_keeps_its_meaning(take, pattern, good, bad):
    decoder = take(Annotated[str, Meta(pattern=pattern)])
    assert decoder.schema["properties"]["x"]["pattern"] == pattern
    assert send(decoder, x=good) == {"x": good} and refusal(decoder, x=bad)
