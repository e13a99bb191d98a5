"""A question pauses its handler: sync or async, in both eras, on stdio and on two workers."""

import asyncio
import contextlib
import json
import sqlite3
from pathlib import Path

import psutil
import pytest

from tercet import Client, MCPError
from tests.state.support import (
    BOB,
    Pair,
    agree,
    answered,
    call,
    effects,
    reaches,
    start,
    text,
    until,
)
from tests.support import TERCET

CLERK = Path(__file__).with_name("clerk.py")
YES, NO = ({"action": "accept", "content": {"confirm": said}} for said in (True, False))


@pytest.fixture
def server_file():
    return CLERK


@pytest.fixture(params=["async", "sync"])
def style(request):
    return request.param


def variants(name, style, tag):
    """A tool plain, keyed and as a task, each with a tag of its own and its arguments."""
    for suffix in ("", "_keyed", "_task"):
        key = {"idempotency_key": tag[-64:]} if suffix == "_keyed" else {}
        yield f"{name}_{style}{suffix}", tag + suffix, {"tag": tag + suffix, **key}


def orders(tag):
    with contextlib.closing(sqlite3.connect(f"{tag}.db")) as db:
        return db.execute("select * from orders").fetchall()


async def test_nothing_is_deleted_until_the_user_has_answered(anywhere, style, tag):
    seen = []

    def keep(method, params):
        seen.append(draft.exists())
        return YES

    for name, tagged, arguments in variants("tidy", style, tag):
        (draft := Path(f"{tagged}.draft")).touch()
        async with anywhere(keep) as client:
            assert (await client.call_tool(name, arguments)).text == "kept"
        assert draft.exists()
    assert seen == [True] * 3
    async with anywhere(lambda *_: NO) as client:
        assert (await client.call_tool(f"tidy_{style}", {"tag": tag})).text == "deleted"
    assert not Path(f"{tag}.draft").exists()


async def test_each_invoice_is_paid_once_and_only_after_its_own_yes(anywhere, style, tag):
    def answer(method, params):
        paid_before.append(effects(tagged))
        return YES

    async with anywhere(answer) as client:
        for name, tagged, arguments in variants("pay", style, tag):
            paid_before = []
            assert not (await client.call_tool(name, arguments | {"count": 3})).is_error
            assert effects(tagged) == ["1", "2", "3"]
            assert paid_before == [[], ["1"], ["1", "2"]]


async def test_two_questions_in_the_same_words_get_their_own_answers(anywhere, style, tag):
    async with anywhere(lambda *_: answers.pop(0)) as client:
        for name, tagged, arguments in variants("prune", style, tag):
            answers = [YES, NO, NO]
            await client.call_tool(name, arguments)
            assert (effects(tagged), answers) == (["0"], [])


async def test_a_transaction_stays_open_across_a_question(anywhere, style, tag):
    async with anywhere() as client:
        for name, tagged, arguments in variants("order", style, tag):
            assert not (await client.call_tool(name, arguments)).is_error
            assert (orders(tagged), effects(tagged)) == ([(1, "confirmed")], [])


async def test_a_question_may_hold_a_fresh_id_and_a_handler_may_ask_forty(anywhere, style, tag):
    urls = []

    def answer(method, params):
        urls.append(params.get("url"))
        return agree(method, params)

    async with anywhere(answer) as client:
        for name, tagged, arguments in variants("link", style, tag):
            await client.call_tool(name, arguments)
            assert [urls.pop()] == [f"https://clerk.example/{id}" for id in effects(tagged)]
        assert urls == []
        await client.call_tool(f"pay_{style}", {"tag": f"{tag}40", "count": 40})
    assert effects(f"{tag}40") == [str(n) for n in range(1, 41)]


async def test_every_method_of_the_context_works_around_questions(anywhere, style, tag):
    progress = []

    def answer(method, params):
        if method == "roots/list":
            return {"roots": [{"uri": "file:///home"}]}
        if method == "sampling/createMessage":
            return {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hi"}}
        return agree(method, params)

    able = {"elicitation": {"form": {}}, "sampling": {}, "roots": {}}
    async with (
        anywhere(answer, client_capabilities=able) as client,
        client.listen(["clerk://news"]) as news,
    ):
        name = f"tour_{style}"
        result = await client.call_tool(
            name, {"tag": tag}, on_progress=lambda *step: progress.append(step[2])
        )
        await asyncio.wait_for(anext(news), 30)
    assert result.text == f"tools/call,{name},{name},['tag'],False"
    home = "file:///home"
    assert effects(tag) == ["7", f"True,{home}", "Hi", home, "open", "unlocked", "stepped"]
    assert progress == ["before", "between", "after"]


async def test_log_messages_follow_the_request_that_is_waiting(anywhere, style):
    seen, first = [], call(f"chatter_{style}")
    async with anywhere(on_wire=lambda _, data: seen.append(json.loads(data))) as client:
        if client.protocol_version == "2026-07-28":
            first["_meta"] = {"io.modelcontextprotocol/logLevel": "info"}
            await client.request(
                "tools/call", answered(first, await client.request("tools/call", first))
            )
        else:
            await client.request("logging/setLevel", {"level": "info"})
            await client.request("tools/call", first)
    logs = [
        each["params"]["data"] for each in seen if each.get("method") == "notifications/message"
    ]
    assert logs == ["before", "info", "warning", "error"]


async def test_a_handler_asks_before_and_after_it_becomes_a_task(anywhere, style, tag):
    states = []
    async with anywhere() as client:
        await client.call_tool(f"later_{style}", {"tag": tag}, on_task=states.append)
        assert bool(states) is (client.protocol_version == "2026-07-28")
    assert effects(tag) == ["True", "True"]


async def test_a_handler_that_takes_the_context_is_still_cancelled(anywhere, style, tag):
    async with anywhere() as client:
        attempt = asyncio.create_task(client.call_tool(f"spin_{style}", {"tag": tag}))
        await until(lambda: effects(tag))
        attempt.cancel()
        await until(lambda: effects(tag) == ["began", "True"])


async def test_a_prompt_pauses_for_the_resources_that_it_inlines(anywhere):
    async with anywhere() as client:
        messages = (await client.get_prompt("audit"))["messages"]
    assert [each["content"]["resource"]["text"] for each in messages] == ["open", "unlocked"]


async def test_ask_parameters_are_answered_before_the_body(anywhere, style, tag):
    asked = []

    def answer(method, params):
        asked.append((params["message"], effects(tagged)))
        return agree(method, params)

    async with anywhere(answer) as client:
        for name, tagged, arguments in variants("board", style, tag):
            asked.clear()
            assert not (await client.call_tool(name, arguments)).is_error
            questions = [f"Which seat for {tagged}?", "And for the dog?", "Upgrade from row 7?"]
            assert asked == [(question, []) for question in questions]
            assert effects(tagged) == ["7,True,7"]


async def test_every_resent_answer_gets_its_recorded_outcome(a, b, style, tag):
    first = call(f"pay_{style}", tag=tag, count=2)
    one = answered(first, await a.request("tools/call", first))
    seconds = await asyncio.gather(*(worker.request("tools/call", one) for worker in [b, a] * 3))
    assert all("invoice 2" in str(each["inputRequests"]) for each in seconds)
    twos = [answered(first, each) for each in seconds]
    ends = await asyncio.gather(*map(b.request, ["tools/call"] * 6, twos))
    changed_mind = answered(first, seconds[0], NO)
    ends += [await worker.request("tools/call", changed_mind) for worker in (a, b)]
    assert len({text(end) for end in ends}) == 1
    assert "invoice 2" in str(await a.request("tools/call", one))
    assert effects(tag) == ["1", "2"]


async def test_a_repeated_key_gets_the_question_that_its_call_waits_on(a, b, style, tag):
    first = call(f"pay_{style}_keyed", tag=tag, count=2, idempotency_key=tag[-64:])
    await a.request("tools/call", answered(first, await a.request("tools/call", first)))
    respelt = first | {"arguments": first["arguments"] | {"count": "2"}}
    asked = await b.request("tools/call", respelt)
    assert "invoice 2" in str(asked["inputRequests"])
    done = await b.request("tools/call", answered(respelt, asked))
    assert text(await a.request("tools/call", first)) == text(done)
    assert effects(tag) == ["1", "2"]


async def test_a_paused_calls_state_is_bound_to_its_caller_tool_and_arguments(pair, a, b, tag):
    first = call("pay_async", tag=tag, count=1)
    retry = answered(first, await a.request("tools/call", first))
    async with pair.client(1, token=BOB) as bob:
        for client, change in [
            (bob, {}),
            (b, {"name": "pay_sync"}),
            (a, {"arguments": {"tag": tag, "count": 2}}),
            (a, {"requestState": retry["requestState"][1:]}),
        ]:
            with pytest.raises(MCPError, match="altered"):
                await client.request("tools/call", retry | change)
    assert effects(tag) == []


async def test_a_recorded_result_outlives_a_worker_that_died_before_passing_it_on(
    store_url, style, tag, monkeypatch
):
    monkeypatch.setenv("DESK_LEASE", "2")
    monkeypatch.setenv("CLERK_DIES_AT_THE_END", "1")
    first = call(f"pay_{style}_keyed", tag=tag, count=1, idempotency_key=tag[-64:])
    with Pair(store_url, server=CLERK) as pair:
        async with pair.client(0) as a, pair.client(1) as b:
            retry = answered(first, await a.request("tools/call", first))
            by_answer = await b.request("tools/call", retry)
            by_key = await b.request("tools/call", first)
    assert not by_answer.get("isError") and text(by_answer) == text(by_key)
    assert effects(tag) == ["1"]


@pytest.mark.parametrize("ending", ["killed", "stopped"])
async def test_an_answer_whose_worker_is_gone_runs_nothing(store_url, tag, monkeypatch, ending):
    monkeypatch.setenv("DESK_LEASE", "2")
    calls = [call(f"order_{style}", tag=tag + style) for style in ("async", "sync")]
    calls.append(call("pay_sync_keyed", tag=tag, count=2, idempotency_key="k"))
    stateless = call("board_sync", tag=f"{tag}board")
    with Pair(store_url, server=CLERK) as pair:
        async with pair.client(0) as a, pair.client(1) as b:
            retries = [answered(each, await a.request("tools/call", each)) for each in calls]
            retries[2] = answered(calls[2], await a.request("tools/call", retries[2]))
            boarding = answered(stateless, await a.request("tools/call", stateless))
            task = await start(a, "order_sync_task", tag=f"{tag}task")
            await reaches(b, task, "input_required")
            async with asyncio.timeout(20):  # a paused call does not hold up the stop
                await asyncio.to_thread(
                    getattr(pair.workers[0], {"killed": "kill"}.get(ending, "stop"))
                )

            for retry in retries:
                result = await b.request("tools/call", retry)
                assert result["isError"] and "interrupted" in text(result)
                assert "before the question may have happened" in text(result)
            assert "outcome is unknown" in text(await b.request("tools/call", calls[2]))
            await reaches(b, task, "failed")
            await b.request(
                "tools/call", answered(stateless, await b.request("tools/call", boarding))
            )
    assert (effects(tag), effects(f"{tag}board")) == (["1"], ["7,True,7"])
    for tagged in (f"{tag}async", f"{tag}sync", f"{tag}task"):
        assert orders(tagged) == []
        assert effects(tagged) == (["rolled-back"] if ending == "stopped" else [])


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_an_unanswered_handler_is_cancelled_and_cleans_up(tmp_path, style, tag, era):
    async def too_late(method, params):
        await until(lambda: effects(tagged))
        return YES

    env = {"TERCET_STORE": f"sqlite:///{tmp_path / 'store.db'}", "CLERK_PATIENCE": "0.3"}
    async with Client([*TERCET, "run", CLERK], env=env, era=era, on_question=too_late) as client:
        for name, tagged, arguments in variants("order", style, tag):
            try:
                message = (await client.call_tool(name, arguments)).text
            except MCPError as error:  # how a task fails
                message = error.message
            assert "interrupted at a question" in message
            await until(lambda: effects(tagged))  # noqa: B023
            assert (orders(tagged), effects(tagged)) == ([], ["rolled-back"])


async def test_a_paused_handler_cleans_up_when_its_host_hangs_up(tmp_path, style, tag):
    env = {"TERCET_STORE": f"sqlite:///{tmp_path / 'store.db'}"}
    async with Client([*TERCET, "run", CLERK], env=env, on_question=agree) as client:
        await client.request("tools/call", call(f"order_{style}", tag=tag))
    assert (orders(tag), effects(tag)) == ([], ["rolled-back"])


async def test_an_older_client_that_cancels_frees_its_paused_handler(pair, style, tag):
    asked = asyncio.Event()

    async def never(method, params):
        asked.set()
        await asyncio.Event().wait()

    async with pair.balanced(era="legacy", on_question=never) as client:
        attempt = asyncio.create_task(client.call_tool(f"order_{style}", {"tag": tag}))
        await asked.wait()
        attempt.cancel()
        await until(lambda: effects(tag) == ["rolled-back"])


async def test_a_frozen_worker_takes_no_answer_that_was_told_it_had_gone(
    store_url, tag, monkeypatch
):
    monkeypatch.setenv("DESK_LEASE", "2")
    first = call("order_async", tag=tag)
    with Pair(store_url, server=CLERK) as pair:
        async with pair.client(0) as a, pair.client(1) as b:
            retry = answered(first, await a.request("tools/call", first))
            process = psutil.Process(pair.workers[0].process.pid)
            await asyncio.sleep(0.1)  # frozen inside a write, it would keep SQLite locked
            process.suspend()
            try:
                await until(lambda: interrupted(b, retry))
            finally:
                process.resume()
            assert await interrupted(a, retry)
            await until(lambda: effects(tag) == ["rolled-back"])
    assert orders(tag) == []


async def interrupted(client, retry):
    return "interrupted" in text(await client.request("tools/call", retry))
