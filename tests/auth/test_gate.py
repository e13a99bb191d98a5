import asyncio
import json
import time

import pytest

from tercet import APIKeys, Caller, JWTAuth
from tercet.protocol.errors import DefinitionError, Refusal
from tests.auth.gates import URL, bearer, status

KEY = "a-key-of-enough-length"
ISSUER = "https://login.example.com/"
METADATA = "https://mcp.example.com/.well-known/oauth-protected-resource/mcp"


class Custom:
    def __init__(self, answer, **attributes):
        self.answer = answer
        vars(self).update(attributes)

    async def verify(self, token):
        return self.answer(token)


async def challenge(gate, authorization):
    with pytest.raises(Refusal) as refused:
        await gate.authenticate(authorization)
    assert refused.value.status == 401
    return refused.value.headers["www-authenticate"]


@pytest.mark.parametrize("header", [None, b"", b"Basic YTpi", b"Bearer"])
async def test_a_request_with_no_token_is_told_where_to_get_one(gate_for, header):
    gate = gate_for(JWTAuth(ISSUER), scopes={"b", "a", "offline_access"})
    assert await challenge(gate, header) == f'Bearer scope="a b", resource_metadata="{METADATA}"'


@pytest.mark.parametrize("token", [b"x y", b"\xff", b"x" * 20_000, b"x\n", b" "])
async def test_a_malformed_token_never_reaches_the_verifier(gate_for, token):
    gate = gate_for(Custom(lambda _: Caller("anyone")))
    assert await challenge(gate, b"Bearer " + token) == 'Bearer error="invalid_token"'


@pytest.mark.parametrize(
    ("token", "fix"), [("x" * 20_000, "leave out large claims"), ("Bearer x", "only the token")]
)
async def test_a_token_that_a_new_one_would_not_mend_is_told_what_would(gate_for, token, fix):
    with pytest.raises(Refusal, match=fix):
        await gate_for(Custom(Caller)).authenticate(bearer(token))


async def test_a_missing_scope_names_all_that_are_needed(gate_for):
    assert gate_for(JWTAuth(ISSUER)).challenge_for({"b", "a"}) == (
        f'Bearer error="insufficient_scope", scope="a b", resource_metadata="{METADATA}"'
    )


async def test_the_metadata_names_the_server_its_issuer_and_its_scopes(gate_for):
    gate = gate_for(JWTAuth(ISSUER), "https://MCP.example.com:443/mcp/", {"a", "offline_access"})
    assert json.loads(gate.metadata()) == {
        "resource": URL,
        "authorization_servers": [ISSUER],
        "bearer_methods_supported": ["header"],
        "scopes_supported": ["a"],
    }


@pytest.mark.parametrize(
    ("path", "metadata_path"),
    [
        ("", "/.well-known/oauth-protected-resource"),
        ("/mcp/", "/.well-known/oauth-protected-resource/mcp"),
        ("/a/b/mcp", "/a/b/.well-known/oauth-protected-resource/mcp"),
    ],
)
async def test_the_challenge_stays_under_the_servers_prefix(gate_for, path, metadata_path):
    gate = gate_for(JWTAuth(ISSUER), f"https://example.com{path}")
    expected = f'Bearer resource_metadata="https://example.com{metadata_path}"'
    assert await challenge(gate, None) == expected
    assert gate.is_metadata_path(metadata_path)
    assert gate.is_metadata_path(f"/.well-known/oauth-protected-resource{path}")
    assert not gate.is_metadata_path(path)


@pytest.mark.parametrize(
    "url",
    ["example.com/mcp", "https://a.example/#x", "https://a.example/?x", 'https://a.example/"'],
)
async def test_a_public_url_that_identifies_nothing_is_refused(gate_for, url):
    with pytest.raises(DefinitionError, match="public_url must be a whole URL"):
        gate_for(JWTAuth(ISSUER), url)


async def test_api_keys_map_to_callers_and_advertise_no_issuer(gate_for):
    gate = gate_for(APIKeys({KEY: Caller("ci", ["deploy"]), KEY * 2: "backup"}))
    assert (await gate.authenticate(f"bEARER  {KEY}".encode())).scopes == {"deploy"}
    assert (await gate.authenticate(bearer(KEY * 2))).subject == "backup"
    assert [await status(gate, key) for key in (KEY[:-1], KEY.upper())] == [401, 401]
    assert await challenge(gate, None) == 'Bearer realm="mcp"'
    assert gate.metadata() is None


@pytest.mark.parametrize(
    "keys", [{}, [KEY], {None: "ci"}, {"hunter2": "ci"}, {KEY + "\n": "ci"}, {KEY: None}]
)
def test_unusable_api_keys_are_refused_without_being_shown(keys):
    with pytest.raises(DefinitionError, match="APIKeys") as refused:
        APIKeys(keys)
    assert KEY not in str(refused.value)
    assert "hunter2" not in str(refused.value)


async def test_a_verifier_of_ones_own_is_asked_every_time(gate_for):
    callers = {"token": Caller("alice")}
    gate = gate_for(Custom(callers.get))
    assert await status(gate, "token") == 200
    callers.clear()
    assert await status(gate, "token") == 401


async def test_a_verifier_of_ones_own_may_name_an_issuer_and_allow_caching(gate_for):
    gate = gate_for(Custom(Caller, issuer=ISSUER, cache_for=60))
    caller = await gate.authenticate(bearer("token"))
    assert gate.known(bearer("token")) is caller
    assert json.loads(gate.metadata())["authorization_servers"] == [ISSUER]


async def test_a_verifier_may_say_what_clients_should_ask_its_issuer_for(gate_for):
    def qualified(needed):
        return ["base", *(f"api/{scope}" for scope in needed)]

    gate = gate_for(Custom(Caller, issuer=ISSUER, scopes_to_request=qualified), scopes={"a", "b"})
    assert json.loads(gate.metadata())["scopes_supported"] == ["api/a", "api/b", "base"]
    assert 'scope="api/a api/b base"' in await challenge(gate, None)
    assert 'scope="api/b base"' in gate.challenge_for({"b"})


async def test_a_required_scope_is_advertised_and_needed_with_no_scoped_tool(issuer, gate_for):
    gate = gate_for(JWTAuth(issuer.url, required_scopes=["use"]))
    assert json.loads(gate.metadata())["scopes_supported"] == ["use"]
    assert 'scope="use"' in await challenge(gate, None)
    assert await status(gate, issuer.token(URL, scope="use")) == 200
    lacking = bearer(issuer.token(URL, scope="other"))
    for _ in range(2):
        with pytest.raises(Refusal, match="needs a token with scope use") as refused:
            await gate.authenticate(lacking)
        assert refused.value.status == 403
        assert '"insufficient_scope", scope="use"' in refused.value.headers["www-authenticate"]


@pytest.mark.parametrize("expires_at", [0, time.time() - 1, float("nan")], ids=["0", "past", "nan"])
async def test_an_expired_caller_is_refused_whoever_vouches_for_it(gate_for, expires_at):
    assert await status(gate_for(Custom(lambda t: Caller(t, expires_at=expires_at))), "a") == 401


@pytest.mark.parametrize("answer", [{}.__getitem__, bool, str])
async def test_a_broken_verifier_lets_nobody_in_and_logs_no_token(gate_for, caplog, answer):
    assert await status(gate_for(Custom(answer)), KEY) == 503
    assert "verifier failed" in caplog.text
    assert KEY not in caplog.text


async def test_a_verifier_that_hangs_is_given_up_on(gate_for, monkeypatch):
    class Hanging:
        async def verify(self, token):
            await asyncio.Event().wait()

    monkeypatch.setattr("tercet.auth.gate.VERIFY_TIMEOUT", 0.01)
    assert await status(gate_for(Hanging()), "token") == 503


@pytest.mark.parametrize("verifier", ["secret", Custom, {KEY: "ci"}, lambda token: None])
async def test_what_is_no_verifier_is_refused_with_the_choices(gate_for, verifier):
    with pytest.raises(DefinitionError, match="async def verify"):
        gate_for(verifier)


@pytest.mark.parametrize(("count", "length", "most"), [(10_500, 8, 10_000), (1000, 16_000, 524)])
async def test_remembered_tokens_are_bounded_in_number_and_size(gate_for, count, length, most):
    gate = gate_for(Custom(lambda _: Caller("alice"), cache_for=600))
    headers = [bearer(str(n).zfill(length)) for n in range(count)]
    for header in headers:
        await gate.authenticate(header)
    assert sum(gate.known(header) is not None for header in headers) == most
    assert gate.known(headers[-1])


async def test_a_token_that_is_withdrawn_while_it_is_checked_is_not_remembered(gate_for):
    def passes_but_is_withdrawn(token):
        gate.forget()
        return Caller("ada")

    gate = gate_for(Custom(passes_but_is_withdrawn, cache_for=30))
    await gate.authenticate(bearer(KEY))
    assert gate.known(bearer(KEY)) is None
