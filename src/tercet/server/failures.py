"""Decides what a caller is told when the author's code fails."""

import asyncio
import logging
import os
from typing import TYPE_CHECKING

from tercet.protocol import errors, wire
from tercet.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, MCPError, Refusal, ToolError

if TYPE_CHECKING:
    from tercet.server.context import Context

logger = logging.getLogger("tercet")

_SENDABLE_RESERVED_CODES = (
    errors.HEADER_MISMATCH,
    errors.MISSING_CAPABILITY,
    errors.UNSUPPORTED_VERSION,
)
_ABOUT_THE_MESSAGE = {
    **{
        code: code for code in (errors.PARSE_ERROR, errors.INVALID_REQUEST, errors.METHOD_NOT_FOUND)
    },
    errors.HEADER_MISMATCH: INTERNAL_ERROR,
    errors.UNSUPPORTED_VERSION: INTERNAL_ERROR,
}


class RoundEnded(BaseException):
    """The handler asked a question that has no answer yet, and will run again with one.

    It is no `Exception`, so that it gets past the handler's own error handling.
    """

    def __bool__(self) -> bool:
        return False  # `gather(return_exceptions=True)` hands it back where a yes would be


def explain(
    error: BaseException,
    ctx: "Context",
    label: str,
    exposed: tuple[type[BaseException], ...],
) -> BaseException:
    """The exception to raise in place of `error`: one whose text is safe to send."""
    leaves = _leaves(error)
    for leaf in leaves:
        if isinstance(leaf, RoundEnded) or _is_our_cancel(leaf) or _is_our_close(leaf):
            return leaf
    if all(isinstance(leaf, ToolError | MCPError) for leaf in leaves):
        return leaves[0]
    if all(isinstance(leaf, exposed) for leaf in leaves):
        return ToolError("\n".join(str(leaf) or type(leaf).__name__ for leaf in leaves))
    return ToolError(report(error, ctx, f"{label} failed unexpectedly."))


def as_sendable(error: Exception, ctx: "Context") -> MCPError:
    """A `ToolError` or an `MCPError`, as an error that the protocol allows and JSON can hold."""
    if isinstance(error, ToolError):
        return MCPError(INTERNAL_ERROR, sendable(str(error)))
    assert isinstance(error, MCPError)
    if ctx._item is not None and error.code in _ABOUT_THE_MESSAGE:
        # Too late to be about this request, and a client that believed it would send it again.
        error.status = error.status if isinstance(error, Refusal) else 200
        error.code = _ABOUT_THE_MESSAGE[error.code]
    if error.code == errors.LEGACY_RESOURCE_NOT_FOUND:
        error.code = INVALID_PARAMS
    elif error.code in range(-32099, -32019) and error.code not in _SENDABLE_RESERVED_CODES:
        error.code = INTERNAL_ERROR
    try:
        error.code, error.message = int(error.code), sendable(str(error.message))
        wire.encode(error.data)
    except (TypeError, ValueError, RecursionError) as cause:
        return MCPError(INTERNAL_ERROR, report(cause, ctx, "An MCPError could not be encoded."))
    return error


def report(error: BaseException, ctx: "Context", summary: str) -> str:
    """Log an error under a new incident id, and return `summary` with that id."""
    ctx.incident = os.urandom(6).hex()
    logger.error("Incident %s: %s", ctx.incident, summary, exc_info=error)
    return f"{summary} The server's log has the details, under incident {ctx.incident}."


def sendable(text: str) -> str:
    """Text that UTF-8 can carry: a lone surrogate, as from an odd file name, is spelt out."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]


def _is_our_cancel(error: BaseException) -> bool:
    # A handler that awaits some cancelled future raises the same error, and is owed a reply.
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0


def _is_our_close(error: BaseException) -> bool:
    # Closing a coroutine raises this in each frame afresh. One that has travelled was the author's.
    trail = error.__traceback__
    return isinstance(error, GeneratorExit) and (trail is None or trail.tb_next is None)
