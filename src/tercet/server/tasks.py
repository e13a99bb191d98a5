"""The tasks extension: a task's stored record, from which any worker answers for it."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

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
from tercet.server.items import InsufficientScope
from tercet.server.rounds import read_responses

LIFETIME = 24 * 3600
POLL_SECONDS = 0.5

LIVE = ("working", "input_required")
STOPPED = {
    "code": INTERNAL_ERROR,
    "message": "The server process that ran this task stopped, so its outcome is unknown. "
    "It was not run again.",
}


class TaskRecord(Struct, omit_defaults=True):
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


class Task:
    """One caller's task in the store."""

    def __init__(self, ctx: Context, id: str) -> None:
        self.id = id
        self.topic = f"task {id}"
        self._ctx = ctx
        self._state = ctx._runtime.state
        self._address = (ctx.caller.owner, f"task/{id}")

    async def create(self, scopes: frozenset[str]) -> TaskRecord:
        now = _now()
        record = TaskRecord(await self._state.worker(), sorted(scopes), now, now)
        await self._state.put(*self._address, wire.encode(record), LIFETIME)
        return record

    async def read(self) -> TaskRecord:
        return (await self._fetch())[1]

    async def change(
        self, edit: Callable[[TaskRecord], None], *, is_final: bool = False
    ) -> TaskRecord:
        """Apply `edit`, unless the task has ended. A final change is not subject to the quota."""
        while True:
            stored, record = await self._fetch()
            if record.status not in LIVE:
                return record
            edit(record)
            record.updated = _now()
            ttl = max(1, LIFETIME - (record.updated - record.created).total_seconds())
            changed = wire.encode(record)
            if await self._state.swap(*self._address, stored, changed, ttl, is_free=is_final):
                return record

    def describe(self, record: TaskRecord, **members: Any) -> bytes:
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

    async def current(self) -> TaskRecord:
        """The record, with the death of its worker taken into account."""
        record = await self.read()
        if record.status in LIVE and not await self._state.is_alive(record.worker):
            return await self.change(lambda record: record.fail(STOPPED), is_final=True)
        return record

    async def _fetch(self) -> tuple[bytes, TaskRecord]:
        stored = await self._state.get(*self._address)
        if stored is None:
            raise MCPError(INVALID_PARAMS, f"Task {quoted(self.id)} is unknown or has expired.")
        record = msgspec.json.decode(stored, type=TaskRecord)
        if not self._ctx.caller.holds(scopes := frozenset(record.scopes)):
            raise InsufficientScope("This task", scopes)
        return stored, record


def has_tasks(ctx: Context) -> bool:
    extensions = ctx.client_capabilities.get("extensions")
    return isinstance(extensions, dict) and TASKS_EXTENSION in extensions


def require_tasks(ctx: Context) -> None:
    if not has_tasks(ctx):
        message = f'This needs a client that declares the "{TASKS_EXTENSION}" extension.'
        raise missing_capability({"extensions": {TASKS_EXTENSION: {}}}, message)


class _Named(Struct, rename="camel"):
    task_id: str


def _named(ctx: Context) -> Task:
    require_tasks(ctx)
    return Task(ctx, wire.read_params(ctx._source, _Named).task_id)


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

    def answer(record: TaskRecord) -> None:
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

    def cancel(record: TaskRecord) -> None:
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
    if record.status in LIVE:
        return time.time(), record.status
    is_error = record.result and msgspec.json.decode(record.result).get("isError")
    return record.updated.timestamp(), "failed" if is_error else record.status


def _created(ctx: Context, created: bytes) -> Task:
    return Task(ctx, msgspec.json.decode(created, type=_Named).task_id)
