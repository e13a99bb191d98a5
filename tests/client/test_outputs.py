"""A result is held to its tool's outputSchema."""

import pytest

from tercet import Client, ClientError
from tests.client.test_http import http, modern, reply, serving

TOTAL = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
REFERRING = {"$ref": "#/$defs/sum", "$defs": {"sum": TOTAL}}


def offering(schemas, result):
    """Lists each schema in turn, and then the last. None stands for a list that fails."""

    def answer(message):
        if message["method"] == "tools/call":
            return http(200, reply(message, {"content": [], **result}))
        schema = schemas.pop(0) if schemas[1:] else schemas[0]
        listed = {"tools": [{"name": "add", "outputSchema": schema}]}
        return http(200, reply(message, listed)) if schema else http(500)

    return serving(modern(answer))


@pytest.mark.parametrize("lists_first", [True, False])
@pytest.mark.parametrize("schema", [TOTAL, REFERRING])
@pytest.mark.parametrize(
    ("result", "fault"),
    [
        ({"structuredContent": {"total": "3"}}, 'at total, "3" is not of type "integer"'),
        ({"structuredContent": None}, 'null is not of type "object"'),
        ({}, "it has no structuredContent"),
    ],
)
async def test_a_result_that_breaks_its_schema_is_an_error(lists_first, schema, result, fault):
    async with offering([schema], result) as server, Client(server.url) as client:
        if lists_first:
            await client.list_tools()
        with pytest.raises(ClientError, match=f'"add" ran, but .*outputSchema: {fault}') as failure:
            await client.call_tool("add")
    assert failure.value.result == {"content": [], **result}
    assert sum("tools/call" in head for head in server.heads) == 1


async def test_an_error_result_need_not_meet_the_schema():
    async with offering([TOTAL], {"isError": True}) as server, Client(server.url) as client:
        await client.list_tools()
        assert (await client.call_tool("add")).is_error


@pytest.mark.parametrize("schema", [TOTAL, None, {"type": 5}, {"$ref": "other.json"}])
async def test_a_good_result_or_one_that_cannot_be_judged_is_delivered_after_one_list(schema):
    good = {"structuredContent": {"total": 3}}
    async with offering([schema], good) as server, Client(server.url) as client:
        for _ in range(3):
            assert (await client.call_tool("add")).structured_content == {"total": 3}
    assert sum("tools/list" in head for head in server.heads) == 1


async def test_a_result_is_judged_by_the_schema_that_the_tool_has_now():
    schemas = [TOTAL, {"type": "array"}]
    async with offering(schemas, {"structuredContent": []}) as server, Client(server.url) as client:
        await client.list_tools()
        assert (await client.call_tool("add")).structured_content == []


async def test_references_that_multiply_do_not_hold_up_a_call():
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    schema = {"$ref": "#/$defs/d0", "$defs": levels | {"d60": {"type": "object"}}}
    async with (
        offering([schema], {"structuredContent": {}}) as server,
        Client(server.url) as client,
    ):
        assert (await client.call_tool("add")).structured_content == {}
