"""What a handler returns reaches the caller as its author meant it."""

import json
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime
from typing import Annotated, Any, NewType

import mcp_types
import msgspec
import pydantic
import pytest
from msgspec import Meta
from typing_extensions import TypeAliasType

from tercet import (
    Annotations,
    CallToolResult,
    Client,
    DefinitionError,
    Depends,
    MCPServer,
    TextContent,
    TextResourceContents,
)
from tests.signatures.pydantic_models import LOGIN, Login, User

LINES = 'one\n"two"'
Report = NewType("Report", str)
TEXTS = [
    str | None,
    Annotated[str, "A report."],
    Annotated[str | None, Meta(max_length=20)],
    Annotated[str, pydantic.Field(max_length=20)] | None,
    Report,
    TypeAliasType("Alias", Report | None),
]


async def returning(declared, value, **options):
    mcp = MCPServer("results")

    @mcp.tool(**options)
    def give() -> declared:
        return value

    async with Client(mcp) as client:
        return await client.call_tool("give")


@pytest.mark.parametrize("declared", TEXTS, ids=str)
async def test_every_kind_of_string_is_sent_as_text(declared):
    result = await returning(declared, LINES)
    assert (result.text, result.structured_content) == (LINES, None)
    assert (await returning(declared, 5)).is_error


async def test_text_keeps_its_declared_rules():
    masked = Annotated[str, pydantic.PlainSerializer(lambda text: text[-2:])]
    assert (await returning(masked, "4242")).text == "42"
    assert (await returning(Annotated[str, Meta(max_length=2)], LINES)).is_error
    assert (await returning(Report, None)).is_error
    nothing = await returning(str | None, None)
    assert (nothing.is_error, nothing.content) == (False, [])


@pytest.mark.parametrize(
    ("declared", "options"), [(str | User, {}), (str | None, {"structured_output": True})]
)
async def test_a_string_that_has_a_schema_is_text_in_the_text_channel(declared, options):
    result = await returning(declared, LINES, **options)
    assert (result.text, result.structured_content) == (LINES, {"result": LINES})


@pytest.mark.parametrize("declared", [dict, User, list[int], int, str, str | None, None, Any])
async def test_an_error_result_is_an_error_whatever_was_declared(declared):
    result = await returning(declared, CallToolResult([TextContent("No.")], is_error=True))
    assert (result.is_error, result.text, result.structured_content) == (True, "No.", None)


@pytest.mark.parametrize(
    ("declared", "given", "sent"),
    [
        (User, {"name": "a", "secret": 1}, {"name": "a", "age": 0}),
        (User | None, User(name="a"), {"result": {"name": "a", "age": 0}}),
        (list[int], [1], {"result": [1]}),
        (list[int], {"result": [1]}, {"result": [1]}),
        (str, {"n": 1}, {"n": 1}),
    ],
)
async def test_a_whole_result_fills_both_channels_whatever_was_declared(declared, given, sent):
    result = await returning(declared, CallToolResult([TextContent("Done.")], given))
    assert (result.is_error, result.text, result.structured_content) == (False, "Done.", sent)


async def test_a_whole_result_must_keep_the_promise_of_the_output_schema():
    result = await returning(User, CallToolResult([TextContent("Done.")]))
    assert result.is_error and "structured_output=False" in result.text


@pytest.mark.parametrize("declared", [dict, User, str])
async def test_the_official_sdks_error_result_is_no_success(declared):
    result = await returning(declared, mcp_types.CallToolResult(content=[], is_error=True))
    assert result.is_error and "Import CallToolResult from tercet" in result.text


async def test_a_resource_keeps_a_models_secrets():
    mcp = MCPServer("results")

    @mcp.resource("logins://all")
    def logins() -> list[Login]:
        return [LOGIN]

    async with Client(mcp) as client:
        [part] = await client.read_resource("logins://all")
    masked = {"user": "a", "password": "**********", "card": "2222", "pin": "**********"}
    assert json.loads(part["text"]) == [masked]


@pytest.mark.parametrize(
    ("declared", "value"), [(pydantic.SecretStr, "hunter2"), (pydantic.SecretBytes, b"hunter2")]
)
async def test_a_resource_that_is_declared_secret_is_masked(declared, value):
    mcp = MCPServer("results")

    @mcp.resource("logins://password")
    def password() -> declared:
        return value

    async with Client(mcp) as client:
        [part] = await client.read_resource("logins://password")
    assert part["text"].strip('"') == "**********"


async def test_an_excluded_field_stays_out_behind_a_struct_in_an_open_field():
    @pydantic.dataclasses.dataclass
    class Card:
        holder: str
        pin: int = pydantic.Field(exclude=True)

    class Envelope(pydantic.BaseModel):
        data: object

    mcp, Box = MCPServer("results"), msgspec.defstruct("Box", ["card"])

    @mcp.tool
    def it() -> Envelope:
        return Envelope(data=Box(Card("a", 1234)))

    async with Client(mcp) as client:
        assert (await client.call_tool("it")).structured_content == {
            "data": {"card": {"holder": "a"}}
        }


@pytest.mark.parametrize("declared", TEXTS, ids=str)
async def test_a_resource_of_any_kind_of_string_is_plain_text(declared):
    mcp = MCPServer("results")

    @mcp.resource("notes://today")
    def note() -> declared:
        return LINES

    async with Client(mcp) as client:
        [part] = await client.read_resource("notes://today")
    assert (part["text"], part["mimeType"]) == (LINES, "text/plain")


@pytest.mark.parametrize("uri", ["notes://a", "notes://{name}"])
@pytest.mark.parametrize(
    ("value", "own"),
    [
        ("a", {}),
        (b"a", {}),
        ({"a": 1}, {}),
        (TextResourceContents("notes://a", "a", meta={"b": 2}), {"b": 2}),
    ],
)
async def test_a_resources_meta_comes_with_what_is_read(uri, value, own):
    mcp = MCPServer("results")
    mcp.resource(uri, name="note", meta={"ui": {"border": True}})(lambda name="": value)
    async with Client(mcp) as client:
        [part] = await client.read_resource("notes://a")
    assert part["_meta"] == {"ui": {"border": True}, **own}
    assert getattr(value, "meta", None) == (own or None)


async def test_a_resources_time_of_change_needs_an_offset():
    mcp = MCPServer("results")
    with pytest.raises(DefinitionError, match="offset"):
        mcp.resource("notes://a", annotations={"lastModified": "2025-01-31T09:30:00"})(lambda: "")
    changed = Annotations(last_modified=datetime(2025, 1, 31, tzinfo=UTC))
    mcp.resource("notes://a", annotations=changed)(lambda: "")
    async with Client(mcp) as client:
        [listed] = await client.list_resources()
    assert listed["annotations"] == {"lastModified": "2025-01-31T00:00:00+00:00"}


@pytest.mark.parametrize("kind", ["tool", "resource"])
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_result_is_read_before_its_dependencies_close(kind, is_async):
    mcp = MCPServer("results")

    def connect():
        with closing(sqlite3.connect(":memory:")) as db:
            yield db

    def numbers(db: Annotated[Any, Depends(connect)]) -> list[tuple[int]]:
        return db.execute("select 1 union select 2")

    async def async_numbers(db: Annotated[Any, Depends(connect)]) -> list[tuple[int]]:
        return numbers(db)

    mcp.tool("it")(async_numbers if is_async else numbers)
    mcp.resource("db://it")(async_numbers if is_async else numbers)
    async with Client(mcp) as client:
        if kind == "tool":
            assert (await client.call_tool("it")).text == "[[1],[2]]"
        else:
            assert (await client.read_resource("db://it"))[0]["text"] == "[[1],[2]]"


async def test_a_sync_handlers_result_is_read_in_its_own_thread():
    mcp = MCPServer("results")

    @mcp.tool
    def threads() -> list[int]:
        return (ident() for ident in (threading.get_ident, threading.get_ident().__int__))

    async with Client(mcp) as client:
        reader, handler = (await client.call_tool("threads")).structured_content["result"]
    assert reader == handler


async def test_suggestions_and_listed_links_are_read_before_their_dependencies_close():
    mcp = MCPServer("results")

    def connect():
        with closing(sqlite3.connect(":memory:")) as db:
            yield db

    def names(db: Annotated[Any, Depends(connect)]):
        return (name for [name] in db.execute("select 'notes://a'"))

    mcp.resource("notes://{name}", name="note", listed=names)(lambda name: name)

    @mcp.completion("notes://{name}", "name")
    def suggest(value, db: Annotated[Any, Depends(connect)]):
        return names(db)

    async with Client(mcp) as client:
        assert [each["uri"] for each in await client.list_resources()] == ["notes://a"]
        ref, argument = (
            {"type": "ref/resource", "uri": "notes://{name}"},
            {"name": "name", "value": ""},
        )
        reply = await client.request("completion/complete", {"ref": ref, "argument": argument})
    assert reply["completion"]["values"] == ["notes://a"]


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (pydantic.SecretStr | CallToolResult, "hunter2"),
        (list[pydantic.SecretStr | TextContent], ["hunter2"]),
    ],
)
async def test_a_secret_is_masked_where_content_is_declared_beside_it(declared, value):
    assert (await returning(declared, value)).text == "**********"
