import base64
import enum
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest

from tercet import (
    AssistantMessage,
    Cache,
    Client,
    Context,
    DefinitionError,
    Image,
    MCPError,
    MCPServer,
    ResourceLink,
    ResourceNotFoundError,
    ResourceRef,
    UserMessage,
)


@dataclass
class Order:
    id: int


class Tone(enum.Enum):
    WARM = "warm"
    WARY = "wary"
    COLD = "cold"


@pytest.fixture
def mcp():
    mcp = MCPServer("shop")

    @mcp.resource("shop://policy", mime_type="text/markdown", size=8, cache=Cache(60, public=True))
    def policy() -> str:
        """The returns policy."""
        return "# Policy"

    @mcp.resource("shop://logo")
    def logo() -> bytes:
        return bytes.fromhex("8950ff00")

    @mcp.resource("orders://{id}", listed=lambda: ["orders://1", ResourceLink("orders://2", "Two")])
    def order(id: int) -> Order:
        if id > 2:
            raise ResourceNotFoundError(f"There is no order {id}.")
        return Order(id)

    @mcp.resource("files://{+path}{?lines}")
    async def file(path: str, lines: int = 10) -> str:
        return f"{path} {lines}"

    @mcp.resource("files://special/{name}")
    def special(name: Literal["alpha", "beta"]) -> str | None:
        return "special" if name == "alpha" else None

    @mcp.resource("shop://broken")
    def broken() -> str:
        raise RuntimeError("hunter2")

    @mcp.prompt
    def reply(order_id: int, tone: Tone = Tone.WARM):
        """Draft a reply.

        Args:
            order_id: The order in question.
        """
        return [
            ResourceRef(f"orders://{order_id}"),
            UserMessage(Image(data=b"png")),
            AssistantMessage(f"I will be {tone.value}."),
        ]

    @mcp.completion("reply", "order_id")
    def order_ids(value: str, arguments: dict):
        return [f"{value}{n}{arguments.get('tone', '')}" for n in range(150)]

    return mcp


@pytest.fixture
async def client(mcp):
    async with Client(mcp) as client:
        yield client


async def test_fixed_and_curated_resources_are_listed_and_the_rest_left_to_templates(client):
    listed = {entry["uri"]: entry for entry in await client.list_resources()}
    assert list(listed) == [
        "shop://policy",
        "shop://logo",
        "shop://broken",
        "orders://1",
        "orders://2",
    ]
    assert listed["shop://policy"] == {
        "name": "policy",
        "description": "The returns policy.",
        "uri": "shop://policy",
        "size": 8,
        "mimeType": "text/markdown",
    }
    assert listed["orders://2"] == {
        "uri": "orders://2",
        "name": "Two",
        "mimeType": "application/json",
    }
    assert len(await client.list_resource_templates()) == 3


async def test_text_binary_and_records_are_read(client):
    assert (await client.read_resource("shop://policy"))[0]["text"] == "# Policy"
    assert (
        base64.b64decode((await client.read_resource("shop://logo"))[0]["blob"]) == b"\x89P\xff\0"
    )
    assert await client.read_resource("orders://1") == [
        {"uri": "orders://1", "text": '{"id":1}', "mimeType": "application/json"}
    ]


@pytest.mark.parametrize(
    ("annotation", "value", "text", "mime_type"),
    [
        (str | None, "a", "a", "text/plain"),
        (Annotated[str, "doc"], "a", "a", "text/plain"),
        (Literal["a"], "a", "a", "text/plain"),
        (str | Order, "a", "a", "text/plain"),
        (Order | None, Order(1), '{"id":1}', "application/json"),
        (list[int], [], "[]", "application/json"),
        (object, {"a": 1}, '{"a":1}', "application/json"),
    ],
)
async def test_the_mime_type_follows_the_value(annotation, value, text, mime_type):
    def fn():
        return value

    fn.__annotations__["return"] = annotation
    mcp = MCPServer("test")
    mcp.resource("a://b")(fn)
    async with Client(mcp) as client:
        assert await client.read_resource("a://b") == [
            {"uri": "a://b", "text": text, "mimeType": mime_type}
        ]
        assert (await client.list_resources())[0].get("mimeType", mime_type) == mime_type


async def test_the_most_specific_template_wins_and_values_are_typed(client):
    assert (await client.read_resource("files://a/b%20c?lines=3"))[0]["text"] == "a/b c 3"
    assert (await client.read_resource("files://special/alpha"))[0]["text"] == "special"


@pytest.mark.parametrize(
    "uri", ["orders://x", "orders://3", "files://..%2Fsecret", "files://special/beta", "no://such"]
)
async def test_a_bad_or_missing_uri_is_invalid_params(client, uri):
    with pytest.raises(MCPError) as caught:
        await client.read_resource(uri)
    assert caught.value.code == -32602


async def test_a_resources_exception_is_masked(client, caplog):
    with pytest.raises(MCPError, match="incident") as caught:
        await client.read_resource("shop://broken")
    assert caught.value.code == -32603
    assert "hunter2" not in caught.value.message and "hunter2" in caplog.text


async def test_nothing_is_cached_until_the_author_says_so(client):
    for method, params, hints in [
        ("resources/read", {"uri": "shop://policy"}, (60_000, "public")),
        ("resources/read", {"uri": "shop://logo"}, (0, "private")),
        ("prompts/list", {}, (0, "private")),
        ("server/discover", {}, (0, "private")),
    ]:
        result = await client.request(method, params)
        assert (result["ttlMs"], result["cacheScope"]) == hints


@pytest.mark.parametrize("is_async", [True, False])
async def test_a_tool_reads_a_resource_and_a_missing_one_is_its_error(mcp, is_async):
    async def on_loop(uri: str, ctx: Context) -> str:
        return (await ctx.read_resource(uri))[0].content

    def in_thread(uri: str, ctx: Context) -> str:
        return ctx.read_resource(uri)[0].content

    mcp.tool("peek")(on_loop if is_async else in_thread)
    async with Client(mcp) as client:
        assert (await client.call_tool("peek", {"uri": "shop://policy"})).text == "# Policy"
        for uri in ("orders://3", "orders://x", "files://../x"):
            assert (await client.call_tool("peek", {"uri": uri})).is_error


async def test_a_prompt_has_typed_arguments_turns_media_and_inlined_resources(client):
    assert (await client.list_prompts())[0]["arguments"] == [
        {"name": "order_id", "description": "The order in question.", "required": True},
        {"name": "tone", "required": False},
    ]
    inlined, image, answer = (await client.get_prompt("reply", {"order_id": "2", "tone": "cold"}))[
        "messages"
    ]
    assert inlined["content"]["resource"]["text"] == '{"id":2}'
    assert (image["role"], image["content"]["type"]) == ("user", "image")
    assert answer == {"role": "assistant", "content": {"type": "text", "text": "I will be cold."}}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("reply", {}), ("reply", {"order_id": "x"}), ("reply", {"order_id": "3"}), ("other", {})],
)
async def test_a_bad_prompt_request_is_invalid_params(client, name, arguments):
    with pytest.raises(MCPError) as caught:
        await client.get_prompt(name, arguments)
    assert caught.value.code == -32602


async def test_enums_and_literals_complete_by_themselves(client):
    assert await client.complete("reply", "tone", "WA") == ["warm", "wary"]
    assert await client.complete("files://special/{name}", "name", "") == ["alpha", "beta"]


async def test_a_custom_completion_sees_the_other_arguments_and_stops_at_100(client):
    params = {
        "ref": {"type": "ref/prompt", "name": "reply"},
        "argument": {"name": "order_id", "value": "#"},
        "context": {"arguments": {"tone": "!"}},
    }
    found = (await client.request("completion/complete", params))["completion"]
    assert (found["values"][0], len(found["values"])) == ("#0!", 100)
    assert (found["total"], found["hasMore"]) == (150, True)


async def test_one_completer_can_serve_the_whole_server(mcp):
    @mcp.completion()
    async def anything(ref, argument, context):
        return [ref.uri] if argument.name == "path" else None

    async with Client(mcp) as client:
        assert await client.complete("files://{+path}{?lines}", "path", "") == [
            "files://{+path}{?lines}"
        ]
        assert await client.complete("reply", "tone", "c") == ["cold"]


async def test_long_lists_are_paged_in_a_stable_order():
    mcp = MCPServer("test")
    uris = [f"a://{n}" for n in range(1234)]
    for uri in uris:
        mcp.resource(uri, name=uri)(lambda: "")
    async with Client(mcp) as client:
        assert len((await client.request("resources/list", {}))["resources"]) == 500
        assert [entry["uri"] for entry in await client.list_resources()] == uris
        with pytest.raises(MCPError, match="cursor") as caught:
            await client.request("resources/list", {"cursor": "nonsense"})
    assert caught.value.code == -32602


def takes(id: int) -> str: ...


@pytest.mark.parametrize(
    ("uri", "words"),
    [
        ("a://fixed", 'nothing supplies the parameter "id"'),
        ("a://{id}/{other}", "no parameter for {other}"),
        ("a://x{?id}", "Give the parameter a default"),
        ("no scheme", "has a scheme"),
        (takes, "needs a URI"),
    ],
)
def test_a_uri_that_does_not_fit_its_function_is_refused(uri, words):
    with pytest.raises(DefinitionError, match=words):
        MCPServer("test").resource(uri)(takes)


async def test_a_query_value_may_be_a_list_and_a_fixed_uri_may_come_encoded():
    mcp = MCPServer("test")
    mcp.resource("a://café", name="cafe")(lambda: "open")

    @mcp.resource("a://search{?tags}")
    def search(tags: list[str] | None = None) -> str:
        return "|".join(tags)

    async with Client(mcp) as client:
        assert (await client.read_resource("a://search?tags=x,y%2Cz"))[0]["text"] == "x|y,z"
        assert (await client.read_resource("a://caf%C3%A9"))[0]["text"] == "open"
