"""Following a call to its end: through rounds of questions, and through a task."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import Struct

from tercet.client.errors import ClientError
from tercet.client.jsonrpc import Json, Notify
from tercet.client.slips import shaped
from tercet.client.tasks import InputRequest, OnTask, TaskFollower, settled
from tercet.protocol.errors import METHOD_NOT_FOUND, MCPError, quoted
from tercet.protocol.wire import present

OnQuestion = Callable[[str, Json], Json | Awaitable[Json]]

MAX_IDLE_ROUNDS = 32  # in a row, with nothing for the user or their model to answer
_QUESTIONS = ("elicitation/create", "sampling/createMessage", "roots/list")


class Send(Protocol):
    async def __call__(
        self, method: str, params: Json, on_progress: Notify | None = None
    ) -> Json: ...


class InputRound(Struct, rename="camel"):
    input_requests: dict[str, InputRequest] = {}
    request_state: str | None = None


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
            kind = result.get("resultType") or "complete"
            if kind == "complete":
                return result
            if kind == "task" and method == "tools/call":
                follower = TaskFollower(self._send, self._answer_all, self._timeout, result)
                return await follower.result(on_task)
            if kind != "input_required":
                raise ClientError(f"The result of {method} has the wrong type {quoted(str(kind))}.")
            asked = shaped(result, InputRound, "request for input")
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
        answer = await settled(self._on_question(method, params))
        if not isinstance(answer, dict):
            raise TypeError(
                f"on_question returned {type(answer).__name__}. Return a result such as "
                '{"action": "accept", "content": {...}} or {"action": "decline"}.'
            )
        if answer.get("action") == "accept" and (defaults := _defaults(params)):
            return answer | {"content": defaults | (answer.get("content") or {})}
        return answer

    async def _answer_all(self, questions: dict[str, InputRequest]) -> Json:
        return {key: await self.answer(each.method, each.params) for key, each in questions.items()}


def _defaults(params: Json) -> Json:
    schema = shaped(params.get("requestedSchema", {}), Json, "form")
    fields = shaped(schema.get("properties", {}), dict[str, Json], "form")
    return {name: field["default"] for name, field in fields.items() if "default" in field}
