"""Runs a tool call as a task, in the worker that accepted it."""

import asyncio
import contextlib
import os
from typing import Any, cast

from msgspec import Raw

from tercet.protocol.errors import (
    MCPError,
)
from tercet.server.context import Context
from tercet.server.failures import RoundEnded, as_sendable, explain
from tercet.server.runtime import Work
from tercet.server.tasks import LIVE, STOPPED, Task, TaskRecord
from tercet.server.tools import Tool
from tercet.state.errors import StoreError

_CHECK_SECONDS = 1.0


class Job:
    """A tool call that is an ordinary one until it is accepted as a task."""

    _work: Work

    def __init__(self, tool: Tool, ctx: Context) -> None:
        self._tool = tool
        self._ctx = ctx
        self._runtime = ctx._runtime
        self._task = Task(ctx, os.urandom(16).hex())
        self._accepted: asyncio.Future[bytes] = self._runtime.loop.create_future()
        self._accepting = asyncio.Lock()
        self._news = asyncio.Event()
        self._answered: asyncio.Future[dict[str, Raw]] | None = None
        self._message: str | None = None
        self._rounds = 0

    @property
    def is_accepted(self) -> bool:
        return self._accepted.done()

    async def run(self, arguments: dict[str, Any]) -> bytes:
        """The result that creates the task, or the call's own if it never became one."""
        self._ctx._job = self
        self._work = work = self._runtime.start_work(self._ctx, self._execute(arguments))
        try:
            await asyncio.wait([work.task, self._accepted], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.leave() if self.is_accepted else work.cancel()
        if not self.is_accepted:
            result: bytes = work.task.result()
            return result
        self._ctx.outcome = "task"
        return self._accepted.result()

    async def accept(self) -> None:
        async with self._accepting:
            if not self.is_accepted:
                await self._runtime.hub.join()
                record = await self._task.create(self._ctx._scopes_used)
                self._accepted.set_result(self._task.describe(record, resultType="task"))
                self._runtime.spawn(self._supervise())

    def describe(self, progress: float, total: float | None, message: str | None) -> None:
        """Tasks have no progress notifications, so progress becomes the status message."""
        count = f"{progress:g} of {total:g}" if total else f"{progress:g}"
        self._message = f"{message} ({count})" if message else count

    async def _execute(self, arguments: dict[str, Any]) -> bytes:
        if not self._tool.starts_own_task:
            await self.accept()
        while True:
            try:
                return await self._tool.execute(self._ctx, arguments)
            except RoundEnded:
                if not self.is_accepted:
                    raise
            await self._ask()
            arguments = self._tool.decode(self._ctx, None)

    async def _ask(self) -> None:
        rounds = self._ctx._rounds
        self._rounds += 1
        suffix = f".{self._rounds}"  # a task may never use a key twice

        def wait_for_input(record: TaskRecord) -> None:
            record.status, record.answers = "input_required", {}
            record.scopes = sorted(self._ctx._scopes_used)
            record.questions = {key + suffix: asked for key, asked in rounds.unanswered.items()}

        await self._task.change(wait_for_input)
        self._answered = self._runtime.loop.create_future()
        self._news.set()
        answers = await self._answered
        rounds.again({key.removesuffix(suffix): answer for key, answer in answers.items()})

    async def _supervise(self) -> None:
        """Keep the record and the running handler in step, until one of them ends."""
        runtime, body = self._runtime, self._work.task
        body.add_done_callback(lambda _: self._news.set())
        runtime.on_stop.add(self._news.set)
        try:
            with runtime.hub.listening(self._task.topic, lambda _: self._news.set()):
                while not body.done():
                    # Events make this prompt, and looking anyway makes it safe to miss one.
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_CHECK_SECONDS):
                            await self._news.wait()
                    self._news.clear()
                    with contextlib.suppress(StoreError):
                        await self._keep_in_step()
            result, error = self._outcome()
            while not await self._conclude(result, error):
                await asyncio.sleep(_CHECK_SECONDS)
        finally:
            runtime.on_stop.discard(self._news.set)

    async def _keep_in_step(self) -> None:
        waiting = self._answered if self._answered and not self._answered.done() else None
        try:
            record = await self._task.read()
        except MCPError:  # it has expired
            self._stop()
            return
        if record.status not in LIVE or (waiting and self._runtime.is_stopping):
            self._stop()
        elif waiting and not waiting.done() and record.status == "working":
            waiting.set_result(record.answers)
        elif record.status == "working" and self._message not in (None, record.message):
            with contextlib.suppress(MCPError):  # such as the quota: progress can be done without
                await self._task.change(lambda record: setattr(record, "message", self._message))

    def _stop(self) -> None:
        if not self._work.cancelled:
            self._work.cancel()

    def _outcome(self) -> tuple[bytes | None, dict[str, Any]]:
        """The task's result, or else its error."""
        ctx, body = self._ctx, self._work.task
        try:
            return None if body.cancelled() else body.result(), STOPPED
        except Exception as error:
            failure = cast(Exception, explain(error, ctx, self._tool.label, ()))
        if isinstance(failure, MCPError):
            return None, as_sendable(failure, ctx).to_wire()
        return self._tool.refuse(ctx, failure), STOPPED

    async def _conclude(self, result: bytes | None, error: dict[str, Any]) -> bool:
        def conclude(record: TaskRecord) -> None:
            record.questions, record.answers = {}, {}
            record.scopes = sorted(self._ctx._scopes_used)
            if result is None:
                record.fail(error)
            else:
                record.status, record.result, record.message = "completed", Raw(result), None

        try:
            await self._task.change(conclude, is_final=True)
        except StoreError:
            return False
        except MCPError:
            pass  # it has expired
        return True
