"""The examples in docs/auth.md, and the official client's whole way from a 401 to a call."""

import asyncio
import os
import subprocess
import sys

import httpx2
import mcp
import pytest
from mcp.client.oauth import BrowserAuth

from tercet import Client
from tests.auth.wire import Peer
from tests.support import ROOT, Service, free_port, serving

EXAMPLES = ROOT / "docs" / "examples"


def example(name, **env):
    port = free_port()
    env["TERCET_PUBLIC_URL"] = f"http://127.0.0.1:{port}/mcp"
    return serving(EXAMPLES / name, env=env, port=port)


@pytest.fixture(scope="module")
def authlib():
    port = free_port()
    with Service([sys.executable, ROOT / "tests/auth/authorization_server.py", port], port) as it:
        it.url = f"http://127.0.0.1:{port}"
        yield it


async def call_after_signing_in(url, mode, tool, arguments):
    async with httpx2.AsyncClient(follow_redirects=True, trust_env=False) as browser:
        visits = []

        async def open_url(url):
            visits.append(asyncio.create_task(browser.get(url)))

        async with mcp.Client(
            url, mode=mode, auth=BrowserAuth("test", open_url=open_url)
        ) as client:
            result = await client.call_tool(tool, arguments)
        assert len(await asyncio.gather(*visits)) == 1
    return result.content[0].text


async def test_the_official_client_goes_from_a_401_to_a_token_and_a_call(authlib):
    with example("auth_jwt.py", NOTES_ISSUER=authlib.url) as server:
        for mode in ("auto", "legacy"):
            text = await call_after_signing_in(server.url, mode, "add_note", {"text": "Hello"})
            assert text == "Saved for alice."
    assert "scope=notes:read+notes:write" in authlib.log


async def test_the_same_flow_works_by_introspection(authlib):
    env = {"NOTES_ISSUER": authlib.url, "NOTES_CLIENT_SECRET": "a secret: with+signs"}
    with example("auth_introspection.py", **env) as server:
        assert await call_after_signing_in(server.url, "auto", "whoami", {}) == "alice"


async def test_an_api_key_needs_no_public_url():
    key = "a-key-of-enough-length"
    with serving(EXAMPLES / "auth_keys.py", env={"CI_KEY": key}) as server:
        async with Client(server.url, token=key) as client, Peer(server.url, key[1:]) as stranger:
            assert (await client.call_tool("whoami")).text == "ci"
            assert (await stranger.post("tools/list")).status_code == 401


async def test_the_custom_verifier_admits_staff_only(issuer):
    with example("auth_custom.py", NOTES_ISSUER=issuer.url) as server:
        async with Peer(server.url, issuer.token(server.url, staff=True)) as peer:
            assert await peer.text("whoami") == "alice"
            peer.token = issuer.token(server.url)
            assert (await peer.post("tools/list")).status_code == 401


def test_an_author_can_test_as_two_users_with_no_issuer_running():
    env = {**os.environ, "NOTES_ISSUER": f"http://127.0.0.1:{free_port()}"}
    subprocess.run([sys.executable, EXAMPLES / "auth_two_users.py"], env=env, check=True)
