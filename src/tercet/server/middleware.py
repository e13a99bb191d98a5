"""The one middleware shape: `async def middleware(ctx, call_next) -> dict`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec

from tercet.protocol import wire
from tercet.protocol.errors import ToolError
from tercet.server.context import Context
from tercet.server.results import tool_error
from tercet.server.settings import Middleware

_Step = Callable[[Context], Awaitable[dict[str, Any]]]


def chain(
    middleware: Sequence[Middleware], inner: Callable[[Context], Awaitable[bytes]]
) -> Callable[[Context], Awaitable[bytes]]:
    """Wrap `inner`, first middleware outermost. Results are dicts only while they are in here."""

    async def innermost(ctx: Context) -> dict[str, Any]:
        return msgspec.json.decode(await inner(ctx), type=dict[str, Any])

    step: _Step = innermost
    for layer in reversed(middleware):
        step = _link(layer, step)

    async def outermost(ctx: Context) -> bytes:
        try:
            result = await step(ctx)
        except ToolError as error:
            if ctx.method != "tools/call":
                raise
            return tool_error(ctx, error)
        if not isinstance(result, dict):
            raise TypeError("A middleware must return a result: `return await call_next(ctx)`.")
        return wire.encode({"resultType": "complete", **result})

    return outermost


def _link(layer: Middleware, call_next: _Step) -> _Step:
    return lambda ctx: layer(ctx, call_next)
