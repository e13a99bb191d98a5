"""Takes a request on revision 2026-07-28 and returns its encoded result."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module
from typing import TypeAlias, cast

from tercet.protocol import errors, wire
from tercet.protocol.errors import (
    INVALID_PARAMS,
    MCPError,
    nearest,
    quoted,
)
from tercet.protocol.revisions import CAPABILITIES_KEY, LOG_LEVELS, MODERN, VERSION_KEY
from tercet.server.context import CURRENT, Context
from tercet.server.failures import as_sendable, explain
from tercet.server.listing import discover, list_items
from tercet.server.middleware import chain
from tercet.server.resources import not_found
from tercet.server.runtime import Runtime
from tercet.server.tools import Tool

Route: TypeAlias = Callable[[Context], Awaitable[bytes]]

LISTEN = "subscriptions/listen"

# A caller whose tasks fill its share of calls must still be able to watch and cancel them.
_NOT_CALLS = frozenset((LISTEN, "tasks/get", "tasks/update", "tasks/cancel"))
_MOST_TO_COMPARE = 200


def call_tool(ctx: Context) -> Awaitable[bytes]:
    params = ctx._params
    tool = cast("Tool | None", ctx._runtime.registry.items["tool"].get(params.name or ""))
    if tool is None:
        raise _unknown(ctx, "tool")
    if not wire.is_object(params.arguments):
        ctx.arguments = ctx.arguments  # null is as good as none, and anything else raises
    if tool.mirrors and ctx._channel.headers is not None:
        tool.check_mirrors(ctx, ctx._channel.headers)
    return tool.serve(ctx, None)


def read_resource(ctx: Context) -> Awaitable[bytes]:
    uri = ctx._params.uri
    if uri is None:
        raise MCPError(INVALID_PARAMS, 'Invalid params: "uri" is missing.')
    found = ctx._runtime.registry.find_resource(uri)
    if found is None:
        raise not_found(uri)
    return found[0].serve(ctx, found[1])


def get_prompt(ctx: Context) -> Awaitable[bytes]:
    prompt = ctx._runtime.registry.items["prompt"].get(ctx._params.name or "")
    if prompt is None:
        raise _unknown(ctx, "prompt")
    return prompt.serve(ctx, None)


def _on_first_use(module: str, name: str) -> Route:
    return lambda ctx: cast(Route, getattr(import_module(f"tercet.server.{module}"), name))(ctx)


ROUTES: dict[str, Route] = {
    "server/discover": discover,
    "tools/list": partial(list_items, "tool"),
    "tools/call": call_tool,
    "resources/list": partial(list_items, "resource"),
    "resources/templates/list": partial(list_items, "template"),
    "resources/read": read_resource,
    "prompts/list": partial(list_items, "prompt"),
    "prompts/get": get_prompt,
    "completion/complete": _on_first_use("completion", "complete"),
    LISTEN: _on_first_use("subscriptions", "listen"),
    "tasks/get": _on_first_use("tasks", "get_task"),
    "tasks/update": _on_first_use("tasks", "update_task"),
    "tasks/cancel": _on_first_use("tasks", "cancel_task"),
}


def dispatcher(runtime: Runtime, *, log_calls: bool = False) -> Route:
    """The function that serves one request. It raises `MCPError`, or its task's cancellation."""
    settings = runtime.settings
    route = runtime.route = chain(settings.middleware, _route) if settings.middleware else _route
    calls, streams, pace = runtime.calls, runtime.streams, runtime.pace

    async def handle(ctx: Context) -> bytes:
        _check_meta(ctx._params.meta)
        account = ctx._channel.account
        if account is not None:
            pace.spend(account)
        slots = streams if ctx.method in _NOT_CALLS else calls
        slots.take(account)
        CURRENT.set((runtime, ctx.caller))
        try:
            return await route(ctx)
        except BaseException as error:
            failure = explain(error, ctx, "The server", settings.expose_errors)
            raise as_sendable(failure, ctx) if isinstance(failure, Exception) else failure from None
        finally:
            slots.give_back(account)

    log = log_calls if settings.log_calls is None else settings.log_calls
    trace = "opentelemetry.trace" in sys.modules
    if log or trace:
        from tercet.server.telemetry import observed

        return observed(handle, server_name=settings.name, log=log, trace=trace)
    return handle


def _route(ctx: Context) -> Awaitable[bytes]:
    route = ctx._route or ROUTES.get(ctx.method)
    if route is None:
        raise MCPError(errors.METHOD_NOT_FOUND, f"Method not found: {quoted(ctx.method)}.")
    return route(ctx)


def _check_meta(meta: wire.Meta | None) -> None:
    if meta is not None and meta.version is not None and meta.version != MODERN:
        raise MCPError(
            errors.UNSUPPORTED_VERSION,
            f"Unsupported protocol version {quoted(meta.version)}. Use {MODERN}, "
            "or open with initialize to use an earlier one.",
            {"supported": [MODERN], "requested": meta.version},
        )
    if meta is None or meta.version is None or not wire.is_object(meta.capabilities):
        problem = (
            f'params._meta needs "{VERSION_KEY}" and the object "{CAPABILITIES_KEY}". '
            "A client of an earlier revision must open with initialize."
        )
        raise wire.BadMessage(INVALID_PARAMS, f"Invalid params: {problem}")
    if meta.log_level is not None and meta.log_level not in LOG_LEVELS:
        problem = f"{quoted(meta.log_level)} is not a log level. Use {', '.join(LOG_LEVELS)}."
        raise wire.BadMessage(INVALID_PARAMS, f"Invalid params: {problem}")


def _unknown(ctx: Context, kind: str) -> MCPError:
    name, items = ctx._params.name, ctx._runtime.registry.items[kind]
    if name is None:
        return MCPError(INVALID_PARAMS, 'Invalid params: "name" is missing.')
    candidates = items.values() if len(items) <= _MOST_TO_COMPARE else ()
    meant = nearest(name, [item.key for item in candidates if ctx.caller.holds(item.scopes)], 0.75)
    advice = f'Did you mean "{meant}"?' if meant else f"See {kind}s/list."
    return MCPError(INVALID_PARAMS, f"Unknown {kind} {quoted(name)}. {advice}")
