"""One call across its input rounds: the answers so far, and the sealed state that carries them."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from tercet.protocol import wire
from tercet.protocol.errors import MCPError
from tercet.server.context import Context
from tercet.server.failures import RoundEnded

if TYPE_CHECKING:
    from tercet.server.questions import Question

T = TypeVar("T")

LIFETIME = 3600.0
"""How long a call may go on asking, from its first round."""

_canonical = msgspec.json.Encoder(order="sorted").encode
_Responses = dict[str, Raw] | None


class _Sealed(Struct):
    id: str
    deadline: float
    asked: list[str]
    answers: dict[str, Raw]
    is_counted: bool
    has_left_key: bool


class Rounds:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self.id = os.urandom(16).hex()
        self.record_ttl = LIFETIME + 60
        """What is stored under the id must outlive every state that carries the id."""
        self.is_counted = False
        """Whether the tool's rate limit has been charged, which happens once for all rounds."""
        self.has_left_key = False
        """Whether a keyed body stopped to ask, after which the id is what guards it."""
        self.sealed_by = ""
        """The key that opened the state, which the claim must find to be still in the store."""
        self.steps: dict[str, bytes] = {}
        self.begun: set[tuple[Context, str]] = set()
        """The steps that this run of the handler has reached."""
        self.refusal: MCPError | None = None
        """Why the client could not be asked, if it could not."""
        self.unanswered: dict[str, dict[str, Any]] = {}
        self._deadline = time.time() + LIFETIME
        self._asked: list[str] = []
        self._answers: dict[str, Raw] = {}
        self._seen: dict[str, int] = {}
        self._offered = read_responses(ctx._params.input_responses)

    @cached_property
    def fingerprint(self) -> bytes:
        """Stands for the method, its target and the arguments, however they were spelt."""
        ctx, item = self._ctx, self._ctx._item
        assert item is not None
        return hashlib.sha256(_canonical([ctx.method, ctx.name, item.meaning(ctx)])).digest()

    async def resume(self, token: str, *, on_trust: bool) -> None:
        state = self._ctx._runtime.state
        if on_trust:
            payload, self.sealed_by = await state.unseal_on_trust(token, bound_to=self._binding)
        else:
            payload = await state.unseal(token, bound_to=self._binding)
        sealed = msgspec.json.decode(payload, type=_Sealed)
        self.id, self._deadline = sealed.id, sealed.deadline
        self.is_counted, self.has_left_key = sealed.is_counted, sealed.has_left_key
        self._asked, self._answers = sealed.asked, sealed.answers

    async def end(self) -> bytes:
        """The result that puts the unanswered questions to the client."""
        runtime = self._ctx._runtime
        sealed = _Sealed(
            self.id,
            self._deadline,
            list(self.unanswered),
            self._answers,
            self.is_counted,
            self.has_left_key,
        )
        ttl = self._deadline - time.time()
        token = await runtime.state.seal(wire.encode(sealed), bound_to=self._binding, ttl=ttl)
        self._ctx.outcome = "input_required"
        return runtime.result(
            resultType="input_required", inputRequests=self.unanswered, requestState=token
        )

    def again(self, responses: dict[str, Raw]) -> None:
        """Begin the next round in place, as a task does."""
        self._asked, self._offered = list(self.unanswered), responses
        self.unanswered, self._seen, self.begun = {}, {}, set()

    async def answer(self, question: Question[T]) -> T:
        answer: T = (await self.answer_all([question]))[0]
        return answer

    async def answer_all(self, questions: Sequence[Question[Any]]) -> list[Any]:
        answers, missing = [], {}
        for question in questions:
            key = self._key(question)
            response = self._answers.get(key)
            if response is None and (key in self._asked or self._may_come_first(question)):
                response = self._offered.get(key)
            try:
                if response is None:
                    raise ValueError("not answered")
                answers.append(question.read(bytes(response)))
                self._answers[key] = response
            except ValueError as error:
                self._answers.pop(key, None)
                if refusal := question.refusal(self._ctx.client_capabilities):
                    self.refusal = refusal
                    raise refusal from None
                params = question.params if response is None else question.again(error)
                missing[key] = {"method": question.method, "params": params}
        if missing:
            self.unanswered |= missing
            raise RoundEnded
        return answers

    @staticmethod
    def _may_come_first(question: Question[Any]) -> bool:
        return question.key is not None and not question.is_consent

    def _key(self, question: Question[Any]) -> str:
        """Derived from the question itself, so an answer cannot be moved to another one."""
        key = question.key
        if key is None:
            key = hashlib.sha256(_canonical([question.method, question.params])).hexdigest()[:24]
        count = self._seen[key] = self._seen.get(key, 0) + 1
        return key if count == 1 else f"{key}-{count}"

    @property
    def _binding(self) -> bytes:
        return self.fingerprint + self._ctx.caller.owner.encode()


def read_responses(sent: Raw) -> dict[str, Raw]:
    responses: dict[str, Raw] | None = None
    if sent:
        responses = wire.read(sent, _Responses, "inputResponses")
    # A copy, since a view would keep the whole request alive.
    return {key: response.copy() for key, response in (responses or {}).items()}
