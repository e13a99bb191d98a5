"""Types that use each feature in Pydantic's manual, under the name of its page.

`ARGUMENTS` pairs a type with JSON to send, valid or not. `RESULTS` pairs one with values to return.
No outcome is written here: Pydantic itself supplies it.
"""

import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Network
from pathlib import Path
from types import SimpleNamespace as Thing
from typing import Annotated, Any
from uuid import UUID
from zoneinfo import ZoneInfo

import annotated_types
import pydantic as p
from pydantic import AliasChoices, AliasPath, Field
from pydantic.experimental.pipeline import validate_as
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import MISSING, core_schema
from typing_extensions import deprecated

from tests.signatures.pydantic_models import (
    ID,
    LOGIN,
    NOON,
    Acyclic,
    Admin,
    AnyPet,
    Box,
    ByFunction,
    ByLooseKey,
    Camel,
    Card,
    Cat,
    Code,
    Colour,
    Dog,
    Doubled,
    Early,
    Envelope,
    Excluding,
    Few,
    Flat,
    Initialised,
    Json,
    Labelled,
    Login,
    Node,
    Open,
    Options,
    Page,
    Pair,
    Person,
    Pet,
    Plain,
    Polymorphic,
    Private,
    Scaled,
    Search,
    Shouted,
    Slug,
    Span,
    Sparse,
    Special,
    Stamped,
    Unbound,
    User,
    default_if_blank,
    even,
    listed,
    model,
    or_zero,
)


def config(**settings):
    return p.ConfigDict(**settings)


TwoWays = model(
    config(alias_generator=p.AliasGenerator(str.upper, serialization_alias=str.title)),
    age=(int, ...),
    name=(str, Field("", alias="overruled", alias_priority=1)),
)
Swapped = model(a=(int, Field(0, alias="b")), b=(int, Field(0, alias="a")))
LOOP = Thing(name="a", children=[])
LOOP.children.append(LOOP)

ARGUMENTS = {
    "models/basic": (
        User,
        [{"name": "a", "age": "007"}, {"name": 1}, {}, [], {"name": "a", "age": 1.5}],
    ),
    "models/extra": (Open, [{"more": "1"}, {"more": "x"}]),
    "models/nested": (Page[Page[User]], [{"items": [{"items": [{"name": "a", "age": " 1 "}]}]}]),
    "models/root": (p.RootModel[list[int]], [["1_000"], ["x"]]),
    "models/recursive": (
        Node,
        [{"name": "a", "children": [{"name": "b"}]}, {"name": "a", "children": [{}]}],
    ),
    "models/init": (
        Initialised,
        [{"nickname": "a"}, {"name": "a", "user": {"name": "b", "age": "1"}}],
    ),
    "fields/limits": (
        model(n=(int, Field(gt=0, multiple_of=2)), s=(str, Field("", max_length=2, pattern="^a"))),
        [{"n": "2", "s": "ab"}, {"n": 3}, {"n": 2, "s": "b"}, {"n": 2, "s": "abc"}],
    ),
    "fields/decimal": (
        Annotated[Decimal, Field(max_digits=3, decimal_places=1)],
        [1.5, " 1.5", "1.55"],
    ),
    "fields/validate_default": (model(n=(int, Field("5", validate_default=True))), [{}]),
    "fields/factory": (
        model(a=(int, ...), b=(int, Field(default_factory=lambda data: data["a"] + 1))),
        [{"a": "1"}, {"a": 1}],
    ),
    "fields/annotated_types": (Annotated[list[int], annotated_types.Len(1, 2)], [["1"], []]),
    "fields/predicate": (Annotated[str, annotated_types.Predicate(str.islower)], ["a", "A"]),
    "fields/missing": (model(n=(int | MISSING, MISSING)), [{}, {"n": "1"}]),
    "alias/plain": (model(a=(int, Field(alias="A"))), [{"A": 1}, {"a": 1}]),
    "alias/choices": (
        model(query=(str, Field(validation_alias=AliasChoices("query", "q", AliasPath("in", 0))))),
        [{"query": "a"}, {"q": "a"}, {"in": ["a"]}, {"q": 1}],
    ),
    "alias/path": (
        model(first=(str, Field(validation_alias=AliasPath("names", "first")))),
        [{"names": {"first": "a"}}],
    ),
    "alias/generator": (Camel, [{"firstName": "a"}, {"first_name": "a"}]),
    "alias/by_name_only": (
        model(config(validate_by_alias=False, validate_by_name=True), a=(int, Field(alias="A"))),
        [{"a": 1}, {"A": 1}],
    ),
    "validators/field": (
        Search,
        [{"tags": "ann"}, {"tags": "[1]"}, {"tags": None}, {"order": "DESC"}, {"order": "up"}],
    ),
    "validators/before": (Annotated[list[str], p.BeforeValidator(listed)], ["ann", ["ann"], 1]),
    "validators/wrap": (Annotated[int, p.WrapValidator(or_zero)], ["many", None, 1]),
    "validators/plain": (
        Annotated[int, p.PlainValidator(lambda v: len(str(v)))],
        ["abc", True, [1]],
    ),
    "validators/after": (Annotated[int, p.AfterValidator(even)], [2, "2", 3]),
    "validators/model_before": (Person, ["ann", {"first": "a", "last": "b"}, {"name": "a"}]),
    "validators/model_wrap": (Span, [[1, 2], {"start": 2, "end": 1}, [1]]),
    "validators/model_after": (Doubled, [{"n": 1}, {"n": "1"}]),
    "validators/use_default": (
        model(n=(Annotated[int, p.BeforeValidator(default_if_blank)], 5)),
        [{"n": ""}],
    ),
    "validators/skip": (model(n=(p.SkipValidation[int], ...)), [{"n": "x"}]),
    "validators/omit": (list[p.OnErrorOmit[int]], [[1, "x", 2]]),
    "json_schema/skipped": (model(a=(int, 0), b=(SkipJsonSchema[int], 0)), [{"b": 1}]),
    "json_schema/replaced": (Annotated[int, p.WithJsonSchema({"type": "string"})], [1, "1", "x"]),
    "json/text": (model(j=(p.Json[list[int]], ...)), [{"j": "[1]"}, {"j": "[x]"}]),
    "json/value": (p.JsonValue, [{"a": [1, None, True]}, "x"]),
    "types/custom": (Code, ["a", 1]),
    "types/alias": (Json, [{"a": [1, None]}, {"a": [1.5]}]),
    "types/datetime": (
        model(at=(datetime, ...)),
        [{"at": v} for v in (1738324800, "2025-01-31", "2025-01-31 12:00", "soon")],
    ),
    "types/date": (
        model(on=(p.PastDate, ...)),
        [{"on": v} for v in ("2020-01-31T00:00:00", "2999-01-01", 86400)],
    ),
    "types/aware": (p.AwareDatetime, ["2025-01-31T12:00:00+01:00", "2025-01-31T12:00:00"]),
    "types/time": (
        model(t=(time, "12:00"), d=(timedelta, 0)),
        [{"t": "09:30"}, {"d": 90}, {"d": "P1Y"}, {"d": "01:00:00"}],
    ),
    "types/bool": (model(on=(bool, ...)), [{"on": v} for v in ("yes", "off", 1, 2, "maybe")]),
    "types/float": (
        model(x=(float, ...), y=(p.FiniteFloat, 0)),
        [{"x": "inf"}, {"x": 1, "y": "inf"}],
    ),
    "types/numbers": (
        model(f=(Fraction, 0), c=(complex, 0)),
        [{"f": "1/3"}, {"c": "1+2j"}, {"f": "x"}],
    ),
    "types/enum": (model(c=(Colour, ...)), [{"c": "red"}, {"c": "RED"}, {"c": "blue"}]),
    "types/uuid": (p.UUID4, [ID, ID.replace("-", ""), "x"]),
    "types/network": (
        model(
            u=(p.HttpUrl | None, None),
            e=(p.EmailStr | None, None),
            i=(p.IPvAnyAddress | None, None),
        ),
        [
            {"u": "HTTP://Example.com"},
            {"u": "ftp://a"},
            {"e": "A <a@example.com>"},
            {"e": "a"},
            {"i": 1},
        ],
    ),
    "types/encoded": (
        model(b=(p.Base64Bytes, b""), n=(p.ByteSize, 0)),
        [{"b": "/w=="}, {"n": "1KiB"}],
    ),
    "types/secret": (Login, [LOGIN, {**LOGIN, "password": "short"}]),
    "types/string": (
        Annotated[str, p.StringConstraints(strip_whitespace=True, max_length=2)],
        [" ab ", "abc"],
    ),
    "types/collections": (
        model(
            q=(deque[int], ()),
            s=(Sequence[int], ()),
            m=(Mapping[int, bool], {}),
            d=(defaultdict[str, list[int]], {}),
        ),
        [{"q": ["1"], "s": ["2"], "m": {"01": "no"}, "d": {"a": ["3"]}}, {"m": {"x": True}}],
    ),
    "types/pattern": (model(r=(re.Pattern, ...)), [{"r": "a+"}, {"r": "("}]),
    "types/named_tuple": (Pair, [["1"], {"n": 1}, [0]]),
    "types/typed_dict": (Options, [{"sortBy": "NAME"}, {"sort_by": "name"}]),
    "unions/smart": (
        model(v=(int | float | str | User, ...)),
        [{"v": v} for v in (1, 1.5, "1", {"name": "a"}, [])],
    ),
    "unions/left_to_right": (model(v=(int | str, Field(union_mode="left_to_right"))), [{"v": "1"}]),
    "unions/fields_set": (User | Admin, [{"name": "a"}, {"name": "a", "level": "1"}]),
    "unions/tagged": (Pet, [{"pet": "cat", "lives": "1"}, {"pet": "cow"}, {}]),
    "unions/untagged": (Cat | Dog, [{}, {"tricks": []}, {"pet": "dog"}]),
    "unions/function": (ByFunction, ["1", {"name": "a"}, "x"]),
    "strict/model": (
        model(
            config(strict=True),
            on=(date, ...),
            pair=(tuple[int, int], (0, 0)),
            n=(int, Field(0, strict=False)),
        ),
        [{"on": "2025-01-31", "pair": [1, 2], "n": "01"}, {"on": 86400}],
    ),
    "dataclasses/pydantic": (Card, [{"owner": " a "}, {"holder": 1}]),
    "dataclasses/plain": (Plain, [{"user": {"name": "a"}, "memo": "b"}]),
    "dataclasses/decorated": (Shouted, [{"word": "a"}]),
    "config/strings": (
        model(
            config(str_to_upper=True, str_min_length=2, coerce_numbers_to_str=True), s=(str, ...)
        ),
        [{"s": "ab"}, {"s": 12}, {"s": "a"}],
    ),
    "config/enum_values": (model(config(use_enum_values=True), c=(Colour, ...)), [{"c": "red"}]),
    "config/bytes": (
        model(config(val_json_bytes="hex"), b=(bytes, ...)),
        [{"b": "ff"}, {"b": "x"}],
    ),
    "config/temporal": (
        model(config(val_temporal_unit="milliseconds"), at=(datetime, ...)),
        [{"at": 1000}],
    ),
    "config/regex": (
        model(config(regex_engine="python-re"), s=(str, Field(pattern="(?=a)"))),
        [{"s": "a"}, {"s": "b"}],
    ),
    "config/deferred": (model(config(defer_build=True, frozen=True), n=(int, ...)), [{"n": "1"}]),
    "config/forbid": (model(config(extra="forbid"), n=(int, 0)), [{"m": 1}]),
    "config/propagation": (
        model(config(str_to_lower=True), own=(User, ...), inherited=(Excluding, ...)),
        [{"own": {"name": "A"}, "inherited": {"name": "A"}}],
    ),
    "models/private": (Private, [{"n": "1"}]),
    "models/rebuilt": (Early, [{"late": {"n": "1"}}, {"late": {}}]),
    "models/type_variables": (
        Unbound,
        [{"bound": {"name": "a"}, "defaulted": {"name": "b"}}, {"bound": 1, "defaulted": 1}],
    ),
    "fields/deprecated": (
        model(a=(Annotated[int, deprecated("old")], 0), b=(int, Field(0, frozen=True, repr=False))),
        [{"a": 1, "b": "2"}],
    ),
    "fields/limit_on_optional": (model(n=(int | None, Field(gt=0))), [{"n": None}, {"n": 0}]),
    "alias/two_generators": (TwoWays, [{"AGE": 1, "NAME": "a"}, {"Age": 1}]),
    "alias/swapped": (Swapped, [{"a": 1}, {"a": 1, "b": 2}]),
    "validators/info": (
        model(
            a=(int, ...),
            b=(
                Annotated[str, p.AfterValidator(lambda v, i: f"{i.mode} {i.field_name} {i.data}")],
                ...,
            ),
        ),
        [{"a": 1, "b": ""}, {"a": "01", "b": ""}],
    ),
    "validators/order": (
        Annotated[
            str,
            p.AfterValidator(lambda v: v + "3"),
            p.BeforeValidator(lambda v: v + "2"),
            p.WrapValidator(lambda v, handler: handler(v + "1") + "4"),
        ],
        [""],
    ),
    "validators/instance_of": (p.InstanceOf[User], [{"name": "a"}, 1]),
    "validators/validate_as": (
        Annotated[Code, p.ValidateAs(User, lambda user: Code(user.name))],
        [{"name": "a"}, {}],
    ),
    "validators/input_type": (
        Annotated[str, p.BeforeValidator(str, json_schema_input_type=int | str)],
        [1, "a"],
    ),
    "validators/omit_strict": (
        list[p.OnErrorOmit[Annotated[date, p.Strict()]]],
        [["2025-01-31", "soon"]],
    ),
    "validators/forgiving": (
        model(user=(Annotated[User, p.WrapValidator(or_zero)], ...)),
        [{"user": {"name": "a", "age": "01"}}, {"user": {"age": "x"}}],
    ),
    "types/fail_fast": (Annotated[list[int], p.FailFast()], [["1"], ["x", "y"]]),
    "types/generic_alias": (Few[int], [["1"], [1, 2]]),
    "types/subclass": (Slug, ["a", []]),
    "types/inline_schema": (
        Annotated[
            str,
            p.GetPydanticSchema(
                lambda kind, handler: core_schema.no_info_after_validator_function(
                    str.title, handler(kind)
                )
            ),
        ],
        ["ann"],
    ),
    "types/pipeline": (
        Annotated[int, validate_as(str).str_strip().validate_as(int).gt(0)],
        [" 1 ", "0"],
    ),
    "types/others": (
        model(z=(ZoneInfo, None), c=(Counter[str], None), d=(p.PostgresDsn, None)),
        [{"z": "UTC", "c": {"a": "1"}, "d": "postgres://db/shop"}, {"z": "Nowhere"}],
    ),
    "types/keys": (
        model(f=(dict[float, int], {}), b=(dict[bool, int], {}), d=(dict[Decimal, int], {})),
        [{"f": {"1.5": 1}, "b": {"true": 1}, "d": {"1.5": 1}}],
    ),
    "unions/exactness": (
        model(v=(timedelta | str, ...), n=(int, ...)),
        [{"v": "PT1S", "n": 1}, {"v": "PT1S", "n": "01"}, {"v": "a", "n": "01"}],
    ),
    "unions/nested_tags": (AnyPet, [{"pet": "cat", "age": "old"}, {"pet": "cat", "age": "x"}]),
    "unions/function_reads_a_key": (ByLooseKey, [{"role": "admin", "name": "a"}, {"name": "a"}]),
    "strict/field": (
        model(on=(Annotated[date, p.Strict()], ...), n=(int, ...)),
        [{"on": "2025-01-31", "n": "01"}, {"on": 86400, "n": 1}],
    ),
    "dataclasses/generic": (Envelope[int], [{"content": "1"}, {"content": "x"}]),
    "dataclasses/init_only": (Scaled, [{"n": 2, "factor": "3", "unit": "km"}]),
}

RESULTS = {
    "models/instance": (
        User,
        [User(name="a"), Admin(name="a"), {"name": "a", "age": "1"}, {"age": 1}],
    ),
    "models/attributes": (list[User], [[Thing(name="a", age=1, secret=2)], [Thing(age=1)]]),
    "models/generic": (Page[Login], [{"items": [LOGIN]}, Thing(items=(Thing(**LOGIN),))]),
    "models/root": (p.RootModel[dict[str, Login]], [{"a": LOGIN}]),
    "models/recursive": (Node, [{"name": "a", "children": [Thing(name="b")]}]),
    "models/extra": (Open, [{"more": 1}, Open(more=1)]),
    "models/init": (Initialised, [{"name": "a"}, Thing(name="a")]),
    "fields/computed": (Box, [Box(side=2), {"side": 2}]),
    "fields/exclude_if": (model(n=(int, Field(exclude_if=lambda n: n == 0))), [{"n": 0}, {"n": 1}]),
    "fields/missing": (model(n=(int | MISSING, MISSING)), [{}, {"n": 1}]),
    "fields/default_beyond_limits": (
        model(
            s=(str, Field("", min_length=2)),
            t=(list[int], Field(default_factory=list, min_length=1)),
        ),
        [{}],
    ),
    "alias/generator": (Camel, [Camel(first_name="a"), {"first_name": "a"}, {"firstName": "a"}]),
    "alias/serialization": (model(a=(int, Field(serialization_alias="A"))), [{"a": 1}]),
    "validators/before": (Search, [{"tags": "ann", "order": "DESC"}]),
    "validators/model": (Person, ["ann"]),
    "serialization/secrets": (Login, [LOGIN, Login(**LOGIN), Thing(**LOGIN)]),
    "serialization/in_containers": (dict[str, tuple[Login | None, ...]], [{"a": [LOGIN, None]}]),
    "serialization/bare_secret": (list[p.SecretStr], [["hunter2", p.SecretStr("hunter2")]]),
    "serialization/iterable": (Iterable[Login], [[LOGIN]]),
    "serialization/sequence": (Sequence[Login], [[LOGIN], (Login(**LOGIN),)]),
    "serialization/plain": (
        Annotated[Decimal, p.PlainSerializer(float, return_type=float)],
        [Decimal("1.5")],
    ),
    "serialization/wrap": (Annotated[int, p.WrapSerializer(lambda v, handler: [handler(v)])], [1]),
    "serialization/model_wrap": (list[Stamped], [[{"n": 1}]]),
    "serialization/model_plain": (Flat, [{"n": 1}]),
    "serialization/as_any": (
        model(user=(p.SerializeAsAny[User], ...)),
        [{"user": Admin(name="a")}],
    ),
    "serialization/bare_as_any": (list[p.SerializeAsAny[User]], [[Admin(name="a")]]),
    "serialization/polymorphic": (Polymorphic, [Special(name="a")]),
    "serialization/any": (
        model(v=(Any, ...)),
        [{"v": v} for v in (Admin(name="a"), NOON, {1}, b"a")],
    ),
    "types/custom": (Code, [Code("a"), "a"]),
    "types/standard": (
        model(
            at=(datetime, ...),
            d=(timedelta, ...),
            u=(UUID, ...),
            c=(Colour, ...),
            x=(Decimal, ...),
            f=(Path, ...),
        ),
        [{"at": NOON, "d": timedelta(400), "u": ID, "c": "red", "x": 1.5, "f": "a/b"}],
    ),
    "types/time": (
        model(t=(time, ...), on=(date, ...)),
        [{"t": time(9, 30, tzinfo=UTC), "on": datetime(2025, 1, 1)}],
    ),
    "types/numbers": (
        model(f=(Fraction, ...), c=(complex, ...), n=(int, ...)),
        [{"f": Fraction(1, 3), "c": 1j, "n": Decimal(3)}],
    ),
    "types/network": (
        model(u=(p.HttpUrl, ...), i=(IPv4Address, ...), n=(IPv6Network, ...)),
        [{"u": "http://example.com", "i": "127.0.0.1", "n": "::/0"}],
    ),
    "types/encoded": (
        model(b=(p.Base64Bytes, ...), j=(p.Json[list[int]], ...)),
        [{"b": "/w==", "j": "[1]"}],
    ),
    "types/keys": (OrderedDict[p.PositiveInt, dict[Colour, date]], [{1: {"red": NOON.date()}}]),
    "types/named_tuple": (Pair, [(1, {"name": "a"}), Pair(1, Admin(name="a"))]),
    "types/typed_dict": (Options, [{"sortBy": "NAME", "token": "hunter2", "more": 1}]),
    "unions/smart": (list[Cat | Dog | Login | int], [[Dog(), {"tricks": ["sit"]}, LOGIN, 1]]),
    "unions/subclass": (User | Login, [Admin(name="a")]),
    "unions/tagged": (Pet, [{"pet": "dog"}, Thing(pet="cat", lives=1), Cat()]),
    "unions/function": (ByFunction, [1, {"name": "a"}]),
    "dataclasses/pydantic": (Card, [Card(holder="a", pin=1), {"owner": "a", "pin": 1}]),
    "dataclasses/plain": (Plain, [Plain(Admin(name="a"), "b"), {"user": {"name": "a"}}]),
    "dataclasses/excluding": (Excluding, [Excluding("a", 1)]),
    "config/bytes": (
        model(config(ser_json_bytes="base64"), b=(bytes, Field(max_length=1))),
        [{"b": b"\xff"}],
    ),
    "config/temporal": (
        model(
            config(ser_json_temporal="seconds"),
            at=(datetime, ...),
            on=(date, ...),
            t=(time, ...),
            d=(timedelta, ...),
        ),
        [{"at": NOON, "on": NOON.date(), "t": time(1), "d": timedelta(1)}],
    ),
    "config/inf_nan": (
        model(config(ser_json_inf_nan="strings"), x=(float, ...)),
        [{"x": float("inf")}, {"x": 1}],
    ),
    "config/enum_values": (
        model(config(use_enum_values=True), c=(Colour, ...)),
        [{"c": Colour.RED}],
    ),
    "config/revalidate": (
        model(config(revalidate_instances="always"), user=(User, ...)),
        [{"user": Admin(name="a")}],
    ),
    "config/defaults_required": (
        model(config(json_schema_serialization_defaults_required=True), n=(int, 0)),
        [{}],
    ),
    "config/strict": (model(config(strict=True), n=(int, ...)), [{"n": 1}, {"n": "1"}]),
    "config/arbitrary_types": (
        model(config(arbitrary_types_allowed=True), n=(int, 1), t=(Thing, Field(exclude=True))),
        [{"t": Thing()}],
    ),
    "models/private": (Private, [Private(n=1), {"n": 2, "_token": "x"}]),
    "models/rebuilt": (Early, [{"late": {"n": 1}}]),
    "models/type_variables": (Unbound, [Unbound(bound=Admin(name="a"), defaulted=Admin(name="b"))]),
    "models/other_parameters": (
        Page[User],
        [Page(items=[Admin(name="a")]), Page[Admin](items=[Admin(name="a")])],
    ),
    "models/cycle": (Acyclic, [LOOP]),
    "fields/limit_then_validator": (
        model(n=(Annotated[int | None, Field(lt=5), p.AfterValidator(lambda n: n * 10)], ...)),
        [{"n": 1}, {"n": 5}],
    ),
    "fields/fractional_step": (Annotated[float, Field(multiple_of=0.1)], [0.3, 0.35]),
    "alias/two_generators": (TwoWays, [{"AGE": 1}, Thing(AGE=1), TwoWays(AGE=1)]),
    "alias/swapped": (Swapped, [{"a": 1}, Thing(a=1)]),
    "alias/anothers_name": (
        model(id=(int, Field(0, validation_alias="code")), row=(int, Field(validation_alias="id"))),
        [{"id": 7}, Thing(id=7)],
    ),
    "alias/path_to_nothing": (
        model(name=(str | None, Field(None, validation_alias=AliasPath("team", "name")))),
        [
            Thing(name="a", team=Thing(name="b")),
            Thing(name="a", team=None),
            {"name": "a", "team": None},
        ],
    ),
    "alias/only_for_writing": (
        model(name=(str, ...), shown=(str, Field("", serialization_alias="email"))),
        [Thing(name="a", email="private")],
    ),
    "validators/instance_of": (list[p.InstanceOf[User]], [[Admin(name="a")]]),
    "validators/omit": (list[p.OnErrorOmit[User]], [[{"name": "a"}, {}]]),
    "serialization/every_field": (Labelled, [Labelled(a="a"), {"a": "a", "b": 1}]),
    "serialization/fewer_fields": (Sparse, [Sparse(a=None, b=1)]),
    "types/generic_alias": (Few[Login], [[LOGIN], [LOGIN, LOGIN]]),
    "types/subclass": (Slug, ["a", Slug("a")]),
    "types/recased": (
        model(
            a=(Annotated[str, p.StringConstraints(to_upper=True, pattern="^a$")], "A"),
            b=(str, Field(pattern=re.compile("^b$", re.IGNORECASE))),
        ),
        [{"a": "a", "b": "B"}, {"b": "c"}],
    ),
    "types/infinite_decimal": (Annotated[Decimal, Field(allow_inf_nan=True)], [Decimal("inf")]),
    "unions/nested_tags": (AnyPet, [Thing(pet="cat", age="old"), Dog()]),
    "dataclasses/generic": (
        Envelope[User],
        [Envelope(Admin(name="a")), {"content": {"name": "a"}}],
    ),
    "dataclasses/init_only": (Scaled, [Scaled(2, 3), {"n": 2, "factor": 3}]),
}
