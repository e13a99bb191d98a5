"""Questions to the user, through real workers."""

import asyncio
from pathlib import Path

import pytest

from tercet import Client, Context, MCPError, MCPServer
from tests.state.support import (
    ANN,
    BOB,
    agree,
    answered,
    call,
    effects,
    give_up,
    text,
)

DONE = ["ran", "finished"]


async def test_one_handler_asks_on_every_transport_and_in_both_eras(anywhere, tag):
    asked = []

    def answer(method, params):
        asked.append(params["message"])
        return agree(method, params)

    async with anywhere(answer) as client:
        assert not (await client.call_tool("escalate", {"tag": tag})).is_error
        booked = await client.call_tool("book", {"tag": tag})
        assert booked.text.startswith("booked Seat(row=7, window=False)")
        assert not (await client.call_tool("in_thread", {"tag": tag})).is_error
        assert effects(tag) == [*DONE, "quoted", "reserved", "booked", "first", "ran"]
        assert asked[:2] == [f"Escalate {tag}?", "Which seat?"] and len(asked) == 4
        assert (await client.call_tool("survey")).text == "True 7"
        assert (await client.call_tool("sign_in")).text == "accept"
        assert (await client.get_prompt("plan"))["messages"][0]["content"]["text"] == "row 7"
        assert (await client.read_resource("desk://vault"))[0]["text"] == "open"


async def test_a_sync_handler_deletes_nothing_until_the_user_has_answered(tmp_path):
    mcp, file, seen = MCPServer("desk"), tmp_path / "draft", []

    @mcp.tool
    def tidy(ctx: Context) -> str:
        if ctx.confirm("Keep it?"):
            return "kept"
        file.unlink()
        return "deleted"

    def answer(method, params):
        seen.append(file.exists())
        return agree(method, params)

    file.touch()
    async with Client(mcp, on_question=answer) as client:
        assert (await client.call_tool("tidy")).text == "kept"
    assert seen == [True] and file.exists()


async def test_no_means_no_and_a_client_that_cannot_be_asked_is_told_so(anywhere, tag):
    refusals = [
        {"action": "decline"},
        {"action": "cancel"},
        {"action": "decline", "content": {"confirm": True}},
        {"action": "accept", "content": {"confirm": False}},
    ]
    async with anywhere(lambda *_: refusals.pop()) as client:
        while refusals:
            assert "user" in (await client.call_tool("escalate", {"tag": tag})).text
    async with anywhere(None) as client:
        try:
            assert (await client.call_tool("escalate", {"tag": tag})).is_error
        except MCPError as error:
            assert (error.code, [*error.data["requiredCapabilities"]]) == (-32021, ["elicitation"])
    assert effects(tag) == []


async def test_a_replayed_confirmation_returns_the_first_result_and_runs_nothing(a, b, tag):
    first = call("escalate", tag=tag)
    asked = await a.request("tools/call", first)
    assert asked["resultType"] == "input_required" and effects(tag) == []
    retry = answered(first, asked)
    results = await asyncio.gather(*(worker.request("tools/call", retry) for worker in [b, a] * 5))
    results.append(await a.request("tools/call", retry))
    results.append(await b.request("tools/call", answered(first, asked, {"action": "decline"})))
    assert len({text(result) for result in results}) == 1
    assert effects(tag) == DONE


async def test_resending_any_rounds_state_runs_nothing_twice(a, b, tag):
    rounds = [call("book", tag=tag)]
    while "inputRequests" in (
        result := await (a, b)[len(rounds) % 2].request("tools/call", rounds[-1])
    ):
        rounds.append(answered(rounds[0], result))
    assert len(rounds) == 3
    for again in rounds[1:]:
        while "inputRequests" in (replay := await a.request("tools/call", again)):
            again = answered(rounds[0], replay)
        assert text(replay) == text(result)
    assert effects(tag) == ["quoted", "reserved", "booked"]


async def test_a_key_used_for_two_steps_is_an_error_and_not_a_lost_step(caplog):
    mcp = MCPServer("desk")

    @mcp.resource("desk://{n}")
    async def page(n: int, ctx: Context) -> str:
        return await ctx.once("load", lambda: str(n))

    @mcp.tool
    async def pages(ctx: Context) -> list[str]:
        return [(await ctx.read_resource(f"desk://{n}"))[0].content for n in (1, 2, 1)]

    @mcp.tool
    async def loop(ctx: Context) -> list[int]:
        return [await ctx.once("send", lambda n=n: n) for n in range(2)]

    async with Client(mcp) as client:
        assert (await client.call_tool("pages")).structured_content == {"result": ["1", "2", "1"]}
        assert (await client.request("tools/call", call("loop")))["isError"]
    assert "Give each step its own key" in caplog.text


async def test_a_keyed_call_that_could_not_ask_is_not_run_again(pair, b, tag):
    arguments = {"tag": tag, "idempotency_key": tag}
    async with Client(pair.workers[0].url, token=ANN) as mute:
        with pytest.raises(MCPError, match="has not declared"):
            await mute.call_tool("order", arguments)
    assert "new key" in (await b.call_tool("order", arguments)).text
    assert effects(tag) == ["quoted"]


async def test_a_form_that_is_asked_again_says_what_was_wrong(a):
    first = {"name": "plan"}
    wrong = {"action": "accept", "content": {"row": "aisle"}}
    again = await a.request(
        "prompts/get", answered(first, await a.request("prompts/get", first), wrong)
    )
    (question,) = again["inputRequests"].values()
    assert question["params"]["message"].startswith("Which seat?")
    assert "row" in question["params"]["message"]
    assert (await a.request("prompts/get", answered(first, again)))["messages"]


async def test_a_steps_value_keeps_its_type(a):
    assert (await a.call_tool("typed")).structured_content == {"result": True}


async def test_a_question_beside_a_step_does_not_cut_it_short(a, tag):
    assert not (await a.call_tool("side_by_side", {"tag": tag})).is_error
    assert effects(tag) == ["ran"]


async def test_an_answer_that_was_never_asked_for_is_not_a_confirmation(a, b, tag):
    first = call("escalate", tag=tag)
    retry = answered(first, await a.request("tools/call", first))
    del retry["requestState"]
    assert (await b.request("tools/call", retry))["resultType"] == "input_required"
    assert effects(tag) == []


@pytest.mark.parametrize("content", ["false", "true", 1, None, [True]])
async def test_only_true_is_a_yes(a, b, tag, content):
    first = call("escalate", tag=tag)
    answer = {"action": "accept", "content": {"confirm": content}}
    await b.request("tools/call", answered(first, await a.request("tools/call", first), answer))
    assert effects(tag) == []


async def test_a_missing_or_invalid_answer_never_reaches_the_handler(a, b, tag):
    first = call("book", tag=tag)
    asked = await a.request("tools/call", first)
    again = await b.request("tools/call", answered(first, asked) | {"inputResponses": {"x": {}}})
    assert again["inputRequests"] == asked["inputRequests"]
    wrong = answered(first, again, {"action": "accept", "content": {"row": "window"}})
    try:
        assert "Book row" not in str(await a.request("tools/call", wrong))
    except MCPError as error:
        assert error.code == -32602 and "row" in error.message
    extra = answered(first, again, {"action": "accept", "content": {"row": 3, "meal": "fish"}})
    assert "Book row 3" in str(await b.request("tools/call", extra))


async def test_several_questions_share_a_round_and_may_be_answered_apart(a, b):
    asked = await a.request("tools/call", call("survey"))
    assert len(asked["inputRequests"]) == 2
    half = answered(call("survey"), asked)
    left, _ = half["inputResponses"].popitem()
    asked = await b.request("tools/call", half)
    assert [*asked["inputRequests"]] == [left]
    assert text(await a.request("tools/call", answered(call("survey"), asked))) == "True 7"


async def test_a_question_that_has_changed_is_asked_again(a, b, tag):
    first, price = call("priced", tag=tag), Path(f"{tag}.price")
    price.write_text("5")
    asked = await a.request("tools/call", first)
    price.write_text("500")
    asked = await b.request("tools/call", answered(first, asked))
    assert "Pay 500?" in str(asked["inputRequests"]) and effects(tag) == []
    await a.request("tools/call", answered(first, asked))
    assert effects(tag) == ["500"]


async def test_state_is_bound_to_its_caller_tool_and_arguments(pair, a, b, tag):
    first = call("escalate", tag=tag)
    retry = answered(first, await a.request("tools/call", first))
    state = retry["requestState"]
    async with pair.client(1, token=BOB) as bob:
        for client, change in [
            (bob, {}),
            (b, {"name": "in_thread"}),
            (b, {"arguments": {"tag": f"{tag}2"}}),
            (b, {"requestState": state[:30] + state[31:]}),
            (b, {"requestState": "e30"}),
        ]:
            with pytest.raises(MCPError, match=r"altered|another") as refusal:
                await client.request("tools/call", retry | change)
            assert refusal.value.code == -32602
    assert not list(Path(tag).parent.iterdir())


async def test_a_confirmed_body_runs_to_its_end_when_the_client_goes(a, b, tag):
    first = call("escalate", tag=tag)
    retry = answered(first, await a.request("tools/call", first))
    await give_up(a, a.request("tools/call", retry), tag)
    assert not (await b.request("tools/call", retry)).get("isError")
    assert effects(tag) == DONE
