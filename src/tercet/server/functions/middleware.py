"""An author's code around requests: middleware, and the rules of `@mcp.visible`."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

import msgspec

from tercet.protocol.errors import DefinitionError, ToolError
from tercet.server.core.entry import CatalogueEntry
from tercet.server.core.request import Method, Request
from tercet.server.core.result import Result
from tercet.server.core.settings import Middleware, Settings
from tercet.server.functions.context import Context, request_of
from tercet.server.functions.results import tool_error

CallNext: TypeAlias = Callable[[Context[Any]], Awaitable[dict[str, Any]]]
"""A middleware's second parameter."""


def chain(middleware: Sequence[Middleware], inner: Method) -> Method:
    """Wrap `inner`, first middleware outermost. Results are dicts only while they are in here."""

    async def innermost(ctx: Context) -> dict[str, Any]:
        request = request_of(ctx)
        encoded = request.runtime.stamp.encode(await inner(request))
        return msgspec.json.decode(encoded, type=dict[str, Any])

    step: CallNext = innermost
    for layer in reversed(middleware):
        step = _link(layer, step)

    async def outermost(request: Request) -> Result:
        try:
            result = await step(Context(request))
        except ToolError as error:
            if request.method != "tools/call":
                raise
            return tool_error(error)
        if not isinstance(result, dict):
            raise TypeError("A middleware must return a result: `return await call_next(ctx)`.")
        return Result.of(result)

    return outermost


def _link(layer: Middleware, call_next: CallNext) -> CallNext:
    return lambda ctx: layer(ctx, call_next)


def visibility_rule(
    fn: Callable[..., Any], owner: Settings
) -> Callable[[CatalogueEntry, Request], Awaitable[bool]]:
    """A function of an entry, and of the context if it has a parameter for that."""
    parameters = list(inspect.signature(fn).parameters.values())
    is_context = [p.name == "ctx" or "Context" in str(p.annotation) for p in parameters]
    if sorted(is_context) not in ([False], [False, True]):
        raise DefinitionError(
            f'Server "{owner.name}": a visibility rule takes (entry) or (entry, ctx: Context).'
        )

    async def rule(entry: CatalogueEntry, request: Request) -> bool:
        home, request.home = request.home, owner  # for ctx.lifespan
        try:
            verdict = fn(*(Context(request) if each else entry for each in is_context))
            return bool(await verdict if inspect.isawaitable(verdict) else verdict)
        finally:
            request.home = home

    return rule
