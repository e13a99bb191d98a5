"""From registration to the code: what a stranger, a forger and a careless client can do."""

import asyncio
import contextlib
import sqlite3
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet import Caller, DefinitionError, Limits, MCPServer, SignIn
from tercet.extensions.signin import clients
from tests.signin.providers import query_of
from tests.signin.server import SCOPES
from tests.signin.visitor import REDIRECT, WEB, text_of

USUAL = {"client_id": "id", "client_secret": "secret", "allow": lambda user: []}


async def test_a_401_leads_to_our_own_metadata(ada):
    challenge = (await ada.http.post(ada.url)).headers["www-authenticate"]
    resource = (await ada.http.get(challenge.split('resource_metadata="')[1].strip('"'))).json()
    assert resource["authorization_servers"] == [ada.issuer]
    found = (await ada.http.get(f"{ada.issuer}/.well-known/oauth-authorization-server")).json()
    assert (found["issuer"], found["scopes_supported"]) == (ada.issuer, SCOPES)
    assert found["code_challenge_methods_supported"] == ["S256"]


async def test_the_client_gets_a_code_its_state_and_our_name(ada, github):
    answer = await ada.answer()
    assert (answer["state"], answer["iss"]) == ("a state & more", ada.issuer)
    assert answer["code"] not in github.secrets
    [asked] = github.asked
    assert asked["redirect_uri"] == f"{ada.issuer}/oauth/callback"
    assert asked["scope"] == "user:email" and "resource" not in asked


async def test_the_consent_page_shows_a_clients_words_as_text_and_cannot_be_framed(serve, github):
    ada = await serve(github, upstream_scopes=["repo"])
    ada.redirect = "https://app.example/back?to=<i>"
    await ada.register(client_name='<script>"x"</script>\u202e')
    page = await ada.authorize(scope="notes:read <b>")
    assert not [mark for mark in ("<script", "<i>", "\u202e") if mark in page.text]
    for shown in ('<script>"x"</script>', ada.redirect, "notes:read", "repo", "Allow", "Deny"):
        assert shown in text_of(page)
    assert "notes:write" not in page.text and github.requests == []
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
    assert (page.headers["x-frame-options"], page.headers["cache-control"]) == ("DENY", "no-store")


async def test_deny_tells_the_client_and_never_reaches_the_provider(ada, github):
    ada.redirect = WEB
    back = (await ada.decide(await ada.authorize(), "deny")).headers["location"]
    assert back.startswith(WEB) and query_of(back)["error"] == "access_denied"
    assert (query_of(back)["iss"], github.requests) == (ada.issuer, [])


async def test_a_consent_form_works_only_in_its_own_browser_from_our_page_and_in_time(
    ada, visit, later
):
    victim, page = visit(ada.url), await ada.authorize()
    assert (await victim.decide(page)).status_code == 403
    await victim.authorize()  # now it has a cookie, but not the forger's
    assert (await victim.decide(page)).status_code == 403
    sibling = {"origin": ada.issuer.replace("127.0.0.1", "localhost")}
    for headers in (sibling, {"origin": "https://evil.example"}, {"origin": "null"}):
        assert (await ada.decide(page, headers=headers)).status_code == 403
    assert (await ada.decide(page, headers={"origin": ada.issuer})).status_code == 303
    later(601)
    assert "too old" in text_of(await ada.decide(page))


async def test_a_link_straight_to_the_provider_gives_its_maker_no_code(ada, visit, github):
    await ada.sign_in()  # so the provider no longer asks her anything
    thief = visit(ada.url)
    thief.redirect = "https://thief.example/"
    link = (await thief.decide(await thief.authorize())).headers["location"]
    callback = (await ada.http.get(link)).headers["location"]
    page = await ada.http.get(callback)
    assert page.status_code == 400 and "not started in this browser" in text_of(page)
    assert "thief.example" not in page.text and query_of(callback)["code"] in github.codes


async def test_approval_is_remembered_for_that_client_place_and_scopes_only(ada, visit):
    await ada.register(redirect_uris=[REDIRECT, WEB])
    await ada.sign_in(scope="notes:read")
    assert (await ada.authorize(scope="notes:read")).status_code == 303
    assert (await ada.authorize(scope="notes:read notes:write")).status_code == 200
    assert (await ada.authorize(scope="notes:read", redirect_uri=WEB)).status_code == 200
    other_browser = visit(ada.url)
    other_browser.client_id = ada.client_id
    assert (await other_browser.authorize(scope="notes:read")).status_code == 200
    await ada.register(redirect_uris=[REDIRECT, WEB])
    assert (await ada.authorize(scope="notes:read")).status_code == 200


async def test_a_callback_works_once_and_two_tabs_do_not_disturb_each_other(ada):
    first, second = await ada.to_callback(state="1"), await ada.to_callback(state="2")
    for callback, state in ((first, "1"), (second, "2")):
        assert query_of((await ada.http.get(callback)).headers["location"])["state"] == state
        assert (await ada.http.get(callback)).status_code == 400


async def test_under_https_cookies_are_locked_to_the_host(serve, github):
    ada = await serve(github, public_url="https://mcp.example/mcp")
    cookie = (await ada.authorize(resource=None)).headers["set-cookie"]
    assert cookie.startswith("__Host-")
    assert {"Secure", "HttpOnly", "SameSite=lax", "Path=/"} <= set(cookie.split("; "))


@pytest.mark.parametrize(
    ("registered", "asked", "is_taken"),
    [
        ("http://127.0.0.1/cb", "http://127.0.0.1:5123/cb", True),
        ("http://localhost:1/cb", "http://localhost:2/cb", True),
        ("http://[::1]/cb", "http://[::1]:2/cb", True),
        ("cursor://anysphere.cursor-mcp/oauth/callback", None, True),
        ("http://127.0.0.1/cb", "http://localhost/cb", False),
        ("http://127.0.0.1/cb", "http://127.0.0.1:80@evil.example/cb", False),
        ("http://127.0.0.1/cb/", "http://127.0.0.1/cb:80/", False),
        (WEB, "https://app.example:444/callback", False),
        (WEB, WEB + "/", False),
        (WEB, WEB + "?x=1", False),
        (WEB, WEB + "#x", False),
    ],
)
async def test_a_redirect_uri_must_match_but_for_a_loopback_port(ada, registered, asked, is_taken):
    await ada.register(redirect_uris=[registered])
    page = await ada.authorize(redirect_uri=asked)
    assert page.status_code == (200 if is_taken else 400)
    assert is_taken or ("redirect_uri" in text_of(page) and "href" not in page.text)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ],
)
async def test_a_bad_request_goes_back_to_a_local_client_but_is_no_open_redirect(
    ada, change, error
):
    answer = query_of((await ada.authorize(**change)).headers["location"])
    assert (answer["error"], answer["state"], answer["iss"]) == (
        error,
        "a state & more",
        ada.issuer,
    )
    ada.client_id, ada.redirect = None, WEB
    page = await ada.authorize(**change)
    assert page.status_code == 400 and f"error={error}" in page.text


@pytest.mark.parametrize(
    "metadata",
    [
        {"redirect_uris": []},
        {"redirect_uris": WEB},
        {"redirect_uris": ["javascript:alert(1)"]},
        {"redirect_uris": ["http://app.example/"]},
        {"redirect_uris": ["https://[1.2]/"]},
        {"redirect_uris": ["https://app.example@evil.example/"]},
        {"redirect_uris": [WEB + "#x"]},
        {"redirect_uris": [WEB + "x" * 400] * 10},
        {"client_name": 7},
        {"token_endpoint_auth_method": "tls_client_auth"},
        {"token_endpoint_auth_method": "private_key_jwt"},
    ],
)
async def test_bad_metadata_is_refused_with_its_cause(ada, metadata):
    answer = await ada.register(**metadata)
    assert answer.status_code == 400 and answer.json()["error_description"]
    assert answer.json()["error"] in ("invalid_redirect_uri", "invalid_client_metadata")


async def test_junk_gets_a_4xx(ada):
    bodies = [
        b"",
        b"\xff",
        b"[" * 60_000,
        b"a=1&" * 100,
        b"a=%ff",
        b"grant_type=%22%00",
        b"x" * 2**20,
    ]
    for path in ("register", "token", "consent", "revoke"):
        for body in bodies:
            answer = await ada.http.post(ada.at(f"/oauth/{path}"), content=body)
            assert 400 <= answer.status_code < 500, (path, body[:20])
    await ada.register()
    for id in ("", "nobody", "mcp_", "mcp_é", ada.client_id[:-3] + "AAA", "http://127.0.0.1/c"):
        assert "client_id is not known" in text_of(await ada.authorize(client_id=id))
    for change in (
        {"response_type": '"é'},
        {"state": ["a", "b"]},
        {"client_id": [ada.client_id] * 2},
    ):
        assert (await ada.authorize(**change)).status_code in (303, 400)
    assert "too long" in text_of(await ada.authorize(state="x" * 4000))


@given(st.binary(max_size=60) | st.text(max_size=60).map(str.encode))
def test_no_made_up_id_is_a_client(body):
    assert clients.registered(clients._id_of(body)) is None


async def test_strangers_write_nothing_to_the_store(ada, github, tmp_path):
    def rows():
        with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as store:
            return sum(line.startswith("INSERT") for line in store.iterdump())

    await ada.sign_in()
    before, github.login = rows(), "mallory"
    for _ in range(10):
        await ada.register()
        assert (await ada.answer())["error"] == "access_denied"
        assert (await ada.redeem("tercet_guess")).status_code == 400
        assert (await ada.post("/oauth/revoke", token="guess")).status_code == 200
    assert 0 < rows() == before


@pytest.mark.parametrize(
    ("provider", "options", "cause"),
    [
        ("gitlab", {}, '"github", "google", "entra"'),
        ("http://login.example", {}, "https"),
        ("github", {"allow": None}, "anyone may hold an account"),
        ("github", {"client_secret": " "}, "is empty"),
        ("github", {"tenant": "acme"}, '"entra" only'),
        ("entra", {"tenant": "acme.example"}, "directory's id"),
        ("github", {"metadata": {"token_endpoint": "http://a.example/t"}}, "https"),
        ("github", {"token_seconds": 0}, "token_seconds"),
    ],
)
def test_a_mistake_in_the_options_names_its_fix(provider, options, cause):
    with pytest.raises(DefinitionError, match=cause):
        SignIn(provider, **USUAL | options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "public_url="),
        ({"public_url": "http://mcp.example/mcp"}, "https"),
        ({"public_url": "https://mcp.example/mcp"}, "must name its store"),
    ],
)
def test_it_needs_a_secure_public_url_and_a_named_store(options, cause):
    with pytest.raises(DefinitionError, match=cause):
        MCPServer("notes", auth=SignIn("github", **USUAL), **options).asgi_app()


async def test_no_key_set_however_odd_is_a_server_error(ada):
    values = [b"1" + b"0" * 30, *(b"[" * depth + b"]" * depth for depth in range(900, 1000, 3))]
    for value in values:
        body = b'{"redirect_uris": ["%s"], "jwks": {"keys": [{"kty": "EC", "a": %s}]}}'
        answer = await ada.http.post(
            ada.at("/oauth/register"), content=body % (WEB.encode(), value)
        )
        assert answer.status_code in (201, 400), len(value)


async def test_a_scope_of_many_parts_takes_no_longer_than_it_is_long(ada):
    # Joining each of a million prefixes would take hours.
    assert not Caller("ada", ["notes:*"]).holds(frozenset([":" * 10**6]))
    assert "too long" in text_of(await ada.authorize(scope="notes:read " + "a:" * 2000))


@pytest.mark.parametrize("path", ["register", "token", "consent", "revoke"])
async def test_a_body_that_never_ends_is_given_up_and_not_logged(start, github, caplog, path):
    auth = SignIn(github.url, client_id="a", client_secret="b", allow=print)
    ada = await start(lambda: MCPServer("notes", auth=auth, limits=Limits(body_seconds=0.2)))
    place = urlsplit(ada.url)
    head = f"POST /oauth/{path} HTTP/1.1\r\nhost: {place.netloc}\r\ncontent-length: 9\r\n\r\na"
    for leaves in (True, False):
        reader, writer = await asyncio.open_connection(place.hostname, place.port)
        with contextlib.closing(writer):
            writer.write(head.encode())
            assert leaves or b"408" in await asyncio.wait_for(reader.readline(), 5)
    assert "Traceback" not in caplog.text
