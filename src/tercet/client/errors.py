"""How talking to a server fails, other than by a JSON-RPC error."""


class ClientError(Exception):
    """The server could not be reached, fell silent, went away or broke the protocol."""


class Disconnected(ClientError):
    """The server's process has gone."""

    def __init__(self, summary: str, last_logged: str) -> None:
        super().__init__(f"{summary} It last logged {last_logged}." if last_logged else summary)
        self.summary = summary


class HTTPError(ClientError):
    """An HTTP reply that held no JSON-RPC message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class SessionEnded(HTTPError):
    """A handshake-era server no longer knows this session, and did not run the request."""
