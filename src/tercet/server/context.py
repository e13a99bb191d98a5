"""One request, as a handler and a middleware see it."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from types import GenericAlias, SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

from msgspec import Raw

from tercet.protocol import wire
from tercet.protocol.errors import DefinitionError
from tercet.protocol.revisions import LOG_LEVELS, MODERN
from tercet.server.awaitables import Pending, breath, finished, on_loop
from tercet.server.channel import BACKLOG_LIMIT, Channel
from tercet.server.failures import sendable

if TYPE_CHECKING:
    from tercet.auth.caller import Caller
    from tercet.server.dispatch import Route
    from tercet.server.items import Item
    from tercet.server.jobs import Job
    from tercet.server.questions import Answer, Question
    from tercet.server.resources import Contents
    from tercet.server.rounds import Rounds
    from tercet.server.runtime import Runtime

T = TypeVar("T")

CURRENT: ContextVar[tuple[Runtime, Caller]] = ContextVar("tercet.current")
"""Not the context itself, which would then hold its own task in a cycle, large request and all."""


class Cancellable(Protocol):
    cancelled: bool


class Context:
    """Name this as a parameter's type to receive it. The caller never sees that parameter.

    An async handler awaits these methods. A sync handler calls them plainly.
    """

    protocol_version = MODERN
    """The revision that the client speaks."""
    outcome = "ok"
    incident: str | None = None
    """The id under which an unexpected exception in this call was logged."""

    # The underscored members are shared by the server package. Most requests need none of these.
    _item: Item | None = None
    _parent: Context | None = None
    _route: Route | None = None
    _job: Job | None = None
    _began = False
    _scopes_used: frozenset[str] = frozenset()
    _rounds_so_far: Rounds | None = None
    _find_log_level: Callable[[], Awaitable[str]] | None = None

    def __init__(
        self,
        runtime: Runtime,
        channel: Channel,
        request_id: wire.RequestId,
        method: str,
        params: wire.Params,
        source: bytes,
    ) -> None:
        self.method = method
        self.request_id = request_id
        self.caller = channel.caller
        self._runtime = runtime
        self._channel = channel
        self._work: Cancellable = channel
        self._params = params
        self._source = source

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    # The request

    @property
    def name(self) -> str | None:
        """The tool's or prompt's name, or the resource's URI."""
        return self._params.uri if self.method.startswith("resources/") else self._params.name

    @property
    def target(self) -> str | None:
        """The registered name, URI or template that the request turned out to be for."""
        return self._item.key if self._item else None

    @property
    def arguments(self) -> dict[str, Any]:
        """A copy of the arguments as they were sent. A middleware may assign new ones."""
        arguments: dict[str, Any] = wire.read(self._params.arguments, dict | None, "arguments")
        return arguments or {}

    @arguments.setter
    def arguments(self, arguments: Mapping[str, Any]) -> None:
        self._params.arguments = Raw(wire.encode(arguments))

    @cached_property
    def meta(self) -> dict[str, Any]:
        """The request's `_meta`, as it was sent."""
        sent = wire.read_params(self._source, dict[str, Raw]).get("_meta", wire.EMPTY_OBJECT)
        return wire.read(sent, dict | None, "_meta") or {}

    @cached_property
    def client_capabilities(self) -> dict[str, Any]:
        found: dict[str, Any] = wire.read(self._meta.capabilities, dict, "client capabilities")
        return found

    @property
    def client_info(self) -> dict[str, Any] | None:
        """The name and version that the client claims, if it gave any."""
        sent = self._meta.client_info
        return wire.read(sent, dict | None, "client info") if sent else None

    @property
    def transport(self) -> str:
        return self._channel.transport

    @property
    def cancelled(self) -> bool:
        """Whether nobody wants the result any more. A long sync handler should look."""
        return self._work.cancelled or self._runtime.is_abandoning

    @property
    def lifespan(self) -> Any:
        """What the lifespan yielded, of the server on which the handler was declared."""
        home = self._item.home.registry if self._item else self._runtime.registry
        return self._runtime.lifespans.get(home)

    @property
    def request_context(self) -> SimpleNamespace:
        """The lifespan's value under the official SDK's name for it, `lifespan_context`."""
        return SimpleNamespace(lifespan_context=self.lifespan, meta=self.meta)

    # Telling the client

    def report_progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> Pending[None]:
        """Say how far the call has come. Progress that has not risen is not sent."""
        if self._meta.progress_token is not None or self._job is not None:
            text = None if message is None else sendable(str(message))
            report = (_finite(progress), _finite(total), text)
            if asyncio._get_running_loop() is self._runtime.loop:
                self._send_progress(*report)
                return breath()
            self._runtime.loop.call_soon_threadsafe(self._send_progress, *report)
        return finished()

    def notify_resource_updated(self, uri: str) -> Pending[None]:
        """Tell the subscribers of `uri`, on every worker, to read it again."""
        return self._runtime.begin(self._runtime.announce(f"updated {uri}"))

    def log(self, level: str, data: Any, *, logger_name: str | None = None) -> Pending[None]:
        """Send a log message, if the client asked for them. The protocol deprecates this."""
        if level not in LOG_LEVELS:
            raise ValueError(f"{level!r} is not a log level. Use one of {', '.join(LOG_LEVELS)}.")
        return self._runtime.begin(self._log(level, data, logger_name))

    def debug(self, data: Any, *, logger_name: str | None = None) -> Pending[None]:
        return self.log("debug", data, logger_name=logger_name)

    def info(self, data: Any, *, logger_name: str | None = None) -> Pending[None]:
        return self.log("info", data, logger_name=logger_name)

    def warning(self, data: Any, *, logger_name: str | None = None) -> Pending[None]:
        return self.log("warning", data, logger_name=logger_name)

    def error(self, data: Any, *, logger_name: str | None = None) -> Pending[None]:
        return self.log("error", data, logger_name=logger_name)

    # Reading

    def read_resource(self, uri: str) -> Pending[list[Contents]]:
        """Read one of this server's resources as the caller, scopes and middleware included."""
        from tercet.server.resources import read_contents

        return on_loop(self._runtime.loop, read_contents(self, str(uri)))

    # Asking. A question ends the round, and the handler runs again from the top with the answer.

    def confirm(self, message: str, *, key: str | None = None) -> Pending[bool]:
        """Ask the user a yes-or-no question."""
        from tercet.server.questions import Confirm

        return self._ask(Confirm(message, key=key))

    @overload
    def elicit(
        self, message: str, schema: type[T], *, key: str | None = None
    ) -> Pending[Answer[T]]: ...
    @overload
    def elicit(
        self, message: str, schema: Any, *, key: str | None = None
    ) -> Pending[Answer[Any]]: ...
    def elicit(self, message: str, schema: Any, *, key: str | None = None) -> Pending[Answer[Any]]:
        """Ask the user to fill in a form, given as a flat record type or a JSON Schema."""
        from tercet.server.questions import Elicit

        return self._ask(Elicit(message, schema, key=key))

    def elicit_url(
        self, message: str, url: str, elicitation_id: str | None = None, *, key: str | None = None
    ) -> Pending[Answer[None]]:
        """Ask the user to open a page. Accepting means that they agreed to, not that they did."""
        from tercet.server.questions import ElicitUrl

        return self._ask(ElicitUrl(message, url, key=key or elicitation_id))

    def sample(
        self,
        messages: str | Sequence[Any],
        *,
        max_tokens: int = 1024,
        key: str | None = None,
        **params: Any,
    ) -> Pending[dict[str, Any]]:
        """Ask the client's model for a message. The protocol deprecates this."""
        from tercet.server.questions import Sample

        return self._ask(Sample(messages, max_tokens=max_tokens, key=key, **params))

    def list_roots(self, *, key: str | None = None) -> Pending[list[dict[str, Any]]]:
        """Ask the client for its folders. The protocol deprecates this."""
        from tercet.server.questions import ListRoots

        return self._ask(ListRoots(key=key))

    def ask_all(self, *questions: Question[Any]) -> Pending[list[Any]]:
        """Put several questions in one round, and get their answers in order."""
        return on_loop(self._runtime.loop, self._rounds.answer_all(questions))

    @overload
    def once(
        self, key: str, fn: Callable[[], Awaitable[T]], *, returns: Any = None
    ) -> Pending[T]: ...
    @overload
    def once(self, key: str, fn: Callable[[], T], *, returns: Any = None) -> Pending[T]: ...
    def once(self, key: str, fn: Callable[[], Any], *, returns: Any = None) -> Pending[Any]:
        """Run a step in one round only. Later rounds get its stored result.

        The result's type is `returns`, or else `fn`'s annotation, or else the value's own.
        """
        from tercet.server.steps import Step

        return Step(self, key, fn, returns).run()

    def start_task(self) -> Pending[None]:
        """Answer the client with a task, and carry on as that task, if the client has tasks."""
        if self._item is None or not self._item.task:
            raise DefinitionError(
                "ctx.start_task() is for tools that call it in their own body. For a tool that "
                'calls it from elsewhere, declare task="deferred".'
            )
        return on_loop(self._runtime.loop, self._job.accept()) if self._job else finished()

    # For the server package

    @property
    def _meta(self) -> wire.Meta:
        assert self._params.meta is not None  # the dispatcher refuses a request with none
        return self._params.meta

    @property
    def _rounds(self) -> Rounds:
        if self._parent is not None:
            return self._parent._rounds
        if self._rounds_so_far is None:
            from tercet.server.rounds import Rounds

            self._rounds_so_far = Rounds(self)
        return self._rounds_so_far

    @property
    def _is_waiting(self) -> bool:
        if self._parent is not None:
            return self._parent._is_waiting
        return self._rounds_so_far is not None and bool(self._rounds_so_far.unanswered)

    def _use_scopes(self, scopes: frozenset[str]) -> None:
        """What is made from a scoped item is as secret as that item, wherever it is kept."""
        self._scopes_used |= scopes
        if self._parent is not None:
            self._parent._use_scopes(scopes)

    def _ask_own_server(self, method: str, **params: Any) -> Awaitable[bytes]:
        """Make a request as this caller, by the path that the client's own would take."""
        given = wire.Params(meta=self._meta, **params)
        inner = Context(self._runtime, self._channel, self.request_id, method, given, self._source)
        inner._parent, inner._work, inner._job = self, self._work, self._job
        inner.protocol_version, inner._find_log_level = self.protocol_version, self._find_log_level
        return self._runtime.route(inner)

    def _ask(self, question: Question[T]) -> Pending[T]:
        return on_loop(self._runtime.loop, self._rounds.answer(question))

    def _send_progress(
        self, progress: float | None, total: float | None, message: str | None
    ) -> None:
        channel, token = self._channel, self._meta.progress_token
        if progress is None:
            return
        if self._job is not None and self._job.is_accepted:
            self._job.describe(progress, total, message)
        elif token is not None and progress > channel.progress and channel.backlog < BACKLOG_LIMIT:
            channel.progress = progress
            params = wire.present(
                progressToken=token, progress=progress, total=total, message=message
            )
            channel.send(wire.notification("notifications/progress", params))

    async def _log(self, level: str, data: Any, logger: str | None) -> None:
        if self._find_log_level is not None and self._meta.log_level is None:
            self._meta.log_level = await self._find_log_level()
        wanted = self._meta.log_level
        if wanted is None or LOG_LEVELS.index(level) < LOG_LEVELS.index(wanted):
            return
        if self._channel.backlog < BACKLOG_LIMIT:
            try:
                encoded = wire.encode(data)
            except (TypeError, ValueError, RecursionError):  # a log line must not fail the call
                encoded = wire.encode(sendable(str(data)))
            params = {"level": level, "data": Raw(encoded), **wire.present(logger=logger)}
            self._channel.send(wire.notification("notifications/message", params))


def _finite(value: float | None) -> float | None:
    if value is None or type(value) is int:
        return value
    return float(value) if math.isfinite(value) else None  # NumPy's become Python's
