"""What operators see of each call: a log line, a span and a duration."""

import json
import logging
import sys
import time
from datetime import UTC, datetime
from typing import Any

import msgspec

from tercet.protocol.errors import INTERNAL_ERROR, MCPError, Refusal
from tercet.server.context import Context
from tercet.server.dispatch import ROUTES, Route

MAX_TEXT = 200
"""How much of a peer's own text, such as a request id, goes into a line or a span."""

BUCKETS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
_TARGET_ATTRIBUTE = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}


def observed(handle: Route, *, server_name: str, log: bool, trace: bool) -> Route:
    """Wrap `handle` in what was asked for. With nothing asked for, a call costs nothing more."""
    if log:
        handle = _logged(handle, server_name)
    return _traced(handle) if trace else handle


def _ending(ctx: Context, error: BaseException | None) -> tuple[str, int | None]:
    """A call's outcome, and its JSON-RPC error code if it has one."""
    if error is None:
        return ctx.outcome, None
    if isinstance(error, MCPError):
        return "refused" if isinstance(error, Refusal) else "error", error.code
    return ("error", INTERNAL_ERROR) if isinstance(error, Exception) else ("cancelled", None)


class _Line(msgspec.Struct, omit_defaults=True):
    time: datetime
    server: str
    caller: str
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
            datetime.now(UTC),
            server_name,
            ctx.caller.subject,
            ctx.method[:MAX_TEXT],
            ctx.target,
            outcome,
            round((time.perf_counter() - started) * 1000, 3),
            code,
            ctx.incident,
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
    from opentelemetry import metrics, propagate, trace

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
        target = ctx.target if ctx.method in _TARGET_ATTRIBUTE else None
        span.update_name(f"{ctx.method} {target}" if target else attributes["mcp.method.name"])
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
        parent, links = None, []
        if isinstance(ctx.traceparent, str):
            state = ctx.tracestate if isinstance(ctx.tracestate, str) else ""
            parent = propagate.extract({"traceparent": ctx.traceparent, "tracestate": state})
            # The HTTP request's own span, if there is one, carried this call but did not cause it.
            if (carrier := trace.get_current_span().get_span_context()).is_valid:
                links = [trace.Link(carrier)]
        started = time.perf_counter()
        # Exceptions are left out, since their text can hold argument values.
        with tracer.start_as_current_span(
            ctx.method[:MAX_TEXT],
            parent,
            trace.SpanKind.SERVER,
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


def _attributes(ctx: Context, error: BaseException | None) -> dict[str, Any]:
    """The attributes that spans and metrics share. A peer cannot add to their values."""
    outcome, code = _ending(ctx, error)
    attributes = {
        "mcp.method.name": ctx.method if ctx._route or ctx.method in ROUTES else "_OTHER",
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
        attributes["error.type"] = attributes["rpc.response.status_code"] = str(code)
    elif outcome == "tool_error":
        attributes["error.type"] = outcome
    return attributes
