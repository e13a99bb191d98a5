import asyncio
import base64
import sqlite3
import sys
import threading
import time
from dataclasses import dataclass
from typing import Annotated

import anyio
import pydantic
import pytest

from tercet import (
    Audio,
    CallToolResult,
    Client,
    Context,
    DefinitionError,
    Icon,
    Image,
    MCPError,
    MCPServer,
    ResourceLink,
    TextContent,
    ToolAnnotations,
    ToolError,
)
from tests import wire


@dataclass
class User:
    name: str


@dataclass
class Account(User):
    password_hash: str


async def run(fn, arguments=None, *, server=None, **options):
    mcp = MCPServer("test", **(server or {}))
    mcp.tool("it", **options)(fn)
    async with Client(mcp) as client:
        [tool] = await client.list_tools()
        return tool, await client.call_tool("it", arguments)


def returning(annotation, value):
    def fn():
        return value

    if annotation is not ...:
        fn.__annotations__["return"] = annotation
    return fn


@pytest.mark.parametrize(
    ("annotation", "value", "texts", "structured", "has_schema"),
    [
        (str, "one\ntwo", ["one\ntwo"], None, False),
        (None, None, [], None, False),
        (User, User("Ada"), ['{"name":"Ada"}'], {"name": "Ada"}, True),
        (dict[str, int], {"a": 1}, ['{"a":1}'], {"a": 1}, True),
        (list[int], [], ["[]"], {"result": []}, True),
        (int, 5, ["5"], {"result": 5}, True),
        (bool, False, ["false"], {"result": False}, True),
        (str | None, None, [], None, False),
        (int | None, None, ["null"], {"result": None}, True),
        (..., "text", ["text"], None, False),
        (..., None, [], None, False),
        (..., {"a": 1}, ['{"a":1}'], {"a": 1}, False),
        (..., ["a", "b"], ['["a","b"]'], {"result": ["a", "b"]}, False),
        (User | Image, Account("Ada", "x"), ['{"name":"Ada"}'], {"name": "Ada"}, False),
        (list[TextContent], [], [], None, False),
        (list, ["a", TextContent("b")], ["a", "b"], None, False),
        (list[str | Image], ["a", "b"], ["a", "b"], None, False),
    ],
)
async def test_each_kind_of_value_fills_the_channels_as_documented(
    annotation, value, texts, structured, has_schema
):
    tool, result = await run(returning(annotation, value))
    assert [block["text"] for block in result.content] == texts
    assert result.structured_content == structured
    assert ("outputSchema" in tool) is has_schema


async def test_media_bytes_and_links_become_blocks():
    data = bytes.fromhex("8950ff00")
    parts = ["look", Image(data=data), Audio(data=data), data, ResourceLink("a://b", "b")]
    _, result = await run(returning(..., parts))
    kinds = [block["type"] for block in result.content]
    assert kinds == ["text", "image", "audio", "resource", "resource_link"]
    assert base64.b64decode(result.content[3]["resource"]["blob"]) == data
    assert result.structured_content is None


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(str, 5), (None, "secret"), (..., object()), (Image, Image("/no/such/file.png")), (Image, 3)],
)
async def test_a_wrong_result_is_a_logged_tool_error(annotation, value, caplog):
    _, result = await run(returning(annotation, value))
    assert result.is_error
    assert "secret" not in result.text and "0x" not in result.text and "/no/" not in result.text
    assert result.text.split("incident ")[1][:12] in caplog.text


async def test_a_whole_result_is_held_to_a_hand_written_output_schema():
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    good = CallToolResult([TextContent("one")], {"n": 1}, meta={"trace": 7})
    tool, result = await run(returning(CallToolResult, good), output_schema=schema)
    assert tool["outputSchema"] == schema
    assert (result.text, result.structured_content, result.raw["_meta"]["trace"]) == (
        "one",
        {"n": 1},
        7,
    )
    bad = CallToolResult([], {"n": "one"})
    assert (await run(returning(CallToolResult, bad), output_schema=schema))[1].is_error


async def test_a_lone_surrogate_is_spelt_out():
    assert (await run(returning(str, "a\udc80b")))[1].text == "a\\udc80b"


def raising(error):
    def fn():
        raise error

    return fn


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("hunter2"),
        SystemExit("hunter2"),
        StopIteration("hunter2"),
        GeneratorExit("hunter2"),
        KeyboardInterrupt("hunter2"),
        asyncio.CancelledError("hunter2"),
        ExceptionGroup("group", [ToolError("fine"), ValueError("hunter2")]),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_an_unexpected_exception_keeps_its_text_in_the_log(error, caplog):
    _, result = await run(raising(error))
    assert result.is_error and "hunter2" not in result.text
    assert "hunter2" in caplog.text
    assert result.text.split("incident ")[1][:12] in caplog.text


async def test_tool_errors_and_exposed_classes_are_shown():
    assert (await run(raising(ToolError("No such city."))))[1].text == "No such city."
    grouped = ExceptionGroup("group", [ToolError("No such city.")])
    assert (await run(raising(grouped)))[1].text == "No such city."
    _, result = await run(raising(ValueError("odd")), server={"expose_errors": [ValueError]})
    assert (result.is_error, result.text) == (True, "odd")


@pytest.mark.parametrize(
    ("raised", "sent"), [(42, 42), (-32002, -32602), (-32042, -32603), (-32020, -32603)]
)
async def test_an_mcp_error_passes_through_under_a_code_that_the_revision_allows(raised, sent):
    with pytest.raises(MCPError) as caught:
        await run(raising(MCPError(raised, "No.", {"why": 1})))
    assert (caught.value.code, caught.value.message, caught.value.data) == (sent, "No.", {"why": 1})


@pytest.mark.parametrize(
    "params", [{"name": "other"}, {}, {"name": "it", "arguments": [1]}, {"name": 5}]
)
async def test_a_malformed_call_is_a_protocol_error(params):
    mcp = MCPServer("test")
    mcp.tool("it")(returning(int, 1))
    async with wire.connected(mcp) as connection:
        reply = await connection.ask(wire.request("tools/call", params, id="x"))
    assert (reply["id"], reply["error"]["code"]) == ("x", -32602)


async def test_options_are_published():
    tool, _ = await run(
        returning(int, 1),
        title="It",
        description="Does it.",
        annotations=ToolAnnotations(open_world_hint=False),
        read_only=True,
        icons=[Icon("https://example.com/i.png")],
        meta={"a": 1},
        requires_user_interaction=True,
    )
    assert (tool["title"], tool["description"]) == ("It", "Does it.")
    assert tool["annotations"] == {"openWorldHint": False, "readOnlyHint": True}
    assert tool["icons"] == [{"src": "https://example.com/i.png"}]
    assert tool["_meta"] == {"a": 1, "anthropic/requiresUserInteraction": True}


def generator():
    yield 1


@pytest.mark.parametrize(
    ("fn", "options", "words"),
    [
        (returning(int, 1), {"name": "find.users"}, 'Name it "find_users"'),
        (returning(int, 1), {"name": "x" * 128}, "128 characters"),
        (returning(int, 1), {"name": "taken"}, "already has one"),
        (returning(int, 1), {"readonly": True}, 'no option "readonly"'),
        (returning(int, 1), {"scopes": "read"}, r'Write \["read"\]'),
        (returning(int, 1), {"timeout": 0}, "above zero"),
        (returning(int, 1), {"rate_limit": "often"}, "10/minute"),
        (returning(int, 1), {"confirm": "Drop {table}?"}, "not a parameter"),
        (returning(int, 1), {"title": 5}, "title="),
        (returning(int, 1), {"meta": {"a": object()}}, "JSON"),
        (lambda: 1, {}, "name="),
        (returning(int, 1), {"confirm": ""}, "empty"),
        (generator, {}, "generator"),
    ],
)
def test_a_mistake_is_refused_at_registration(fn, options, words):
    mcp = MCPServer("test")
    mcp.tool("taken")(returning(int, 1))
    with pytest.raises(DefinitionError, match=words):
        mcp.tool(**options)(fn)


def test_decorators_work_bare_or_called_and_return_the_function():
    mcp = MCPServer("test")
    fn = returning(str, "x")
    assert (
        mcp.tool(fn) is mcp.tool("other")(fn) is mcp.prompt(fn) is mcp.resource("a://b")(fn) is fn
    )


async def test_blocked_sync_tools_do_not_delay_a_quick_one():
    mcp, release = MCPServer("test"), threading.Event()
    mcp.tool("slow")(lambda: release.wait(30))
    mcp.tool("quick")(lambda: "done")
    async with Client(mcp) as client:
        slow = [asyncio.create_task(client.call_tool("slow")) for _ in range(100)]
        assert (await client.call_tool("quick")).text == "done"
        assert not any(task.done() for task in slow)
        release.set()
        assert {result.text for result in await asyncio.gather(*slow)} == {"true"}


async def test_a_connection_made_at_import_works_off_the_thread_pool():
    database = sqlite3.connect(":memory:")
    _, result = await run(lambda: database.execute("select 7").fetchone()[0], run_in_thread=False)
    database.close()
    assert result.text == "7"


async def test_a_handler_may_use_timeouts_task_groups_and_anyio():
    async def fn() -> str:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.sleep(30)
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.sleep(0))
        with anyio.move_on_after(0):
            await anyio.sleep(30)
        return await anyio.to_thread.run_sync(lambda: "fine")

    assert (await run(fn))[1].text == "fine"


async def test_a_timeout_answers_at_once_and_tells_the_thread_to_stop():
    stopped = threading.Event()

    def fn(ctx: Context):
        while not ctx.cancelled:
            time.sleep(0.001)
        stopped.set()

    _, result = await run(fn, timeout=0.05)
    assert result.is_error and "0.05 seconds" in result.text
    assert stopped.wait(30)


@pytest.mark.parametrize("is_async", [True, False])
async def test_progress_always_rises_and_comes_before_the_result(is_async):
    mcp = MCPServer("test")

    def in_thread(ctx: Context):
        for done in (1, 1, 3, 2):
            ctx.report_progress(done, 3, "working")

    async def on_loop(ctx: Context):
        for done in (1, 1, 3, 2):
            await ctx.report_progress(done, 3, "working")

    mcp.tool("it")(on_loop if is_async else in_thread)
    async with wire.connected(mcp) as connection:
        first = await connection.ask(wire.call("it", progressToken="t"))
        second, last = await connection.next(), await connection.next()
        unasked = await connection.ask(wire.call("it"))
    assert first["params"] == {
        "progressToken": "t",
        "progress": 1,
        "total": 3,
        "message": "working",
    }
    assert second["params"]["progress"] == 3
    assert "result" in last and "result" in unasked


async def test_a_cancel_that_races_completion_gives_at_most_one_reply():
    mcp, started, cleaned = MCPServer("test"), [], []

    @mcp.tool
    async def it(n: int) -> int:
        started.append(n)
        try:
            for _ in range(n % 3):
                await asyncio.sleep(0)
            return n
        finally:
            cleaned.append(n)

    async with wire.connected(mcp) as connection:
        for n in range(1000):
            connection.send(wire.call("it", {"n": n}, id=n))
            for _ in range(n % 4):
                await asyncio.sleep(0)
            connection.send(wire.cancel(n))
        connection.send(wire.call("it", {"n": 2}, id="last"))
        ids = []
        while (reply := await connection.next())["id"] != "last":
            ids.append(reply["id"])
    assert 0 < len(ids) == len(set(ids)) < 1000
    assert sorted(started) == sorted(cleaned)


async def test_a_forgotten_await_is_never_a_yes():
    async def fn(ctx: Context):
        return "deleted" if ctx.confirm("Delete?") else "kept"

    assert (await run(fn))[1].is_error


def test_importing_tercet_changes_neither_streams_nor_logging():
    import subprocess

    check = (
        "import sys, logging; out = sys.stdout; from tercet import MCPServer; MCPServer('x');"
        "assert sys.stdout is out and not logging.getLogger().handlers; print('untouched')"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "untouched\n"


async def test_another_frameworks_error_result_is_never_sent_as_a_success():
    from mcp import types

    foreign = types.CallToolResult(content=[], is_error=True)
    _, result = await run(returning(..., foreign))
    assert result.is_error and "Import CallToolResult from tercet" in result.text
    with pytest.raises(DefinitionError, match="Import TextContent from tercet"):
        await run(returning(list[types.TextContent], []))


async def test_odd_progress_and_log_values_do_not_fail_the_call():
    mcp = MCPServer("test")

    @mcp.tool
    async def it(ctx: Context) -> str:
        await ctx.report_progress(float("nan"))
        await ctx.report_progress(1, float("inf"), 5)
        await ctx.error(ValueError("odd"))
        return "done"

    level = {"io.modelcontextprotocol/logLevel": "info"}
    async with wire.connected(mcp) as connection:
        progress = await connection.ask(wire.call("it", progressToken="t", **level))
        log, reply = await connection.next(), await connection.next()
    assert progress["params"] == {"progressToken": "t", "progress": 1, "message": "5"}
    assert (log["params"]["data"], wire.text(reply)) == ("odd", "done")


async def test_annotations_as_a_mapping_take_either_spelling_and_are_checked():
    for name in ("readOnlyHint", "read_only_hint"):
        tool, _ = await run(returning(int, 1), annotations={name: True})
        assert tool["annotations"] == {"readOnlyHint": True}
    with pytest.raises(DefinitionError, match="annotations="):
        await run(returning(int, 1), annotations={"readOnlyHint": "yes"})


async def test_a_validators_own_exception_is_masked_like_the_handlers():
    @dataclass
    class Checked:
        n: int

        def __post_init__(self):
            raise KeyError("hunter2")

    def fn(value: Checked): ...

    _, result = await run(fn, {"value": {"n": 1}})
    assert result.is_error and "incident" in result.text and "hunter2" not in result.text


async def test_a_misspelt_tool_gets_a_suggestion():
    mcp = MCPServer("test")
    mcp.tool(lambda: 1, name="find_users")
    async with Client(mcp) as client:
        with pytest.raises(MCPError, match='Did you mean "find_users"'):
            await client.call_tool("find_user")


@pytest.mark.parametrize(
    ("first", "again", "is_same"),
    [
        ({"wait": 0}, {}, 1),
        ({"wait": "0"}, {"wait": None}, 1),
        ({"tags": ["a"]}, {"tags": '["a"]'}, 1),
        ({"note": None}, {}, 1),
        ({"note": "[1]"}, {"note": "[ 1]"}, 0),
        ({"wait": 1}, {}, 0),
    ],
)
async def test_a_retry_may_spell_its_arguments_another_way(first, again, is_same):
    mcp, calls = MCPServer("test"), []

    @mcp.tool(idempotency_key=True)
    def pay(wait: float = 0, tags: list[str] | None = None, note: str | None = None) -> int:
        calls.append(1)
        return len(calls)

    async with Client(mcp) as client:
        await client.call_tool("pay", {**first, "idempotency_key": "k"})
        result = await client.call_tool("pay", {**again, "idempotency_key": "k"})
    assert result.text == "1" if is_same else "other arguments" in result.text
    assert calls == [1]


class Reading(pydantic.BaseModel):
    name: str


@pytest.mark.parametrize("record", [User, Reading])
async def test_a_whole_result_is_held_to_the_record_it_is_annotated_with(record):
    whole = Annotated[CallToolResult, record]
    tool, result = await run(returning(whole, CallToolResult([], {"name": "Ada"})))
    assert (tool["outputSchema"]["required"], result.structured_content) == (
        ["name"],
        {"name": "Ada"},
    )
    assert (await run(returning(whole, CallToolResult([], {"name": 5}))))[1].is_error


async def test_a_handler_that_cancels_its_own_task_still_gets_a_reply():
    async def fn() -> None:
        asyncio.current_task().cancel()
        await asyncio.sleep(30)

    with pytest.raises(MCPError, match="cancelled inside the server"):
        await run(fn)
