"""The same promises hold in process, over stdio and over HTTP, in both eras."""

import asyncio
import functools
import json
import os
import runpy
import uuid

import pytest

from tercet import Caller, Client, ClientError, MCPError
from tests.support import ROOT, TERCET, serving, until

SERVER = str(ROOT / "tests" / "client" / "server.py")
YES = {"action": "accept", "content": {"confirm": True}}


def in_process():
    return runpy.run_path(SERVER)["mcp"]


@pytest.fixture(scope="module")
def url():
    with serving(SERVER) as server:
        yield server.url


@pytest.fixture(params=["memory", "stdio", "http"])
def target(request):
    if request.param == "http":
        return request.getfixturevalue("url")
    return in_process() if request.param == "memory" else [*TERCET, "run", SERVER]


@pytest.fixture(params=["auto", "legacy"])
def connect(request, target):
    return functools.partial(Client, target, era=request.param)


async def until_it_happens(client, event):
    async def has_happened():
        return event in (await client.call_tool("history")).structured_content["result"]

    await until(has_happened)


async def test_everything_on_offer_can_be_listed_and_used(connect):
    async with connect() as client:
        revision = {"auto": "2026-07-28", "legacy": "2025-11-25"}[connect.keywords["era"]]
        assert (client.protocol_version, client.instructions) == (revision, "Cook things.")
        assert client.server_info["version"] == "1.2.3" and "tools" in client.capabilities
        assert "add" in [tool["name"] for tool in await client.list_tools()]
        assert len(await client.list_resources()) == 2
        assert len(await client.list_resource_templates()) == len(await client.list_prompts()) == 1
        result = await client.call_tool("add", {"a": 2})
        assert result.structured_content == json.loads(result.text) == {"total": 3}
        assert result.is_error is False and result.raw["content"] == result.content
        [table] = await client.read_resource("kitchen://tables/4")
        assert json.loads(table["text"]) == {"total": 4}
        [message] = (await client.get_prompt("recipe", {"dish": "pie"}))["messages"]
        assert message["content"]["text"] == "How do I make pie\nfor 2?"
        assert await client.complete("recipe", "dish", "s") == ["soup"]


async def test_a_tool_error_is_a_result_and_a_protocol_error_is_raised(connect):
    async with connect() as client:
        result = await client.call_tool("burn")
        assert result.is_error and "on fire" in result.text
        with pytest.raises(MCPError) as failure:
            await client.call_tool("no_such_tool")
        assert failure.value.code == -32602


async def test_concurrent_calls_get_their_own_results_and_progress(connect):
    async def simmer(steps):
        seen = []
        await client.call_tool("simmer", {"steps": steps}, on_progress=lambda *s: seen.append(s))
        return seen[-1]

    async with connect() as client:
        sums = await asyncio.gather(*(client.call_tool("add", {"a": n}) for n in range(30)))
        assert [each.structured_content["total"] for each in sums] == list(range(1, 31))
        assert await asyncio.gather(simmer(1), simmer(3)) == [(1, 1, "stir 1"), (3, 3, "stir 3")]


@pytest.mark.parametrize("tool", ["wait", "wait_as_task"])
async def test_cancelling_the_wait_stops_the_handler(connect, tool):
    label, is_task = uuid.uuid4().hex, asyncio.Event()
    async with connect() as client:
        call = asyncio.create_task(
            client.call_tool(tool, {"label": label}, on_task=lambda task: is_task.set())
        )
        await until_it_happens(client, f"{label} started")
        if tool == "wait_as_task" and client.protocol_version == "2026-07-28":
            await is_task.wait()
        call.cancel()
        await until_it_happens(client, f"{label} stopped")
        with pytest.raises(asyncio.CancelledError):
            await call


async def test_one_callback_answers_questions_and_defaults_fill_the_rest(connect):
    asked = []

    async def answer(method, params):
        asked.append((method, params["message"]))
        return {"action": "accept", "content": {"dish": "pie", "portions": 2}}

    async with connect(on_question=answer) as client:
        result = await client.call_tool("take_order")
    assert result.text == "Order(dish='pie', portions=2, spicy=True, note='none')"
    assert asked == [("elicitation/create", "What will it be?")]


async def test_a_failing_callback_fails_the_call(connect):
    async def fail(*arguments):
        raise LookupError("mine")

    async with connect(on_question=lambda method, params: True) as client:
        with pytest.raises(TypeError, match="on_question returned bool"):
            await client.call_tool("discard", {"dish": "soup"})
        with pytest.raises(LookupError, match="mine"):
            await client.call_tool("simmer", {"pause": 60}, on_progress=fail)


async def test_a_task_is_followed_through_its_question_to_its_end(target):
    states = []
    async with Client(target, on_question=lambda method, params: YES) as client:
        result = await client.call_tool("bake", on_task=lambda task: states.append(task["status"]))
        assert result.text == "iced" and states[-2:] == ["input_required", "completed"]
        with pytest.raises(MCPError, match="oven is broken"):
            await client.call_tool("bake", {"fail": True})


async def test_without_tasks_the_same_tool_is_an_ordinary_call():
    async with Client(in_process(), tasks=False, on_question=lambda *question: YES) as client:
        assert (await client.call_tool("bake", on_task=pytest.fail)).text == "iced"


async def test_each_listener_hears_only_what_it_asked_for(connect):
    one, two = "kitchen://tables/1", "kitchen://tables/2"
    async with connect() as client, client.listen([one], lists=True) as first:
        assert first.granted["resourceSubscriptions"] == [one]
        async with client.listen([one, two]) as second:
            await client.call_tool("touch", {"uri": two})
            assert (await anext(second))["params"]["uri"] == two
        await client.call_tool("touch", {"uri": one})
        assert (await anext(first))["params"]["uri"] == one
        await client.call_tool("grow", {"name": f"t{uuid.uuid4().hex}"})
        assert (await anext(first))["method"] == "notifications/tools/list_changed"


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_a_listener_learns_that_the_server_has_died(era):
    with serving(SERVER) as server:
        async with Client(server.url, era=era) as client, client.listen("kitchen://menu") as events:
            server.kill()
            with pytest.raises(ClientError):
                await anext(events)


async def test_unread_events_are_bounded_and_the_loss_is_reported(monkeypatch):
    monkeypatch.setattr("tercet.client.listening.MAX_UNREAD", 2)
    uris = [f"kitchen://tables/{number}" for number in range(3)]
    async with (
        Client(in_process()) as client,
        client.listen(uris) as events,
        client.listen(uris[-1:]) as witness,
    ):
        for uri in uris:
            await client.call_tool("touch", {"uri": uri})
        await anext(witness)
        assert [(await anext(events))["params"]["uri"] for _ in range(2)] == uris[:2]
        with pytest.raises(ClientError, match="dropped"):
            await anext(events)


@pytest.mark.parametrize("lists_first", [True, False])
async def test_marked_arguments_are_mirrored_into_headers(url, lists_first):
    async with Client(url) as client:
        if lists_first:
            await client.list_tools()
        assert (await client.call_tool("routed", {"region": " Zürich\n"})).text == " Zürich\n"


async def test_progress_and_questions_hold_off_the_timeout(monkeypatch):
    async def slowly(method, params):
        await asyncio.sleep(2.5)
        return YES

    monkeypatch.setattr("tercet.client.client.CALL_SECONDS", 2)
    async with Client(in_process(), era="legacy", on_question=slowly) as client:
        results = await asyncio.gather(
            client.call_tool("discard", {"dish": "soup"}),
            client.call_tool("simmer", {"steps": 25, "pause": 0.2}, on_progress=lambda *step: None),
        )
    assert [result.text for result in results] == ["discarded soup", "simmered"]


@pytest.mark.parametrize("inherit", [True, False])
async def test_a_command_gets_its_environment_and_folder(inherit, tmp_path, monkeypatch):
    monkeypatch.setenv("INHERITED", "yes")
    env = {"GIVEN": "yes", "SYSTEMROOT": os.environ.get("SYSTEMROOT", "")}
    command = [*TERCET, "run", SERVER]
    async with Client(command, env=env, inherit_env=inherit, cwd=tmp_path) as client:
        given = await client.call_tool("setting", {"name": "GIVEN"})
        inherited = await client.call_tool("setting", {"name": "INHERITED"})
    assert given.text == f"yes in {tmp_path}"
    assert inherited.text.startswith("yes" if inherit else "None")


def test_an_identity_that_would_be_ignored_is_refused():
    with pytest.raises(ValueError, match="pass caller="):
        Client(in_process(), token="secret")
    with pytest.raises(ValueError, match="pass token="):
        Client("http://127.0.0.1/mcp", caller=Caller("ann"))
