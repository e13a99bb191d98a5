"""What operators see of each call: a log line, a span and a duration."""

import json
import logging
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from tercet.protocol import errors
from tercet.protocol.errors import INTERNAL_ERROR, MCPError, Refusal
from tercet.server.core.request import Method, Request
from tercet.server.core.result import Result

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


def observed(
    handle: Method, is_known: Callable[[str], bool], *, server_name: str, log: bool, trace: bool
) -> Method:
    """Wrap `handle` in what was asked for. With nothing asked for, a call costs nothing more."""

    def method_of(request: Request) -> str:
        return request.method if request.own_method or is_known(request.method) else "_OTHER"

    if log:
        handle = _logged(handle, method_of, server_name)
    return _traced(handle, method_of) if trace else handle


def _outcome(ending: Result | BaseException) -> tuple[str, int | None]:
    """A call's outcome, and its JSON-RPC error code if it has one."""
    if isinstance(ending, Result):
        usual = "tool_error" if ending.is_error else "ok"
        return usual if ending.kind == "complete" else ending.kind, None
    if isinstance(ending, MCPError):
        return "refused" if isinstance(ending, Refusal) else "error", ending.code
    return ("error", INTERNAL_ERROR) if isinstance(ending, Exception) else ("cancelled", None)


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


def _logged(handle: Method, method_of: Callable[[Request], str], server_name: str) -> Method:
    logger = logging.getLogger("tercet.calls")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)

    def write(request: Request, started: float, ending: Result | BaseException) -> None:
        if not logger.isEnabledFor(logging.INFO):
            return
        outcome, code = _outcome(ending)
        entry = _Line(
            time=datetime.now(UTC),
            server=server_name,
            caller=request.caller.subject,
            issuer=request.caller.issuer,
            method=method_of(request),
            name=request.target,
            outcome=outcome,
            duration_ms=round((time.perf_counter() - started) * 1000, 3),
            code=code,
            incident=request.incident,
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

    async def logged(request: Request) -> Result:
        started = time.perf_counter()
        try:
            result = await handle(request)
        except BaseException as error:
            write(request, started, error)
            raise
        write(request, started, result)
        return result

    return logged


def _traced(handle: Method, method_of: Callable[[Request], str]) -> Method:
    from opentelemetry import context, metrics, propagate, trace

    tracer = trace.get_tracer("tercet")
    duration = metrics.get_meter("tercet").create_histogram(
        "mcp.server.operation.duration",
        unit="s",
        description="Time from receiving an MCP request to having its result.",
        explicit_bucket_boundaries_advisory=BUCKETS,
    )

    def finish(
        request: Request, span: trace.Span, started: float, ending: Result | BaseException
    ) -> None:
        attributes = _attributes(request, method_of(request), ending)
        duration.record(time.perf_counter() - started, attributes)
        if not span.is_recording():
            return
        # Named last, when the target is known to be one of ours and not a peer's invention.
        if request.target and request.method in _TARGET_ATTRIBUTE:
            span.update_name(f"{request.method} {request.target}")
        span.set_attributes(attributes)
        if request.id is not None:
            span.set_attribute("jsonrpc.request.id", str(request.id)[:MAX_TEXT])
        if request.method.startswith("resources/") and request.name:
            span.set_attribute("mcp.resource.uri", request.name[:MAX_TEXT])
        if request.incident:
            span.set_attribute("tercet.incident", request.incident)
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)

    async def traced(request: Request) -> Result:
        carrier = trace.get_current_span().get_span_context()
        attached = context.attach(propagate.extract(_texts_in_meta(request), context.get_current()))
        try:
            # The HTTP request's own span, if there is one, carried this call but did not cause it.
            is_link = carrier.is_valid and carrier != trace.get_current_span().get_span_context()
            return await in_span(request, [trace.Link(carrier)] if is_link else [])
        finally:
            context.detach(attached)

    async def in_span(request: Request, links: list[trace.Link]) -> Result:
        started = time.perf_counter()
        # Exceptions are left out, since their text can hold argument values.
        with tracer.start_as_current_span(
            method_of(request),
            kind=trace.SpanKind.SERVER,
            links=links,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                result = await handle(request)
            except BaseException as error:
                finish(request, span, started, error)
                raise
            finish(request, span, started, result)
            return result

    return traced


def _texts_in_meta(request: Request) -> dict[str, str]:
    try:
        return {name: value for name, value in request.sent_meta.items() if isinstance(value, str)}
    except MCPError:  # such as a number out of range, which fails no call that is not traced
        return {}


def _attributes(request: Request, method: str, ending: Result | BaseException) -> dict[str, Any]:
    """The attributes that spans and metrics share. A peer cannot add to their values."""
    outcome, code = _outcome(ending)
    attributes = {
        "mcp.method.name": method,
        "mcp.protocol.version": request.protocol_version,
        "network.transport": request.channel.transport,
    }
    if request.channel.transport == "tcp":
        attributes["network.protocol.name"] = "http"
    if request.method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    if request.target and request.method in _TARGET_ATTRIBUTE:
        attributes[_TARGET_ATTRIBUTE[request.method]] = request.target
    if code is not None:
        attributes["rpc.status_code"] = str(code)
        if code not in _CALLERS_MISTAKES:
            attributes["error.type"] = str(code)
    elif outcome == "tool_error":
        attributes["error.type"] = outcome
    return attributes
