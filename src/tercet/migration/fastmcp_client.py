"""FastMCP's client, connected to a Tercet server in this process."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from typing import Any

from fastmcp.client.transports import ClientTransport
from mcp import ClientSession

from tercet.migration.sdk_client import in_process


class InProcess(ClientTransport):
    """A transport, for `fastmcp.Client(InProcess(server))`."""

    def __init__(self, server: Any) -> None:
        self.server = server

    @asynccontextmanager
    async def connect_session(self, **options: Any) -> AsyncGenerator[ClientSession]:
        chosen = options.pop("transport_options", None)  # from FastMCP 4
        kind = chosen.session_class if chosen else ClientSession
        async with in_process(self.server) as streams, kind(*streams, **options) as session:
            yield session
