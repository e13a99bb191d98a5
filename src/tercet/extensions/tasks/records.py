"""A task's stored record, from which any worker answers for it."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct

from tercet.protocol import wire
from tercet.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, MCPError, quoted
from tercet.server.core.errors import InsufficientScope
from tercet.server.core.request import Request
from tercet.server.core.result import Result

LIFETIME = 24 * 3600
POLL_SECONDS = 0.5

LIVE = ("working", "input_required")
WORKER_STOPPED = {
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

    def __init__(self, request: Request, id: str) -> None:
        self.id = id
        self.topic = f"task {id}"
        self._request = request
        self._state = request.runtime.state
        self._address = (request.caller.owner, f"task/{id}")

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

    def describe(self, record: TaskRecord, **members: Any) -> Result:
        described = wire.present(
            **members,
            taskId=self.id,
            status=record.status,
            createdAt=record.created,
            lastUpdatedAt=record.updated,
            ttlMs=LIFETIME * 1000,
            pollIntervalMs=round(POLL_SECONDS * 1000),
            statusMessage=record.message,
        )
        return Result.of(described)

    async def current(self) -> TaskRecord:
        """The record, with the death of its worker taken into account."""
        record = await self.read()
        if record.status in LIVE and not await self._state.is_alive(record.worker):
            return await self.change(lambda record: record.fail(WORKER_STOPPED), is_final=True)
        return record

    async def _fetch(self) -> tuple[bytes, TaskRecord]:
        stored = await self._state.get(*self._address)
        if stored is None:
            raise MCPError(INVALID_PARAMS, f"Task {quoted(self.id)} is unknown or has expired.")
        record = msgspec.json.decode(stored, type=TaskRecord)
        if not self._request.caller.holds(scopes := frozenset(record.scopes)):
            raise InsufficientScope("This task", scopes)
        return stored, record
