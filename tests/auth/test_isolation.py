"""Caller B reaches nothing of caller A's, though B has every scope and knows every id."""

import asyncio
import json
import uuid

import pytest

from tests.auth.wire import ERAS, LEGACY, MODERN, TASKS, YES, Peer

ALL = "vault:read vault:write"
either_era = pytest.mark.parametrize("era", ERAS)
both_eras = pytest.mark.parametrize(("era", "b_era"), [(a, b) for a in ERAS for b in ERAS])


@pytest.fixture
def job():
    return uuid.uuid4().hex


@pytest.fixture(params=["another subject", "another issuer", "a client of the same name"])
def callers(request, vault, job):
    """Makers of peers for A and for B, who differs from A in one way only."""
    token_b = {
        "another subject": vault.token(sub=job.upper() + "b", nick="B", scope=ALL),
        "another issuer": vault.other_issuer.token(vault.url, sub=job, nick="B", scope=ALL),
        "a client of the same name": vault.token(sub=None, client_id=job, nick="B", scope=ALL),
    }[request.param]
    token_a = vault.token(sub=job, nick="A", scope=ALL)
    return (
        lambda era, **options: Peer(vault.url, token_a, era, **options),
        lambda era, **options: Peer(vault.url, token_b, era, **options),
    )


def without(value, identifier):
    return json.dumps(value).replace(identifier, "")


@both_eras
async def test_a_handle_is_as_unknown_to_b_as_one_never_made(callers, era, b_era):
    async with callers[0](era) as a, callers[1](b_era) as b:
        draft = await a.text("start_draft", text="private")
        unknown = draft[:-4] + "0000"
        for tool in ("read_draft", "extend_draft", "delete_draft"):
            theirs, nobodys = [await b.call(tool, draft_id=id) for id in (draft, unknown)]
            assert without(theirs, draft) == without(nobodys, unknown)
        assert await a.text("read_draft", draft_id=draft) == "private"


@both_eras
async def test_the_same_idempotency_key_is_another_call_for_b(callers, job, era, b_era):
    async with callers[0](era) as a, callers[1](b_era) as b:
        seen = [await peer.text("pay", job=job, idempotency_key=job) for peer in (a, b, a, b)]
    assert seen == ["run 1 by A", "run 2 by B"] * 2


@either_era
async def test_a_uses_up_nothing_of_bs_rate_limit(callers, era):
    async with callers[0](era) as a, callers[1](era) as b:
        seen = [await peer.post("tools/call", {"name": "rare"}) for peer in (a, a, b)]
    assert [response.status_code for response in seen] == [200, 429, 200]


@either_era
async def test_b_can_neither_finish_nor_replay_as_confirmation(callers, job, era):
    async with callers[0](MODERN) as a, callers[1](era) as b:
        b.session = None  # so that in the handshake era B cannot be asked for itself
        call = {"name": "wipe", "arguments": {"job": job}}
        asked = await a.result("tools/call", call)
        call["requestState"] = asked["requestState"]
        call["inputResponses"] = dict.fromkeys(asked["inputRequests"], YES)
        assert "run 1" not in (await b.post("tools/call", call)).text
        assert "run 1 by A" in (await a.post("tools/call", call)).text
        assert " by " not in json.dumps((await b.ask("tools/call", call)).get("result", {}))


async def test_b_cannot_answer_a_question_put_to_a_in_the_handshake_era(callers, job):
    async with callers[0](LEGACY) as a, callers[1](LEGACY) as b:
        b.session = a.session
        call = a.request("tools/call", {"name": "wipe", "arguments": {"job": job}})
        async with a.stream(call) as messages:
            question = await anext(messages)
            await b.send(id=question["id"], result=YES)
            await b.text("whoami")
            await a.send(id=question["id"], result={"action": "decline"})
            assert "run 1" not in json.dumps(await anext(messages))


async def test_b_cannot_cancel_as_call_or_end_as_session(callers, job):
    async with callers[0](LEGACY) as a, callers[1](LEGACY) as b:
        b.session = a.session
        params = {"name": "wait", "arguments": {"job": job}, "_meta": {"progressToken": 1}}
        async with a.stream(a.request("tools/call", params, request_id=77)) as messages:
            assert (await anext(messages))["method"] == "notifications/progress"
            await b.send(method="notifications/cancelled", params={"requestId": 77})
            await b.http.delete(b.url, headers=b.headers)
            await a.call("release", job=job)
            assert "finished for A" in json.dumps(await anext(messages))


@either_era
async def test_a_task_is_as_unknown_to_b_as_one_never_made(callers, job, era):
    async with (
        callers[0](MODERN, capabilities=TASKS) as a,
        callers[1](era, capabilities=TASKS) as b,
    ):
        task = (await a.call("wait", job=job))["taskId"]
        unknown = task[:-4] + "0000"
        for method in ("tasks/get", "tasks/update", "tasks/cancel", "tasks/result", "tasks/list"):
            theirs, nobodys = [
                (await b.ask(method, {"taskId": id, "inputResponses": {}}))["error"]
                for id in (task, unknown)
            ]
            assert without(theirs, task) == without(nobodys, unknown)
        await a.call("release", job=job)
        while (state := await a.result("tasks/get", {"taskId": task}))["status"] == "working":
            await asyncio.sleep(0.02)
        assert "finished for A" in json.dumps(state)
        assert "error" in await b.ask("tasks/get", {"taskId": task})


async def test_b_cannot_listen_to_as_task(callers, job):
    async with (
        callers[0](MODERN, capabilities=TASKS) as a,
        callers[1](MODERN, capabilities=TASKS) as b,
    ):
        task = (await a.call("wait", job=job))["taskId"]
        wanted = {"taskIds": [task], "resourceSubscriptions": ["vault://news"]}
        async with b.stream(b.request("subscriptions/listen", {"notifications": wanted})) as events:
            assert task not in json.dumps(await anext(events))
            await a.call("release", job=job)
            while (await a.result("tasks/get", {"taskId": task}))["status"] == "working":
                await asyncio.sleep(0.02)
            await a.call("touch", uri="vault://news")
            assert (await anext(events))["params"]["uri"] == "vault://news"


@both_eras
async def test_b_neither_reads_nor_hears_of_as_rows(callers, job, era, b_era):
    diary = f"vault://diary/A/{job}"
    async with callers[0](era) as a, callers[1](b_era) as b:
        assert "dear diary" in (await a.post("resources/read", {"uri": diary})).text
        assert "error" in await b.ask("resources/read", {"uri": diary})
        assert "dear diary" not in json.dumps(await b.call("fetch", uri=diary))
        async with a.listen(diary) as (_, heard), b.listen(diary, "vault://news") as (got, events):
            assert got == ["vault://news"]
            for uri in (diary, "vault://news"):
                await a.call("touch", uri=uri)
            assert (await anext(heard))["params"]["uri"] == diary
            assert (await anext(events))["params"]["uri"] == "vault://news"


async def test_as_session_id_gives_b_none_of_as_subscriptions(callers, job):
    diary = f"vault://diary/A/{job}"
    async with callers[0](LEGACY) as a, callers[1](LEGACY) as b:
        b.session = a.session
        async with a.listen(diary) as (_, heard), b.listen("vault://news") as (_, events):
            await b.ask("resources/unsubscribe", {"uri": diary})
            for uri in (diary, "vault://news"):
                await a.call("touch", uri=uri)
            assert (await anext(heard))["params"]["uri"] == diary
            assert (await anext(events))["params"]["uri"] == "vault://news"
