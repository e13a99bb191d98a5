"""A link carries JSON-RPC messages as bytes, and behaves as a pipe whatever lies beneath it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from tercet.client.errors import ClientError
from tercet.protocol.wire import RequestId

if TYPE_CHECKING:
    from tercet.app import MCPServer
    from tercet.auth.caller import Caller

MAX_MESSAGE = 64 * 2**20
TOO_LARGE = f"The server sent a message of more than {MAX_MESSAGE >> 20} MiB."

Receive = Callable[[bytes], None]
"""Takes one message, or one line of whatever else the server printed."""

Lose = Callable[[RequestId | None, ClientError], None]
"""Learns that a request will never be answered, or, given None, that none ever will."""


class ServerLink(ABC):
    on_gap: Callable[[], None] | None = None
    """Called when notifications that belong to no request may have been missed."""
    mirrors: Mapping[str, Mapping[str, tuple[str, ...]]] = {}
    """For each tool, the arguments that are repeated in headers."""
    detour = ""
    """Words for an error that name the proxy in between, if there is one."""

    async def until_listening(self, patience: float) -> bool:
        """Waits until the server can speak unasked. False if its session must be renewed first."""
        return True

    @abstractmethod
    async def open(self, receive: Receive, lose: Lose) -> None: ...

    @abstractmethod
    def send(self, message: bytes) -> None:
        """Send one message, given without a line ending. Failures are reported to `lose`."""

    @abstractmethod
    async def close(self) -> None: ...


class MemoryLink(ServerLink):
    """A server in this process."""

    def __init__(
        self, server: "MCPServer", caller: "Caller | None", overrides: Mapping[Any, Any] | None
    ) -> None:
        self._server = server
        self._caller = caller
        self._overrides = overrides
        self._stack = AsyncExitStack()

    async def open(self, receive: Receive, lose: Lose) -> None:
        connection = self._server.connect(receive, caller=self._caller, overrides=self._overrides)
        self._send = await self._stack.enter_async_context(connection)

    def send(self, message: bytes) -> None:
        self._send(message)

    async def close(self) -> None:
        await self._stack.aclose()
