"""Suggestions for a prompt's or a template's argument."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from msgspec import Struct

from tercet.protocol import wire
from tercet.protocol.content import Completion
from tercet.protocol.errors import INVALID_PARAMS, DefinitionError, MCPError, quoted
from tercet.server.context import Context
from tercet.server.handler import Handler
from tercet.server.items import Item
from tercet.server.middleware import chain
from tercet.server.registry import Registry

F = TypeVar("F", bound=Callable[..., Any])

MAX_VALUES = 100


class PromptReference(Struct):
    name: str
    type: Literal["ref/prompt"] = "ref/prompt"


class ResourceTemplateReference(Struct):
    uri: str
    type: Literal["ref/resource"] = "ref/resource"


class CompletionArgument(Struct):
    name: str
    value: str


class CompletionContext(Struct):
    arguments: dict[str, str] = {}


class _Params(Struct):
    ref: dict[str, Any]
    argument: CompletionArgument
    context: CompletionContext | None = None


class Completer:
    """A function of `(value)` or `(value, arguments)`; for a whole server, the SDK's three."""

    def __init__(
        self, fn: Callable[..., Any], exposed: tuple[type[BaseException], ...], *, for_all: bool
    ) -> None:
        label = f'Completer "{getattr(fn, "__name__", fn)}"'
        self._handler = Handler(fn, label, exposed)
        self._names = list(self._handler.signature.parameters)
        if len(self._names) not in ((3,) if for_all else (1, 2)):
            wanted = "(ref, argument, context)" if for_all else "(value) or (value, arguments)"
            raise DefinitionError(f"{label}: it must take {wanted}.")

    async def __call__(self, ctx: Context, *values: Any) -> Any:
        return await self._handler.call(ctx, dict(zip(self._names, values, strict=False)))


async def complete(ctx: Context) -> bytes:
    params: _Params = wire.read_params(ctx._source, _Params)
    item = _find(ctx, params.ref)
    if not ctx.caller.holds(item.scopes):
        return ctx._runtime.result(completion=Completion([]))
    ctx._item = item
    return await chain(item.home.middleware, lambda ctx: _suggest(ctx, item, params))(ctx)


def _find(ctx: Context, ref: dict[str, Any]) -> Item:
    items = ctx._runtime.registry.items
    match ref:
        case {"type": "ref/prompt", "name": str(key)}:
            item = items["prompt"].get(key)
        case {"type": "ref/resource", "uri": str(key)}:
            item = items["template"].get(key) or items["resource"].get(key)
        case _:
            raise MCPError(INVALID_PARAMS, '"ref" must name a prompt or a resource template.')
    if item is None:
        raise MCPError(INVALID_PARAMS, f"There is no prompt or resource template {quoted(key)}.")
    return item


async def _suggest(ctx: Context, item: Item, params: _Params) -> bytes:
    completers = item.home.registry.completers
    argument, known = params.argument, params.context or CompletionContext()
    is_prompt = item.kind == "prompt"
    key = item.key.removeprefix(item.home.prefix) if is_prompt else item.key
    found = None
    if completer := completers.get((key, argument.name)):
        found = await completer(ctx, argument.value, known.arguments)
    elif completer := completers.get(None):
        ref = PromptReference(key) if is_prompt else ResourceTemplateReference(key)
        found = await completer(ctx, ref, argument, known)
    if found is None:
        choices = _choices(item.arguments.schema.get("properties", {}).get(argument.name, {}))
        found = [text for text in choices if text.lower().startswith(argument.value.lower())]
    if not isinstance(found, Completion):
        values = [found] if isinstance(found, str) else [str(value) for value in found]
        found = Completion(values, len(values))
    has_more = bool(found.has_more) or len(found.values) > MAX_VALUES
    return ctx._runtime.result(
        completion=Completion(found.values[:MAX_VALUES], found.total, has_more)
    )


def _choices(schema: dict[str, Any]) -> list[str]:
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    if schema.get("type") == "boolean" and not values:
        values = [True, False]
    own = [wire.as_text(value) for value in values if value is not None]
    return own + [text for member in schema.get("anyOf", ()) for text in _choices(member)]


def register(registry: Registry, target: str | None, argument: str | None, fn: F) -> F:
    key = None
    if target is not None:
        item = registry.items["prompt"].get(target) or registry.items["template"].get(target)
        if item is None:
            raise DefinitionError(f'Completer: register the prompt or template "{target}" first.')
        names = list(item.arguments.schema.get("properties", ()))
        if argument is None or argument not in names:
            raise DefinitionError(f"Completer: name one of the arguments of {item.label}: {names}.")
        key = (target, argument)
    if key in registry.completers:
        raise DefinitionError(f"There is already a completer for {key or 'the whole server'}.")
    registry.completers[key] = Completer(fn, registry.home.expose_errors, for_all=key is None)
    return fn
