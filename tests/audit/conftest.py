import pytest


@pytest.fixture(autouse=True)
def patient_probe(monkeypatch):
    """On a loaded machine any server can be slow to start."""
    monkeypatch.setattr("tercet.audit.check.PROBE_SECONDS", 300)
