"""What operators see of each call: a log line, a span and a duration."""

import json
import logging
import sys
import time
from datetime import UTC, datetime
from typing import Any

import msgspec

from tercet.protocol import errors
from tercet.protocol.errors import INTERNAL_ERROR, MCPError, Refusal
from tercet.server.context import Context
from tercet.server.dispatch import ROUTES, Route

MAX_TEXT = 200
"""How much of a peer's own text, such as a request id, goes into a line or a span."""

BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_TARGET_ATTRIBUTE = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}
_CALLERS_MISTAKES = (  # which the conventions do not count among a server's errors
    errors.PARSE_ERROR,
    errors.INVALID_REQUEST,
    errors.METHOD_NOT_FOUND,
    errors.INVALID_PARAMS,
    errors.LEGACY_RESOURCE_NOT_FOUND,
)


def observed(handle: Route, *, server_name: str, log: bool, trace: bool) -> Route:
    """Wrap `handle` in what was asked for. With nothing asked for, a call costs nothing more."""
    if log:
        handle = _logged(handle, server_name)
    return _traced(handle) if trace else handle


def _method(ctx: Context) -> str:
    return ctx.method if ctx._route or ctx.method in ROUTES else "_OTHER"


def _ending(ctx: Context, error: BaseException | None) -> tuple[str, int | None]:
    """A call's outcome, and its JSON-RPC error code if it has one."""
    if error is None:
        return ctx.outcome, None
    if isinstance(error, MCPError):
        return "refused" if isinstance(error, Refusal) else "error", error.code
    return ("error", INTERNAL_ERROR) if isinstance(error, Exception) else ("cancelled", None)


class _Line(msgspec.Struct, omit_defaults=True, kw_only=True):
    time: datetime
    server: str
    caller: str
    issuer: str = ""
    method: str
    name: str | None
    outcome: str
    duration_ms: float
    code: int | None = None
    incident: str | None = None


def _logged(handle: Route, server_name: str) -> Route:
    logger = logging.getLogger("tercet.calls")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)

    def write(ctx: Context, started: float, error: BaseException | None) -> None:
        if not logger.isEnabledFor(logging.INFO):
            return
        outcome, code = _ending(ctx, error)
        entry = _Line(
            time=datetime.now(UTC),
            server=server_name,
            caller=ctx.caller.subject,
            issuer=ctx.caller.issuer,
            method=_method(ctx),
            name=ctx.target,
            outcome=outcome,
            duration_ms=round((time.perf_counter() - started) * 1000, 3),
            code=code,
            incident=ctx.incident,
        )
        line = msgspec.json.encode(entry).decode()
        if not line.isascii():  # Beyond ASCII lie more line breaks and terminal controls.
            line = json.dumps(json.loads(line), separators=(",", ":"))
        if logger.hasHandlers():
            logger.info(line)
            return
        try:
            sys.stderr.write(line + "\n")
        except (OSError, ValueError):
            logger.disabled = True  # Nobody reads the log any more; the call still succeeded.

    async def logged(ctx: Context) -> bytes:
        started = time.perf_counter()
        try:
            result = await handle(ctx)
        except BaseException as error:
            write(ctx, started, error)
            raise
        write(ctx, started, None)
        return result

    return logged


def _traced(handle: Route) -> Route:
    from opentelemetry import context, metrics, propagate, trace

    tracer = trace.get_tracer("tercet")
    duration = metrics.get_meter("tercet").create_histogram(
        "mcp.server.operation.duration",
        unit="s",
        description="Time from receiving an MCP request to having its result.",
        explicit_bucket_boundaries_advisory=BUCKETS,
    )

    def finish(ctx: Context, span: trace.Span, started: float, error: BaseException | None) -> None:
        attributes = _attributes(ctx, error)
        duration.record(time.perf_counter() - started, attributes)
        if not span.is_recording():
            return
        # Named last, when the target is known to be one of ours and not a peer's invention.
        if ctx.target and ctx.method in _TARGET_ATTRIBUTE:
            span.update_name(f"{ctx.method} {ctx.target}")
        span.set_attributes(attributes)
        if ctx.request_id is not None:
            span.set_attribute("jsonrpc.request.id", str(ctx.request_id)[:MAX_TEXT])
        if ctx.method.startswith("resources/") and ctx.name:
            span.set_attribute("mcp.resource.uri", ctx.name[:MAX_TEXT])
        if ctx.incident:
            span.set_attribute("tercet.incident", ctx.incident)
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)

    async def traced(ctx: Context) -> bytes:
        carrier = trace.get_current_span().get_span_context()
        attached = context.attach(propagate.extract(_texts_in_meta(ctx), context.get_current()))
        try:
            # The HTTP request's own span, if there is one, carried this call but did not cause it.
            is_link = carrier.is_valid and carrier != trace.get_current_span().get_span_context()
            return await in_span(ctx, [trace.Link(carrier)] if is_link else [])
        finally:
            context.detach(attached)

    async def in_span(ctx: Context, links: list[trace.Link]) -> bytes:
        started = time.perf_counter()
        # Exceptions are left out, since their text can hold argument values.
        with tracer.start_as_current_span(
            _method(ctx),
            kind=trace.SpanKind.SERVER,
            links=links,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                result = await handle(ctx)
            except BaseException as error:
                finish(ctx, span, started, error)
                raise
            finish(ctx, span, started, None)
            return result

    return traced


def _texts_in_meta(ctx: Context) -> dict[str, str]:
    try:
        return {name: value for name, value in ctx.meta.items() if isinstance(value, str)}
    except MCPError:  # such as a number out of range, which fails no call that is not traced
        return {}


def _attributes(ctx: Context, error: BaseException | None) -> dict[str, Any]:
    """The attributes that spans and metrics share. A peer cannot add to their values."""
    outcome, code = _ending(ctx, error)
    attributes = {
        "mcp.method.name": _method(ctx),
        "mcp.protocol.version": ctx.protocol_version,
        "network.transport": ctx.transport,
    }
    if ctx.transport == "tcp":
        attributes["network.protocol.name"] = "http"
    if ctx.method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    if ctx.target and ctx.method in _TARGET_ATTRIBUTE:
        attributes[_TARGET_ATTRIBUTE[ctx.method]] = ctx.target
    if code is not None:
        attributes["rpc.status_code"] = str(code)
        if code not in _CALLERS_MISTAKES:
            attributes["error.type"] = str(code)
    elif outcome == "tool_error":
        attributes["error.type"] = outcome
    return attributes
