"""Every way to fail: the author's mistakes, the model's and the peer's, and words for them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
LEGACY_RESOURCE_NOT_FOUND = -32002
LEGACY_URL_REQUIRED = -32042
REFUSAL_CODES = (401, 403, 429, 503)

_STATUS = {
    PARSE_ERROR: 400,
    INVALID_REQUEST: 400,
    METHOD_NOT_FOUND: 404,
    HEADER_MISMATCH: 400,
    MISSING_CAPABILITY: 400,
    UNSUPPORTED_VERSION: 400,
}


class DefinitionError(TypeError, ValueError):
    """A mistake in the author's code, reported when it is registered or started."""


class ToolError(Exception):
    """A failure that the model should read and can act on. Its text is always shown."""


class MCPError(Exception):
    """A JSON-RPC error: raised by a handler to send one, and by `Client` on receiving one."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data
        self.status = _STATUS.get(code, 200)
        """The HTTP status that carries this error on revision 2026-07-28."""

    def to_wire(self) -> dict[str, Any]:
        error: dict[str, Any] = {"code": self.code, "message": self.message}
        if self.data is not None:
            error["data"] = self.data
        return error


class ResourceNotFoundError(MCPError):
    """Raised by a resource's function when the thing that the URI names does not exist."""

    def __init__(self, message: str = "Resource not found.") -> None:
        super().__init__(INVALID_PARAMS, message)


class Refusal(MCPError):
    """A request turned away before any work, under the same HTTP status in every era.

    JSON-RPC has no codes for these, so the status is the code, unless the request itself is
    at fault.
    """

    def __init__(
        self,
        status: int,
        message: str,
        *,
        headers: Mapping[str, str] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(status if status in REFUSAL_CODES else INVALID_REQUEST, message)
        self.status = status
        self.headers = dict(headers or {})
        if retry_after is not None:
            seconds = max(1, math.ceil(retry_after))
            self.headers["retry-after"] = str(seconds)
            self.data = {"retryAfterSeconds": seconds}


def missing_capability(required: dict[str, Any], message: str) -> MCPError:
    return MCPError(MISSING_CAPABILITY, message, {"requiredCapabilities": required})


def quoted(text: str) -> str:
    """A peer's text, fit to repeat in an error: short, and with nothing that a terminal obeys."""
    shown = printable(text[:200])
    return f'"{shown}..."' if len(text) > 200 else f'"{shown}"'


def printable(text: str) -> str:
    """Text on one line, with every character that is not printable spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def listed(values: Sequence[Any], most: int = 30, show: Callable[[Any], str] = str) -> str:
    """Such as `a, b and 3 more`."""
    more = f" and {len(values) - most} more" if len(values) > most else ""
    return ", ".join(map(show, values[:most])) + more


def nearest(key: str, names: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The name that `key` is most likely a misspelling of."""
    import difflib

    by_letters = {name.lower().replace("_", ""): name for name in names}
    close = difflib.get_close_matches(key[:64].lower().replace("_", ""), by_letters, 1, cutoff)
    return by_letters[close[0]] if close else None
