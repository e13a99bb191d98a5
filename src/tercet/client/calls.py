"""Following a call to its end: through rounds of questions, and through a task."""

import asyncio
import contextlib
import inspect
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from tercet.client.errors import ClientError
from tercet.client.jsonrpc import Fault, Json, Notify, shaped
from tercet.protocol.errors import METHOD_NOT_FOUND, MCPError, quoted
from tercet.protocol.wire import present

OnQuestion = Callable[[str, Json], Json | Awaitable[Json]]
OnTask = Callable[[Json], object]
Send = Callable[[str, Json, Notify | None], Awaitable[Json]]

MAX_IDLE_ROUNDS = 32  # in a row, with nothing for the user or their model to answer
_QUESTIONS = ("elicitation/create", "sampling/createMessage", "roots/list")
_MAX_MISSED_POLLS = 3
_UNDATED_TASK_SECONDS = 3600.0


class _InputRequest(Struct):
    method: str
    params: Json = {}


class _Round(Struct, rename="camel"):
    input_requests: dict[str, _InputRequest] = {}
    request_state: str | None = None


class _Task(Struct, rename="camel"):
    task_id: str
    status: str
    status_message: str | None = None
    last_updated_at: str | None = None
    ttl_ms: float | None = None
    poll_interval_ms: float | None = None
    input_requests: dict[str, _InputRequest] = {}
    result: Json | None = None
    error: Fault | None = None


class Calls:
    def __init__(self, send: Send, on_question: OnQuestion | None, timeout: float | None) -> None:
        self._send = send
        self._on_question = on_question
        self._timeout = timeout

    async def run(
        self,
        method: str,
        params: Json,
        on_progress: Notify | None = None,
        on_task: OnTask | None = None,
    ) -> Json:
        retry, idle = params, 0
        while idle < MAX_IDLE_ROUNDS:
            result = await self._send(method, retry, on_progress)
            kind = result.get("resultType", "complete")
            if kind == "complete":
                return result
            if kind == "task" and method == "tools/call":
                return await self._follow(result, on_task)
            if kind != "input_required":
                raise ClientError(f"The result of {method} has the wrong type {quoted(str(kind))}.")
            asked = shaped(result, _Round, "request for input")
            answers = await self._answer_all(asked.input_requests)
            is_idle = all(each.method == "roots/list" for each in asked.input_requests.values())
            idle = idle + 1 if is_idle else 0
            if not answers:
                await asyncio.sleep(0.1)  # the server only wants to be called again
            retry = params | present(
                inputResponses=answers or None, requestState=asked.request_state
            )
        raise ClientError(f"{method} had no result and no question after {idle} rounds in a row.")

    async def answer(self, method: str, params: Json) -> Json:
        if not self._on_question or method not in _QUESTIONS:
            problem = f"The server asked for {quoted(method)}, which this client does not answer."
            raise MCPError(METHOD_NOT_FOUND, problem)
        answer = await _settled(self._on_question(method, params))
        if not isinstance(answer, dict):
            raise TypeError(
                f"on_question returned {type(answer).__name__}. Return a result such as "
                '{"action": "accept", "content": {...}} or {"action": "decline"}.'
            )
        if answer.get("action") == "accept" and (defaults := _defaults(params)):
            return answer | {"content": defaults | (answer.get("content") or {})}
        return answer

    async def _answer_all(self, questions: dict[str, _InputRequest]) -> Json:
        return {key: await self.answer(each.method, each.params) for key, each in questions.items()}

    async def _follow(self, created: Json, on_task: OnTask | None) -> Json:
        name = {"taskId": shaped(created, _Task, "task").task_id}
        try:
            task = await self._poll(created, name, on_task)
        except BaseException:
            with contextlib.suppress(ClientError, MCPError, TimeoutError):
                async with asyncio.timeout(5):
                    await self._send("tasks/cancel", name, None)
            raise
        if task.result is not None:
            return task.result
        if task.error:
            raise task.error.exception()
        reason = f": {quoted(task.status_message)}" if task.status_message else ""
        raise ClientError(f"The task ended as {quoted(task.status)}, with no result{reason}.")

    async def _poll(self, state: Json, name: Json, on_task: OnTask | None) -> _Task:
        answered: set[str] = set()
        previous, changed_at, missed, soon = None, 0.0, 0, math.inf
        while True:
            task = shaped(state, _Task, "task")
            if task != previous:
                previous, changed_at = task, time.monotonic()
                if on_task:
                    await _settled(on_task(state))
            if task.status not in ("working", "input_required"):
                if state.get("resultType") != "task":  # only `tasks/get` carries the outcome
                    return task
            elif new := {k: each for k, each in task.input_requests.items() if k not in answered}:
                answers = await self._answer_all(new)
                await self._send("tasks/update", name | {"inputResponses": answers}, None)
                answered |= new.keys()
                changed_at, soon = time.monotonic(), 0.005  # the next question often follows
            patience = self._timeout or (task.ttl_ms or 0) / 1000 or _UNDATED_TASK_SECONDS
            if time.monotonic() - changed_at > patience:
                raise ClientError(f"The task did not change for {patience:g} s, and was cancelled.")
            interval = min((task.poll_interval_ms or 1000) / 1000, soon := soon * 2)
            await asyncio.sleep(min(max(interval, 0.01), patience, 60))
            try:
                state, missed = await self._send("tasks/get", name, None), 0
            except ClientError:  # a long job should outlast a short break in the network
                if (missed := missed + 1) > _MAX_MISSED_POLLS:
                    raise


def _defaults(params: Json) -> Json:
    schema = shaped(params.get("requestedSchema", {}), Json, "form")
    fields = shaped(schema.get("properties", {}), dict[str, Json], "form")
    return {name: field["default"] for name, field in fields.items() if "default" in field}


async def _settled(outcome: Any) -> Any:
    return await outcome if inspect.isawaitable(outcome) else outcome
