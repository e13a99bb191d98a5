import os

import pytest
from hypothesis import HealthCheck, settings

from tests.client.signing_in import FRESH, Official
from tests.state.support import redis_service

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def scratch_environment(tmp_path_factory):
    """Keep stores and logins out of the real state folder and keyring, and settings out."""
    with pytest.MonkeyPatch.context() as patch:
        state = str(tmp_path_factory.mktemp("state"))
        patch.setenv("XDG_STATE_HOME", state)
        patch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", state)
        patch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
        for name in ("TERCET_STORE", "TERCET_SECRET", "TERCET_PUBLIC_URL"):
            patch.delenv(name, raising=False)
        # The tests start hundreds of interpreters, which are slow with no bytecode to reuse.
        if os.environ.get("PYTHONDONTWRITEBYTECODE"):
            patch.delenv("PYTHONDONTWRITEBYTECODE")
        patch.delenv("PYTHONUNBUFFERED", raising=False)
        yield


@pytest.fixture
def redis_server(tmp_path_factory):
    with redis_service(tmp_path_factory.mktemp("redis")) as service:
        yield service


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request, tmp_path):
    """The URL of an empty store of each kind."""
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    return f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture(scope="session")
def official_process():
    with Official() as server:
        yield server


@pytest.fixture
def official(official_process, logins):
    """The official SDK's server, which is its own issuer."""
    official_process.control(**FRESH)
    return official_process


@pytest.fixture
def logins(tmp_path, monkeypatch):
    """A folder of this test's own for saved logins."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(tmp_path))
    return tmp_path / "tercet" / "logins"
