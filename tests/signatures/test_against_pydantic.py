"""On Pydantic's types, Tercet does what Pydantic does. `test_pydantic.py` has the exceptions."""

import json
import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import AliasChoices, Field, TypeAdapter, ValidationError

from tercet import Client, MCPServer
from tests.signatures.pydantic_features import ARGUMENTS, RESULTS
from tests.signatures.pydantic_models import ID, Colour, listed
from tests.signatures.support import validate

REFUSED = "refused"


def pydantic_reads(annotation, value):
    try:
        return TypeAdapter(annotation).validate_json(json.dumps(value))
    except ValidationError:
        return REFUSED


def pydantic_writes(annotation, value):
    adapter = TypeAdapter(annotation)
    try:
        built = adapter.validate_python(value, from_attributes=True)
    except ValidationError:
        return REFUSED
    return json.loads(adapter.dump_json(built, by_alias=True))


async def tercet_reads(annotation, values):
    mcp, delivered = MCPServer("types"), []

    @mcp.tool
    async def take(x: annotation) -> None:
        delivered.append(x)

    async with Client(mcp) as client:
        for value in values:
            result = await client.call_tool("take", {"x": value})
            if result.is_error:
                assert "\nx" in f"\n{result.text}", "a refusal says where the fault is"
                delivered.append(REFUSED)
    return delivered


async def tercet_writes(annotation, values):
    mcp, written = MCPServer("types"), []

    @mcp.tool(structured_output=True)
    async def give(n: int) -> annotation:
        return values[n]

    async with Client(mcp) as client:
        [tool] = await client.list_tools()
        for n in range(len(values)):
            result = await client.call_tool("give", {"n": n})
            if not result.is_error:
                validate(tool["outputSchema"], result.structured_content)
            written.append(REFUSED if result.is_error else json.loads(result.text))
    return written


@pytest.mark.parametrize("feature", ARGUMENTS)
async def test_an_argument_is_what_pydantic_reads(feature):
    annotation, values = ARGUMENTS[feature]
    expected = [pydantic_reads(annotation, value) for value in values]
    assert await tercet_reads(annotation, values) == expected


@pytest.mark.parametrize("feature", RESULTS)
async def test_a_result_is_what_pydantic_writes(feature):
    annotation, values = RESULTS[feature]
    expected = [pydantic_writes(annotation, value) for value in values]
    assert expected[0] != REFUSED
    assert await tercet_writes(annotation, values) == expected


# Each type with values that Pydantic takes, and one that neither it nor repair can.
LEAVES = [
    (int, [1, "02", 3.0], "x"),
    (float, [1.5, 2, "2.5"], "x"),
    (bool, [True, "no", 1], "x"),
    (str, ["a", "[1]", ""], [[]]),
    (Decimal, ["1.10", 2, 2.5], "x"),
    (date, ["2025-01-31", "2025-01-31T00:00:00"], "x"),
    (datetime, ["2025-01-31T12:00:00Z", "2025-01-31", 1738324800], "x"),
    (timedelta, ["PT1S", 90], "x"),
    (Colour, ["red", "RED"], "x"),
    (pydantic.UUID4, [ID, ID.upper()], "x"),
    (pydantic.SecretStr, ["hunter2"], [[]]),
    (pydantic.PositiveInt, [1, "2"], 0),
    (
        Annotated[Literal["asc", "desc"], pydantic.BeforeValidator(lambda v: str(v).lower())],
        ["ASC"],
        "x",
    ),
    (Annotated[list[str], pydantic.BeforeValidator(listed)], ["ann", ["ann"]], [[]]),
    (Annotated[int, pydantic.PlainSerializer(hex, return_type=str)], [255], "x"),
]


class Generated:
    """A random type, and a way to make random JSON for it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.annotation, self.make = self.record(3)

    def any_type(self, depth):
        if not depth or self.random.random() < 0.4:
            return self.leaf()
        return self.random.choice([self.record, self.container, self.union])(depth - 1)

    def leaf(self):
        annotation, good, bad = self.random.choice(LEAVES)
        return annotation, lambda: bad if self.random.random() < 0.03 else self.random.choice(good)

    def container(self, depth):
        inner, make = self.any_type(depth)
        return self.random.choice(
            [
                (list[inner], lambda: [make(), make()]),
                (tuple[inner, ...], lambda: [make()]),
                (dict[str, inner], lambda: {"key": make()}),
                (inner | None, lambda: self.random.choice([make(), None])),
            ]
        )

    def union(self, depth):
        (left, make_left), (right, make_right) = (self.record(depth, tag) for tag in "ab")
        union = Annotated[left | right, Field(discriminator=self.random.choice(["tag", None]))]
        return union, lambda: self.random.choice([make_left, make_right])()

    def record(self, depth, tag=None):
        fields, makers = {"tag": (Literal[tag], ...)} if tag else {}, []
        for name in self.random.sample(
            ["city", "floor", "owner", "size"], self.random.randint(1, 3)
        ):
            annotation, make = self.any_type(depth)
            options, keys = self.random.choice(
                [
                    ({}, [name]),
                    ({"alias": f"the_{name}"}, [f"the_{name}"]),
                    ({"validation_alias": AliasChoices(name, name[0])}, [name, name[0]]),
                    ({"serialization_alias": name.upper()}, [name]),
                    ({"exclude": True}, [name]),
                ]
            )
            fields[name] = annotation, Field(**options)
            makers.append((keys, make))
        config = self.random.choice([{}, {"extra": "forbid"}, {"str_to_upper": True}])
        return pydantic.create_model("Made", __config__=config, **fields), lambda: {
            **({"tag": tag} if tag else {}),
            **{self.random.choice(keys): make() for keys, make in makers},
        }


def with_attributes(value):
    """The same data as an ORM would hold it."""
    if isinstance(value, dict):
        members = {key: with_attributes(member) for key, member in value.items()}
        return members if "key" in members else SimpleNamespace(**members)
    return list(map(with_attributes, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("seed", range(150))
async def test_generated_models_are_read_and_written_as_pydantic_does(seed):
    generated = Generated(seed)
    annotation, values = generated.annotation, [generated.make() for _ in range(8)]
    assert await tercet_reads(annotation, values) == [pydantic_reads(annotation, v) for v in values]
    assert await tercet_reads(annotation, [{**values[0], "colour": 1}]) == [REFUSED]
    values += map(with_attributes, values[:4])
    written = [pydantic_writes(annotation, value) for value in values]
    assert await tercet_writes(annotation, values) == written
