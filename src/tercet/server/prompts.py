"""Prompts: messages that the user starts by name."""

from collections.abc import Callable, Mapping
from typing import Any

from tercet.protocol import wire
from tercet.protocol.content import CONTENT_TYPES, Message, ResourceRef, to_block
from tercet.server.context import Context
from tercet.server.failures import sendable
from tercet.server.items import Home, Item, ItemOptions
from tercet.server.resources import read_parts
from tercet.server.results import wrong_type
from tercet.signatures.arguments import Arguments


class Prompt(Item):
    kind = "prompt"
    option_names = ItemOptions.__optional_keys__ | {"name", "title", "description"}

    def __init__(self, fn: Callable[..., Any], options: Mapping[str, Any], home: Home) -> None:
        super().__init__(fn, home.prefix + self._name(fn, options), options, home)
        self.may_ask = True  # a resource that it inlines may
        self.arguments = Arguments(self.handler.signature, ignore=home.ignore_arguments)
        schema = self.arguments.schema
        required = schema.get("required", ())
        arguments = [
            wire.present(name=name, description=entry.get("description"), required=name in required)
            for name, entry in schema.get("properties", {}).items()
        ]
        self.publish(name=self.key, arguments=arguments)

    def decode(self, ctx: Context, given: None) -> dict[str, Any]:
        # The protocol says strings, and some clients send numbers. Those mean what they spell.
        sent = ctx.arguments.items()
        texts = {name: wire.as_text(value) for name, value in sent if value is not None}
        return self.arguments.from_strings(texts)

    async def execute(self, ctx: Context, arguments: dict[str, Any]) -> bytes:
        value = await self.handler.call(ctx, arguments)
        try:
            turns = [
                _turn(part) for part in (value if isinstance(value, list | tuple) else [value])
            ]
        except Exception as error:
            raise self.wrong_result(ctx, error) from None
        messages = []
        for role, content in turns:
            blocks = [content]
            if isinstance(content, ResourceRef):
                parts = await read_parts(ctx, content.uri)
                blocks = [{"type": "resource", "resource": part} for part in parts]
            messages += [{"role": role, "content": block} for block in blocks]
        return ctx._runtime.result(**wire.present(description=self.description), messages=messages)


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
