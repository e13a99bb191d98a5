"""Exchanging the caller's token (RFC 8693), at oidc-provider and at an issuer that misbehaves."""

import asyncio
import base64
import json
import logging
import re
import threading
import time
from urllib.parse import parse_qsl, quote_plus

import jwt
import pytest

from tercet import Client, IntrospectionAuth, JWTAuth
from tercet.protocol.errors import DefinitionError, ToolError
from tests.auth.gates import URL, bearer, status
from tests.auth.test_examples import EXAMPLES
from tests.support import ROOT, Service, free_port, node_module, program, serving

SECRET = "a secret: with+signs"
CREDENTIALS = {"client_id": "notes", "client_secret": SECRET}
CALENDAR = "https://calendar.example.com"


@pytest.fixture(scope="module")
def provider():
    port, mcp_port = free_port(), free_port()
    resource = f"http://127.0.0.1:{mcp_port}/mcp"
    node_module("oidc-provider")
    command = [program("node"), ROOT / "tests/node/token_exchange.js", port, resource]
    with Service(command, port) as it:
        it.url, it.resource, it.mcp_port = f"http://127.0.0.1:{port}", resource, mcp_port
        it.tokens = dict(re.findall(r"^(\w+_token) (\S+)$", it.log, re.MULTILINE))
        yield it


async def test_a_tool_calls_an_api_as_its_caller(provider, issuer):
    keys = jwt.PyJWKClient(f"{provider.url}/jwks")

    def today(request):
        token = request.headers["authorization"].removeprefix("Bearer ")
        claims = jwt.decode(token, keys.get_signing_keys()[0], audience=CALENDAR)
        return [claims["sub"], claims["scope"], claims["jti"]]

    issuer.routes["/today"] = today
    env = {
        "NOTES_ISSUER": provider.url,
        "NOTES_CLIENT_SECRET": SECRET,
        "CALENDAR_URL": issuer.origin,
        "TERCET_PUBLIC_URL": provider.resource,
    }
    seen = []
    with serving(EXAMPLES / "auth_exchange.py", env=env, port=provider.mcp_port) as server:
        for era in ("modern", "legacy"):
            async with Client(server.url, token=provider.tokens["access_token"], era=era) as client:
                seen.append(json.loads((await client.call_tool("agenda")).text))
        assert "eyJ" not in server.log
    assert seen[0][:2] == ["alice", "events:read"]
    assert seen[0] == seen[1]


@pytest.mark.parametrize(
    ("secret", "audience", "cause"),
    [
        (SECRET, "https://other.example.com", "HTTP 400.*invalid_target.*let its client exchange"),
        ("the-wrong-one", CALENDAR, "HTTP 401.*invalid_client.*check its client_id"),
    ],
)
async def test_a_real_refusal_names_its_cause(provider, gate_for, secret, audience, cause):
    auth = JWTAuth(provider.url, client_id="notes", client_secret=secret)
    gate = gate_for(auth, provider.resource)
    caller = await gate.authenticate(bearer(provider.tokens["access_token"]))
    with pytest.raises(ToolError, match=cause):
        await caller.upstream(audience, [])


async def test_a_real_id_token_is_refused_though_it_names_the_audience(provider, gate_for, caplog):
    gate = gate_for(JWTAuth(provider.url, audience="notes"))
    assert await status(gate, provider.tokens["id_token"]) == 401
    assert "looks like an ID token" in caplog.text


@pytest.fixture
def forms(issuer):
    """What the issuer's token endpoint has been sent. `issuer.reply` changes its answers."""
    forms = []

    def exchange(request):
        forms.append(dict(parse_qsl(request.body.decode(), keep_blank_values=True)))
        assert base64.b64decode(request.headers["authorization"][6:]).startswith(b"notes:a%20")
        issued = {"access_token": f"issued-{len(forms)}", "token_type": "bearer", "expires_in": 300}
        return {name: value for name, value in (issued | issuer.reply).items() if value is not None}

    issuer.reply = {}
    issuer.metadata["token_endpoint"] = f"{issuer.origin}/token"
    issuer.routes["/token"] = exchange
    return forms


@pytest.fixture
def upstream_of(issuer, forms, gate_for):
    gate = gate_for(JWTAuth(issuer.url, **CREDENTIALS))

    async def upstream_of(token=None, **claims):
        return (await gate.authenticate(bearer(token or issuer.token(URL, **claims)))).upstream

    return upstream_of


@pytest.mark.parametrize("scopes", [[], ["a", "b"]])
async def test_an_opaque_token_is_exchanged_as_the_rfc_says(issuer, forms, gate_for, scopes):
    issuer.routes["/introspect"] = {"active": True, **issuer.claims(URL)}
    gate = gate_for(IntrospectionAuth(issuer.url, **CREDENTIALS))
    caller = await gate.authenticate(bearer("opaque+token"))
    assert await caller.upstream("api&x=y", scopes) == "issued-1"
    assert forms == [
        {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": "opaque+token",
            "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "audience": "api&x=y",
            **({"scope": "a b"} if scopes else {}),
        }
    ]
    assert "opaque" not in repr([getattr(caller, name) for name in caller.__slots__])


async def test_each_token_audience_and_set_of_scopes_is_exchanged_once(upstream_of, forms):
    alice, bob = await upstream_of(), await upstream_of(sub="bob")
    wishes = [(alice, "a", []), (alice, "b", []), (alice, "a", ["x"]), (bob, "a", [])] * 25
    for _ in range(2):
        tokens = await asyncio.gather(*(upstream(*wish) for upstream, *wish in wishes))
        assert (len(set(tokens)), len(forms)) == (4, 4)
        assert tokens == tokens[:4] * 25


@pytest.mark.parametrize(
    ("expires_in", "wait", "second"),
    [(300, 200, 1), ("300", 200, 1), (300, 271, 2), (20, 0, 2), (None, 0, 2)],
)
async def test_a_token_is_reused_only_while_it_has_time_left(
    issuer, upstream_of, advance, expires_in, wait, second
):
    issuer.reply = {"expires_in": expires_in}
    upstream = await upstream_of()
    await upstream("a", [])
    advance(wait)
    assert await upstream("a", []) == f"issued-{second}"


async def test_nothing_is_handed_out_once_the_callers_token_expires(upstream_of, forms, advance):
    upstream = await upstream_of(exp=time.time() + 100)
    await upstream("a", [])
    advance(100)
    with pytest.raises(ToolError, match=r"has expired.*Make the call again"):
        await upstream("a", [])
    assert len(forms) == 1


async def test_the_token_unused_for_longest_makes_room(upstream_of, forms, monkeypatch):
    monkeypatch.setattr("tercet.auth.exchange.CACHED_EXCHANGES", 2)
    upstream = await upstream_of()
    for audience in "abacab":
        await upstream(audience, [])
    assert [form["audience"] for form in forms] == list("abcb")


async def test_a_call_that_gives_up_does_not_spoil_the_exchange_for_another(issuer, upstream_of):
    upstream, answer = await upstream_of(), issuer.routes["/token"]
    arrived, released = threading.Event(), threading.Event()
    issuer.routes["/token"] = lambda r: arrived.set() or (released.wait(60) and answer(r))
    first, second = (asyncio.create_task(upstream("a", [])) for _ in range(2))
    await asyncio.to_thread(arrived.wait, 60)
    first.cancel()
    released.set()
    assert await second == "issued-1"


async def test_the_clients_own_token_is_never_passed_on(issuer, upstream_of):
    token = issuer.token(URL)
    issuer.reply = {"access_token": token}
    upstream = await upstream_of(token)
    for _ in range(2):
        with pytest.raises(ToolError, match="client's own token"):
            await upstream("a", [])


@pytest.mark.parametrize(
    "reply",
    [
        {"access_token": None},
        {"access_token": ""},
        {"access_token": "hunter2\n"},
        {"access_token": "hunter2" * 3000},
        {"access_token": "hunter2", "token_type": "N_A"},
        {"access_token": "hunter2", "token_type": "DPoP"},
        {"expires_in": "hunter2"},
    ],
    ids=lambda reply: ascii(reply)[:50],
)
async def test_an_answer_with_no_usable_token_is_an_error(issuer, upstream_of, caplog, reply):
    issuer.reply = reply
    with pytest.raises(ToolError, match="holds no bearer token") as failure:
        await (await upstream_of())("a", [])
    assert "hunter2" not in str(failure.value) + caplog.text


@pytest.mark.parametrize(
    "echo",
    [
        lambda token, header: token,
        lambda token, header: token[:-9],
        lambda token, header: token[-40:],
        lambda token, header: header,
        lambda token, header: f"{SECRET} {quote_plus(SECRET)}",
    ],
)
async def test_a_refusal_that_repeats_a_secret_does_not_show_it(issuer, upstream_of, caplog, echo):
    caplog.set_level(logging.DEBUG)
    token = issuer.token(URL)

    def refuse(request):
        said = f"Not valid:\n{echo(token, request.headers['authorization'])}"
        body = {"error": "invalid_grant", "error_description": said}
        request.answer(400, json.dumps(body).encode())

    issuer.routes["/token"] = refuse
    with pytest.raises(ToolError) as failure:
        await (await upstream_of(token))("a", [])
    assert re.search(r'"invalid_grant Not valid:\\n[*. ]+"\. The user', str(failure.value))
    assert str(failure.value) in caplog.text
    assert token[-40:-9] not in caplog.text and "signs" not in caplog.text


async def test_an_issuer_that_is_down_is_named_and_asked_again(issuer, upstream_of):
    upstream = await upstream_of()
    issuer.down = True
    with pytest.raises(ToolError, match=f"{issuer.url}.*HTTP 503"):
        await upstream("a", [])
    issuer.down = False
    assert (await upstream("a", [])).startswith("issued")


async def test_a_token_url_that_cannot_be_reached_is_an_error(issuer, gate_for):
    nowhere = f"http://127.0.0.1:{free_port()}/token"
    gate = gate_for(JWTAuth(issuer.url, token_url=nowhere, **CREDENTIALS))
    with pytest.raises(ToolError, match="could not be reached"):
        await (await gate.authenticate(bearer(issuer.token(URL)))).upstream("a", [])


async def test_an_exchange_needs_an_audience_and_credentials(issuer, upstream_of, forms, gate_for):
    with pytest.raises(ToolError, match=r"upstream_token\(audience\)"):
        await (await upstream_of())(None, [])
    caller = await gate_for(JWTAuth(issuer.url)).authenticate(bearer(issuer.token(URL)))
    assert (caller.upstream, forms) == (None, [])


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"client_id": "notes"}, "pass both"),
        ({"client_id": "notes", "client_secret": ""}, "pass both"),
        ({"token_url": "https://login.example.com/token"}, "pass both"),
        ({**CREDENTIALS, "token_url": "http://login.example.com/token"}, "token_url must be"),
    ],
)
def test_settings_that_could_not_work_are_refused_at_once(options, problem):
    with pytest.raises(DefinitionError, match=problem):
        JWTAuth("https://login.example.com", **options)
