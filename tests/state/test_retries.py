"""Idempotency keys, handles and rate limits, through real workers."""

import asyncio

import pytest

from tercet import MCPError
from tests.state.support import (
    BOB,
    agree,
    answered,
    call,
    effects,
    give_up,
    hold,
    let_go,
    text,
    until,
)

DONE = ["ran", "finished"]


@pytest.fixture
def keyed(tag):
    return {"tag": tag, "idempotency_key": tag[-64:]}


async def outcome(client, name, arguments):
    try:
        return (await client.call_tool(name, arguments)).raw
    except MCPError as error:
        return error.to_wire()


async def test_keys_and_handles_work_on_every_transport_and_in_both_eras(anywhere, keyed, tag):
    async with anywhere() as client:
        tool = next(tool for tool in await client.list_tools() if tool["name"] == "send")
        assert "idempotency_key" in tool["inputSchema"]["required"]
        assert tool["inputSchema"]["properties"]["idempotency_key"]["description"]
        assert tool["annotations"]["idempotentHint"] is True
        assert "idempotency_key" in (await client.call_tool("send", {"tag": tag})).text
        assert await outcome(client, "send", keyed) == await outcome(client, "send", keyed)
        assert effects(tag) == DONE
        id = (await client.call_tool("start_draft")).text
        await client.call_tool("extend_draft", {"id": id, "line": 1})
        assert (await client.call_tool("read_draft", {"id": id})).structured_content == {
            "lines": [1]
        }


async def test_concurrent_duplicates_on_two_workers_wait_for_the_first(a, b, keyed, tag):
    hold(tag)
    calls = asyncio.gather(*(worker.call_tool("send", keyed) for worker in [a, b] * 10))
    await until(lambda: effects(tag))
    let_go(tag)
    assert len({(result.text, result.is_error) for result in await calls}) == 1
    assert effects(tag) == DONE


async def test_a_key_belongs_to_one_caller_tool_and_set_of_arguments(pair, a, b, keyed, tag):
    first = await a.call_tool("send", keyed | {"extra": {"x": 1, "y": 2}})
    reordered = {"extra": {"y": 2, "x": 1}, "copies": 1} | dict(reversed(keyed.items()))
    assert (await b.call_tool("send", reordered)).text == first.text
    assert (await b.call_tool("send", reordered | {"copies": "1"})).text == first.text
    changed = await b.call_tool("send", keyed | {"copies": 2})
    assert changed.is_error and "arguments" in changed.text
    assert effects(tag) == DONE
    async with pair.client(1, token=BOB) as bob:
        assert (await bob.call_tool("send", reordered)).text != first.text
    assert not (await b.call_tool("refund", keyed)).is_error
    assert effects(tag) == DONE * 3


@pytest.mark.parametrize("how", ["tool", "rpc", "crash"])
async def test_a_body_that_failed_is_not_run_again(a, b, keyed, tag, how):
    first = await outcome(a, "fail", keyed | {"how": how})
    assert first.get("isError") or first["code"] == 4321
    assert "secret" not in str(first)
    assert await outcome(b, "fail", keyed | {"how": how}) == first
    assert effects(tag) == ["ran"]


async def test_a_body_that_timed_out_is_not_run_again(a, b, keyed, tag):
    hold(tag)
    for worker in (a, b):
        assert (await worker.call_tool("overrun", keyed)).is_error
    assert effects(tag).count("ran") == 1


async def test_a_key_is_free_if_the_body_never_started(a, b, keyed, tag):
    assert (await a.call_tool("refund", keyed | {"tag": 5})).is_error
    first = call("refund", **keyed)
    asked = await a.request("tools/call", first)
    await a.request("tools/call", answered(first, asked, {"action": "decline"}))
    assert effects(tag) == []
    assert not (await b.call_tool("refund", keyed)).is_error
    assert effects(tag) == DONE


@pytest.mark.parametrize("tool", ["refund", "order"])
async def test_a_key_confirmed_twice_runs_once_and_is_not_asked_about_again(a, b, keyed, tag, tool):
    first = call(tool, **keyed)
    rounds = [answered(first, await worker.request("tools/call", first)) for worker in (a, b)]
    results = await asyncio.gather(*map(b.request, ["tools/call"] * 2, rounds))
    results.append(await a.request("tools/call", first))
    assert len({text(result) for result in results}) == 1
    assert effects(tag) == (DONE if tool == "refund" else ["quoted", "ran"])


async def test_a_keyed_body_runs_to_its_end_when_the_call_is_cancelled(anywhere, keyed, tag):
    async with anywhere(agree) as client:
        await give_up(client, client.call_tool("send", keyed), tag)
        assert not (await client.call_tool("send", keyed)).is_error
    assert effects(tag) == DONE


async def test_forty_concurrent_edits_on_two_workers_are_all_kept(a, b):
    id = (await a.call_tool("start_draft")).text
    edits = [(a, b)[n % 2].call_tool("extend_draft", {"id": id, "line": n}) for n in range(40)]
    assert not any(result.is_error for result in await asyncio.gather(*edits))
    draft = (await b.call_tool("read_draft", {"id": id})).structured_content
    assert sorted(draft["lines"]) == list(range(40))


async def test_another_callers_handle_gives_the_same_error_as_an_unknown_one(pair, a):
    id = (await a.call_tool("start_draft")).text
    async with pair.client(1, token=BOB) as bob:
        foreign = await bob.call_tool("extend_draft", {"id": id, "line": 1})
        unknown = await bob.call_tool("extend_draft", {"id": id[:-1], "line": 1})
    assert foreign.is_error and "Start a new one" in foreign.text
    assert foreign.raw == unknown.raw


async def test_a_tools_rate_limit_is_per_caller_and_holds_across_workers(pair, a, b):
    results = [await outcome(worker, "scarce", {}) for worker in [a, b] * 3]
    assert ["content" in result and text(result) == "ok" for result in results] == [
        1,
        1,
        1,
        0,
        0,
        0,
    ]
    async with pair.client(0, token=BOB) as bob:
        assert (await bob.call_tool("scarce")).text == "ok"
