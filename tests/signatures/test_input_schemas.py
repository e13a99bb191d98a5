"""`InputSchemas` changes what is published, and never what is enforced."""

import json
from dataclasses import field, make_dataclass
from inspect import Parameter, Signature
from typing import Annotated, Literal

import pydantic
import pytest
from jsonschema import ValidationError
from msgspec import Meta

from tercet import Client, Header, InputSchemas, MCPServer
from tercet.protocol.schema import subschemas
from tests.signatures.records import Level, Tree
from tests.signatures.support import validate
from tests.support import example

# The fields of Gemini's Schema message that Tercet uses, and three that its clients rewrite.
TAKEN = {
    *("type", "format", "description", "enum", "items", "properties", "required", "anyOf"),
    *("minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength", "pattern", "default"),
    *("additionalProperties", "$ref", "$defs"),
}
Address = make_dataclass("Address", [(f"line_{n}", str, field(default="")) for n in range(40)])


def serving(*annotations, **options):
    def take(**arguments) -> str:
        return "taken"

    take.__signature__ = Signature(
        [
            Parameter(k, Parameter.KEYWORD_ONLY, annotation=v)
            for k, v in zip("abcdef", annotations, strict=False)
        ],
        return_annotation=str,
    )
    mcp = MCPServer("hosts", extensions=[InputSchemas(**options)])
    mcp.tool("tool")(take)
    return Client(mcp)


async def schema_of(client):
    [tool] = await client.list_tools()
    return tool["inputSchema"]


@pytest.mark.parametrize(
    ("annotation", "good", "bad", "said"),
    [
        (Annotated[int, Meta(gt=0, lt=10)], 9, 0, '"minimum": 1, "maximum": 9'),
        (Annotated[float, Meta(gt=0), "Kilos."], 0.5, 0, "Kilos. Above 0."),
        (Annotated[int, Meta(multiple_of=5)], 5, 6, "A multiple of 5."),
        (Level, 2, 3, "One of 1, 2."),
        (Literal["all", 1, None], "all", "some", "1, null."),
        (set[int], [1], ["x"], "No item twice."),
        (tuple[int, str], [1, "a"], ["a", 1], "in order"),
        (dict[int, bool], {"1": True}, {"x": True}, "Each key meets"),
        (dict[pydantic.constr(pattern="^a"), int], {"a": 1}, {"b": 1}, "Keys match ^a."),
        (list[pydantic.HttpUrl | None], ["https://example.com"], ["x"], "Format: uri."),
    ],
)
async def test_a_strict_schema_says_a_limit_in_words_and_the_limit_holds(
    annotation, good, bad, said
):
    async with serving(annotation, strict=True) as client:
        schema = await schema_of(client)
        assert (await client.call_tool("tool", {"a": good})).text == "taken"
        assert (await client.call_tool("tool", {"a": bad})).is_error
    assert said in json.dumps(schema)
    validate(schema, {"a": good})
    for _, node in subschemas(schema):
        assert node.keys() <= TAKEN and "format" not in node
        assert all(isinstance(choice, str) for choice in node.get("enum", ()))


async def test_a_large_record_that_six_parameters_use_is_written_once():
    uses = [Annotated[Address, "The sender."], list[Address], Address | None, *[Address] * 3]
    sent = {"a": {}, "b": [{}], "c": None, "d": {}, "e": {}, "f": {"line_1": "x"}}
    async with serving(*uses) as inlined, serving(*uses, shared=True) as client:
        schema = await schema_of(client)
        assert len(json.dumps(schema)) < len(json.dumps(await schema_of(inlined))) / 4
        assert (await client.call_tool("tool", sent)).text == "taken"
    assert schema["properties"]["a"] == {"$ref": "#/$defs/a", "description": "The sender."}
    validate(schema, sent)
    with pytest.raises(ValidationError):
        validate(schema, sent | {"b": [{"line_1": 1}]})


async def test_small_records_and_mirrored_headers_stay_in_place():
    region = Literal[tuple(f"region-{n}" for n in range(200))]
    uses = [Level, Level, Annotated[region, Header("From")], Annotated[region, Header("To")], Tree]
    async with serving(*uses) as inlined, serving(*uses, shared=True) as client:
        assert await schema_of(client) == await schema_of(inlined)


async def test_a_strict_reference_has_nothing_beside_it():
    async with serving(Annotated[Address, "To."], Address, strict=True, shared=True) as client:
        properties = (await schema_of(client))["properties"]
    assert properties["a"] == {"description": "To.", "anyOf": [{"$ref": "#/$defs/a"}]}


async def test_the_manuals_example_is_published_as_the_manual_says():
    async with Client(example("types_hosts")["mcp"]) as client:
        assert (await schema_of(client))["properties"] == {
            "kilos": {"type": "number", "minimum": 0, "description": "Above 0."},
            "days": {"type": "integer", "description": "One of 1, 2, 5."},
        }
        assert (await client.call_tool("quote", {"kilos": 1, "days": 2})).text == "5.0"
