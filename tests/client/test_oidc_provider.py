"""Signing in to a Tercet server whose issuer is the real oidc-provider."""

import asyncio
import json
from pathlib import Path

import pytest
from joserfc.jwk import ECKey, OKPKey, RSAKey

from tercet import Client, ClientError, OAuth
from tercet.client.connections import Reach
from tercet.client.oauth.auth import saved_login
from tercet.client.oauth.challenge import Challenge
from tests.client.signing_in import Person, saved_in
from tests.commands.running import tercet
from tests.commands.test_login import log_in
from tests.support import ROOT, Service, example, free_port, node_module, program, serving

KEYS = [RSAKey.generate_key(2048), ECKey.generate_key("P-256"), OKPKey.generate_key("Ed25519")]
SECRET = "a secret: with+signs"

pytestmark = pytest.mark.usefixtures("logins")


@pytest.fixture(scope="module")
def server():
    node_module("oidc-provider")
    port, issuer_port = free_port(), free_port()
    url, issuer = f"http://127.0.0.1:{port}/mcp", f"http://127.0.0.1:{issuer_port}"
    keys = json.dumps({"keys": [key.as_dict(private=False) for key in KEYS]})
    command = [program("node"), ROOT / "tests/node/login_provider.js", issuer_port, url, keys]
    source, env = Path(__file__).with_name("scoped.py"), {"ISSUER": issuer}
    with (
        Service(command, issuer_port),
        serving(source, "--public-url", url, port=port, env=env) as server,
    ):
        server.issuer = issuer
        yield server


async def refreshed(auth, url):
    """The token that replaces one which a server has refused."""
    await auth.renew(url, await auth.token(url), Challenge(401, {}, Reach.LOCAL))
    return await auth.token(url)


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_a_missing_scope_is_asked_for_once_and_the_call_runs_once(server, era):
    person = Person(pause=0.2)
    async with Client(server.url, auth=OAuth(scopes=["read"], browser=person), era=era) as client:
        assert [tool["name"] for tool in await client.list_tools()] == ["whoami"]
        calls = [client.call_tool("write", {"text": f"{era}{n}"}) for n in range(5)]
        assert [result.text for result in await asyncio.gather(*calls)] == ["1"] * 5
        assert (await client.call_tool("whoami")).text == "alice"
        for _ in range(2):
            with pytest.raises(ClientError, match=r"403.*admin.*did not grant that"):
                await client.call_tool("wipe")
    asked = [page.history[0].url.params for page in person.pages]
    assert [each["scope"].removesuffix(" offline_access") for each in asked] == [
        *["read", "read write", "read write admin"]
    ]
    assert len({each["client_id"] for each in asked}) == 1


async def test_refresh_tokens_rotate_and_logout_revokes_the_last(server, logins):
    await OAuth(browser=Person()).login(server.url)
    first, second = saved_login(server.url), saved_login(server.url)
    tokens = [await refreshed(auth, server.url) for auth in (first, second, first, first)]
    assert tokens[1] == tokens[2] and len(set(tokens)) == 3  # one takes up what the other saved
    assert await example("client_login")["as_me"](server.url) == "alice"
    [file] = saved_in(logins)
    copy = file.read_bytes()
    assert await second.logout(server.url)
    file.write_bytes(copy)
    with pytest.raises(ClientError, match="invalid_grant"):
        await refreshed(saved_login(server.url), server.url)


def test_a_command_names_the_scope_to_add_and_the_registered_client_is_remembered(server):
    client = ["--client-id", "desk", "--client-secret", "desk secret", "--issuer", server.issuer]
    printed = log_in(server.url, "--scope", "read", *client)
    advice = tercet("call", server.url, "write", "text=a", status=2).stderr
    assert advice.endswith(f"run: tercet login {server.url} --scope=write\n")
    again = log_in(server.url, "--scope=write")
    assert "client_id=desk" in again and "secret" not in printed + again
    assert tercet("call", server.url, "write", "text=a").stdout == "1\n"
    assert tercet("call", server.url, "whoami").stdout == "alice\n"


async def test_a_bare_code_is_refused_where_the_issuer_sends_iss(server):
    with pytest.raises(ClientError, match="paste the whole address"):
        await OAuth(browser=lambda url: None, paste=lambda: "code").login(server.url)


async def test_a_service_signs_in_with_a_secret_and_saves_nothing(server, logins, monkeypatch):
    monkeypatch.setenv("ISSUER", server.issuer)
    monkeypatch.setenv("CLIENT_SECRET", SECRET)
    as_a_service = example("client_login")["as_a_service"]
    assert await as_a_service(server.url) == "nightly" and not logins.exists()
    monkeypatch.setenv("CLIENT_SECRET", "wrong")
    with pytest.raises(ClientError, match=r"gave no token.*invalid_client"):
        await as_a_service(server.url)


@pytest.mark.parametrize("key", KEYS, ids=lambda key: key.key_type)
@pytest.mark.parametrize("form", ["pem", "jwk"])
async def test_a_service_signs_in_with_a_key_and_widens_its_scopes(server, key, form):
    text = key.as_pem(True).decode() if form == "pem" else json.dumps(key.as_dict(True))
    client = {"client_id": "keyed", "private_key": f"\n{text}\n", "issuer": server.issuer}
    auth = OAuth(client_credentials=True, scopes=["read"], **client)
    async with Client(server.url, auth=auth) as client:
        assert (await client.call_tool("whoami")).text == "keyed"
        assert (await client.call_tool("write", {"text": key.key_type + form})).text == "1"
    assert await auth.token(server.url) != await refreshed(auth, server.url)
