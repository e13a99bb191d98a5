"""A call that runs in a task of its own, which its request may leave behind."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tercet.server.core.awaitables import BLOCKING_A_THREAD
from tercet.server.core.limits import Slots


class Work:
    def __init__(self, task: asyncio.Task[Any], calls: Slots, account: str | None) -> None:
        self.task = task
        self.cancelled = False
        self.asking: set[asyncio.Task[Any]] = set()
        """The tasks that wait for an answer: `task` itself, or those that the handler started."""
        self.waited = 0.0
        """The seconds that it has spent waiting for answers."""
        self._calls = calls
        self._account = account
        self._is_left = self._is_counted = self._is_set_aside = False

    def leave(self) -> None:
        """Let it run on, still counted among the calls in flight."""
        if not self._is_left and not self.task.done():
            self._is_left = True
            self._recount()
            self.task.add_done_callback(self._recount)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Do not count it for a while."""
        self._is_set_aside = True
        self._recount()
        try:
            yield
        finally:
            self._is_set_aside = False
            self._recount()

    def cancel(self) -> None:
        """Cancel each task once, since a second cancel would cut its clean-up short."""
        if self.task.done():
            return self.drop_questions()
        self.cancelled = True
        for task in {self.task, *(each for each in self.asking if each in BLOCKING_A_THREAD)}:
            task.cancel()
        return self.task.add_done_callback(self.drop_questions)

    def drop_questions(self, _: object = None) -> None:
        """Cancel the questions that have outlived the handler."""
        while self.asking:
            self.asking.pop().cancel()

    def _recount(self, _: object = None) -> None:
        is_due = self._is_left and not self._is_set_aside and not self.task.done()
        if is_due != self._is_counted:
            self._is_counted = is_due
            (self._calls.keep if is_due else self._calls.give_back)(self._account)
