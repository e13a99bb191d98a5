"""Serves a handshake-era request by making the stateless one that means the same."""

from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec import Struct

from tercet.legacy.lowering import lower, trimmed
from tercet.legacy.session import Session
from tercet.protocol import errors, wire
from tercet.protocol.errors import MCPError, Refusal, ResourceNotFoundError, ToolError, quoted
from tercet.protocol.revisions import LOG_LEVELS, MODERN
from tercet.server.channel import Channel
from tercet.server.context import Context
from tercet.server.dispatch import LISTEN, Route
from tercet.server.failures import report
from tercet.server.listing import capabilities
from tercet.server.results import tool_error
from tercet.server.runtime import Runtime

if TYPE_CHECKING:
    from tercet.legacy.relay import Relay

MAX_ROUNDS = 32
SESSION_SECONDS = 24 * 3600
"""How long the store remembers a session's log level and subscriptions after their last use."""

_INPUT_REQUIRED = b'{"resultType":"input_required"'


class Adapter:
    def __init__(self, runtime: Runtime, handle: Route) -> None:
        self._runtime = runtime
        self._handle = handle

    @cached_property
    def relay(self) -> "Relay":
        from tercet.legacy.relay import Relay

        return Relay(self._runtime)

    async def serve(
        self,
        session: Session,
        channel: Channel,
        id: wire.RequestId,
        method: str,
        params: wire.Params,
        source: bytes,
    ) -> bytes:
        """The result in the session's revision. Raises `MCPError`, also in that revision."""
        params.meta = meta = params.meta or wire.Meta()
        meta.version, meta.client_info = MODERN, session.client_info
        meta.capabilities = session.capabilities if channel.can_stream else wire.EMPTY_OBJECT
        params.request_state, params.input_responses = None, wire.ABSENT
        ctx = self._context(session, channel, id, method, params, source)
        try:
            result = await self._handle(ctx)
            rounds = 0
            while result.startswith(_INPUT_REQUIRED):
                if (rounds := rounds + 1) > MAX_ROUNDS:
                    raise ToolError(f"The call still had questions after {MAX_ROUNDS} rounds.")
                await self.relay.ask(session, channel, result, params)
                ctx = self._context(session, channel, id, method, params, source)
                result = await self._handle(ctx)
            return lower(result, method, session.revision, self._runtime.stamp)
        except (MCPError, ToolError) as error:
            return lower(_lower_failure(ctx, error), method, session.revision, self._runtime.stamp)
        except Exception as error:  # such as a middleware's malformed result
            summary = f"The result could not be put in the form of revision {ctx.protocol_version}."
            raise MCPError(errors.INTERNAL_ERROR, report(error, ctx, summary)) from None

    async def stream(self, session: Session, channel: Channel) -> None:
        """Serve the GET stream, which stands where a stateless client would listen."""
        from tercet.legacy.following import stream

        params = wire.Params(wire.Meta(MODERN, session.capabilities))
        ctx = self._context(session, channel, "stream", LISTEN, params, b"{}")
        ctx._route = partial(stream, session)
        await self._handle(ctx)

    def _context(
        self,
        session: Session,
        channel: Channel,
        id: wire.RequestId,
        method: str,
        params: wire.Params,
        source: bytes,
    ) -> Context:
        ctx = Context(self._runtime, channel, id, method, params, source)
        ctx.protocol_version = session.revision.name
        ctx._find_log_level = partial(_log_level, session, self._runtime, channel)
        if route := _ROUTES.get(method):
            ctx._route = partial(route, session)
        return ctx


def _lower_failure(ctx: Context, error: MCPError | ToolError) -> bytes:
    if isinstance(error, ToolError) or error.code == errors.MISSING_CAPABILITY:
        if ctx.method == "tools/call":
            return tool_error(ctx, error)
        raise MCPError(errors.INTERNAL_ERROR, str(error))
    if isinstance(error, ResourceNotFoundError) and ctx.method.startswith("resources/"):
        error.code = errors.LEGACY_RESOURCE_NOT_FOUND
    if not isinstance(error, Refusal) and error.code != errors.HEADER_MISMATCH:
        # A 404 tells a handshake-era client that its session has ended.
        error.status = 200
    raise error


async def _initialize(session: Session, ctx: Context) -> bytes:
    runtime, revision = ctx._runtime, session.revision
    offered = trimmed(capabilities(runtime.registry), revision)
    offered.pop("extensions", None)
    identity = trimmed(runtime.settings.identity, revision)
    if "description of a server" in revision.lacks:
        identity.pop("description", None)
    if session.pipe is not None and runtime.settings.dynamic:
        from tercet.legacy.following import Following

        await Following.of(session, runtime)
    return runtime.result(
        protocolVersion=revision.name,
        capabilities=offered,
        serverInfo=identity,
        **wire.present(instructions=runtime.settings.instructions),
    )


async def _ping(session: Session, ctx: Context) -> bytes:
    return ctx._runtime.result()


class _Level(Struct):
    level: str


async def _set_level(session: Session, ctx: Context) -> bytes:
    level = wire.read_params(ctx._source, _Level).level
    if level not in LOG_LEVELS:
        message = f"{quoted(level)} is not a log level. Use one of {', '.join(LOG_LEVELS)}."
        raise MCPError(errors.INVALID_PARAMS, message)
    if session.pipe is not None:
        session.log_level = level
    elif session.nonce is not None:
        key = f"level/{session.nonce}"
        await ctx._runtime.state.put(ctx.caller.owner, key, level.encode(), SESSION_SECONDS)
    return ctx._runtime.result()


async def _log_level(session: Session, runtime: Runtime, channel: Channel) -> str:
    if session.pipe is None and session.nonce is not None:
        try:
            stored = await runtime.state.get(channel.caller.owner, f"level/{session.nonce}")
        except ToolError:  # a log message is no reason to fail the call
            stored = None
        return stored.decode() if stored else session.log_level
    return session.log_level


def _subscription(session: Session, ctx: Context) -> Awaitable[bytes]:
    from tercet.legacy.following import change_subscription

    return change_subscription(session, ctx)


async def _stateless_only(session: Session, ctx: Context) -> bytes:
    message = f"Method not found in revision {session.revision.name}: {ctx.method}."
    raise MCPError(errors.METHOD_NOT_FOUND, message)


_ROUTES: dict[str, Callable[[Session, Context], Awaitable[bytes]]] = {
    "initialize": _initialize,
    "ping": _ping,
    "logging/setLevel": _set_level,
    "resources/subscribe": _subscription,
    "resources/unsubscribe": _subscription,
    **dict.fromkeys(
        ("server/discover", LISTEN, "tasks/get", "tasks/update", "tasks/cancel"), _stateless_only
    ),
}
