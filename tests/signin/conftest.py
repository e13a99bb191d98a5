import asyncio
import contextlib
import time

import pytest

from tests.signin.providers import GitHub, OpenId
from tests.signin.server import build
from tests.signin.visitor import Visitor
from tests.support import free_port, is_listening, until


@pytest.fixture
def github():
    with GitHub() as provider:
        yield provider


@pytest.fixture
def openid():
    with OpenId() as provider:
        yield provider


@pytest.fixture
def later(monkeypatch):
    """Moves the wall clock forward, in place of waiting."""

    def later(seconds):
        wall = time.time
        monkeypatch.setattr(time, "time", lambda: wall() + seconds)

    return later


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def visit(stack):
    def visit(*urls):
        visitor = Visitor(*urls)
        stack.push_async_callback(visitor.http.aclose)
        return visitor

    return visit


@pytest.fixture
def start(stack, visit, tmp_path, monkeypatch):
    """Starts workers in this process, each from `make()`, and gives a visitor."""
    monkeypatch.setattr("tercet.transports.http.serve.LAME_DUCK_SECONDS", 0)
    monkeypatch.setenv("TERCET_STORE", f"sqlite:///{tmp_path / 'store.db'}")

    async def stop(task):
        task.cancel()
        await asyncio.wait([task])

    async def start(make, workers=1):
        urls = []
        for _ in range(workers):
            urls.append(f"http://127.0.0.1:{(port := free_port())}/mcp")
            monkeypatch.setenv("TERCET_PUBLIC_URL", urls[0])
            task = asyncio.create_task(make().run_async("streamable-http", port=port))
            stack.push_async_callback(stop, task)
            await until(lambda port=port, task=task: is_listening(port) or task.done())
            assert not task.done(), task.result()
        return visit(*urls)

    return start


@pytest.fixture
def serve(start, caplog):
    """Starts the server in server.py for a provider. No secret may reach its log."""
    caplog.set_level("DEBUG", "tercet")
    caplog.set_level("DEBUG", "authlib")
    providers = []

    async def serve(provider, name=None, workers=1, **options):
        providers.append(provider)
        if isinstance(provider, GitHub):
            name, options = "github", {"metadata": provider.overrides, **options}
        api, seen = f"{provider.origin}/api/me", []
        visitor = await start(lambda: build(name or provider.url, api, seen, **options), workers)
        visitor.users = seen
        return visitor

    yield serve
    records = [*caplog.get_records("setup"), *caplog.get_records("call")]
    ours = [each for each in records if each.name.startswith(("tercet", "authlib"))]
    log = "".join(map(caplog.handler.format, ours))
    secrets = ["tercet_", *(secret for each in providers for secret in each.secrets)]
    assert not [secret for secret in secrets if secret in log]


@pytest.fixture
async def ada(serve, github):
    return await serve(github)
