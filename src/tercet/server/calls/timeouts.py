"""`timeout=`: a limit on the time that a call spends working, and not waiting for an answer."""

import asyncio
from typing import Any

from tercet.protocol.errors import DefinitionError, ToolError
from tercet.server.core.entry import Wrapper
from tercet.server.core.request import Request
from tercet.server.core.result import Result
from tercet.server.core.settings import seconds

_RECHECK_SECONDS = 0.25


class Timed(Wrapper):
    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self._limit = seconds(self.options["timeout"])
        if not self._limit > 0:
            raise DefinitionError(f"{self.label}: timeout= is a number of seconds above zero.")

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
