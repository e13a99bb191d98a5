"""The `mcp` package's client, 1.x or 2.x, connected to a Tercet server in this process."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from mcp import ClientSession
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCMessage
from pydantic import TypeAdapter

_MESSAGE: TypeAdapter[Any] = TypeAdapter(JSONRPCMessage)


@asynccontextmanager
async def in_process(server: Any) -> AsyncIterator[tuple[Any, Any]]:
    """A transport, for `mcp.Client(in_process(server))`: a stream to read and one to write."""
    to_client, read = anyio.create_memory_object_stream[SessionMessage](math.inf)
    write, from_client = anyio.create_memory_object_stream[SessionMessage](math.inf)

    def receive(data: bytes) -> None:
        if to_client.statistics().open_receive_streams:
            to_client.send_nowait(SessionMessage(_MESSAGE.validate_json(bytes(data))))

    async def forward() -> None:
        async for each in from_client:
            send(each.message.model_dump_json(by_alias=True, exclude_none=True).encode())

    with to_client, read, write, from_client:
        async with (
            _ungrouped(),
            server.connect(receive) as send,
            anyio.create_task_group() as group,
        ):
            group.start_soon(forward)
            yield read, write
            group.cancel_scope.cancel()


@asynccontextmanager
async def connected_session(server: Any, **options: Any) -> AsyncIterator[ClientSession]:
    """A session that has made its handshake. The options are `ClientSession`'s."""
    async with in_process(server) as streams, ClientSession(*streams, **options) as session:
        await session.initialize()
        yield session


@asynccontextmanager
async def _ungrouped() -> AsyncIterator[None]:
    """Task groups wrap the caller's own exception, which `pytest.raises` then would not know."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        raise error from error.__cause__
