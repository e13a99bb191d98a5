"""How talking to a server fails, other than by a JSON-RPC error."""

from typing import Any


class ClientError(Exception):
    """The server could not be reached, fell silent, went away or broke the protocol."""


class Disconnected(ClientError):
    """The server's process has gone."""

    def __init__(self, summary: str, last_logged: str) -> None:
        super().__init__(f"{summary} It last logged {last_logged}." if last_logged else summary)
        self.summary = summary


class InvalidReply(ClientError):
    """A reply that is no valid JSON-RPC."""


class InvalidOutput(ClientError):
    """A tool ran, and its `result` breaks its output schema."""

    def __init__(self, message: str, result: dict[str, Any]) -> None:
        super().__init__(message)
        self.result = result


class Unavailable(ClientError):
    """A request got no answer, though a later one might."""

    retry_after = 0.0
    """How many seconds the server asked to be left alone."""


class HTTPError(Unavailable):
    """An HTTP reply that held no JSON-RPC message."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class SessionEnded(HTTPError):
    """A handshake-era server no longer knows this session, and did not run the request."""
