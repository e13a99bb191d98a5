import time

import pytest

from tercet.auth.gate import Gate
from tests.auth.gates import URL
from tests.auth.issuer import Issuer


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
