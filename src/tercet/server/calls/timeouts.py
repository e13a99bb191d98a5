"""Limits of time. `timeout=` counts the time spent working, and not waiting for an answer."""

import asyncio
from typing import Any

from tercet.protocol.errors import DefinitionError, ToolError
from tercet.server.core.entry import Wrapper
from tercet.server.core.request import Request
from tercet.server.core.result import Result
from tercet.server.core.settings import Duration, seconds

_RECHECK_SECONDS = 0.25
_PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


def timeout_in(option: Duration, label: str) -> float:
    if not seconds(option) > 0:
        raise DefinitionError(f"{label}: timeout= is a number of seconds above zero.")
    return seconds(option)


def rate_in(option: str, label: str) -> tuple[int, int]:
    """How many calls, and in how many seconds."""
    count, _, period = option.replace(" ", "").partition("/")
    if not count.isdecimal() or not int(count) or period not in _PERIODS:
        raise DefinitionError(
            f'{label}: rate_limit="{option}" is not understood. '
            'Write it like "10/minute", with second, minute, hour or day.'
        )
    return int(count), _PERIODS[period]


class Timed(Wrapper):
    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self._limit = timeout_in(self.options["timeout"], self.label)

    async def serve(self, request: Request) -> Result:
        self.admit(request)
        # In a task of its own, so that the reply need not wait for a thread that ignores us.
        outer, now = request.work, request.runtime.loop.time
        work = request.detach(self._serve(request))
        deadline = now() + self._limit
        try:
            while not work.task.done():
                left = _RECHECK_SECONDS if work.asking else deadline + work.waited - now()
                if left <= 0:
                    raise ToolError(
                        f"{self.label} did not finish within {self._limit:g} seconds and was "
                        "told to stop. It may have done part or all of its work."
                    )
                await asyncio.wait([work.task], timeout=left)
        finally:
            work.leave()
            work.cancel()
        request.work = outer
        result: Result = work.task.result()
        return result

    async def _serve(self, request: Request) -> Result:
        return await super().serve(request)
