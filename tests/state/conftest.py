import contextlib

import pytest

from tercet import Client
from tercet.state.state import State
from tests.state.support import DESK, Pair, agree, let_go, redis_service
from tests.support import TERCET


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


@pytest.fixture
def server_file():
    return DESK


@pytest.fixture(scope="package")
def pairs(tmp_path_factory):
    """Started on first use, and shared by the tests that leave them running."""
    with contextlib.ExitStack() as stack:
        started = {}

        def pair(kind, server=DESK):
            if (kind, server) not in started:
                folder = tmp_path_factory.mktemp(kind)
                url = f"sqlite:///{folder / 'store.db'}"
                if kind == "redis":
                    url = stack.enter_context(redis_service(folder)).url
                started[kind, server] = stack.enter_context(Pair(url, server=server))
            return started[kind, server]

        yield pair


@pytest.fixture(params=["sqlite", "redis"])
def pair(request, pairs, server_file):
    return pairs(request.param, server_file)


@pytest.fixture
async def a(pair):
    """A client of the first worker."""
    async with pair.client(0) as client:
        yield client


@pytest.fixture
async def b(pair):
    """The same caller, on the second worker."""
    async with pair.client(1) as client:
        yield client


@pytest.fixture(
    params=[f"{way}-{era}" for way in ("stdio", "sqlite", "redis") for era in ("modern", "legacy")]
)
def anywhere(request, pairs, server_file, tmp_path):
    """Makes a client in each era: on stdio, and alternating between two workers on each store."""
    way, era = request.param.split("-")

    def client(on_question=agree, **options):
        options |= {"era": era, "on_question": on_question}
        if way != "stdio":
            return pairs(way, server_file).balanced(**options)
        env = {"TERCET_STORE": f"sqlite:///{tmp_path / 'store.db'}"}
        return Client([*TERCET, "run", server_file], env=env, **options)

    return client


@pytest.fixture
def tag(tmp_path):
    tag = str(tmp_path / "tag")
    yield tag
    let_go(tag)
