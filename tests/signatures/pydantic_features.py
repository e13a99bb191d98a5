"""Types that use each feature in Pydantic's manual, under the name of its page.

`ARGUMENTS` pairs a type with JSON to send, valid or not. `RESULTS` pairs one with values to return.
No outcome is written here: Pydantic itself supplies it.
"""

import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Network
from pathlib import Path
from types import SimpleNamespace as Thing
from typing import Annotated, Any
from uuid import UUID

import annotated_types
import pydantic as p
from pydantic import AliasChoices, AliasPath, Field
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import MISSING

from tests.signatures.pydantic_models import (
    ID,
    LOGIN,
    NOON,
    Admin,
    Box,
    ByFunction,
    Camel,
    Card,
    Cat,
    Code,
    Colour,
    Dog,
    Doubled,
    Excluding,
    Flat,
    Initialised,
    Json,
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
    Search,
    Shouted,
    Span,
    Special,
    Stamped,
    User,
    default_if_blank,
    even,
    listed,
    model,
    or_zero,
)


def config(**settings):
    return p.ConfigDict(**settings)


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
}
