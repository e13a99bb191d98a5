"""One bad upstream hurts only itself."""

import asyncio
import json
import os
import signal

import psutil
import pytest

from tercet import Caller, Client, Limits, MCPError, MCPServer, Remote
from tercet.sources.remote import lists, source
from tests.gateway.support import (
    SHOP,
    SHOP_FILE,
    gateway,
    is_running,
    names,
    odd,
    said,
    served,
)
from tests.support import TERCET, eventually, free_port, serving, until


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_the_others_are_served_beside_upstreams_that_are_down_or_mute(era, monkeypatch):
    for module in (lists, source):
        monkeypatch.setattr(module, "START_SECONDS", 0.5)
    bad = {"lost": ["no-such-program"], "shut": f"http://127.0.0.1:{free_port()}/mcp"}
    bad = {name: Remote(target) for name, target in {**bad, "mute": odd("mute")}.items()}
    async with Client(gateway(**bad, good=odd("malformed")), era=era) as client:
        listed = await until(lambda: names(client))
        assert listed[0] == "good_mirror" and listed[-2:] == ["good_job", "good_mended"]
        assert await said(client, "good_pid")
        assert await client.read_resource("odd://one")
        for name in bad:
            result = await client.call_tool(f"{name}_pid")
            assert result.is_error and f'Upstream "{name}" is unavailable' in result.text
        assert [each.health().state for each in bad.values()] == ["down", "down", "starting"]
        assert "no-such-program" in bad["lost"].health().error


async def test_a_gateway_whose_only_upstream_is_down_says_so_in_place_of_an_empty_list():
    async with Client(gateway(["no-such-server"])) as client:
        with pytest.raises(MCPError, match='Upstream "no-such-server" is unavailable'):
            await client.list_tools()


@pytest.mark.parametrize("caller", [None, Caller("ann")])
async def test_a_crash_is_named_the_call_is_not_resent_and_the_child_restarts(caller, tmp_path):
    remote, mark = Remote(odd()), tmp_path / "mark"
    async with Client(gateway(odd=remote), caller=caller) as client:
        result = await client.call_tool("odd_crash", {"mark": str(mark)})
        assert result.is_error and 'Upstream "odd"' in result.text and "status 3" in result.text
        assert "not sent again" in result.text
        assert ("hunter2" in result.text) == (caller is None)
        assert await said(client, "odd_pid") != int(mark.read_text())
        assert remote.health().restarts == 1


async def test_restarts_back_off_and_clients_hear_when_the_upstream_comes_up(tmp_path):
    starts, switch = tmp_path / "starts", tmp_path / "switch"
    mcp = gateway(late=odd("absent", starts, switch), good=odd())
    async with Client(mcp) as client, client.listen(lists=True) as events:
        for _ in range(40):
            assert "Not today" in (await client.call_tool("late_pid")).text
        assert len(starts.read_text().split()) < 30
        switch.touch()
        await asyncio.wait_for(anext(events), 60)
        assert "late_pid" in await names(client)


async def test_a_child_that_has_frozen_is_replaced():
    async with Client(gateway(odd=Remote(odd(), timeout=1))) as client:

        async def pid():
            result = await client.call_tool("odd_pid")
            return not result.is_error and int(result.text)

        os.kill(frozen := await until(pid), signal.SIGSTOP)
        assert "did not answer" in (await client.call_tool("odd_pid")).text
        assert await until(pid) != frozen
        assert not is_running(frozen)


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_an_http_upstream_is_served_again_after_its_restart(era):
    with serving(SHOP_FILE, env={"ERA": era}) as shop:
        async with Client(gateway(shop=shop.url)) as client:

            async def echo():
                return (await client.call_tool("shop_echo", {"text": "hi"})).text

            async def is_back():
                return await echo() == "hi"

            assert await is_back()
            shop.kill()
            assert 'Upstream "shop"' in await echo()
            assert "shop_echo" in await names(client)
            await asyncio.to_thread(shop.start)
            await until(is_back)


async def test_a_slow_upstream_gets_only_half_of_the_room_for_calls(tmp_path):
    mcp, mark = gateway(server={"limits": Limits(calls=10)}, slow=odd(), good=odd()), tmp_path / "m"
    async with Client(mcp) as client:
        await names(client)
        calls = []
        for _ in range(20):
            calls.append(asyncio.ensure_future(client.call_tool("slow_hang", {"mark": str(mark)})))
            await asyncio.sleep(0.01)
        await until(lambda: sum(call.done() for call in calls) == 15)
        assert "whole share" in calls[-1].result().text
        assert await said(client, "good_pid")
        for call in calls:
            call.cancel()


CHANGED = json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})


@pytest.mark.parametrize(("fd", "line"), [(1, "y"), (2, "y"), (1, CHANGED)])
async def test_a_flood_takes_neither_the_gateways_memory_nor_its_other_upstreams(fd, line):
    with served({"loud": {"target": odd()}, "good": {"target": odd()}}) as server:
        process = psutil.Process(server.process.pid)
        async with Client(server.url, timeout=20) as client:
            await names(client)
            before = process.memory_info().rss
            pid = await said(client, "loud_flood", fd=fd, line=line)
            for _ in range(200):
                await said(client, "good_pid")
            assert process.memory_info().rss - before < 30e6
            if line == CHANGED:
                await until(lambda: "floods the gateway" in server.log)
        assert len(server.log) < 2e6
    assert not is_running(pid)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
async def test_no_child_outlives_the_gateway(ending):
    with served({"odd": {"target": odd()}}) as server:
        async with Client(server.url) as client:
            pids = await said(client, "odd_stay")
        pids += [each.pid for each in psutil.Process(server.process.pid).children(recursive=True)]
        server.process.send_signal(ending)
        eventually(lambda: not any(map(is_running, pids)), timeout=30)


async def test_a_clash_of_names_is_settled_and_a_clash_of_uris_is_refused(caplog):
    mcp = MCPServer("gateway")
    mcp.mount(Remote(SHOP, name="loose"), override={"echo": {"name": "odd_pid"}})
    mcp.mount(Remote(odd()), "odd")
    mcp.mount(Remote(odd(), name="twin"), "odd")
    async with Client(mcp) as client:
        assert (await names(client)).count("odd_pid") == 1
        assert await said(client, "odd_pid") > 0
        assert '"odd_pid" is offered by both upstream "loose" and upstream "odd"' in caplog.text
        assert [each["uri"] for each in await client.list_resources()] == ["shop://hours"]
        with pytest.raises(MCPError, match=r'upstream "odd" and upstream "twin".*exclude='):
            await client.read_resource("odd://one")

    mcp = gateway(first=odd())
    mcp.mount(Remote(odd()), "second", exclude=["odd://*"])
    async with Client(mcp) as client:
        assert (await client.read_resource("odd://one"))[0]["text"] == str(
            await said(client, "first_pid")
        )


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_gateway_that_mounts_its_own_url_refuses_that_mount(workers):
    port = free_port()
    mounts = {"me": {"target": f"http://127.0.0.1:{port}/mcp"}}
    with served(mounts, "--workers", workers, port=port) as server:
        async with Client(server.url) as client:
            assert await names(client) == ["own"]
            assert "leads back" in (await client.call_tool("me_own")).text


async def test_a_loop_of_two_gateways_is_cut():
    ports = free_port(), free_port()
    mounts = [{"next": {"target": f"http://127.0.0.1:{port}/mcp"}} for port in ports]
    with served(mounts[1], port=ports[0]) as one, served(mounts[0], port=ports[1]) as two:
        for server in (one, two):
            async with Client(server.url) as client:
                assert await names(client) == ["own"]
                assert "leads back" in (await client.call_tool("next_own")).text


async def test_a_gateway_that_runs_its_own_command_starts_no_endless_chain(tmp_path):
    file = tmp_path / "loop.py"
    command = [*TERCET, "run", str(file)]
    file.write_text(f"from tercet import *\nmcp = MCPServer()\nmcp.mount(Remote({command!r}))")
    async with Client(command, on_stderr=lambda line: None) as client:
        with pytest.raises(MCPError, match="leads back"):
            await client.list_tools()
