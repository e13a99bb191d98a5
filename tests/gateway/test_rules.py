"""`include=`, `exclude=` and `override=`, on a mounted server and on a source."""

import asyncio
import json
import uuid
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet import (
    Ask,
    Caller,
    Client,
    Context,
    DefinitionError,
    MCPError,
    MCPServer,
    Result,
    Tasks,
    ToolError,
)
from tests import wire
from tests.state.support import agree

eras = pytest.mark.parametrize("era", ["modern", "legacy"])
ADMIN, GUEST = Caller("ann", ["admin"]), Caller("bob")


class Listed:
    scopes = frozenset()

    def __init__(self, ran, key, *arguments, kind="tool", tags=(), **schema):
        self.ran, self.kind, self.key, self.tags = ran, kind, key, tags
        schema |= {"type": "object", "properties": {name: {} for name in arguments}}
        definition = {"name": key, "inputSchema": schema | {"required": list(arguments)}}
        self.listing = json.dumps(definition if kind == "tool" else {"name": key}).encode()

    async def serve(self, request):
        if self.kind != "tool":
            return Result.of({"contents": [{"uri": request.name, "text": "read"}]})
        self.raw = bytes(request.params.arguments)
        if self.key == "stall":
            await asyncio.Event().wait()
        self.ran.append((self.key, request.arguments))
        return Result.text("done")


class Shelf:
    def __init__(self, *entries):
        self.held, self.is_down = list(entries), False

    async def entries(self, kind, request):
        if self.is_down:
            raise ToolError("It is down.")
        return [entry for entry in self.held if entry.kind == kind]

    async def find(self, kind, key, request):
        found = [entry for entry in await self.entries(kind, request) if entry.key == key]
        templates = await self.entries("template", request) if kind == "resource" else []
        return next(iter(found + templates), None)


def as_source(ran):
    return Shelf(
        Listed(ran, "read", "repo_path", "file"),
        Listed(ran, "delete", "repo_path", "file", tags=["risky"]),
        Listed(ran, "stall"),
        Listed(ran, "notes://secret", kind="resource"),
        Listed(ran, "notes://{name}", kind="template"),
    )


def as_server(ran):
    server = MCPServer("files")

    @server.tool
    def read(repo_path: str, file: str) -> str:
        ran.append(("read", {"repo_path": repo_path, "file": file}))
        return "done"

    @server.tool(tags=["risky"])
    async def delete(repo_path: str, file: str) -> str:
        ran.append(("delete", {"repo_path": repo_path, "file": file}))
        return "done"

    @server.tool
    async def stall() -> str:
        await asyncio.Event().wait()

    server.resource("notes://secret", name="secret")(lambda: "read")

    @server.resource("notes://{name}")
    def note(name: str) -> str:
        return "read"

    return server


def as_server_with_source(ran):
    server = MCPServer("files")
    server.mount(as_source(ran))
    return server


@pytest.fixture
def ran():
    return []


@pytest.fixture(params=[as_source, as_server, as_server_with_source])
def gateway(request, ran):
    def mounted(**rules):
        mcp = MCPServer("gateway")
        mcp.mount(request.param(ran), prefix="up", **rules)
        return mcp

    return mounted


async def tools_of(client):
    return {tool["name"]: tool for tool in await client.list_tools()}


async def is_unknown(client, name):
    with pytest.raises(MCPError) as caught:
        await client.call_tool(name, {"repo_path": "r", "file": "f"})
    return "Unknown tool" in caught.value.message


class User:
    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def __call__(self, method, params):
        self.asked.append(params["message"])
        return agree(method, params) if self.answers.pop(0) else {"action": "decline"}


@pytest.mark.parametrize(
    "rules",
    [
        {"exclude": ["del*"]},
        {"exclude": ["tag:risky"]},
        {"include": ["read", "stall"]},
        {"include": ["*"], "exclude": ["risky"]},
    ],
)
async def test_what_is_left_out_is_not_listed_called_or_suggested(gateway, ran, rules):
    async with Client(gateway(**rules)) as client:
        with pytest.raises(MCPError, match="See tools/list"):
            await client.call_tool("up_delete", {"repo_path": "r", "file": "f"})
        assert list(await tools_of(client)) == ["up_read", "up_stall"]
    assert ran == []


async def test_an_empty_include_serves_nothing(gateway):
    async with Client(gateway(include=[])) as client:
        assert await client.list_tools() == []


@pytest.mark.parametrize("uri", ["notes://secret", "notes://%73ecret"])
@pytest.mark.parametrize(
    "rules", [{"exclude": ["notes://s*"]}, {"override": {"notes://secret": {"scopes": ["admin"]}}}]
)
async def test_a_template_is_no_way_round_a_rule_for_a_resource(gateway, rules, uri):
    async with Client(gateway(**rules), caller=GUEST) as client:
        with pytest.raises(MCPError):
            await client.read_resource(uri)
        assert (await client.read_resource("notes://other"))[0]["text"] == "read"
        assert await client.list_resources() == []


@eras
async def test_a_renamed_tool_answers_to_its_new_name_alone(gateway, ran, era):
    changes = {"name": "erase", "title": "Erase", "description": "Erase it.", "destructive": True}
    async with Client(gateway(override={"delete": changes}), era=era) as client:
        await client.call_tool("up_erase", {"repo_path": "r", "file": "f"})
        assert await is_unknown(client, "up_delete") and await is_unknown(client, "erase")
        tools = await tools_of(client)
    assert list(tools) == ["up_read", "up_erase", "up_stall"]
    assert (tools["up_erase"]["title"], tools["up_erase"]["description"]) == ("Erase", "Erase it.")
    assert tools["up_erase"]["annotations"] == {"destructiveHint": True}
    assert ran == [("delete", {"repo_path": "r", "file": "f"})]


async def test_two_tools_can_swap_names(gateway, ran):
    swap = {"read": {"name": "delete"}, "delete": {"name": "read"}}
    async with Client(gateway(override=swap)) as client:
        await client.call_tool("up_delete", {"repo_path": "r", "file": "f"})
    assert [name for name, _ in ran] == ["read"]


FIXED = {"re*": {"arguments": {"repo_path": "/srv/s3cret"}}}


async def test_a_fixed_argument_is_sent_and_not_listed(gateway, ran):
    async with Client(gateway(override=FIXED)) as client:
        await client.call_tool("up_read", {"file": "f"})
        listing = json.dumps((await tools_of(client))["up_read"])
    assert "repo_path" not in listing and "s3cret" not in listing and "file" in listing
    assert ran == [("read", {"repo_path": "/srv/s3cret", "file": "f"})]


@pytest.mark.parametrize(
    "members",
    [
        '"repo_path":"/"',
        '"repo_path":"/","repo_path":"/"',
        '"repo_pat\\u0068":"/"',
        '"REPO_PATH":"/"',
        '"repoPath":"/"',
        '"repo_path\\u0000":"/"',
        '"an_alias":"/"',
    ],
)
async def test_a_fixed_argument_cannot_be_set_under_any_spelling(gateway, ran, members):
    message = json.dumps(wire.call("up_read", {"file": "f"}))
    async with wire.connected(gateway(override=FIXED)) as connection:
        reply = await connection.ask(message.replace('"file"', f'{members},"file"').encode())
    assert reply["result"]["isError"] and "unknown key" in wire.text(reply)
    assert ran == []


@given(st.lists(st.sampled_from(["", "_", "-", " ", "."]), min_size=3, max_size=3), st.randoms())
def test_a_tool_that_takes_any_argument_takes_no_lookalike_of_a_fixed_one(separators, random):
    letters = [random.choice(each) for each in ("kK\N{KELVIN SIGN}", "eE", "yY")]
    lookalike = "".join(a + b for a, b in zip(letters, separators, strict=True))
    ran, mcp = [], MCPServer("gateway")
    source = Shelf(Listed(ran, "put", "key", additionalProperties=True))
    mcp.mount(source, override={"put": {"arguments": {"key": 1}}})

    async def call():
        async with Client(mcp) as client:
            assert (await client.call_tool("put", {lookalike: 2})).is_error
            await client.call_tool("put", {"other": 2})

    asyncio.run(call())
    assert ran == [("put", {"other": 2, "key": 1})]


async def test_what_reaches_the_entry_has_one_reading_and_every_digit():
    mcp, put = MCPServer("gateway"), Listed([], "put", "key", "n")
    mcp.mount(Shelf(put), override={"put": {"arguments": {"key": 1}}})
    sent = '"n":0,"n":[0.12345678901234567890123,123456789012345678901234567890]'
    async with wire.connected(mcp) as connection:
        await connection.ask(
            json.dumps(wire.call("put", {"n": 0})).replace('"n": 0', sent).encode()
        )
    assert put.raw == b'{"n":[0.12345678901234567890123,123456789012345678901234567890],"key":1}'


@eras
@pytest.mark.parametrize(
    ("confirm", "question"),
    [(True, "Go ahead with up_delete (file=f)?"), ("Drop {repo_path}/{file}?", "Drop /srv/f?")],
)
async def test_nothing_runs_until_the_user_says_yes(gateway, ran, era, confirm, question):
    override = {"risky": {"confirm": confirm}, "delete": {"arguments": {"repo_path": "/srv"}}}
    user = User(False, True)
    async with Client(gateway(override=override), era=era, on_question=user) as client:
        assert (await client.call_tool("up_delete", {"file": "f", "FILE": "g"})).is_error
        assert (await client.call_tool("up_delete", {"file": "f"})).is_error
        assert ran == []
        assert (await client.call_tool("up_delete", {"file": "f"})).text == "done"
    assert user.asked == [question] * 2
    assert ran == [("delete", {"repo_path": "/srv", "file": "f"})]


@eras
async def test_a_key_makes_a_retry_run_once(gateway, ran, era):
    override = {"delete": {"idempotency_key": True, "arguments": {"repo_path": "r"}}}
    arguments = {"file": "f", "idempotency_key": str(uuid.uuid4())}
    async with Client(gateway(override=override), era=era) as client:
        replies = [await client.call_tool("up_delete", arguments) for _ in range(2)]
    assert [reply.text for reply in replies] == ["done", "done"]
    assert ran == [("delete", {"repo_path": "r", "file": "f"})]


async def test_an_entry_that_takes_a_key_itself_still_gets_it(ran):
    mcp, key = MCPServer("gateway"), {"idempotency_key": str(uuid.uuid4())}
    mcp.mount(Shelf(Listed(ran, "pay", *key)), override={"pay": {"idempotency_key": True}})
    async with Client(mcp) as client:
        await client.call_tool("pay", key)
    assert ran == [("pay", key)]


async def test_scopes_cover_every_kind_and_add_up(gateway, ran):
    mcp = gateway(override={"*": {"scopes": ["admin"]}, "delete": {"scopes": ["root"]}})
    async with Client(mcp, caller=GUEST) as guest, Client(mcp, caller=ADMIN) as admin:
        assert await guest.list_tools() == await guest.list_resource_templates() == []
        assert list(await tools_of(admin)) == ["up_read", "up_stall"]
        with pytest.raises(MCPError, match="scope admin root"):
            await admin.call_tool("up_delete", {"repo_path": "r", "file": "f"})
        with pytest.raises(MCPError, match="scope admin"):
            await guest.read_resource("notes://secret")
    assert ran == []


async def test_a_rate_limit_and_a_timeout_apply(gateway, ran):
    override = {"read": {"rate_limit": "1/hour"}, "stall": {"timeout": 0.05}}
    async with Client(gateway(override=override)) as client:
        await client.call_tool("up_read", {"repo_path": "r", "file": "f"})
        with pytest.raises(MCPError, match="limited to 1/hour"):
            await client.call_tool("up_read", {"repo_path": "r", "file": "f"})
        assert "did not finish" in (await client.call_tool("up_stall")).text
    assert len(ran) == 1


async def test_false_takes_back_an_override_and_not_the_authors_own_question():
    mcp, inner, user = MCPServer("gateway"), MCPServer("inner"), User(True)
    inner.add_tool(lambda: "ran", "own", confirm="Sure?")
    inner.add_tool(lambda: "ran", "plain")
    mcp.mount(inner, override={"*": {"confirm": True}, "[op]*": {"confirm": False}})
    async with Client(mcp, on_question=user) as client:
        assert [(await client.call_tool(name)).text for name in ("own", "plain")] == ["ran"] * 2
    assert user.asked == ["Sure?"]


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ({"override": {"read": {"confrim": True}}}, 'no option "confrim"'),
        ({"override": {"read": {"scopes": "admin"}}}, "scopes in .* not valid"),
        ({"override": {"read": {"confirm": ""}}}, "is empty"),
        ({"override": {"read": {"rate_limit": "often"}}}, "10/minute"),
        ({"override": {"read": {"timeout": 0}}}, "above zero"),
        ({"override": {"read": {"name": "a.b"}}}, "hosts rewrite"),
        ({"override": {"read": {"arguments": {"file": object()}}}}, "must be JSON"),
        ({"override": {"read": {"annotations": {"readOnly": True}}}}, "annotations"),
        ({"override": {"read": True}}, "not valid"),
        ({"exclude": "delete"}, "exclude= is not valid"),
    ],
)
def test_a_malformed_rule_is_refused_at_once(gateway, rules, problem):
    with pytest.raises(DefinitionError, match=problem):
        gateway(**rules)


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ({"override": {"delet": {"confirm": True}}}, 'matches no tool. Did you mean "delete"'),
        ({"override": {"up_*": {"confirm": True}}}, "without the mount's prefix"),
        ({"override": {"notes://secret": {"confirm": True}}}, "matches no tool"),
        ({"override": {"*e*": {"name": "same"}}}, "same"),
        ({"override": {"delete": {"name": "read"}}}, "read"),
        ({"override": {"delete": {"arguments": {"repo": 1}}}}, 'no argument "repo" to fix'),
        ({"override": {"delete": {"confirm": "Drop {fiel}?"}}}, "fiel"),
        ({"exclude": ["delet"]}, "exclude= matches no name"),
        ({"include": ["reed"]}, "include= matches no name"),
    ],
)
async def test_a_rule_that_misses_is_an_error(gateway, rules, problem):
    with pytest.raises((DefinitionError, MCPError), match=problem):
        async with Client(gateway(**rules)) as client:
            await client.list_tools()


async def test_a_misspelt_rule_lets_no_call_through_before_any_list(ran):
    inner = as_server(ran)
    inner.mount(Shelf(Listed(ran, "other")))
    for mounted in (as_source(ran), inner):
        mcp = MCPServer("gateway")
        mcp.mount(mounted, override={"delet": {"confirm": True}})
        async with Client(mcp) as client:
            with pytest.raises(MCPError, match="matches no tool"):
                await client.call_tool("delete", {"repo_path": "r", "file": "f"})
    assert ran == []


async def test_a_tool_that_its_source_renames_does_not_escape_its_rule(ran, caplog):
    mcp, source = MCPServer("gateway"), as_source(ran)
    mcp.mount(source, override={"delete": {"confirm": True}})
    async with Client(mcp) as client:
        await client.list_tools()
        source.held[1] = Listed(ran, "remove")
        assert list(await tools_of(client)) == ["read", "stall"]
        with pytest.raises(MCPError, match='"delete" in override= matches no tool'):
            await client.call_tool("remove")
        assert await client.read_resource("notes://secret")
        source.held.append(Listed(ran, "delete"))
        assert list(await tools_of(client)) == ["read", "remove", "stall", "delete"]
    assert ran == [] and "are withheld" in caplog.text


async def test_a_tool_that_loses_its_fixed_argument_is_withheld(ran):
    mcp, source = MCPServer("gateway"), as_source(ran)
    mcp.mount(source, override=FIXED)
    async with Client(mcp) as client:
        await client.list_tools()
        source.held[0] = Listed(ran, "read", "repository", "file")
        assert list(await tools_of(client)) == ["delete", "stall"]
        with pytest.raises(MCPError, match="to fix"):
            await client.call_tool("read", {"repository": "/", "file": "f"})
    assert ran == []


@pytest.mark.parametrize("pattern", ["git_commit", "*_commit"])
async def test_a_rule_for_a_source_that_is_down_waits_for_it_and_spares_the_rest(ran, pattern):
    mcp, inner, git = MCPServer("gateway"), MCPServer("inner"), Shelf(Listed(ran, "commit"))
    git.is_down, user = True, User(False)
    inner.mount(git, prefix="git")
    inner.mount(as_source(ran), prefix="files")
    mcp.mount(inner, override={pattern: {"confirm": True, "name": "save"}})
    async with Client(mcp, on_question=user) as client:
        assert (
            await client.call_tool("files_read", {"repo_path": "r", "file": "f"})
        ).text == "done"
        git.is_down = False
        assert (await client.call_tool("save")).is_error
    assert user.asked == ["Go ahead with save?"] and len(ran) == 1


async def test_a_mounted_server_keeps_its_lifespan_questions_tasks_and_later_tools():
    async def lifespan():
        yield "open"

    mcp = MCPServer("gateway", dynamic=True, extensions=[Tasks()])
    inner = MCPServer("inner", lifespan=lifespan)

    @inner.tool(task=True)
    async def pay(account: str, sure: Annotated[bool, Ask("Pay?")], ctx: Context) -> str:
        return f"{account} {sure} {ctx.lifespan}"

    inner.add_tool(lambda: "", "old_one")
    mcp.mount(inner, exclude=["old_*"], override={"pay": {"arguments": {"account": "a"}}})
    yes = {"action": "accept", "content": {"value": True}}
    async with Client(mcp, on_question=lambda *question: yes) as client:
        assert (await client.call_tool("pay")).text == "a True open"
        inner.add_tool(lambda: "", "old_two")
        inner.add_tool(lambda: "", "fresh")
        inner.remove_tool("pay")
        assert list(await tools_of(client)) == ["fresh"]


async def test_a_new_name_does_not_reveal_what_the_mounted_server_hides(ran):
    mcp, inner = MCPServer("gateway"), as_server(ran)
    inner.visible(lambda entry, ctx: entry.name != "delete" or ctx.caller.subject == "ann")
    mcp.mount(inner, override={"delete": {"name": "erase"}})
    async with Client(mcp, caller=GUEST) as guest, Client(mcp, caller=ADMIN) as admin:
        assert await is_unknown(guest, "erase") and "erase" in await tools_of(admin)


async def test_rules_nest_and_an_outer_one_cannot_undo_an_inner_one(gateway, ran):
    mcp, inner = MCPServer("outer"), gateway(override=FIXED)
    mcp.mount(inner, prefix="x", override={"up_read": {"arguments": {"file": "f"}, "name": "get"}})
    async with Client(mcp) as client:
        await client.call_tool("x_get")
    assert ran == [("read", {"repo_path": "/srv/s3cret", "file": "f"})]
    with pytest.raises((DefinitionError, MCPError), match="to fix"):
        mcp = MCPServer("outer")
        mcp.mount(inner, override={"up_read": {"arguments": {"repo_path": "/"}}})
        async with Client(mcp) as client:
            await client.list_tools()


async def test_leaving_a_tool_out_settles_a_clash(ran):
    mcp = MCPServer("gateway")
    mcp.add_tool(lambda: "ours", "read")
    mcp.mount(as_server(ran), exclude=["read"])
    async with Client(mcp) as client:
        assert (await client.call_tool("read")).text == "ours"
