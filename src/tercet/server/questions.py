"""What a handler can ask of the client, and how each answer is read."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import lru_cache
from string import Formatter
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from tercet.protocol.content import Message, to_block
from tercet.protocol.errors import DefinitionError, MCPError, missing_capability, printable
from tercet.server.failures import sendable

if TYPE_CHECKING:
    from tercet.server.items import Item
    from tercet.signatures.forms import Form

T = TypeVar("T")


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
    """`key` fixes a question's identity. Without one, a question that changes is asked again."""

    method: ClassVar[str] = "elicitation/create"
    is_consent: ClassVar[bool] = False
    """Consent counts only if it was asked for. Other keyed answers may be sent up front."""

    def __init__(self, params: dict[str, Any], needs: Sequence[str], key: str | None) -> None:
        self.params = params
        self.key = key
        self._needs = needs

    def read(self, response: bytes) -> T:
        """Raises `ValueError` if the response is no answer to this question."""
        raise NotImplementedError

    def again(self, fault: ValueError) -> dict[str, Any]:
        """The parameters with which to ask once more, after a response that would not do."""
        return self.params

    def refusal(self, capabilities: Mapping[str, Any]) -> MCPError | None:
        """The error for a client that cannot be asked this."""
        family, *features = self._needs
        declared = capabilities.get(family)
        if family == "elicitation" and declared == {}:
            declared = {"form": {}}  # from before there were modes
        if isinstance(declared, dict) and all(feature in declared for feature in features):
            return None
        return missing_capability(
            {family: {feature: {} for feature in features}},
            f"This call has a question for the user or the client, and the client has not "
            f'declared the "{".".join(self._needs)}" capability that it takes to ask. '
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
        super().__init__(params, ("elicitation", "form"), key)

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
        super().__init__(params, ("elicitation", "form"), key)

    def read(self, response: bytes) -> Answer[Any]:
        from tercet.signatures.faults import ArgumentError

        reply = _reply(response)
        if reply.action != "accept":
            return Answer(reply.action)
        try:
            return Answer("accept", self._form.decode(reply.content or {}))
        except ArgumentError as error:
            raise ValueError(str(error)) from None

    def again(self, fault: ValueError) -> dict[str, Any]:
        note = sendable(f"The last answer could not be used. {fault}")
        return self.params | {"message": f"{self.params['message']}\n\n{note}"}


@lru_cache(maxsize=256)
def _form(schema: Any) -> Form:
    from tercet.signatures.forms import Form

    return Form(schema)


class ElicitUrl(Question[Answer[None]]):
    is_consent = True

    def __init__(self, message: str, url: str, *, key: str | None = None) -> None:
        params = {"mode": "url", "message": sendable(message), "url": str(url)}
        super().__init__(params, ("elicitation", "url"), key)

    def read(self, response: bytes) -> Answer[None]:
        return Answer(_reply(response).action)


class _Sampled(Struct):
    role: Literal["user", "assistant"]
    content: dict[str, Any] | list[dict[str, Any]]


class Sample(Question[dict[str, Any]]):
    """Other parameters take their Python spelling: `system_prompt=`, `stop_sequences=`."""

    method = "sampling/createMessage"

    def __init__(
        self,
        messages: str | Sequence[Any],
        *,
        max_tokens: int = 1024,
        key: str | None = None,
        **params: Any,
    ) -> None:
        turns = [_turn(turn) for turn in ([messages] if isinstance(messages, str) else messages)]
        named = {re.sub("_(.)", lambda m: m[1].upper(), k): v for k, v in params.items()}
        needs = ("sampling", "tools") if {"tools", "toolChoice"} & named.keys() else ("sampling",)
        super().__init__({"messages": turns, "maxTokens": max_tokens, **named}, needs, key)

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
    method = "roots/list"

    def __init__(self, *, key: str | None = None) -> None:
        super().__init__({}, ("roots",), key)

    def read(self, response: bytes) -> list[dict[str, Any]]:
        return msgspec.json.decode(response, type=_Roots).roots


class _OneLine(Formatter):
    """Keeps an argument, which the model chose, from forging the rest of the question."""

    def format_field(self, value: Any, format_spec: str) -> str:
        return printable(format(value.value if isinstance(value, Enum) else value, format_spec))


def confirmation(item: Item, arguments: Mapping[str, Any]) -> Confirm:
    """The question that `confirm=` asks."""
    parameters = item.handler.signature.parameters
    values = {name: p.default for name, p in parameters.items() if not p.required} | {**arguments}
    text = item.confirm
    if not isinstance(text, str):
        shown = [name for name in arguments if name.isidentifier() and name != "idempotency_key"]
        details = ", ".join(f"{name}={{{name}}}" for name in shown)
        name = item.key.replace("{", "{{").replace("}", "}}")
        text = f"Go ahead with {name}{f' ({details})' if details else ''}?"
    return Confirm(_OneLine().vformat(text, (), values))


def check_confirmation(item: Item) -> None:
    if not isinstance(item.confirm, str | bool):
        raise DefinitionError(f"{item.label}: confirm= is the question to ask, or True.")
    known = {*item.arguments.schema.get("properties", ()), *item.handler.signature.parameters}
    try:
        fields = [part[1] for part in Formatter().parse(str(item.confirm)) if part[1] is not None]
    except ValueError as error:
        raise DefinitionError(f"{item.label}: confirm= is not valid. {error}.") from None
    for field in fields:
        if re.split(r"[.\[]", field)[0] not in known:
            raise DefinitionError(
                f"{item.label}: confirm= names {{{field}}}, which is not a parameter. "
                f"Use one of: {', '.join(sorted(known)) or 'none, since it has none'}."
            )
