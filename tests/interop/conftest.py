import contextlib

import pytest

from tests.examples.nws import weather_service
from tests.support import ROOT, TERCET, serving


@pytest.fixture(params=["stdio", "http"])
def examples(request, tmp_path):
    """How to reach each example over one transport: a URL, or a command with its environment."""
    with weather_service() as weather, contextlib.ExitStack() as servers:
        env = {
            "NWS_BASE_URL": weather.url,
            "SUPPORT_DB": str(tmp_path / "support.db"),
            "TERCET_STORE": f"sqlite:///{tmp_path / 'store.db'}",
        }

        def reach(example):
            path = str(ROOT / "examples" / example / "server.py")
            if request.param == "http":
                return servers.enter_context(serving(path, env=env)).url
            return {"command": TERCET[0], "args": [*TERCET[1:], "run", path], "env": env}

        yield {"desk": reach("support_desk"), "weather": reach("weather")}
