"""What a handler can ask of the client, and how each answer is read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from tercet.protocol.content import Message, to_block
from tercet.protocol.errors import missing_capability
from tercet.protocol.wire import camel_case
from tercet.server.core.result import sendable
from tercet.signatures.faults import ArgumentError

if TYPE_CHECKING:
    from tercet.signatures.forms import Form

T = TypeVar("T")

_ELICIT = "elicitation/create"


class Answer(Struct, Generic[T], frozen=True):
    """What the user did with a form or a link. It is true only if they accepted."""

    action: Literal["accept", "decline", "cancel"]
    data: T | None = None

    def __bool__(self) -> bool:
        return self.action == "accept"


class _Reply(Struct):
    action: Literal["accept", "decline", "cancel"]
    content: dict[str, Any] | None = None


class Question(Generic[T]):
    """`key` is its name on the wire. A client may send a keyed form's answer up front."""

    is_consent = False
    """Consent counts only if it was asked for."""

    def __init__(self, method: str, params: dict[str, Any], key: str | None) -> None:
        self.method = method
        self.params = params
        self.key = key

    def read(self, response: bytes) -> T:
        """Raises `ValueError` if the response is no answer to this question."""
        answer: T = msgspec.json.decode(response)
        return answer

    def to_wire(self, fault: ValueError | None = None) -> dict[str, Any]:
        """The question as it is sent. After an answer that would not do, a form says why."""
        params = self.params
        if fault is not None and "requestedSchema" in params:
            note = sendable(f"The last answer could not be used. {fault}")
            params = params | {"message": f"{params['message']}\n\n{note}"}
        return {"method": self.method, "params": params}


def check_capabilities(asked: Mapping[str, Any], capabilities: Mapping[str, Any]) -> None:
    """Raise the error for a client that cannot be sent these `inputRequests`."""
    for question in asked.values():
        family, params = question["method"].partition("/")[0], question["params"]
        features = ["tools"] if params.keys() & {"tools", "toolChoice"} else []
        declared = capabilities.get(family)
        if family == "elicitation":
            features = [params.get("mode", "form")]
            declared = {"form": {}} if declared == {} else declared  # from before there were modes
        if not isinstance(declared, dict) or not all(each in declared for each in features):
            raise missing_capability(
                {family: {feature: {} for feature in features}},
                f"This call has a question for the user or the client, and the client has not "
                f'declared the "{".".join([family, *features])}" capability that it takes to ask. '
                "The call went no further. Use a client that has it.",
            )


def _reply(response: bytes) -> _Reply:
    return msgspec.json.decode(response, type=_Reply)


class Confirm(Question[bool]):
    is_consent = True

    def __init__(self, message: str, *, key: str | None = None) -> None:
        box = {"type": "boolean", "title": "Confirm", "description": "Go ahead?"}
        schema = {"type": "object", "properties": {"confirm": box}, "required": ["confirm"]}
        params = {"mode": "form", "message": sendable(message), "requestedSchema": schema}
        super().__init__(_ELICIT, params, key)

    def read(self, response: bytes) -> bool:
        reply = _reply(response)
        return reply.action == "accept" and (reply.content or {}).get("confirm") is True


class Elicit(Question[Answer[Any]]):
    def __init__(self, message: str, schema: Any, *, key: str | None = None) -> None:
        self._form = _form(schema) if isinstance(schema, type) else _form.__wrapped__(schema)
        params = {
            "mode": "form",
            "message": sendable(message),
            "requestedSchema": self._form.schema,
        }
        super().__init__(_ELICIT, params, key)

    def read(self, response: bytes) -> Answer[Any]:
        reply = _reply(response)
        if reply.action != "accept":
            return Answer(reply.action)
        try:
            return Answer("accept", self._form.decode(reply.content or {}))
        except ArgumentError as error:
            raise ValueError(str(error)) from None


@lru_cache(maxsize=256)
def _form(schema: Any) -> Form:
    from tercet.signatures.forms import Form

    return Form(schema)


class ElicitUrl(Question[Answer[None]]):
    is_consent = True

    def __init__(self, message: str, url: str, *, key: str | None = None) -> None:
        params = {"mode": "url", "message": sendable(message), "url": str(url)}
        super().__init__(_ELICIT, params, key)

    def read(self, response: bytes) -> Answer[None]:
        return Answer(_reply(response).action)


class _Sampled(Struct):
    role: Literal["user", "assistant"]
    content: dict[str, Any] | list[dict[str, Any]]


class Sample(Question[dict[str, Any]]):
    """Other parameters take their Python spelling: `system_prompt=`, `stop_sequences=`."""

    def __init__(
        self,
        messages: str | Sequence[Any],
        *,
        max_tokens: int = 1024,
        key: str | None = None,
        **params: Any,
    ) -> None:
        turns = [_turn(turn) for turn in ([messages] if isinstance(messages, str) else messages)]
        named = {camel_case(k): v for k, v in params.items()}
        params = {"messages": turns, "maxTokens": max_tokens, **named}
        super().__init__("sampling/createMessage", params, key)

    def read(self, response: bytes) -> dict[str, Any]:
        msgspec.json.decode(response, type=_Sampled)
        return msgspec.json.decode(response, type=dict[str, Any])


def _turn(turn: Any) -> Any:
    if isinstance(turn, Mapping):
        return turn
    role, content = (turn.role, turn.content) if isinstance(turn, Message) else ("user", turn)
    return {"role": role, "content": to_block(content)}  # type: ignore[arg-type]


class _Roots(Struct):
    roots: list[dict[str, Any]]


class ListRoots(Question[list[dict[str, Any]]]):
    def __init__(self, *, key: str | None = None) -> None:
        super().__init__("roots/list", {}, key)

    def read(self, response: bytes) -> list[dict[str, Any]]:
        return msgspec.json.decode(response, type=_Roots).roots
