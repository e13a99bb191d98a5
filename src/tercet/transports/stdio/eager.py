"""Starts a task at once, where `create_task` would wait for the loop's next turn."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

_Work = Coroutine[Any, Any, None]


class EagerTasks:
    """Keeps a fresh task parked, and hands it the next piece of work.

    That turn of the loop is a third of a small call's time. Python 3.11 has no eager tasks.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._park()

    def start(self, work: _Work) -> asyncio.Task[None]:
        spare, task = self._spare, self._task
        if spare.wake is None or spare.done() or asyncio.current_task(self._loop) is not None:
            return self._loop.create_task(work)
        wake, context = spare.wake
        spare.remove_done_callback(wake)
        spare.set_result(work)
        context.run(wake, spare)
        self._park()
        return task

    def _park(self) -> None:
        self._spare = _Spare(loop=self._loop)
        self._task = self._loop.create_task(_do(self._spare))


class _Spare(asyncio.Future[_Work]):
    wake: tuple[Callable[[Any], object], Context] | None = None

    def add_done_callback(
        self, fn: Callable[[Any], object], /, *, context: Context | None = None
    ) -> None:
        assert context is not None  # only a task ever waits for this
        self.wake = fn, context
        super().add_done_callback(fn, context=context)


async def _do(spare: _Spare) -> None:
    await (await spare)
