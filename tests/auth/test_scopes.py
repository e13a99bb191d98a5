"""Tokens and scopes, as a client of a real server meets them."""

import json
import re

import httpx2
import jwt
import pytest
from fastapi import FastAPI

from tercet import JWTAuth, MCPServer
from tests.auth.wire import ERAS, LEGACY, MODERN, TASKS, Peer, reply_in

ALL = "annex:use vault:read vault:write"
LISTS = ["tools/list", "resources/list", "resources/templates/list", "prompts/list"]
GUARDED = [
    ("tools/call", {"name": "rotate"}, "vault:read vault:write"),
    ("tools/call", {"name": "annex_unlock"}, "annex:use"),
    ("resources/read", {"uri": "vault://plans"}, "vault:read"),
    ("resources/read", {"uri": "vault://files/x"}, "vault:read"),
    ("resources/read", {"uri": "annex://map"}, "annex:use"),
    ("prompts/get", {"name": "briefing"}, "vault:read"),
    ("prompts/get", {"name": "summarise"}, "vault:read"),
    ("tools/call", {"name": "fetch", "arguments": {"uri": "vault://plans"}}, "vault:read"),
]


def challenge(response):
    return dict(re.findall(r'(\w+)="([^"]*)"', response.headers["www-authenticate"]))


@pytest.mark.parametrize("era", ERAS)
async def test_a_wrong_audience_no_expiry_or_no_signature_gets_401(vault, era):
    unsigned = jwt.encode(vault.issuer.claims(vault.url), None, "none")
    async with Peer(vault.url, vault.token(), era) as peer:
        for token in (vault.issuer.token("https://other.example"), vault.token(exp=None), unsigned):
            peer.token = token
            response = await peer.post("tools/call", {"name": "whoami"})
            assert response.status_code == 401
            assert challenge(response)["error"] == "invalid_token"


@pytest.mark.parametrize("era", ERAS)
async def test_identity_belongs_to_the_request_not_the_connection_or_session(vault, era):
    async with Peer(vault.url, vault.token(), era) as peer:
        names, connections = [], set()
        for name in ("alice", "bob", "alice"):
            peer.token = vault.token(sub=name)
            response = await peer.post("tools/call", {"name": "whoami"})
            names.append(reply_in(response)["result"]["content"][0]["text"])
            connections.add(response.extensions["network_stream"])
        assert (names, len(connections)) == (["alice", "bob", "alice"], 1)
        peer.token = None
        assert (await peer.post("tools/call", {"name": "whoami"})).status_code == 401


async def test_nothing_at_the_endpoint_is_served_without_a_token(vault):
    async with Peer(vault.url, vault.token(), LEGACY) as old, Peer(vault.url) as new:
        old.token = None
        responses = [
            await new.post("server/discover"),
            await new.post("tools/list"),
            await old.post("initialize"),
            await old.post("ping"),
            await old.send(method="notifications/cancelled", params={"requestId": 1}),
            await old.send(id="question", result={}),
            await old.http.send(old.listen_request()),
        ]
    assert [response.status_code for response in responses] == [401] * 7


async def test_a_token_in_the_query_is_ignored_and_not_logged(vault):
    token = vault.token()
    async with Peer(f"{vault.url}?access_token={token}") as peer:
        assert (await peer.post("tools/list")).status_code == 401
    assert token not in vault.log


async def test_the_challenge_and_metadata_ignore_what_the_request_says_of_its_host(vault):
    claimed = {"host": "other.example", "x-forwarded-host": "other.example"}
    async with Peer(vault.url, headers=claimed) as peer:
        fields = challenge(await peer.post("tools/list"))
        assert fields["resource_metadata"].startswith(f"http://127.0.0.1:{vault.port}/")
        metadata = (await peer.http.get(fields["resource_metadata"])).json()
    assert metadata["resource"] == vault.url
    assert metadata["authorization_servers"] == [vault.issuer.url]
    assert fields["scope"] == " ".join(metadata["scopes_supported"]) == ALL


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(("method", "params", "needed"), GUARDED)
async def test_a_missing_scope_is_403_and_names_what_opens_it(vault, era, method, params, needed):
    async with Peer(vault.url, vault.token(scope="vault:write vault"), era) as peer:
        refused = await peer.post(method, params)
        assert refused.status_code == 403
        assert "classified" not in refused.text
        fields = challenge(refused)
        assert (fields["error"], fields["scope"]) == ("insufficient_scope", needed)
        assert "resource_metadata" in fields
        peer.token = vault.token(scope=fields["scope"])
        assert "classified" in json.dumps(await peer.result(method, params))


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("tool", ["pay_and_fetch", "pay_and_fetch_in_a_thread"])
async def test_a_tool_that_may_have_had_an_effect_invites_no_second_try(vault, era, tool):
    async with Peer(vault.url, vault.token(), era) as peer:
        response = await peer.post("tools/call", {"name": tool})
    assert response.status_code == 200 and reply_in(response)["result"]["isError"]
    assert "vault:read" in response.text and "classified" not in response.text


async def test_a_broader_scope_covers_its_family_and_no_other(vault):
    async with Peer(vault.url, vault.token(scope="vault:*")) as peer:
        assert await peer.text("rotate") == "classified"
        assert (await peer.post("tools/call", {"name": "annex_unlock"})).status_code == 403


async def test_scopes_are_checked_before_arguments_or_tasks(vault):
    async with Peer(vault.url, vault.token(), capabilities=TASKS) as peer:
        for params in ({"name": "rotate", "arguments": {"x": 1}}, {"name": "audit"}):
            assert (await peer.post("tools/call", params)).status_code == 403


@pytest.mark.parametrize("era", ERAS)
async def test_lists_show_only_what_the_caller_may_use(vault, era):
    guarded = ["rotate", "annex_unlock", "vault://plans", "vault://files/a", "{name}", "briefing"]
    async with Peer(vault.url, vault.token(), era) as peer:
        for scope, expected in ((ALL, guarded), ("", []), ("annex:use", ["annex_unlock"])):
            peer.token = vault.token(scope=scope)
            lists = [await peer.result(method) for method in LISTS]
            assert [name for name in guarded if name in json.dumps(lists)] == expected
            assert "public" not in [page.get("cacheScope") for page in lists]


async def test_what_needs_a_scope_is_never_marked_for_shared_caches(vault):
    async with Peer(vault.url, vault.token(scope=ALL)) as peer:
        read = await peer.result("resources/read", {"uri": "vault://plans"})
    assert read["cacheScope"] == "private"


async def test_a_misspelt_name_is_not_answered_with_a_hidden_one(vault):
    async with Peer(vault.url, vault.token()) as peer:
        assert "rotate" not in (await peer.post("tools/call", {"name": "rotat"})).text
        assert "briefing" not in (await peer.post("prompts/get", {"name": "briefin"})).text


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    ("ref", "argument"),
    [
        ({"type": "ref/prompt", "name": "briefing"}, "topic"),
        ({"type": "ref/resource", "uri": "vault://files/{name}"}, "name"),
    ],
)
async def test_completions_need_the_scope_of_what_they_complete(vault, era, ref, argument):
    params = {"ref": ref, "argument": {"name": argument, "value": ""}}
    async with Peer(vault.url, vault.token(), era) as peer:
        assert "classified" not in (await peer.post("completion/complete", params)).text
        peer.token = vault.token(scope=ALL)
        assert "classified" in (await peer.post("completion/complete", params)).text


async def test_the_token_reaches_neither_the_handler_nor_the_log(vault):
    token = vault.token(sub="careful")
    async with Peer(vault.url, token, MODERN) as peer:
        visible = await peer.text("everything_visible")
    assert "careful" in visible
    assert token.split(".")[2] not in visible + vault.log


async def test_mounted_under_a_prefix_the_metadata_is_found_from_the_challenge(issuer):
    url = "https://example.com/team/tools/mcp"
    mcp = MCPServer("mounted", auth=JWTAuth(issuer.url), public_url=url)
    mcp.tool(name="greet")(lambda: "Hello")
    parent = FastAPI()
    parent.mount("/team/tools", mcp.asgi_app())
    async with Peer(url, transport=httpx2.ASGITransport(parent)) as peer:
        found = challenge(await peer.post("tools/list"))["resource_metadata"]
        peer.token = issuer.token((await peer.http.get(found)).json()["resource"])
        assert await peer.text("greet") == "Hello"
