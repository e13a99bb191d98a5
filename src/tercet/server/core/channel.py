"""What a transport tells the server about one request."""

from collections.abc import Mapping

from tercet.auth.caller import LOCAL_USER, Caller

BACKLOG_LIMIT = 1024 * 1024
"""How many bytes of notifications may wait for a client that is not reading."""


class Channel:
    """Who sent a request, and the way back to them until it is answered."""

    transport = "pipe"
    caller: Caller = LOCAL_USER
    account: str | None = None
    """Whom the per-caller limits count this request against. None is the local user."""
    headers: Mapping[bytes, bytes] | None = None
    cancelled = False
    is_alone = False
    """Whether the transport had nothing else in hand when this request came."""
    progress = float("-inf")
    """The last progress sent. It is kept here because it must also rise across input rounds."""

    @property
    def can_stream(self) -> bool:
        """Whether the client takes messages ahead of the reply."""
        return True

    def send(self, message: bytes) -> None:
        """Send a message ahead of the reply. Does nothing once the request is over."""
        raise NotImplementedError

    def open_stream(self) -> None:
        """Begin the response now, with nothing to say yet."""

    @property
    def backlog(self) -> int:
        """Bytes sent that the client has yet to take."""
        raise NotImplementedError
