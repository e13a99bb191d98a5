import functools
import time

import pytest

from tercet.auth.gate import Gate
from tests.auth.gates import URL
from tests.auth.issuer import Issuer
from tests.support import ROOT, free_port, serving


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
async def gate_for():
    """Makes gates, and closes them afterwards."""
    gates = []

    def make(verifier, public_url=URL, scopes=()):
        gates.append(Gate(verifier, public_url=public_url, scopes=lambda: scopes))
        return gates[-1]

    yield make
    for gate in gates:
        await gate.close()


@pytest.fixture
def advance(monkeypatch):
    """Moves both clocks forward by some seconds, in place of waiting."""

    def advance(seconds):
        wall, steady = time.time, time.monotonic
        monkeypatch.setattr(time, "time", lambda: wall() + seconds)
        monkeypatch.setattr(time, "monotonic", lambda: steady() + seconds)

    return advance


@pytest.fixture(scope="package")
def vault(tmp_path_factory):
    """The server in vault.py, with `.token(**claims)` and a second issuer that it trusts."""
    port = free_port()
    url = f"http://127.0.0.1:{port}/mcp"
    with Issuer() as issuer, Issuer() as other:
        env = {
            "VAULT_ISSUERS": f"{issuer.url} {other.url}",
            "TERCET_PUBLIC_URL": url,
            "TERCET_STORE": f"sqlite:///{tmp_path_factory.mktemp('vault') / 'store.db'}",
        }
        with serving(ROOT / "tests/auth/vault.py", env=env, port=port) as server:
            server.issuer, server.other_issuer = issuer, other
            server.token = functools.partial(issuer.token, url)
            yield server
