"""Tasks, started on one worker and followed on another."""

import asyncio

import pytest

from tercet import MCPError
from tests.state.support import (
    BOB,
    agree,
    answered,
    call,
    effects,
    hold,
    let_go,
    reaches,
    start,
    text,
    until,
)

DONE = ["ran", "finished"]


async def test_a_task_tool_gives_its_result_on_every_transport_and_in_both_eras(anywhere, tag):
    async with anywhere() as client:
        assert not (await client.call_tool("job", {"tag": tag})).is_error
    assert effects(tag) == DONE


async def test_any_worker_reports_a_task_from_the_moment_it_is_created(a, b, tag):
    hold(tag)
    task = await start(a, "job", tag=tag)
    assert (await b.request("tasks/get", task))["status"] == "working"
    let_go(tag)
    done = await reaches(b, task, "completed")
    assert not done["result"].get("isError")
    await a.request("tasks/cancel", task)
    assert await a.request("tasks/get", task) == done


async def test_a_tool_error_completes_a_task_and_an_mcp_error_fails_it(a, b, tag):
    tool, rpc, crash = [await start(a, "job", tag=tag, ending=e) for e in ("tool", "rpc", "crash")]
    assert text((await reaches(b, tool, "completed"))["result"]) == "No."
    assert (await reaches(b, rpc, "failed"))["error"] == {"code": 4321, "message": "No."}
    crashed = (await reaches(b, crash, "completed"))["result"]
    assert crashed["isError"] and "secret" not in text(crashed)


@pytest.mark.parametrize("tool", ["job", "grind"])
async def test_any_worker_cancels_a_task_and_its_body_stops(a, b, tag, tool):
    hold(tag)
    task = await start(a, tool, tag=tag)
    await until(lambda: effects(tag))
    await b.request("tasks/cancel", task)
    await until(lambda: effects(tag) == ["ran", "cancelled"])
    await reaches(b, task, "cancelled")


async def test_any_worker_takes_answers_in_mid_task(a, b, tag):
    task, keys = await start(a, "interview", tag=tag), []

    async def next_question():
        state = await b.request("tasks/get", task)
        asked = state.get("inputRequests", {})
        return not asked.keys() & keys and [*asked.items()]

    for outstanding in (2, 1, 1):
        questions = await until(next_question)
        assert len(questions) == outstanding
        key, question = questions[0]
        late = {key_0: {"action": "decline"} for key_0 in [*keys, "unknown"]}
        await b.request("tasks/update", task | {"inputResponses": late | {key: agree(**question)}})
        keys.append(key)
    assert text((await reaches(b, task, "completed"))["result"]) == "True 7 True"
    assert effects(tag) == ["ran"]


async def test_a_task_that_waits_for_an_answer_can_be_cancelled(a, b, tag):
    task = await start(a, "interview", tag=tag)
    await reaches(b, task, "input_required")
    await b.request("tasks/cancel", task)
    assert "inputRequests" not in await reaches(a, task, "cancelled")


async def test_a_client_without_tasks_gets_a_call_with_progress_or_a_refusal(pair, a, tag):
    async with pair.client(1, tasks=False) as plain:
        steps = []
        await plain.call_tool("job", {"tag": tag}, on_progress=lambda *step: steps.append(step))
        assert steps == [(1, 2, "halfway")]
        task = await start(a, "job", tag=f"{tag}2")
        for method, params in [("tools/call", call("interview", tag=tag)), ("tasks/get", task)]:
            with pytest.raises(MCPError) as refusal:
                await plain.request(method, params)
            assert refusal.value.code == -32021
    assert effects(tag) == DONE


@pytest.mark.parametrize("tool", ["ask_first", "migrate"])
async def test_questions_come_first_and_a_resent_answer_starts_no_second_task(a, b, tag, tool):
    first = call(tool, tag=tag, **({"idempotency_key": tag[-64:]} if tool == "migrate" else {}))
    retry = answered(first, await a.request("tools/call", first))
    hold(tag)
    results = await asyncio.gather(*(worker.request("tools/call", retry) for worker in (a, b, a)))
    if tool == "migrate":
        results.append(await b.request("tools/call", first))
    (id,) = {result["taskId"] for result in results}
    let_go(tag)
    await reaches(b, {"taskId": id}, "completed")
    assert effects(tag) == DONE


async def test_another_callers_task_is_an_unknown_task(pair, a, tag):
    hold(tag)
    task, refusals = await start(a, "job", tag=tag), set()
    async with pair.client(1, token=BOB) as bob:
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            for id in (task["taskId"], "0" * 32):
                with pytest.raises(MCPError) as refusal:
                    await bob.request(method, {"taskId": id, "inputResponses": {}})
                refusals.add((refusal.value.code, refusal.value.message.replace(id, "")))
    assert [code for code, _ in refusals] == [-32602]
    assert (await a.request("tasks/get", task))["status"] == "working"
