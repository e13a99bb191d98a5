"""The edges of asking: limits, timeouts, concurrency, and the forms of `Ask`."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import Field

from tercet import (
    Answer,
    Ask,
    Caller,
    Client,
    Confirm,
    Context,
    DefinitionError,
    Depends,
    Elicit,
    Limits,
    MCPServer,
)
from tests.state.support import agree, answered, call, reaches, start, text, until

ANN, BOB = Caller("ann"), Caller("bob")


@dataclass
class Seat:
    row: int


def says(value):
    return lambda *_: {"action": "accept", "content": {"value": value}}


def declines(*_):
    return {"action": "decline"}


async def test_paused_calls_are_bounded_for_each_caller_and_hold_no_call_slot():
    mcp = MCPServer("test", limits=Limits(calls=2, paused_per_caller=5))
    mcp.tool(name="plain")(lambda: "served")

    @mcp.tool
    def asks(ctx: Context) -> bool:
        return ctx.confirm("Sure?")

    async with (
        Client(mcp, caller=ANN, on_question=agree) as ann,
        Client(mcp, caller=BOB, on_question=agree) as bob,
    ):
        waiting = [await ann.request("tools/call", call("asks")) for _ in range(5)]
        assert "may have 5 calls that wait" in text(await ann.request("tools/call", call("asks")))
        assert (await ann.call_tool("plain")).text == "served"
        assert (await bob.call_tool("asks")).text == "true"
        await ann.request("tools/call", answered(call("asks"), waiting[0]))
        assert (await ann.call_tool("asks")).text == "true"


async def test_paused_threads_are_bounded_and_async_handlers_go_on():
    mcp = MCPServer("test", limits=Limits(paused_threads=1))

    @mcp.tool
    def blocks(ctx: Context) -> bool:
        return ctx.confirm("Sure?")

    @mcp.tool
    async def awaits(ctx: Context) -> bool:
        return await ctx.confirm("Sure?")

    async with Client(mcp, on_question=agree) as client:
        await client.request("tools/call", call("blocks"))
        assert "limit of 1 sync calls" in (await client.call_tool("blocks")).text
        assert (await client.call_tool("awaits")).text == "true"


async def test_the_time_that_the_user_takes_is_not_the_tools_timeout():
    mcp = MCPServer("test")

    @mcp.tool(timeout=1)
    async def it(work: float, ctx: Context) -> str:
        await ctx.confirm("Sure?")
        await asyncio.sleep(work)
        return "done"

    async def slowly(method, params):
        await asyncio.sleep(1.5)
        return agree(method, params)

    async with Client(mcp, on_question=slowly) as client:
        quick, slow = await asyncio.gather(*(client.call_tool("it", {"work": n}) for n in (0, 60)))
    assert quick.text == "done" and "did not finish" in slow.text


async def test_concurrent_questions_each_get_their_own_answer():
    mcp = MCPServer("test")

    @mcp.tool
    async def it(ctx: Context) -> list[bool]:
        return await asyncio.gather(*(ctx.confirm(str(n)) for n in range(4)))

    def odd(method, params):
        return {"action": "accept", "content": {"confirm": int(params["message"]) % 2 == 1}}

    async with Client(mcp, on_question=odd) as client:
        assert (await client.call_tool("it")).text == "[false,true,false,true]"


async def test_a_late_answer_is_not_taken_for_the_answer_to_the_next_question():
    mcp, moved_on = MCPServer("test"), asyncio.Event()

    @mcp.tool
    async def it(ctx: Context) -> bool:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.confirm("Harmless?"), 1)
        moved_on.set()
        return await ctx.confirm("Dangerous?")

    async with Client(mcp, on_question=agree) as client:
        late = answered(call("it"), await client.request("tools/call", call("it")))
        await moved_on.wait()
        asked = await client.request("tools/call", late)
        assert "Dangerous?" in str(asked["inputRequests"])
        no = answered(call("it"), asked, {"action": "decline"})
        assert text(await client.request("tools/call", no)) == "false"


async def test_a_sync_handler_cannot_swallow_its_cancellation_as_an_exception():
    mcp, events, ended = MCPServer("test", limits=Limits(answer_seconds=0.1)), [], threading.Event()

    @mcp.tool
    def it(ctx: Context) -> None:
        try:
            ctx.confirm("Keep it?")
        except Exception:
            events.append("went on")
        finally:
            ended.set()

    async with Client(mcp, on_question=agree) as client:
        await client.request("tools/call", call("it"))
        assert await asyncio.to_thread(ended.wait, 30)
    assert events == []


@pytest.mark.parametrize("name", ["inline", "first"])
async def test_a_client_that_never_gives_a_usable_answer_is_not_asked_for_ever(name):
    mcp = MCPServer("test")

    @mcp.tool
    async def inline(ctx: Context) -> int:
        return (await ctx.elicit("How many?", int)).data

    @mcp.tool
    def first(count: Annotated[int, Field(gt=0), Ask("How many?")]) -> int:
        return count

    async with Client(mcp, on_question=says("many")) as client:
        assert "usable answer in 10 tries" in (await client.call_tool(name)).text


async def test_a_middleware_that_asks_is_told_where_questions_belong(caplog):
    async def nosy(ctx, call_next):
        if ctx.method == "tools/call":
            await ctx.confirm("Sure?")
        return await call_next(ctx)

    mcp = MCPServer("test", middleware=[nosy])
    mcp.tool(name="it")(lambda: pytest.fail("ran"))
    async with Client(mcp, on_question=agree) as client:
        with pytest.raises(Exception, match="incident"):
            await client.call_tool("it")
    assert "Move the question there" in caplog.text


async def test_an_ask_parameter_is_not_in_the_schema_and_the_model_cannot_set_it():
    mcp = MCPServer("test")

    @mcp.tool
    def it(flight: str, cabin: Annotated[Literal["low", "high"], Ask("Cabin on {flight}?")]) -> str:
        return cabin

    async with Client(mcp, on_question=says("low")) as client:
        [tool] = await client.list_tools()
        assert [*tool["inputSchema"]["properties"]] == ["flight"]
        assert (await client.call_tool("it", {"flight": "A", "cabin": "high"})).is_error
        assert (await client.call_tool("it", {"flight": "A"})).text == "low"


@pytest.mark.parametrize(
    ("annotation", "default", "expected"),
    [
        (int, ..., "The user said no"),
        (bool, ..., "The user said no"),
        (int | None, ..., "None"),
        (int, 3, "3"),
        (Answer[int], ..., "Answer(action='decline', data=None)"),
    ],
)
async def test_a_no_stops_the_call_unless_the_parameter_can_hold_it(annotation, default, expected):
    def it(value: Annotated[annotation, Ask("Which?")]) -> str:
        return repr(value)

    it.__defaults__ = None if default is ... else (default,)
    mcp = MCPServer("test")
    mcp.tool(it)
    async with Client(mcp, on_question=declines) as client:
        assert (await client.call_tool("it")).text.startswith(expected)


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_ask_function_shares_the_handlers_dependencies(is_async):
    mcp, events = MCPServer("test"), []

    def session():
        events.append("open")
        yield {"ann": Seat(1)}
        events.append("commit")

    def mailer():
        events.append("mailer")

    def pick(name: str, db: Annotated[dict, Depends(session)]):
        return db.get(name) or Elicit(f"Which seat for {name}?", Seat)

    async def pick_async(name, db):
        return pick(name, db)

    @mcp.tool
    def it(
        name: str,
        seat: Annotated[Seat, Ask(pick_async if is_async else pick)],
        db: Annotated[dict, Depends(session)],
        mail: Annotated[None, Depends(mailer)],
    ) -> str:
        return f"{seat.row} {seat is db['ann']}"

    async with Client(mcp, on_question=agree) as client:
        assert (await client.call_tool("it", {"name": "ann"})).text == "1 True"
        assert events == ["open", "mailer", "commit"]
        events.clear()
        assert (await client.call_tool("it", {"name": "bob"})).text == "7 False"
        assert events == ["open", "open", "mailer", "commit"]


async def test_resources_and_prompts_take_ask_parameters_and_a_rate_is_charged_once():
    mcp = MCPServer("test")
    Sure = Annotated[bool, Ask(lambda name: Confirm(f"Show {name}?"))]

    def show(name: str, sure: Sure) -> str:
        return f"{name} {sure}"

    mcp.resource("pages://{name}")(show), mcp.prompt(show)
    mcp.tool(show, rate_limit="1/hour", confirm=True)
    async with Client(mcp, on_question=agree) as client:
        assert (await client.read_resource("pages://a"))[0]["text"] == "a True"
        assert "a True" in str(await client.get_prompt("show", {"name": "a"}))
        assert (await client.call_tool("show", {"name": "a"})).text == "a True"


def needs_nobody(nobody: int): ...


@pytest.mark.parametrize(
    ("annotation", "problem"),
    [
        (Annotated[int, Ask("For {nobody}?")], "names {nobody}"),
        (Annotated[int, Ask(needs_nobody)], 'nothing supplies its parameter "nobody"'),
        (Annotated[int, Ask("Is {value} right?")], "depends on itself"),
        (Annotated[list[Seat], Ask("Which?")], "cannot show"),
        (Annotated[int, Ask], "has no question"),
    ],
)
def test_a_mistake_in_ask_is_refused_at_registration(annotation, problem):
    def it(value: annotation): ...

    with pytest.raises(DefinitionError, match=problem):
        MCPServer("test").tool(it)


async def test_text_from_an_ask_function_is_never_passed_off_as_the_value(caplog):
    mcp = MCPServer("test")

    @mcp.tool
    def it(sure: Annotated[bool, Ask(lambda: "Delete it?")]) -> None:
        pytest.fail("ran")

    async with Client(mcp, on_question=agree) as client:
        assert (await client.call_tool("it")).is_error
    assert "Return Elicit(text, Type) or Confirm(text)" in caplog.text


@pytest.mark.parametrize("where", ["in the handler", "in a task group", "while stopping"])
async def test_a_cancelled_question_leaves_its_clean_up_whole(where):
    mcp, events = MCPServer("test", limits=Limits(answer_seconds=0.1)), []

    async def transaction(ctx):
        try:
            await ctx.confirm("Sure?")
        finally:
            for _ in range(5):
                await asyncio.sleep(0)
            events.append("rolled back")

    @mcp.tool(task=where == "while stopping")
    async def it(ctx: Context) -> None:
        if where == "in a task group":
            async with asyncio.TaskGroup() as group:
                group.create_task(transaction(ctx))
        else:
            await asyncio.sleep(0.2 if where == "while stopping" else 0)
            await transaction(ctx)

    async with Client(mcp, on_question=agree) as client:
        await client.request("tools/call", call("it"))
        if where != "while stopping":
            await until(lambda: events)
    assert events == ["rolled back"]


async def test_an_authors_keys_never_give_one_answer_to_two_questions():
    mcp, values = MCPServer("test"), iter(range(10))

    @mcp.tool
    async def it(
        first: Annotated[int, Ask(lambda: Elicit("First?", int, key="web"))], ctx: Context
    ) -> list[int]:
        questions = [Elicit("Next?", int, key=key) for key in ("web", "web", "web-2")]
        return [first, *(answer.data for answer in await ctx.ask_all(*questions))]

    async with Client(mcp, on_question=lambda *_: says(next(values))()) as client:
        assert (await client.call_tool("it")).text == "[0,1,2,3]"


async def test_a_question_ends_with_the_handler_that_asked_it():
    mcp, questions = MCPServer("test"), []

    @mcp.tool
    async def it(ctx: Context) -> str:
        questions.append(asyncio.create_task(ctx.confirm("Sure?")))
        await asyncio.sleep(0.2)
        return "went on"

    async with Client(mcp, on_question=agree) as client:
        first = await client.request("tools/call", call("it"))
        await asyncio.wait(questions, timeout=30)
        assert questions[0].cancelled()
        if "inputRequests" in first:
            first = await client.request("tools/call", answered(call("it"), first))
    assert text(first) == "went on"


async def test_a_handler_goes_on_with_the_token_that_brought_the_answer():
    mcp = MCPServer("test")

    @mcp.tool
    async def it(ctx: Context) -> str:
        await ctx.confirm("Sure?")
        return f"{sorted(ctx.caller.scopes)} {ctx.caller.claims}"

    before, after = Caller("ann", ["admin"], {"team": "a"}), Caller("ann", [], {"team": "b"})
    async with (
        Client(mcp, caller=before, on_question=agree) as one,
        Client(mcp, caller=after, on_question=agree) as two,
    ):
        retry = answered(call("it"), await one.request("tools/call", call("it")))
        assert text(await two.request("tools/call", retry)) == "[] {'team': 'b'}"


async def test_an_older_clients_answer_is_taken_even_at_the_limit_of_calls():
    mcp, busy = MCPServer("test", limits=Limits(calls=1)), asyncio.Event()

    @mcp.tool
    async def hog() -> None:
        busy.set()
        await asyncio.Event().wait()

    @mcp.tool
    async def it(ctx: Context) -> bool:
        return await ctx.confirm("Sure?")

    async def answer(method, params):
        hogs.append(asyncio.create_task(client.call_tool("hog")))
        await busy.wait()
        return agree(method, params)

    hogs = []
    async with Client(mcp, era="legacy", on_question=answer) as client:
        assert (await client.call_tool("it")).text == "true"
        hogs[0].cancel()


async def test_tasks_that_wait_for_an_answer_count_as_paused_and_not_as_calls():
    mcp = MCPServer("test", limits=Limits(calls=2, paused=3))
    mcp.tool(name="plain")(lambda: "served")

    @mcp.tool(task=True)
    def it(ctx: Context) -> bool:
        return ctx.confirm("Sure?")

    async with Client(mcp, on_question=agree) as client:
        for _ in range(3):
            await reaches(client, await start(client, "it"), "input_required")
        assert (await client.call_tool("plain")).text == "served"
        assert "limit of 3 calls that wait" in (await client.call_tool("it")).text


async def test_a_cancelled_handler_cleans_up_before_its_middleware_does():
    events = []

    async def lock(ctx, call_next):
        try:
            return await call_next(ctx)
        finally:
            events.append(f"{ctx.method} unlocked")

    mcp = MCPServer("test", middleware=[lock])

    @mcp.tool
    async def it(ctx: Context) -> None:
        events[:] = ["began"]
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            events.append("cleaned up")

    async with Client(mcp) as client:
        attempt = asyncio.create_task(client.request("tools/call", call("it")))
        await until(lambda: "began" in events)
        attempt.cancel()
        await until(lambda: len(events) == 3)
    assert events == ["began", "cleaned up", "tools/call unlocked"]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(declines, "said no"), (says("Lee"), "changed before"), (says("Ray"), "removed Ray")],
)
async def test_an_answer_stands_when_the_function_no_longer_needs_to_ask(answer, expected):
    mcp, anns = MCPServer("test"), ["Lee", "Ray"]

    def which():
        return anns[0] if len(anns) == 1 else Elicit("Which Ann?", Literal[*anns])

    @mcp.tool
    def remove(ann: Annotated[str, Ask(which)]) -> str:
        anns.remove(ann)
        return f"removed {ann}"

    def meanwhile(*question):
        anns.remove("Lee")
        return answer(*question)

    async with Client(mcp, on_question=meanwhile) as client:
        assert expected in (await client.call_tool("remove")).text
    assert anns == ([] if expected == "removed Ray" else ["Ray"])


async def sure():
    return Confirm("Sure?")


def how_many():
    return Elicit("How many?", str)


@pytest.mark.parametrize(
    ("annotation", "default", "answers", "expected"),
    [
        (Annotated[bool, Ask(lambda: sure())], ..., [None], "False"),
        (Annotated[Answer[bool], Ask(sure)], ..., [None], "Answer(action='decline', data=False)"),
        (Annotated[int, Ask("How many?")], Field(default=2, le=5), [99, 4], "4"),
        (Annotated[int, Ask("How many?")], Field(default=2, le=5), [None], "2"),
        (Annotated[int, Field(le=5), Ask(how_many)], ..., ["99", "abc", "4"], "4"),
    ],
)
async def test_an_ask_parameter_gets_only_its_declared_type(annotation, default, answers, expected):
    def it(value: annotation) -> str:
        return repr(value)

    def answer(*_):
        return declines() if (value := next(given)) is None else says(value)()

    it.__defaults__ = None if default is ... else (default,)
    mcp, given = MCPServer("test"), iter(answers)
    mcp.tool(it)
    async with Client(mcp, on_question=answer) as client:
        assert (await client.call_tool("it")).text == expected


async def test_a_middleware_may_give_each_round_of_a_paused_call_new_arguments():
    traces = iter(range(9))

    async def trace(ctx, call_next):
        if ctx.method == "tools/call":
            ctx.arguments = ctx.arguments | {"trace": next(traces)}
        return await call_next(ctx)

    mcp = MCPServer("test", middleware=[trace])

    @mcp.tool
    def it(trace: int, ctx: Context) -> str:
        return f"{trace} {ctx.confirm('Sure?')}"

    async with Client(mcp, on_question=agree) as client:
        assert (await client.call_tool("it")).text == "0 True"
