"""What a server or an issuer says is not trusted. Both are played by a script on loopback."""

import asyncio
import contextlib
import json
from urllib.parse import parse_qsl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet import Client, ClientError, IdentityProvider, MCPError, MCPServer, OAuth
from tercet.client.connections import Reach
from tercet.client.oauth import discovery
from tercet.client.oauth.challenge import Challenge, bearer_params
from tests.client.test_http import DISCOVERED, STREAM, http, reply
from tests.support import example, until

RESOURCE, ISSUER = "/.well-known/oauth-protected-resource/mcp", "/.well-known/openid-configuration"

pytestmark = pytest.mark.usefixtures("logins")


@contextlib.asynccontextmanager
async def scripted():
    """`pages` maps a path to a document, to a whole reply, or to a function of the request."""

    async def serve(reader, writer):
        handlers.append(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            while head := (await reader.readuntil(b"\r\n\r\n")).decode():
                body = await reader.readexactly(int(head.rpartition("content-length:")[2]))
                server.seen.append((path := head.split()[1], head, body.decode()))
                page = server.pages.get(path, http(404))
                page = page(head, body) if callable(page) else page
                writer.write(http(200, json.dumps(page).encode()) if type(page) is dict else page)

    def mcp(head, body):
        if "Bearer good" not in head:
            return http(401)
        message = json.loads(body)
        is_first = message["method"] == "server/discover"
        result = DISCOVERED if is_first else {"content": [{"type": "text", "text": "ann"}]}
        return http(200, reply(message, result))

    handlers = []
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        origin = server.origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        server.url, server.seen, server.connections = f"{origin}/mcp", [], handlers
        server.sent_to = lambda wanted: [body for path, _, body in server.seen if path == wanted]
        endpoints = {f"{n}_endpoint": f"{origin}/{n}" for n in ("token", "authorization")}
        server.pages = {
            "/mcp": mcp,
            RESOURCE: {"resource": server.url, "authorization_servers": [origin]},
            ISSUER: {"issuer": origin, "code_challenge_methods_supported": ["S256"], **endpoints},
            "/token": {"access_token": "good-token", "token_type": "bearer", "expires_in": "60"},
        }
        yield server
        await asyncio.gather(*handlers)


def service(server):
    return OAuth(
        client_credentials=True, client_id="a", client_secret="hush+", issuer=server.origin
    )


def pasting(opened, **options):
    return OAuth(client_id="a", browser=opened.append, paste=lambda: "the-code", **options)


async def connect(server, auth):
    async with Client(server.url, auth=auth):
        pass


@pytest.mark.parametrize(
    ("path", "change", "words"),
    [
        (RESOURCE, {"resource": "{}/other"}, "not for this URL"),
        (RESOURCE, {"resource": "{}/m"}, "not for this URL"),
        (RESOURCE, {"resource": ""}, "not for this URL"),
        (RESOURCE, {"resource": "http:/"}, "not for this URL"),
        (RESOURCE, {"authorization_servers": []}, "names no issuer"),
        (RESOURCE, {"authorization_servers": ["urn:x"]}, "not a plain URL"),
        (RESOURCE, http(503), "The server is not available.*HTTP 503"),
        (RESOURCE, http(200, b" " * (2 << 20)), "more than 1 MiB"),
        (ISSUER, {"issuer": "{}/"}, "exactly the same"),
        (ISSUER, {"token_endpoint": None}, "is not valid.*token_endpoint"),
        (ISSUER, {"code_challenge_methods_supported": ["plain"]}, "PKCE with S256"),
        (ISSUER, {"authorization_endpoint": "javascript:void(0)"}, "not a plain https URL"),
        (ISSUER, {"authorization_endpoint": '{}/" & "'}, "not a plain https URL"),
        (ISSUER, {"token_endpoint": "ftp://127.0.0.1/"}, "not a plain https URL"),
        (ISSUER, http(302, b"", "Location: /elsewhere"), "HTTP 302"),
        (ISSUER, http(200, b'{"x":' + b"[" * 100_000), "is not valid"),
        (ISSUER, http(502), "The issuer .* is not available.*HTTP 502"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_bad_metadata_is_named_before_a_browser_opens(path, change, words):
    async with scripted() as server:
        if type(change) is dict:
            filled = json.loads(json.dumps(change).replace("{}", server.origin))
            change = server.pages[path] | filled
        server.pages[path], opened = change, []
        with pytest.raises(ClientError, match=words):
            await connect(server, pasting(opened))
    assert opened == server.sent_to("/token") == server.sent_to("/elsewhere") == []


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ({"access_token": "a\r\nx-injected: 1"}, "not valid.*access_token"),
        ({"access_token": "good", "token_type": "DPoP"}, "not a bearer token"),
        ({"error": "invalid_client", "error_description": "not hush+"}, r'not \*{3}"'),
        ({"error": "invalid_client", "error_description": "not hush%2B"}, r'not \*{3}"'),
        (http(400, b'{"access_token": "good"}'), "HTTP 400"),
        (http(200, b"<html>"), "not valid"),
        (b"", "is not available.*did not answer within"),
    ],
)
async def test_a_bad_token_reply_is_named(page, words, monkeypatch):
    monkeypatch.setattr(discovery, "TIMEOUT", 1 if page == b"" else 10)
    async with scripted() as server:
        server.pages["/token"] = page
        with pytest.raises(ClientError, match=words):
            await connect(server, service(server))
    assert len(server.sent_to("/mcp")) == 1


@pytest.mark.parametrize("reach", [Reach.PUBLIC, Reach.PRIVATE])
@pytest.mark.parametrize(
    "host", ["http://127.0.0.1", "https://127.0.0.1", "https://localhost", "https://0x7f.1"]
)
async def test_a_server_further_out_cannot_send_the_client_to_this_machine(reach, host):
    async with scripted() as inside:
        place = inside.origin.replace("http://127.0.0.1", host)
        challenge = Challenge(401, {"resource_metadata": place}, reach)
        url = inside.url.replace("http:", "https:")
        with pytest.raises(ClientError, match=r"private address|not a plain https URL"):
            await service(inside).renew(url, "", challenge)
    assert inside.connections == []


def test_addresses_are_sorted_by_how_far_inside_they_lie():
    table = {
        Reach.LOCAL: "127.0.0.2 ::1 ::ffff:127.0.0.1 0.0.0.0 :: 169.254.0.7 fe80::1%1",
        Reach.PRIVATE: "10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 fd00::1 ::ffff:10.0.0.1",
        Reach.PUBLIC: "172.32.0.1 2600::1",
    }
    for reach, addresses in table.items():
        assert set(map(Reach.of, addresses.split())) == {reach}


async def test_a_registered_client_stays_with_its_issuer():
    async with scripted() as server, scripted() as other:
        await connect(server, pasting([]))
        server.pages[RESOURCE]["authorization_servers"] = [other.origin]
        server.pages["/mcp"] = http(401)
        for auth in (pasting([]), service(server)):
            with pytest.raises(ClientError, match=f'issuer is "{other.origin}", not'):
                await connect(server, auth)
    assert other.connections == []


async def test_an_issuer_with_no_registration_or_revocation_says_what_follows():
    async with scripted() as server:
        with pytest.raises(ClientError, match="--client-id"):
            await connect(server, OAuth(browser=print))
        await connect(server, auth := pasting([]))
        with pytest.raises(ClientError, match=r"forgotten, but.*no way to revoke"):
            await auth.logout(server.url)
        assert not await auth.logout(server.url)


async def test_a_server_that_refuses_every_token_ends_the_tries_and_cannot_echo_one():
    error = json.dumps({"jsonrpc": "2.0", "error": {"code": 401, "message": "not good-token"}})
    async with scripted() as server:
        server.pages["/mcp"] = lambda head, body: http(401, error.encode() * ("Bearer" in head))
        for auth in (service(server), pasting(opened := [])):
            with pytest.raises(ClientError, match=r"not \[token\]"):
                await connect(server, auth)
    assert (len(opened), len(server.sent_to("/token"))) == (1, 3)


@pytest.mark.parametrize(("status", "code"), [(403, 403), (500, -32603), (200, 401)])
async def test_a_call_that_may_have_run_is_not_sent_again(status, code):
    error = json.dumps({"jsonrpc": "2.0", "error": {"code": code, "message": "no"}}).encode()
    async with scripted() as server, Client(server.url, auth=service(server)) as client:
        server.pages["/mcp"] = http(status, error, 'WWW-Authenticate: Bearer error="invalid_token"')
        with pytest.raises(MCPError):
            await client.call_tool("pay")
    assert sum("pay" in body for body in server.sent_to("/mcp")) == 1


async def test_an_older_servers_stream_opens_once_there_is_a_token():
    def older(head, body):
        message = json.loads(body or "{}")
        if message.get("method") == "initialize":
            return http(200, reply(message, {"protocolVersion": "2025-11-25"}))
        if message.get("method") == "notifications/initialized":
            return http(202)
        if "Bearer" not in head:
            return http(401)
        return http(200, reply(message, {})) if message else STREAM

    def streams():
        return ["Bearer" in head for _, head, _ in server.seen if head.startswith("GET /mcp")]

    async with scripted() as server:
        server.pages["/mcp"] = older
        async with Client(server.url, auth=pasting([]), era="legacy") as client:
            await until(streams)
            await client.request("ping")
            await until(lambda: streams() == [False, True])


async def test_a_companys_provider_vouches_for_its_user(monkeypatch):
    async with scripted() as server, scripted() as company:
        company.pages["/token"] = {"access_token": "the-grant", "token_type": "N_A"}
        monkeypatch.setenv("ISSUER", server.origin)
        monkeypatch.setenv("COMPANY_ISSUER", company.origin)
        monkeypatch.setenv("CLIENT_SECRET", "hush")
        as_an_employee = example("client_login")["as_an_employee"]
        assert await as_an_employee(server.url, lambda: "the-id") == "ann"
    [asked], [redeemed] = (
        map(dict, map(parse_qsl, s.sent_to("/token"))) for s in (company, server)
    )
    assert (asked["subject_token"], asked["audience"]) == ("the-id", server.origin)
    assert (asked["resource"], redeemed["assertion"]) == (server.url, "the-grant")
    assert "the-id" not in str(server.seen)


@given(st.dictionaries(st.from_regex("[a-z_]+", fullmatch=True), st.text()))
def test_a_challenge_is_read_whatever_its_values_hold(params):
    escaped = {k: v.replace("\\", "\\\\").replace('"', '\\"') for k, v in params.items()}
    bearer = ", ".join(f'{name}="{value}"' for name, value in escaped.items())
    assert bearer_params(f'Negotiate YWJj==, bearer {bearer}, DPoP scope="x", a=b') == params


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: OAuth(client_credentials=True, client_id="a"), "client_secret= or private_key="),
        (lambda: OAuth(client_id="a", private_key="key.pem"), "text of a private key"),
        (lambda: OAuth(client_metadata_url="https://example.com"), "have a path"),
        (lambda: OAuth(identity_provider=IdentityProvider("", id_token="", client_id="")), "id"),
        (lambda: Client(MCPServer("a"), auth=OAuth()), "is for a URL"),
        (lambda: Client("http://127.0.0.1/", auth="token"), "goes in token="),
        (lambda: Client("http://127.0.0.1/", auth=OAuth(), token="a"), "takes the place"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(make, words):
    with pytest.raises(ValueError, match=words):
        make()
