"""The tasks extension. A task runs in the worker that accepted it; any worker answers for it."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, cast

import msgspec
from msgspec import Raw, Struct

from tercet.protocol import wire
from tercet.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MCPError,
    ToolError,
    missing_capability,
    quoted,
)
from tercet.protocol.revisions import TASKS_EXTENSION
from tercet.server.context import Context
from tercet.server.dispatch import as_sendable
from tercet.server.failures import RoundEnded, explain
from tercet.server.items import InsufficientScope
from tercet.server.rounds import read_responses
from tercet.server.runtime import Work
from tercet.server.tools import Tool
from tercet.state.errors import StoreError

LIFETIME = 24 * 3600
POLL_SECONDS = 0.5
_CHECK_SECONDS = 1.0

_LIVE = ("working", "input_required")
_STOPPED = {
    "code": INTERNAL_ERROR,
    "message": "The server process that ran this task stopped, so its outcome is unknown. "
    "It was not run again.",
}


class _Record(Struct, omit_defaults=True):
    """A stored format."""

    worker: str
    scopes: list[str]
    created: datetime
    updated: datetime
    status: str = "working"
    message: str | None = None
    questions: dict[str, Any] = {}
    answers: dict[str, Raw] = {}
    result: Raw = wire.ABSENT
    error: dict[str, Any] | None = None

    def fail(self, error: dict[str, Any]) -> None:
        self.status, self.error, self.message = "failed", error, error["message"]


def _now() -> datetime:
    return datetime.fromtimestamp(time.time(), UTC)


class _Task:
    """One caller's task in the store."""

    def __init__(self, ctx: Context, id: str) -> None:
        self.id = id
        self.topic = f"task {id}"
        self._ctx = ctx
        self._state = ctx._runtime.state
        self._address = (ctx.caller.owner, f"task/{id}")

    async def create(self, scopes: frozenset[str]) -> _Record:
        now = _now()
        record = _Record(await self._state.worker(), sorted(scopes), now, now)
        await self._state.put(*self._address, wire.encode(record), LIFETIME)
        return record

    async def read(self) -> _Record:
        return (await self._fetch())[1]

    async def change(self, edit: Callable[[_Record], None], *, is_final: bool = False) -> _Record:
        """Apply `edit`, unless the task has ended. A final change is not subject to the quota."""
        while True:
            stored, record = await self._fetch()
            if record.status not in _LIVE:
                return record
            edit(record)
            record.updated = _now()
            ttl = max(1, LIFETIME - (record.updated - record.created).total_seconds())
            changed = wire.encode(record)
            if await self._state.swap(*self._address, stored, changed, ttl, is_free=is_final):
                return record

    def describe(self, record: _Record, **members: Any) -> bytes:
        return self._ctx._runtime.result(
            **members,
            taskId=self.id,
            status=record.status,
            createdAt=record.created,
            lastUpdatedAt=record.updated,
            ttlMs=LIFETIME * 1000,
            pollIntervalMs=round(POLL_SECONDS * 1000),
            **wire.present(statusMessage=record.message),
        )

    async def current(self) -> _Record:
        """The record, with the death of its worker taken into account."""
        record = await self.read()
        if record.status in _LIVE and not await self._state.is_alive(record.worker):
            return await self.change(lambda record: record.fail(_STOPPED), is_final=True)
        return record

    async def _fetch(self) -> tuple[bytes, _Record]:
        stored = await self._state.get(*self._address)
        if stored is None:
            raise MCPError(INVALID_PARAMS, f"Task {quoted(self.id)} is unknown or has expired.")
        record = msgspec.json.decode(stored, type=_Record)
        if not self._ctx.caller.holds(scopes := frozenset(record.scopes)):
            raise InsufficientScope("This task", scopes)
        return stored, record


# What clients ask of a task


def has_tasks(ctx: Context) -> bool:
    extensions = ctx.client_capabilities.get("extensions")
    return isinstance(extensions, dict) and TASKS_EXTENSION in extensions


def require_tasks(ctx: Context) -> None:
    if not has_tasks(ctx):
        message = f'This needs a client that declares the "{TASKS_EXTENSION}" extension.'
        raise missing_capability({"extensions": {TASKS_EXTENSION: {}}}, message)


class _Named(Struct, rename="camel"):
    task_id: str


def _named(ctx: Context) -> _Task:
    require_tasks(ctx)
    return _Task(ctx, wire.read_params(ctx._source, _Named).task_id)


async def get_task(ctx: Context) -> bytes:
    task = _named(ctx)
    record = await task.current()
    questions = record.questions if record.status == "input_required" else None
    details = wire.present(
        inputRequests=questions, result=record.result or None, error=record.error
    )
    return task.describe(record, **details)


async def update_task(ctx: Context) -> bytes:
    task = _named(ctx)
    responses = read_responses(ctx._params.input_responses)

    def answer(record: _Record) -> None:
        for key in responses.keys() & record.questions.keys():
            record.answers[key] = responses[key]
            del record.questions[key]
        if not record.questions:
            record.status = "working"

    await task.change(answer)
    await ctx._runtime.hub.announce(task.topic)
    return ctx._runtime.result()


async def cancel_task(ctx: Context) -> bytes:
    task = _named(ctx)

    def cancel(record: _Record) -> None:
        record.status, record.message = "cancelled", "The client cancelled this task."

    await task.change(cancel, is_final=True)
    await ctx._runtime.hub.announce(task.topic)
    return ctx._runtime.result()


async def replay_task(ctx: Context, created: bytes) -> bytes:
    """Answer a retry of a call that became a task. A client with no tasks gets its result."""
    task = _created(ctx, created)
    if has_tasks(ctx):
        ctx.outcome = "task"
        return task.describe(await task.current(), resultType="task")
    while (record := await task.current()).status == "working":
        await asyncio.sleep(POLL_SECONDS)
    if record.status == "completed":
        return bytes(record.result)
    raise ToolError(f"This call became a task, which is {record.status}. It was not run again.")


async def ending(ctx: Context, created: bytes) -> tuple[float, str]:
    """When and how the task that a call became ended. One that has not is ending now."""
    record = await _created(ctx, created).current()
    if record.status in _LIVE:
        return time.time(), record.status
    is_error = record.result and msgspec.json.decode(record.result).get("isError")
    return record.updated.timestamp(), "failed" if is_error else record.status


def _created(ctx: Context, created: bytes) -> _Task:
    return _Task(ctx, msgspec.json.decode(created, type=_Named).task_id)


# Running one


class Job:
    """A tool call that is an ordinary one until it is accepted as a task."""

    _work: Work

    def __init__(self, tool: Tool, ctx: Context) -> None:
        self._tool = tool
        self._ctx = ctx
        self._runtime = ctx._runtime
        self._task = _Task(ctx, os.urandom(16).hex())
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

        def wait_for_input(record: _Record) -> None:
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
        if record.status not in _LIVE or (waiting and self._runtime.is_stopping):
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
            return None if body.cancelled() else body.result(), _STOPPED
        except Exception as error:
            failure = cast(Exception, explain(error, ctx, self._tool.label, ()))
        if isinstance(failure, MCPError):
            return None, as_sendable(failure, ctx).to_wire()
        return self._tool.refuse(ctx, failure), _STOPPED

    async def _conclude(self, result: bytes | None, error: dict[str, Any]) -> bool:
        def conclude(record: _Record) -> None:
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
