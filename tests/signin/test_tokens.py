"""Codes, tokens, refresh and revocation, with two workers on each store where that matters."""

import asyncio
import json

import pytest

from tercet import APIKeys, Caller, SignIn
from tests.signin.providers import CLIENT_SECRET, query_of
from tests.signin.server import SCOPES
from tests.support import until


@pytest.fixture
async def pair(serve, github, store_url):
    return await serve(github, workers=2, store=store_url)


async def is_refused_everywhere(visitor, tokens):
    token = tokens["access_token"]
    return not await visitor.is_accepted(token) and not await visitor.is_accepted(token)


async def scopes_of(visitor, tokens):
    return (await visitor.call(tokens)).structured_content["scopes"]


@pytest.mark.parametrize("era", ["modern", "legacy"])
@pytest.mark.parametrize("tool", ["at_the_api", "at_the_api_from_a_thread"])
async def test_each_users_tool_calls_the_api_as_them(ada, github, era, tool):
    hers = await ada.sign_in()
    github.login = "bob"
    his = await ada.sign_in()
    for tokens, login in ((hers, "ada"), (his, "bob")):
        assert json.loads((await ada.call(tokens, tool, era)).text) == {"login": login}
    assert not await ada.is_accepted(next(iter(github.access)))


async def test_a_code_is_for_its_own_client_verifier_place_and_resource(ada, visit):
    code, other = (await ada.answer())["code"], visit(ada.url)
    await other.register()
    for change, error in [
        ({"client_id": other.client_id}, "invalid_grant"),
        ({"client_id": None}, "invalid_client"),
        ({"code_verifier": "v" * 43}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_request"),
        ({"redirect_uri": "http://127.0.0.1:10/callback"}, "invalid_grant"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ]:
        assert (await ada.redeem(code, **change)).json()["error"] == error
    assert not await ada.is_accepted(code)
    answer = await ada.redeem(code, resource=f"{ada.url}/?from=host")
    assert (answer.json()["expires_in"], answer.headers["cache-control"]) == (3600, "no-store")


async def test_of_many_uses_of_a_code_one_succeeds_and_is_then_revoked(pair):
    code = (await pair.answer())["code"]
    answers = await asyncio.gather(*(pair.redeem(code) for _ in range(6)))
    [tokens] = [answer.json() for answer in answers if answer.status_code == 200]
    assert await is_refused_everywhere(pair, tokens)


async def test_each_kind_of_token_expires_and_passes_for_no_other(ada, later):
    tokens, code = await ada.sign_in(), (await ada.answer())["code"]
    assert not await ada.is_accepted(tokens["refresh_token"])
    assert (await ada.refresh({"refresh_token": tokens["access_token"]})).status_code == 400
    assert await ada.is_accepted(tokens["access_token"])
    later(3601)
    assert (await ada.redeem(code)).json()["error"] == "invalid_grant"
    assert not await ada.is_accepted(tokens["access_token"])
    later(29 * 86400)
    tokens = (await ada.refresh(tokens)).json()
    later(29 * 86400)
    tokens = (await ada.refresh(tokens)).json()
    assert await ada.is_accepted(tokens["access_token"])
    later(31 * 86400)
    assert (await ada.refresh(tokens)).json()["error"] == "invalid_grant"


async def test_an_old_refresh_token_ends_that_sign_in_and_no_other(pair):
    first, bystander = await pair.sign_in(), await pair.sign_in()
    second = (await pair.refresh(first)).json()
    assert second["refresh_token"] != first["refresh_token"]
    assert await scopes_of(pair, second) == await scopes_of(pair, second) == SCOPES
    assert "used before" in (await pair.refresh(first)).json()["error_description"]
    await until(lambda: is_refused_everywhere(pair, second))
    assert (await pair.refresh(second)).json()["error"] == "invalid_grant"
    assert (await pair.refresh(bystander)).status_code == 200


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
async def test_revoking_either_token_reaches_every_worker(pair, visit, kind):
    tokens, other = await pair.sign_in(), visit(pair.url)
    await other.register()
    assert (await other.post("/oauth/revoke", token=tokens[kind])).status_code == 400
    for _ in range(2):
        assert await pair.is_accepted(tokens["access_token"])
    assert (await pair.post("/oauth/revoke", token=tokens[kind])).status_code == 200
    async with asyncio.timeout(SignIn.cache_for - 5):  # so by the event, not by expiry
        await until(lambda: is_refused_everywhere(pair, tokens))
    assert (await pair.refresh(tokens)).json()["error"] == "invalid_grant"


async def test_a_client_with_a_secret_must_show_it(ada):
    secret = (await ada.register(token_endpoint_auth_method=None)).json()["client_secret"]
    code = (await ada.answer())["code"]
    for wrong in (None, "guess"):
        assert (await ada.redeem(code, client_secret=wrong)).json()["error"] == "invalid_client"
    tokens = (await ada.redeem(code, client_secret=secret)).json()
    assert (await ada.refresh(tokens)).status_code == 401
    assert (await ada.refresh(tokens, client_id=None, auth=(ada.client_id, secret))).is_success


@pytest.mark.parametrize(
    ("allowed", "asked", "held"),
    [
        (SCOPES, "notes:read", ["notes:read"]),
        (["notes:read"], "notes:read notes:write", ["notes:read"]),
        (["notes:read"], "notes:write", []),
        (["notes:*"], "notes:read offline_access", ["notes:read"]),
        (["notes:read", "admin"], "notes:read", ["notes:read"]),
        (["notes:read", "admin"], "notes:read notes:write", ["admin", "notes:read"]),
        ("notes:read admin", None, ["admin", "notes:read"]),
        (["notes:read notes:write"], "openid", SCOPES),
        ([], "notes:* admin", []),
    ],
)
async def test_a_token_has_what_allow_gives_as_far_as_the_client_wants_it(
    serve, github, allowed, asked, held
):
    ada = await serve(github, allow=lambda user: allowed)
    tokens = await ada.sign_in(scope=asked)
    assert await scopes_of(ada, tokens) == tokens["scope"].split() == held
    for scope in (asked, tokens["scope"], "notes:* admin"):
        tokens = (await ada.refresh(tokens, scope=scope)).json()
        assert await scopes_of(ada, tokens) == held


async def test_asking_only_for_scopes_that_the_server_lacks_gives_none_of_its_own(ada):
    answer = query_of((await ada.authorize(scope="notes:raed openid")).headers["location"])
    assert answer["error"] == "invalid_scope" and "notes:write" in answer["error_description"]
    assert await scopes_of(ada, (await ada.refresh(await ada.sign_in(), scope="x")).json()) == []


async def test_a_slow_renewal_is_waited_for(ada, github, later, monkeypatch):
    github.lifetime = 600
    tokens = await ada.sign_in()
    later(601)
    github.delay = 0.5
    monkeypatch.setattr("tercet.auth.issuer.TIMEOUT", 0.1)
    assert "ada" in (await ada.call(tokens, "at_the_api")).text


async def test_a_refresh_may_ask_for_less_and_later_for_all_again(ada):
    less = (await ada.refresh(await ada.sign_in(), scope="notes:read")).json()
    assert await scopes_of(ada, less) == ["notes:read"]
    assert await scopes_of(ada, (await ada.refresh(less)).json()) == SCOPES


@pytest.mark.parametrize("is_async", [False, True])
async def test_allow_is_asked_again_with_fresh_details(serve, github, is_async):
    def allow(user):
        return [f"notes:{name}" for name in user.groups] or None

    async def allow_later(user):
        return allow(user)

    github.organisations = ["read", "write"]
    ada = await serve(github, allow=allow_later if is_async else allow, upstream_scopes="read:org")
    first = await ada.sign_in()
    assert await scopes_of(ada, first) == SCOPES
    github.organisations = ["read"]
    second = (await ada.refresh(first)).json()
    assert await scopes_of(ada, first) == await scopes_of(ada, second) == ["notes:read"]
    github.organisations = []
    assert "may not use this server" in (await ada.refresh(second)).json()["error_description"]
    assert not await ada.is_accepted(second["access_token"])


@pytest.mark.parametrize(
    "allow",
    [
        lambda user: True,
        lambda user: [1],
        lambda user: {"a": False},
        lambda user: "",
        lambda user: 1 / 0,
    ],
)
async def test_a_faulty_allow_lets_nobody_in(serve, github, allow, caplog):
    answer = await (await serve(github, allow=allow)).answer()
    assert "code" not in answer and "Its log says why" in answer["error_description"]
    assert "allow failed" in caplog.text


async def test_the_providers_token_is_renewed_once_across_workers(pair, github, later):
    github.lifetime = 600
    tokens = await pair.sign_in()
    github.delay = 0.3
    for renewals in (1, 2):
        later(590)
        github.access.clear()
        results = await asyncio.gather(*(pair.call(tokens, "at_the_api") for _ in range(8)))
        assert {result.text for result in results} == {'{"login": "ada"}'}
        assert github.renewals == renewals


async def test_a_renewal_is_saved_though_its_call_is_cancelled(ada, github, later):
    github.lifetime = 600
    tokens = await ada.sign_in()
    later(590)
    github.delay, before = 0.5, len(github.requests)
    call = asyncio.create_task(ada.call(tokens, "at_the_api"))
    await until(lambda: len(github.requests) > before)
    call.cancel()
    assert "ada" in (await ada.call(tokens, "at_the_api")).text and github.renewals == 1


async def test_a_revoked_upstream_grant_is_named_and_makes_the_client_sign_in(ada, github, later):
    github.lifetime = 600
    tokens = await ada.sign_in()
    github.revoke()
    later(590)
    result = await ada.call(tokens, "at_the_api")
    assert result.is_error and "GitHub says that it has expired or was revoked" in result.text
    assert not await ada.is_accepted(tokens["access_token"])


async def test_a_token_that_never_expires_is_still_checked_at_each_refresh(ada, github):
    tokens = await ada.sign_in()
    github.revoke()
    answer = (await ada.refresh(tokens)).json()
    assert answer["error"] == "invalid_grant" and "revoked" in answer["error_description"]


async def test_a_provider_that_is_down_signs_nobody_out(ada, github, later):
    github.lifetime = 600
    tokens = await ada.sign_in()
    token_path = "/login/oauth/access_token"
    working, github.routes[token_path] = github.routes[token_path], lambda r: r.answer(502, b"")
    later(500)
    assert "ada" in (await ada.call(tokens, "at_the_api")).text  # due, but still good
    later(200)
    assert "cannot be renewed" in (await ada.call(tokens, "at_the_api")).text
    refused = await ada.refresh(tokens)
    assert refused.status_code == 503 and "HTTP 502" in refused.json()["error_description"]
    github.routes[token_path] = working
    assert "ada" in (await ada.call((await ada.refresh(tokens)).json(), "at_the_api")).text


async def test_a_store_that_is_down_signs_nobody_out(serve, github, redis_server):
    ada = await serve(github, store=redis_server.url)
    tokens, callback = await ada.sign_in(), await ada.to_callback()
    redis_server.stop()
    assert "temporarily_unavailable" in (await ada.http.get(callback)).headers["location"]
    assert (await ada.refresh(tokens)).status_code == 503
    headers = {"authorization": f"Bearer {tokens['access_token']}"}
    assert (await ada.http.post(ada.url, headers=headers)).status_code == 503
    redis_server.start()

    async def refreshes():
        return (await ada.refresh(tokens)).is_success

    await until(refreshes)


async def test_the_providers_token_is_not_given_for_another_api(serve, github):
    ada = await serve(github, upstream_scopes=["repo"])
    tokens = await ada.sign_in()
    assert (await ada.call(tokens, "elsewhere", scope="repo")).text == "true"
    for wanted in ({"audience": "https://other.example"}, {"scope": "gist"}):
        assert "upstream_scopes=" in (await ada.call(tokens, "elsewhere", **wanted)).text


async def test_the_store_holds_no_token_and_no_name(ada, github, tmp_path):
    github.lifetime = 600
    tokens = await ada.sign_in()
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    secrets = [*github.secrets, tokens["access_token"], tokens["refresh_token"], "ada@example.com"]
    assert stored and not [secret for secret in secrets if secret.encode() in stored]


async def test_keys_can_be_rotated_and_a_token_works_at_no_other_server(serve, github, monkeypatch):
    first = await serve(github)
    tokens = await first.sign_in()

    async def restarted(**options):
        worker = await serve(github, public_url=first.url, **options)
        worker.client_id = first.client_id
        return worker

    assert not await (await serve(github)).is_accepted(tokens["access_token"])
    assert not await (await restarted(client_secret="new")).is_accepted(tokens["access_token"])
    monkeypatch.setenv("TERCET_SECRET", f"{'a' * 32},{CLIENT_SECRET}")
    assert await (await restarted(client_secret="new")).is_accepted(tokens["access_token"])
    monkeypatch.setenv("TERCET_SECRET", "a" * 32)
    tokens = (await (await restarted()).refresh(tokens)).json()
    monkeypatch.setenv("TERCET_SECRET", f"{'b' * 32},{'a' * 32}")
    assert await (await restarted(client_secret="new")).is_accepted(tokens["access_token"])


async def test_a_subclass_can_take_api_keys_too(serve, github):
    keys = APIKeys({"ci-0123456789abcdef": Caller("ci")})

    class Both(SignIn):
        async def verify(self, token):
            return await keys.verify(token) or await super().verify(token)

    ada = await serve(github, kind=Both)
    assert await ada.is_accepted("ci-0123456789abcdef")
    assert await scopes_of(ada, await ada.sign_in()) == SCOPES
