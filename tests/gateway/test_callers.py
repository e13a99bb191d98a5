"""Callers stay apart, and their questions and tasks find them through any worker."""

import asyncio
import json

import pytest

from tercet import Caller, Client, MCPError, Remote, ToolError
from tests.gateway.support import (
    SERVED,
    SHOP,
    SHOP_FILE,
    about,
    agree,
    gateway,
    is_running,
    names,
    odd,
    said,
    served,
)
from tests.support import TERCET, serving, until

ANN, BOB = Caller("ann"), Caller("bob")
KEYS = {name: f"{name}-{'k' * 16}" for name in ("ann", "bob")}


@pytest.fixture
def store(tmp_path):
    return {"TERCET_STORE": f"sqlite:///{tmp_path}/store"}


@pytest.mark.parametrize("shared", [False, True])
async def test_each_caller_has_their_own_child_unless_it_is_shared(shared):
    mcp = gateway(Remote(SHOP, shared=shared))
    async with Client(mcp, caller=ANN, on_question=agree) as ann, Client(mcp, caller=BOB) as bob:
        await ann.call_tool("order", {"item": "hat"})
        assert (await about(bob))["basket"] == (["hat"] if shared else [])
        # A Tercet child files handles and keys under its caller, in a store that all may share.
        assert ((await about(ann))["caller"] == (await about(bob))["caller"]) == shared
        assert "roots" not in (await about(ann))["capabilities"]


async def test_one_callers_changes_are_not_told_or_shown_to_another(tmp_path):
    def own_store(ctx):
        return {"TERCET_STORE": f"sqlite:///{tmp_path}/{ctx.caller.subject}"}

    mcp, uri = gateway(Remote(SHOP, env=own_store)), "shop://stock/hat"
    async with (
        Client(mcp, caller=ANN) as ann,
        Client(mcp, caller=BOB) as bob,
        ann.listen([uri], lists=True) as hers,
        bob.listen([uri, "shop://hours"], lists=True) as his,
        asyncio.timeout(60),
    ):
        await ann.call_tool("restock", {"uri": uri})
        await ann.call_tool("change", {"name": "mine", "description": "New."})
        await anext(hers), await anext(hers)
        await bob.call_tool("restock", {"uri": "shop://hours"})
        assert (await anext(his))["params"].get("uri") == "shop://hours"
        assert "mine" in await names(ann)
        assert "mine" not in await names(bob)


async def test_children_are_bounded_and_end_when_idle_but_not_while_in_use(tmp_path):
    remote = Remote(odd(), max_callers=1, idle=0.2)
    mcp, mark = gateway(remote), tmp_path / "mark"
    async with Client(mcp, caller=ANN) as ann:
        call = asyncio.ensure_future(ann.call_tool("hang", {"mark": str(mark)}))
        pid = int(await until(lambda: mark.exists() and mark.read_text()))
        await asyncio.sleep(0.5)
        async with Client(mcp, caller=BOB) as bob:
            assert "max_callers=" in (await bob.call_tool("pid")).text
            assert is_running(pid)
            call.cancel()
            await until(lambda: not is_running(pid))
            assert await said(bob, "pid") != pid


async def test_a_shared_older_child_cannot_put_its_question_to_the_wrong_caller(tmp_path):
    mcp, mark, asked = gateway(Remote(odd(), shared=True)), tmp_path / "mark", []

    def answer(method, params):
        asked.append(params)
        return {"action": "decline"}

    async with (
        Client(mcp, caller=ANN, on_question=answer) as ann,
        Client(mcp, caller=BOB, on_question=answer) as bob,
    ):
        assert await said(ann, "ask") == {"action": "decline"}
        call = asyncio.ensure_future(bob.call_tool("hang", {"mark": str(mark)}))
        await until(mark.exists)
        assert "cannot tell whom" in (await said(ann, "ask"))["message"]
        call.cancel()
    assert len(asked) == 1


async def test_a_child_gets_the_small_environment_and_what_is_given(monkeypatch, tmp_path):
    monkeypatch.setenv("GATEWAY_SECRET", "s")
    remote = Remote(SHOP, env=lambda ctx: {"WHO": ctx.caller.subject}, cwd=tmp_path)
    async with Client(gateway(remote), caller=ANN) as client:
        facts = await about(client)
    assert (facts["env"]["WHO"], facts["cwd"]) == ("ann", str(tmp_path))
    assert "PATH" in facts["env"] and "GATEWAY_SECRET" not in facts["env"]


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_a_function_gives_each_callers_token_which_may_change(era, store):
    tokens = {"ann": KEYS["ann"], "bob": KEYS["bob"], "eve": "wrong"}

    async def token(ctx):
        if ctx.caller.subject not in tokens:
            raise ToolError("Connect your account first.")
        return tokens[ctx.caller.subject]

    with serving(SHOP_FILE, env={"KEYS": " ".join(KEYS.values()), "ERA": era, **store}) as shop:
        remote = Remote(shop.url, token=token)
        mcp = gateway(shop=remote, odd=odd())
        async with Client(mcp, caller=ANN) as ann, Client(mcp, caller=BOB) as bob:
            assert (await about(ann, "shop_about"))["caller"] == "ann"
            assert (await about(bob, "shop_about"))["caller"] == "bob"
            tokens["ann"] = KEYS["bob"]
            assert (await about(ann, "shop_about"))["caller"] == "bob"
            assert (remote.health().sessions, remote.health().restarts) == (2, 0)
            for name, cause in [("eve", "401"), ("kim", "Connect your account")]:
                async with Client(mcp, caller=Caller(name)) as other:
                    text = (await other.call_tool("shop_about")).text
                    assert 'Upstream "shop"' in text and cause in text
                    assert "odd_pid" in await names(other)


async def test_a_callers_own_token_never_goes_upstream(store):
    with serving(SHOP_FILE, env={"KEYS": KEYS["ann"], **store}) as shop:
        mounts = {"bare": {"target": shop.url}, "keyed": {"target": shop.url, "token": KEYS["ann"]}}
        with served(mounts, env={"GATEWAY_KEYS": KEYS["ann"]}) as server:
            async with Client(server.url, token=KEYS["ann"]) as client:
                assert "401" in (await client.call_tool("bare_about")).text
                assert (await about(client, "keyed_about"))["caller"] == "ann"


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_a_local_only_server_is_served_over_stdio_and_never_over_http(era):
    private = {"target": SHOP, "env": {"LOCAL_ONLY": "1", "ERA": era}}
    inner = {"target": [*TERCET, "run", str(SERVED)], "env": {"MOUNTS": json.dumps({"x": private})}}
    async with Client(inner["target"], env=inner["env"]) as client:
        assert (await client.call_tool("x_echo", {"text": "hi"})).text == "hi"
    with served({"direct": private, "nested": inner}) as server:
        async with Client(server.url) as client:
            assert "local_only" in (await client.call_tool("direct_echo", {"text": "hi"})).text
            with pytest.raises(MCPError, match="Unknown tool"):
                await client.call_tool("nested_x_echo", {"text": "hi"})
            assert await names(client) == ["own", "nested_own"]


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_a_question_or_task_held_by_one_worker_is_reached_through_another(era, tmp_path):
    # Each child has a store of its own, so neither could answer for the other.
    env = {"GATEWAY_KEYS": " ".join(KEYS.values()), "TERCET_STORE": f"sqlite:///{tmp_path}/db"}
    first, second = (
        {"": {"target": SHOP, "env": {"ERA": era, "TERCET_STORE": f"sqlite:///{tmp_path}/{n}"}}}
        for n in (1, 2)
    )
    with served(first, env=env) as one, served(second, env=env) as two:
        async with (
            Client(one.url, token=KEYS["ann"], on_question=agree) as here,
            Client(two.url, token=KEYS["ann"], on_question=agree) as there,
            Client(two.url, token=KEYS["bob"], on_question=agree) as bob,
        ):
            call = {"name": "order", "arguments": {"item": "hat"}}
            result = await here.request("tools/call", call)
            for _ in range(2):
                [(key, question)] = result["inputRequests"].items()
                answers = {key: agree(**question)}
                answer = call | {"requestState": result["requestState"], "inputResponses": answers}
                with pytest.raises(MCPError):
                    await bob.request("tools/call", answer)
                result = await there.request("tools/call", answer)
            assert result["content"][0]["text"] == "big hat"
            assert [(await about(each))["basket"] for each in (here, there)] == [["hat"], []]
            if era == "modern":
                task = {"taskId": (await here.request("tools/call", {"name": "ship"}))["taskId"]}
                with pytest.raises(MCPError, match="unknown"):
                    await bob.request("tasks/get", task)

                async def member(name):
                    return (await there.request("tasks/get", task)).get(name)

                [(key, question)] = (await until(lambda: member("inputRequests"))).items()
                await there.request(
                    "tasks/update", task | {"inputResponses": {key: agree(**question)}}
                )
                assert (await until(lambda: member("result")))["content"][0]["text"] == "shipped"


async def test_an_older_client_over_http_hears_an_upstreams_update():
    with served({"shop": {"target": SHOP}}) as server:
        uri = "shop://hours"
        async with Client(server.url, era="legacy") as client, client.listen([uri]) as events:
            await client.call_tool("shop_restock", {"uri": uri})
            assert (await asyncio.wait_for(anext(events), 60))["params"]["uri"] == uri
