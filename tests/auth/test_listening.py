import time

import pytest

from tests.auth.wire import ERAS, LEGACY, Peer

either_era = pytest.mark.parametrize("era", ERAS)


@either_era
async def test_a_token_without_the_read_scope_is_not_granted_the_subscription(vault, era):
    wanted = ["vault://plans", "vault://files/a", "annex://map", "vault://news"]
    async with Peer(vault.url, vault.token(), era) as peer, peer.listen(*wanted) as (got, events):
        assert got == ["vault://news"]
        for uri in wanted:
            await peer.call("touch", uri=uri)
        assert (await anext(events))["params"]["uri"] == "vault://news"


@either_era
async def test_a_stream_ends_when_its_token_does(vault, era):
    async with Peer(vault.url, vault.token(), era) as peer:
        # The shortest life in which this machine, however busy, can open the stream.
        for life in (0.5, 2, 8, 32):
            peer.token = vault.token(exp=(expiry := time.time() + life))
            response = await peer.http.send(peer.listen_request("vault://news"), stream=True)
            await response.aread()
            if response.status_code != 401:
                break
        assert response.status_code == 200
        assert time.time() > expiry - 0.1


async def test_a_session_reopened_with_fewer_scopes_hears_only_what_they_cover(vault):
    async with Peer(vault.url, vault.token(scope="vault:read"), LEGACY) as peer:
        for uri in ("vault://plans", "vault://news"):
            await peer.result("resources/subscribe", {"uri": uri})
        peer.token = vault.token()
        async with peer.listen() as (_, events):
            for uri in ("vault://plans", "vault://news"):
                await peer.call("touch", uri=uri)
            assert (await anext(events))["params"]["uri"] == "vault://news"
