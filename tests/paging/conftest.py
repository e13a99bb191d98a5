from pathlib import Path

import pytest

from tests.state.conftest import anywhere, pair, pairs, tag  # noqa: F401


@pytest.fixture
def server_file():
    return Path(__file__).with_name("library.py")
