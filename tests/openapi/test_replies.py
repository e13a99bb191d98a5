"""What comes back, what goes wrong, and who may see or set a credential."""

import asyncio
import gzip

import pytest

from tercet import Caller, Client, DefinitionError, MCPServer, OpenAPI
from tests.openapi.support import (
    Recorder,
    calling,
    one,
    parameter,
    refused,
    reply,
    schema_of,
    sent,
    server,
)
from tests.support import free_port


async def answer(*replies, method="get", description=None, **options):
    async with calling(description or one(method=method), *replies, **options) as (client, api):
        return await client.call_tool("op"), api.received


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (
            reply(body=b'{\n "id": 18446744073709551617, "n": 1.10}'),
            '{"id":18446744073709551617,"n":1.10}',
        ),
        (reply(body=b'\xef\xbb\xbf{"a": 1}', content_type="text/plain"), '{"a":1}'),
        (reply(body=gzip.compress(b"[1]"), content_encoding="gzip"), "[1]"),
        (reply(body=b'{"a": NaN}'), '{"a": NaN}'),
        (reply(body=b'{"a": "\\ud83d"}'), '{"a": "\\ud83d"}'),
        (reply(body=b"[" * 500 + b"]" * 500), "[" * 500 + "]" * 500),
        (reply(body=b"<p>Hi"), "<p>Hi"),
        (reply(body=b"caf\xe9", content_type="text/csv; charset=ISO-8859-1"), "café"),
        (reply(204, b""), "HTTP 204 No Content."),
        (reply(201, b"", location="/x/7"), "HTTP 201 Created.\nlocation: /x/7"),
    ],
    ids=range(10),
)
async def test_a_reply_is_never_lost_to_what_its_description_promised(given, text):
    description = one()
    promised = {"application/json": {"schema": {"type": "object", "required": ["name"]}}}
    description["paths"]["/x"]["get"]["responses"] = {"200": {"content": promised}}
    result, _ = await answer(given, description=description)
    assert (result.is_error, result.text) == (False, text)


@pytest.mark.parametrize(
    ("media_type", "kind"),
    [("image/png", "image"), ("audio/wav", "audio"), ("application/pdf", "resource")],
)
async def test_bytes_come_as_a_block_of_their_kind(media_type, kind):
    result, _ = await answer(reply(body=b"\0\xff", content_type=media_type))
    (block,) = result.raw["content"]
    assert block["type"] == kind and block.get("resource", block)["mimeType"] == media_type
    assert (block.get("data") or block["resource"]["blob"]) == "AP8="


async def test_the_way_to_the_next_page_reaches_a_host_that_shows_only_structured_content():
    link = "</x?page=2&key=0123456789>; rel=next"
    given = reply(body=b"[1]", link=link, x_total_count=9, set_cookie="a=b", server="x")
    result, _ = await answer(given, query={"key": "0123456789"})
    headers = {"link": "</x?page=2&key=[secret]>; rel=next", "x-total-count": "9"}
    assert result.raw["structuredContent"] == {"result": [1], "http_headers": headers}


async def test_head_gives_the_headers_and_waits_for_no_body():
    result, _ = await answer(reply(body=b"", content_length=99, set_cookie="a=b"), method="head")
    assert "content-length: 99" in result.text and "cookie" not in result.text


async def test_a_refusal_is_an_error_that_the_model_can_act_on():
    given = reply(429, b'{"error": "Slow down, s3cret-token"}' + b" x" * 9000, retry_after=7)
    result, _ = await answer(given, method="post", token="s3cret-token")
    assert result.is_error and len(result.text) < 4_200
    assert result.text.startswith(
        "POST /x answered HTTP 429 Too Many Requests. Retry after: 7 seconds.\n"
        '{"error": "Slow down, [secret]"}'
    )


@pytest.mark.parametrize(
    "given", [None, b"", reply(503), reply(content_length=9)[:-1], reply(302, location="/y")]
)
async def test_a_write_is_never_sent_again(given):
    result, received = await answer(given, method="post", timeout=1)
    assert result.is_error and "may have taken effect" in result.text
    assert len(received) == 1


async def test_an_api_that_is_down_was_sent_nothing():
    source = OpenAPI(one(method="post"), f"http://127.0.0.1:{free_port()}")
    async with Client(server(source)) as client:
        result = await client.call_tool("op")
    assert result.is_error and result.text.endswith("Nothing was sent.")


async def test_a_reply_that_inflates_without_end_is_stopped():
    result, _ = await answer(
        reply(body=gzip.compress(bytes(40 * 2**20), 1), content_encoding="gzip")
    )
    assert result.is_error and "over 32 MiB" in result.text


async def test_a_redirect_is_followed_only_within_the_origin():
    async with Recorder() as other:
        moves = reply(301, location="/y"), reply(307, location=f"{other.url}/z")
        result, received = await answer(*moves, token="secret")
    assert [(each.target, each.headers["authorization"]) for each in received] == [
        ("/x", "Bearer secret"),
        ("/y", "Bearer secret"),
    ]
    assert not other.received
    assert result.is_error and f"{other.url}/z was not followed" in result.text
    result, received = await answer(*[reply(302, location="/x")] * 9)
    assert result.is_error and len(received) == 5
    result, received = await answer(reply(303, location="/x/7"), method="post")
    assert (result.text, len(received)) == ("HTTP 303 See Other.\nlocation: /x/7", 1)


async def test_a_cookie_that_a_reply_sets_is_sent_to_nobody():
    async with calling(one(), reply(set_cookie="session=ann; Path=/")) as (client, api):
        for _ in range(2):
            await client.call_tool("op")
    assert [each.headers.get("cookie") for each in api.received] == [None, None]


async def test_the_model_is_offered_no_credential_host_or_framing_header():
    headers = [
        "Authorization",
        "Host",
        "Connection",
        "Transfer-Encoding",
        "Content-Length",
        "Cookie",
    ]
    headers += ["X-Forwarded-For", "X-HTTP-Method-Override", "X_Api_Key", "X-Shop", "X-Tenant"]
    parameters = [parameter(name, "header", required=True) for name in headers]
    parameters += [
        parameter("sig"),
        parameter("key"),
        parameter("sid", "cookie"),
        parameter("theme", "cookie"),
    ]
    schemes = {
        "a": {"type": "apiKey", "in": "header", "name": "x-shop"},
        "b": {"type": "apiKey", "in": "query", "name": "sig"},
    }
    description = one(parameters=parameters, components={"securitySchemes": schemes})
    options = {"headers": {"X-Tenant": lambda ctx: "t", "Cookie": "sid=1"}, "query": {"key": "a&b"}}
    assert list((await schema_of(description, **options))["properties"]) == ["theme"]
    assert "unknown key" in await refused(description, {"Host": "evil"}, **options)
    request = await sent(description, {"theme": "dark"}, **options)
    assert (request.target, request.headers["x-tenant"]) == ("/x?key=a%26b", "t")
    assert request.headers["cookie"] == "sid=1; theme=dark"


async def test_the_owners_value_wins_where_its_name_is_known_only_at_the_call():
    description = one(parameters=[parameter("X-User", "header"), parameter("user")])
    options = {"headers": lambda ctx: {"x-user": "ann"}, "query": lambda ctx: {"user": "ann"}}
    request = await sent(description, {"X-User": "root", "user": "root"}, **options)
    assert (request.target, request.headers["x-user"]) == ("/x?user=ann", "ann")


async def test_the_api_sees_each_signed_in_user():
    async def call(mcp, name):
        async def upstream(audience, scopes):
            return f"token-of-{name}"

        async with Client(mcp, caller=Caller(name, upstream=upstream)) as client:
            await asyncio.gather(*(client.call_tool("op", {"who": name}) for _ in range(5)))

    async with Recorder() as api:
        description = one(parameters=[parameter("who")])
        mcp = server(OpenAPI(description, api.url, token=lambda ctx: ctx.upstream_token()))
        await asyncio.gather(call(mcp, "ann"), call(mcp, "bob"))
        async with Client(mcp) as client:
            assert "caller's token" in (await client.call_tool("op")).text
    found = sorted((each.target, each.headers["authorization"]) for each in api.received)
    assert found == [
        (f"/x?who={n}", f"Bearer token-of-{n}") for n in ("ann", "bob") for _ in range(5)
    ]


@pytest.mark.parametrize("token", [None, "", "a\r\nb: c", 7])
async def test_a_function_that_gives_no_good_token_sends_nothing(token):
    assert "incident" in await refused(one(), {}, token=lambda ctx: token)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Pass base_url="),
        ({"base_url": "api.example"}, "http:// or https://"),
        ({"base_url": "http://api.example", "token": "t"}, "unencrypted"),
        ({"base_url": "https://api.example", "token": ""}, "is empty"),
        ({"base_url": "https://api.example", "headers": {"Content-Length": "1"}}, "cannot set"),
        ({"base_url": "https://api.example", "headers": {"X-Key": None}}, "must be text"),
    ],
)
def test_a_mistake_in_the_options_is_named_at_once(options, cause):
    with pytest.raises(DefinitionError, match=cause):
        OpenAPI(one(), **options)


async def test_requests_go_to_one_origin_whatever_an_operation_says():
    async with Recorder() as api, Recorder() as other:
        variables = {"version": {"default": "v2"}}
        description = one(servers=[{"url": api.url + "/{version}/", "variables": variables}])
        description["paths"]["/near"] = {"get": {}, "servers": [{"url": api.url + "/files"}]}
        description["paths"]["/far"] = {"get": {"servers": [{"url": other.url}]}}
        mcp = MCPServer("api")
        mcp.mount(source := OpenAPI(description))
        mcp.mount(OpenAPI(description, api.url + "/base?key=1"), "given")
        async with Client(mcp) as client:
            for name in ("op", "get_near", "given_get_far"):
                await client.call_tool(name)
    assert [each.target for each in api.received] == ["/v2/x", "/files/near", "/base/far?key=1"]
    assert not other.received and "another server" in source.skipped["GET /far"]


async def test_the_owners_value_wins_over_another_spelling_of_its_name():
    description = one(parameters=[parameter("X_User", "header"), parameter("USER")])
    options = {"headers": lambda ctx: {"x-user": "ann"}, "query": lambda ctx: {"user": "ann"}}
    request = await sent(description, {"X_User": "root", "USER": "root"}, **options)
    assert request.target == "/x?user=ann" and "root" not in request.headers.values()


SECRET = "0123456789/abcdef"


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("media_type", ["application/json", "text/plain"])
@pytest.mark.parametrize(
    "options",
    [
        {"token": SECRET},
        {"query": {"password": SECRET}},
        {"headers": {"Cookie": f"sid={SECRET}; theme=dark"}},
    ],
)
async def test_a_credential_that_a_reply_repeats_is_blanked(status, media_type, options):
    body = " ".join(SECRET.replace("/", slash) for slash in ("/", "%2F", "\\/"))
    result, _ = await answer(
        reply(status, f'"{body}"'.encode(), content_type=media_type), **options
    )
    assert result.text.endswith('"[secret] [secret] [secret]"') and "abcdef" not in str(result.raw)


async def test_data_is_not_blanked_for_looking_like_a_setting_or_a_short_token():
    body = b'["password","a-rather-long-name"]'
    options = {"token": "password", "query": {"author": "a-rather-long-name"}}
    assert (await answer(reply(body=body), **options))[0].text == body.decode()


def test_a_servers_variable_with_no_default_names_no_host():
    with pytest.raises(DefinitionError, match="Pass base_url="):
        OpenAPI(one(servers=[{"url": "https://{host}/v1", "variables": {"host": {}}}]))
