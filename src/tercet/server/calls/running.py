"""Runs a call in a task of its own, so that it can outlive the request that started it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from tercet.protocol.errors import ToolError
from tercet.server.calls.asking import PAUSED, STOPPED
from tercet.server.core.entry import CatalogueEntry, Wrapper
from tercet.server.core.errors import explain
from tercet.server.core.request import Request
from tercet.server.core.result import Result

if TYPE_CHECKING:
    from tercet.server.calls.pauses import Pause, Pauses

_CUT = "The server stopped this call before it ended. It may have done part of its work."


class Detached(Wrapper):
    """The outermost policy. Those inside it see one call, however often it pauses."""

    def serve(self, request: Request) -> Awaitable[Result]:
        entry, state = self.inner, request.params.request_state
        if request.parent is not None:  # which is detached already, if it can be
            return super().serve(request)
        if state is not None and (state.startswith(PAUSED) or not entry.is_stateful):
            return resume(entry, request)
        entry.admit(request)
        return Call(entry, request).run(partial(entry.serve, request))


def resume(entry: CatalogueEntry, request: Request) -> Awaitable[Result]:
    """Serve a request that brings the answer to a paused call."""
    return _pauses(request).resume(entry, request)


class Call:
    _pause: Pause | None = None

    def __init__(self, entry: CatalogueEntry, request: Request) -> None:
        self._entry = entry
        self._request = request
        self._arguments = request.params.arguments
        self._reply: asyncio.Future[Result] = request.runtime.loop.create_future()

    async def run(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """The call's result, or else its first question."""
        request = self._request
        request.asker = self._ask
        running = request.detach(self._run_to_end(work))
        try:
            return await self._reply
        except asyncio.CancelledError:
            running.leave() if request.runs_to_end else running.cancel()
            raise

    async def _run_to_end(self, work: Callable[[], Awaitable[Result]]) -> None:
        request = self._request
        outcome: Result | BaseException
        try:
            outcome = await work()
        except asyncio.CancelledError:
            outcome = ToolError(request.interruption or (STOPPED if request.has_asked else _CUT))
        except BaseException as error:
            outcome = explain(error, request, self._entry.label, self._entry.home.expose_errors)
            if not isinstance(outcome, Exception):
                raise
        if request.asker == self._ask:  # a task has put its own in place
            request.asker = None
        if self._pause is not None:
            await self._pause.end(outcome)
        if self._reply.done():
            return
        if isinstance(outcome, Result):
            self._reply.set_result(outcome)
        else:
            self._reply.set_exception(outcome)

    def _ask(self, asked: dict[str, Any]) -> Awaitable[dict[str, Raw]]:
        if self._pause is None:
            pauses = _pauses(self._request)
            self._pause = pauses.begin(self._entry, self._request, self._arguments, self._reply)
        return self._pause.ask(asked)


def _pauses(request: Request) -> Pauses:
    from tercet.server.calls.pauses import Pauses

    notes = request.runtime.notes
    pauses: Pauses = notes.get(Pauses) or notes.setdefault(Pauses, Pauses(request.runtime))
    return pauses
