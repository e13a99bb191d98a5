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
        if request.parent is not None:  # a handler's own read, which runs in that handler's task
            return super().serve(request)
        if state is not None and (state.startswith(PAUSED) or not entry.is_stateful):
            return resume(entry, request)
        entry.admit(request)
        return Call(entry, request).run(partial(entry.serve, request))


def resume(entry: CatalogueEntry, request: Request) -> Awaitable[Result]:
    """Serve a request that brings the answer to a paused call."""
    return _pauses(request).resume(entry, request)


class Call:
    """Its request waits for the first thing that it produces: a result, or else a question."""

    _pause: Pause | None = None
    _reply: asyncio.Future[Result] | None = None

    def __init__(self, entry: CatalogueEntry, request: Request) -> None:
        self._entry = entry
        self._request = request

    async def run(self, work: Callable[[], Awaitable[Result]]) -> Result:
        request = self._request
        request.asker, self._reply = self._ask, request.runtime.loop.create_future()
        running = request.detach(self._run_to_end(work))
        try:
            return await self._reply
        except asyncio.CancelledError:
            try:
                if not request.runs_to_end:
                    running.cancel()
                    await asyncio.wait([running.task])  # middleware must outlast the handler
            finally:
                running.leave()
            raise
        finally:
            self._reply = None  # a failure's traceback would otherwise refer back to itself

    async def _run_to_end(self, work: Callable[[], Awaitable[Result]]) -> None:
        request, entry = self._request, self._entry
        try:
            result = await work()
        except asyncio.CancelledError:
            await self._end(
                ToolError(request.interruption or (STOPPED if request.has_asked else _CUT))
            )
        except (Exception, BaseExceptionGroup, SystemExit, KeyboardInterrupt) as error:
            await self._end(explain(error, request, entry.label, entry.home.expose_errors))
        else:
            await self._end(result)

    async def _end(self, ending: Result | BaseException) -> None:
        request = self._request
        if request.asker == self._ask and request.work:  # or else the call goes on as a task
            request.asker = None
            request.work.drop_questions()
        if self._pause is not None:
            await self._pause.end(ending)
        if self._reply is None or self._reply.done():
            return
        if isinstance(ending, Result):
            self._reply.set_result(ending)
        else:
            self._reply.set_exception(ending)

    def _ask(self, asked: dict[str, Any]) -> Awaitable[dict[str, Raw]]:
        if self._pause is None:
            pauses = _pauses(self._request)
            self._pause = pauses.begin(self._entry, self._request, self._reply)
        return self._pause.ask(asked)


def _pauses(request: Request) -> Pauses:
    from tercet.server.calls.pauses import Pauses

    notes = request.runtime.notes
    pauses: Pauses = notes.get(Pauses) or notes.setdefault(Pauses, Pauses(request.runtime))
    return pauses
