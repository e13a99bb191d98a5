"""Prompts: messages that the user starts by name."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tercet.protocol import wire
from tercet.protocol.content import CONTENT_TYPES, Message, ResourceRef, to_block
from tercet.server.calls.running import Call, resume
from tercet.server.core.entry import Home
from tercet.server.core.request import Request
from tercet.server.core.result import Result, sendable
from tercet.server.functions.context import read_parts
from tercet.server.functions.entry import EntryOptions, FunctionEntry
from tercet.server.functions.results import wrong_type
from tercet.signatures.arguments import Arguments


class Prompt(FunctionEntry):
    option_names = EntryOptions.__optional_keys__ | {"name", "title", "description"}

    def __init__(self, fn: Callable[..., Any], options: Mapping[str, Any], home: Home) -> None:
        super().__init__("prompt", fn, options, home)
        self.arguments = Arguments(self.handler.signature, ignore=home.ignore_arguments)
        schema = self.arguments.schema
        required = schema.get("required", ())
        arguments = [
            wire.present(name=name, description=entry.get("description"), required=name in required)
            for name, entry in schema.get("properties", {}).items()
        ]
        self.describe(name=self.key, arguments=arguments)

    def decode(self, request: Request) -> dict[str, Any]:
        # The protocol says strings, and some clients send numbers. Those mean what they spell.
        sent = request.arguments.items()
        texts = {name: wire.as_text(value) for name, value in sent if value is not None}
        return self.arguments.from_strings(texts)

    async def serve(self, request: Request) -> Result:
        is_detached = request.root.asker is not None
        if not is_detached and request.params.request_state is not None:
            return await resume(self, request)
        turns = await self.handler.call(request, self.take_arguments(request))
        if is_detached or not any(isinstance(content, ResourceRef) for _, content in turns):
            return await self._messages(request, turns)
        # A resource that it inlines may ask a question.
        return await Call(self, request).run(partial(self._messages, request, turns))

    def encode(self, request: Request, value: Any) -> list[tuple[str, Any]]:
        return [_turn(part) for part in (value if isinstance(value, list | tuple) else [value])]

    async def _messages(self, request: Request, turns: list[tuple[str, Any]]) -> Result:
        messages = []
        for role, content in turns:
            blocks = [content]
            if isinstance(content, ResourceRef):
                parts = await read_parts(request, content.uri)
                blocks = [{"type": "resource", "resource": part} for part in parts]
            messages += [{"role": role, "content": block} for block in blocks]
        return Result.of(wire.present(description=self.description, messages=messages))


def _turn(part: Any) -> tuple[str, Any]:
    role, content = "user", part
    if isinstance(part, Message):
        role, content = part.role, part.content
    elif isinstance(part, Mapping) and part.keys() == {"role", "content"}:
        role, content = part["role"], part["content"]
    if role not in ("user", "assistant"):
        raise wrong_type('the role "user" or "assistant"', role)
    if isinstance(content, str):
        return role, to_block(sendable(content))
    if isinstance(content, CONTENT_TYPES) or (isinstance(content, dict) and "type" in content):
        return role, to_block(content)  # type: ignore[arg-type]
    if isinstance(content, ResourceRef):
        return role, content
    raise wrong_type("text, media, a ResourceRef, a message or a list of those", content)
