"""Each set of handles has its own ids, however the server is put together or started."""

import itertools
import sys
from dataclasses import dataclass, field

import pytest

from tercet import Client, MCPServer
from tests.state.support import SHOP, call, text
from tests.support import TERCET


def add_sessions(server, name):
    @dataclass
    class Session:
        notes: list[str] = field(default_factory=list)

    sessions = server.handles(Session)

    @server.tool(name=f"{name}_start")
    async def start() -> str:
        return await sessions.create(Session())

    @server.tool(name=f"{name}_note")
    async def note(id: str) -> str:
        async with sessions.edit(id) as session:
            session.notes.append(name)
        return " ".join(session.notes)

    @server.tool(name=f"{name}_end")
    async def end(id: str) -> None:
        await sessions.delete(id)

    return server


def on_one_server(mcp):
    add_sessions(add_sessions(mcp, "a"), "b")


def mounted(mcp, names=("a", "b")):
    for name in names:
        mcp.mount(add_sessions(MCPServer(name), name))


def mounted_under_one_name(mcp):
    for name in "ab":
        mcp.mount(add_sessions(MCPServer(), name))


def outside_and_inside(mcp):
    add_sessions(mcp, "a").mount(add_sessions(MCPServer(mcp.name), "b"))


def build(store, arrange):
    mcp = MCPServer("hub", store=store)
    arrange(mcp)
    return Client(mcp)


async def say(client, name, **arguments):
    return text(await client.request("tools/call", call(name, **arguments)))


@pytest.mark.parametrize(
    "arrange", [on_one_server, mounted, mounted_under_one_name, outside_and_inside]
)
async def test_no_set_takes_the_id_of_another_with_the_same_type_name(store_url, arrange):
    async with build(store_url, arrange) as first, build(store_url, arrange) as second:
        for own, foreign in ("ab", "ba"):
            id = await say(first, f"{own}_start")
            for tool in (f"{foreign}_note", f"{foreign}_end"):
                assert "unknown or has expired" in await say(second, tool, id=id)
            assert await say(second, f"{own}_note", id=id) == own


async def test_ids_outlive_a_deploy_that_mounts_another_server_first(store_url):
    async with build(store_url, mounted) as before:
        id = await say(before, "b_start")
    async with build(store_url, lambda mcp: mounted(mcp, "cba")) as after:
        assert await say(after, "b_note", id=id) == "b"


async def test_a_set_that_is_declared_anew_in_each_call_finds_its_ids():
    mcp = MCPServer("hub")

    @mcp.tool
    async def echo() -> list[int]:
        return await mcp.handles(list[int]).get(await mcp.handles(list[int]).create([7]))

    async with Client(mcp) as client:
        assert "7" in await say(client, "echo")


async def test_ids_are_the_same_under_python_and_tercet_run(tmp_path):
    env = {"TERCET_STORE": f"sqlite:///{tmp_path / 'store.db'}"}
    script, run = Client([sys.executable, SHOP], env=env), Client([*TERCET, "run", SHOP], env=env)
    async with script, run:
        for first, second in itertools.permutations([script, run]):
            for name in ("cart", "wishes", "carts", "order"):
                id = await say(first, f"start_{name}")
                assert await say(second, f"add_to_{name}", id=id, item="tea") == "tea"


async def test_a_named_set_keeps_its_ids_when_another_is_removed(store_url):
    def release(*names):
        mcp = MCPServer("desk", store=store_url)
        sets = {name: mcp.handles(dict, name=name) for name in names}

        @mcp.tool
        async def use(name: str, id: str = "") -> str:
            return str(await sets[name].get(id)) if id else await sets[name].create({"in": name})

        return Client(mcp)

    async with release("drafts", "approved") as client:
        draft, approved = [
            (await client.call_tool("use", {"name": n})).text for n in ("drafts", "approved")
        ]
    async with release("approved") as client:
        assert (await client.call_tool("use", {"name": "approved", "id": draft})).is_error
        assert (
            "approved" in (await client.call_tool("use", {"name": "approved", "id": approved})).text
        )
