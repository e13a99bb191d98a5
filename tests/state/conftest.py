import pytest

from tercet.state.state import State


@pytest.fixture
async def connect():
    """Opens a `State`, as a worker would, and closes it after the test."""
    opened = []

    def connect(url, name="desk", quota=None, origin="/srv/desk.py"):
        opened.append(State(name, url=url, origin=origin, quota=quota))
        return opened[-1]

    yield connect
    for state in opened:
        await state.close()


@pytest.fixture
def state(store_url, connect):
    return connect(store_url)


@pytest.fixture
def other(store_url, connect):
    """A second worker on the same store."""
    return connect(store_url)
