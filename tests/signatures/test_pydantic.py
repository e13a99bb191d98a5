"""Where Tercet adds to Pydantic's rules, or departs from them on purpose."""

import dataclasses
import math
import time
from collections.abc import Iterable
from datetime import date
from types import SimpleNamespace
from typing import Annotated, Any, Literal, NamedTuple, NewType

import numpy as np
import pandas as pd
import pydantic
import pytest
from msgspec import Meta
from pydantic import AliasChoices, AliasPath, BaseModel, Field
from typing_extensions import TypeAliasType

from tercet.protocol.errors import DefinitionError
from tercet.signatures.faults import ResultError
from tests.signatures import pydantic_models as models
from tests.signatures.pydantic_models import (
    LOGIN,
    Camel,
    Card,
    Doubled,
    Initialised,
    Login,
    Person,
    Pet,
    Search,
    Snake,
    User,
    model,
)
from tests.signatures.records import Level, PlaceDict, PlaceStruct
from tests.signatures.support import arguments, codec, mismatch, refusal, send, sent, taking

MASKED = {"user": "a", "password": "**********", "card": "2222", "pin": "**********"}
Query = model(query=(str, Field("", validation_alias=AliasChoices("query", "q"))))


class Lowered(BaseModel):
    name: str = ""

    @pydantic.model_validator(mode="before")
    @classmethod
    def lower(cls, data):
        return {key.lower(): data[key] for key in data}


@pytest.mark.parametrize(
    ("annotation", "given", "line"),
    [
        (Query, {"qurey": "a"}, 'x.qurey: unknown key. Did you mean "query"?'),
        (Query, {"q": "a", "colour": 1}, "x.colour: unknown key. The keys are query."),
        (Query, {"query": "a", "q": "b"}, "x.q: unknown key. The keys are query."),
        (
            Annotated[User, pydantic.WrapValidator(models.or_zero)],
            {"name": "a", "ag": 1},
            'x.ag: unknown key. Did you mean "age"?',
        ),
        (
            list[pydantic.OnErrorOmit[User]],
            [{}, {"name": "a", "ag": 1}],
            'x[1].ag: unknown key. Did you mean "age"?',
        ),
        (Search, {"tags": "ann", "limt": 1}, 'x.limt: unknown key. Did you mean "limit"?'),
        (Person, {"first": "a", "lsat": "b"}, "x.lsat: unknown key. The keys are name."),
        (Lowered, {"Nmae": "a"}, "x.nmae: unknown key."),
        (Pet, {"pet": "cat", "live": 1}, 'x.live: unknown key. Did you mean "lives"?'),
        (Card, {"owner": "a", "pn": 1}, 'x.pn: unknown key. Did you mean "pin"?'),
        (
            Initialised,
            {"nickname": "a", "user": {"name": "b", "ag": 1}},
            'x.user.ag: unknown key. Did you mean "age"?',
        ),
        (
            model(j=(pydantic.Json[User], ...), on=(bool, ...)),
            {"j": '{"name":"a","ag":1}', "on": 1},
            "x.j.ag: unknown key.",
        ),
    ],
)
def test_a_key_that_pydantic_would_ignore_is_refused(annotation, given, line):
    assert refusal(taking(annotation), x=given) == line


@pytest.mark.parametrize("number", [int, float, Level, Literal[1], int | str])
def test_a_boolean_is_no_number(number):
    made = model(n=(number, Field(validation_alias=AliasChoices("n", "m"))))
    assert refusal(taking(made), x={"m": True}).startswith("x.m: ")


def test_only_what_pydantic_refuses_is_repaired():
    given = {"tags": "[1]", "limit": None, "order": "DESC"}
    assert send(taking(Search), x=given)["x"] == Search(tags=["[1]"], order="desc")
    assert send(taking(Search), x='{"tags": "ann"}')["x"] == Search(tags=["ann"])
    assert send(taking(pydantic.StrictInt), x="5") == {"x": 5}


def test_a_parameters_validator_sees_null_before_it_means_the_default():
    def fn(n: Annotated[int, pydantic.BeforeValidator(lambda v: v or 0)] = 5): ...

    assert send(arguments(fn), n=None) == {"n": 0}


def test_a_fault_is_not_buried_under_what_a_validator_would_mend():
    told = refusal(taking(list[Search]), x=[{"tags": "ann"}] * 30 + [{"limit": "x"}])
    assert told == 'x[30].limit: expected an integer, got "x"'


def test_a_flood_of_faults_gets_a_short_answer():
    assert len(refusal(taking(list[User]), x=[{}] * 20_000).splitlines()) == 21
    assert len(refusal(taking(Pet), x={"pet": "x" * 10_000})) < 200


def test_a_field_behind_an_alias_path_takes_the_name_that_the_schema_offers():
    made = model(first=(str, Field("", validation_alias=AliasPath("names", 0))))
    assert list(taking(made).schema["properties"]["x"]["properties"]) == ["first"]
    assert send(taking(made), x={"first": "a"})["x"].first == "a"


def test_a_parameter_takes_each_of_its_aliases():
    names = AliasChoices("query", "q", AliasPath("where", "text"))

    def fn(text: Annotated[str, Field(validation_alias=names)]): ...

    decoder = arguments(fn)
    assert decoder.schema["required"] == ["query"]
    for given in {"query": "a"}, {"q": "a"}, {"where": {"text": "a"}}:
        assert send(decoder, **given) == {"text": "a"}
    assert refusal(decoder, query="a", q="b").startswith("q: unknown key")


def test_a_parameters_default_is_validated_if_its_field_says_so():
    def fn(on: date = Field("2025-01-31", validate_default=True)): ...  # noqa: B008

    assert send(arguments(fn)) == {"on": date(2025, 1, 31)}


def test_a_parameters_default_cannot_depend_on_other_arguments():
    def fn(a: int, b: int = Field(default_factory=lambda data: data["a"])): ...

    with pytest.raises(DefinitionError, match="Give it the default None"):
        arguments(fn)


def test_msgspecs_limits_hold_under_an_alias_and_after_a_validator():
    made = model(
        codes=(
            Annotated[
                list[Annotated[str, Meta(pattern="^a")]], pydantic.BeforeValidator(models.listed)
            ],
            Field(validation_alias=AliasChoices("codes", "code")),
        )
    )
    assert send(taking(made), x={"code": "a"})["x"].codes == ["a"]
    assert refusal(taking(made), x={"code": "b"}) == "x.code: expected a string (matching ^a)"


@dataclasses.dataclass
class And:
    op: Literal["and"]
    of: "list[And | Or | Is]"


@dataclasses.dataclass
class Or:
    op: Literal["or"]
    of: "list[And | Or | Is]"


@dataclasses.dataclass
class Is:
    op: Literal["is"]
    on: date


class All(BaseModel, strict=True):
    op: Literal["and"] = "and"
    of: "list[All | Some | Is]"


class Some(BaseModel):
    op: Literal["or"] = "or"
    of: "list[All | Some | Is]"


def nested(on, depth=25):
    value = {"op": "is", "on": on}
    for level in range(depth):
        value = {"op": ("and", "or")[level % 2], "of": [value]}
    return value


@pytest.mark.parametrize("annotation", [And | Or | Is, All | Some | Is])
def test_a_deep_filter_takes_no_longer_than_its_size_warrants(annotation):
    decoder, started = taking(annotation), time.process_time()
    value = send(decoder, x=nested("2025-01-31"))["x"]
    told = refusal(decoder, x=nested("soon"))
    written = [sent(annotation, value), sent(annotation, nested("2025-01-31"))]
    assert codec(annotation).decode(codec(annotation).store(value)) == value
    assert time.process_time() - started < 1
    assert written == [nested("2025-01-31")] * 2
    assert told == f'x{".of[0]" * 25}.on: expected a date like "2025-01-31", got "soon"'


def test_equal_branches_of_a_filter_are_separate_objects():
    left, right = send(taking(Or), x={"op": "or", "of": [nested("2025-01-31", 1)] * 2})["x"].of
    assert left == right and left is not right


@dataclasses.dataclass
class Account:
    login: Login
    token: pydantic.SecretStr


class Holder(BaseModel):
    login: Login


def test_an_unvalidated_field_cannot_let_a_secret_out():
    assert sent(Account, Account(LOGIN, "hunter2")) == {"login": MASKED, "token": "**********"}
    assert sent(Account, Account(SimpleNamespace(**LOGIN), "x"))["login"] == MASKED
    holder = Holder.model_construct(login=LOGIN)
    assert sent(list[Holder], [holder]) == [{"login": MASKED}]
    assert holder.login is LOGIN


@pytest.mark.parametrize(
    "declared", [Any, dict, dict[str, Any], dict[str, list], dict[str, list[dict[str, str | int]]]]
)
def test_a_pydantic_dataclass_keeps_its_serialisers_where_no_type_is_declared(declared):
    value = {"cards": [Card(holder="a", pin=1)]}
    assert sent(declared, value) == {"cards": [{"holder": "a", "number": "4242"}]}


def test_an_instance_is_written_without_running_its_validators_again():
    assert sent(list[Doubled], [Doubled(n=1), {"n": 1}]) == [{"n": 2}, {"n": 2}]


def test_a_bare_encoded_type_is_returned_decoded():
    assert sent(pydantic.Base64Bytes, b"\xff") == "/w=="
    assert sent(pydantic.Json[list[int]], [1]) == [1]


def test_aliases_are_written_unless_the_model_says_otherwise():
    value = Snake(first_name="a", friend=Camel(first_name="b"))
    assert sent(Snake, value) == {"first_name": "a", "friend": {"firstName": "b"}}
    assert codec(Snake).schema["required"] == ["first_name"]
    assert sent(Any, Snake(first_name="a")) == {"first_name": "a", "friend": None}


@pytest.mark.parametrize("key", ["code", "in", "out"])
def test_a_returned_mapping_may_use_any_of_a_fields_names(key):
    made = model(
        {"extra": "forbid"}, code=(int, Field(0, validation_alias="in", serialization_alias="out"))
    )
    assert sent(made, {key: 1, "undeclared": 2}) == {"out": 1}


@pytest.mark.parametrize(
    ("value", "told"),
    [
        (
            {"tags": [], "limits": 1},
            "result.limit: missing, but a key with a similar name is there",
        ),
        ({"hunter2": 1}, "result: expected the keys tags, order, limit, got only others"),
        (
            SimpleNamespace(hunter2=1),
            "result: expected an object, got an instance of SimpleNamespace",
        ),
    ],
)
def test_something_else_does_not_pass_as_a_model_of_defaults(value, told):
    assert mismatch(Search, value) == told


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (dict[str, User], {"hunter2": {"name": "a", "age": "hunter2"}}),
        (dict[int, User], {2222: {}}),
        (Pet, {"pet": "hunter2"}),
        (models.Span, {"start": 2222, "end": 1}),
        (model(id=(pydantic.UUID4, Field(serialization_alias="ID"))), {"id": "hunter2"}),
    ],
)
def test_a_refusal_of_a_result_repeats_none_of_its_data(declared, value):
    told = mismatch(declared, value)
    assert told.startswith("result") and "hunter2" not in told and "2222" not in told


def test_what_json_cannot_hold_is_refused():
    made = model({"ser_json_inf_nan": "constants"}, x=(float, ...))
    assert mismatch(made, made(x=math.inf)) == "result: could not be written as JSON"


def test_tables_and_numpy_values_become_models():
    table = pd.DataFrame({"name": ["a", None], "age": [1, None]})
    made = model(name=(str | None, ...), age=(int | None, ...))
    assert sent(list[made], table) == [{"name": "a", "age": 1}, {"name": None, "age": None}]
    assert sent(made, {"name": pd.NA, "age": np.int8(1)}) == {"name": None, "age": 1}


@pytest.mark.parametrize("place", [PlaceStruct, PlaceDict])
def test_a_record_of_msgspecs_shares_a_union_with_a_model(place):
    oslo = {"city": "Oslo", "floor": 1}
    values = [place(**oslo), {**oslo, "secret": 1}, LOGIN, models.Admin(name="a")]
    expected = [oslo, oslo, MASKED, {"name": "a", "age": 0}]
    assert sent(list[place | Login | User], values) == expected


def test_what_is_stored_is_built_once_and_never_masked():
    users = codec(list[User])
    assert users.decode(users.store(SimpleNamespace(name=n) for n in "a")) == [User(name="a")]
    with pytest.raises(ResultError, match="would not come back unchanged"):
        codec(Login).store(LOGIN)


@pytest.mark.parametrize("key", ["[key]", "member", "function-before"])
def test_a_key_that_looks_like_a_step_of_pydantics_own_is_only_a_key(key):
    assert "unknown key" in refusal(taking(User), x={"name": "a", key: 1})


def test_a_union_prefers_a_member_that_keeps_every_key():
    assert send(taking(User | dict), x={"name": "a", "more": 1})["x"] == {"name": "a", "more": 1}


Small = Annotated[int, Meta(le=5)]
SmallAlias = TypeAliasType("SmallAlias", Small)
SmallNew = NewType("SmallNew", Small)
Smalls = TypeAliasType("Smalls", list[SmallAlias])


class Counted(NamedTuple):
    n: Small


@pytest.mark.parametrize(
    "place",
    [
        lambda kind: (tuple[kind, User], lambda value: [value, {"name": "a"}]),
        lambda kind: (model(v=(kind, ...)), lambda value: {"v": value}),
        lambda kind: (model(v=(list[kind] | None, ...)), lambda value: {"v": [value]}),
    ],
)
@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [(SmallAlias, 5, 6), (SmallNew, 5, 6), (Smalls, [5], [6]), (Counted, [5], [6])],
)
def test_msgspecs_limits_hold_inside_a_named_type(place, kind, good, bad):
    declared, holding = place(kind)
    decoder = taking(declared)
    assert "'maximum': 5" in str(decoder.schema)
    assert sent(declared, send(decoder, x=holding(good))["x"])
    assert "at most 5" in refusal(decoder, x=holding(bad))
    assert "does not fit" in mismatch(declared, holding(bad))


def test_a_limit_on_one_use_of_an_alias_leaves_the_others_alone():
    decoder = taking(model(a=(Annotated[SmallAlias, Meta(ge=1)], 1), b=(SmallAlias, 1)))
    assert send(decoder, x={"b": 0})["x"].b == 0
    assert "at least 1" in refusal(decoder, x={"a": 0})


def test_a_secrets_default_is_not_published():
    made = model(key=(pydantic.SecretStr, Field("hunter2", validate_default=True)))

    def fn(settings: made, key: pydantic.SecretStr | None = "hunter2"): ...

    assert "default" not in f"{arguments(fn).schema} {codec(made).schema}"
    assert send(arguments(fn), settings={})["settings"].key.get_secret_value() == "hunter2"


class Session(BaseModel):
    user: str = ""

    @pydantic.computed_field
    def owner(self) -> User:
        return {"name": "a", "password": "hunter2"}

    @pydantic.field_serializer("user")
    def as_login(self, user) -> Login | None:
        return SimpleNamespace(**LOGIN)


def test_what_a_computed_field_or_a_serialiser_returns_is_made_its_declared_type():
    assert sent(Session, Session()) == {"user": MASKED, "owner": {"name": "a", "age": 0}}


def test_an_instances_iterable_is_written_whole():
    inner = model(numbers=(Iterable[int], ...))
    outer = model(parts=(list[inner], ...))
    assert sent(inner, inner(numbers=[1, 2])) == {"numbers": [1, 2]}
    assert sent(outer, outer(parts=[inner(numbers=[1])])) == {"parts": [{"numbers": [1]}]}


def test_a_returned_mapping_may_name_the_fields_behind_alias_paths():
    made = model(
        first=(str, Field(validation_alias=AliasPath("names", 0))),
        last=(str, Field(validation_alias=AliasPath("names", 1), serialization_alias="surname")),
    )
    assert sent(made, {"first": "a", "surname": "b"}) == {"first": "a", "surname": "b"}


@pytest.mark.parametrize(
    ("text", "tags"), [('["a", "b"]', ["a", "b"]), ("a", ["a"]), ("[draft]", ["[draft]"])]
)
def test_a_prompts_list_is_read_as_json_before_a_validator_sees_it(text, tags):
    decoder = taking(Annotated[list[str], pydantic.BeforeValidator(models.listed)])
    assert decoder.from_strings({"x": text}) == {"x": tags}


def test_what_a_wrap_serialiser_has_written_is_not_validated_again():
    assert sent(models.Rewrapped, {"doubled": {"n": 1}}) == {"doubled": {"n": 2}}
