"""Suggestions for a prompt's or a template's argument."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar

from msgspec import Struct

from tercet.protocol import wire
from tercet.protocol.content import Completion
from tercet.protocol.errors import INVALID_PARAMS, DefinitionError, MCPError, quoted
from tercet.server.core.catalogue import Catalogue
from tercet.server.core.entry import CatalogueEntry
from tercet.server.core.foreign import foreign
from tercet.server.core.request import Request
from tercet.server.core.result import Result
from tercet.server.functions.entry import FunctionEntry
from tercet.server.functions.handler import Handler
from tercet.server.functions.middleware import chain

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
        self._handler = Handler(fn, label, exposed, read=_as_completion)
        self._names = list(self._handler.signature.parameters)
        if len(self._names) not in ((3,) if for_all else (1, 2)):
            wanted = "(ref, argument, context)" if for_all else "(value) or (value, arguments)"
            raise DefinitionError(f"{label}: it must take {wanted}.")

    async def __call__(self, request: Request, *values: Any) -> Any:
        return await self._handler.call(request, dict(zip(self._names, values, strict=False)))


def _as_completion(request: Request, found: Any) -> Any:
    if found is None or isinstance(found, Completion):
        return found
    values = [found] if isinstance(found, str) else [str(value) for value in found]
    return Completion(values, len(values))


async def complete(catalogue: Catalogue, request: Request) -> Result:
    params: _Params = request.read(_Params)
    entry = await _find(catalogue, request, params.ref)
    suggest = other.complete if (other := foreign(entry)) else None
    if isinstance(entry, FunctionEntry):
        suggest = partial(_suggest, entry=entry, params=params)
    if suggest is None or not request.caller.holds(entry.scopes):
        return Result.of({"completion": Completion([])})
    request.target, request.home = entry.key, entry.home.owner
    return await chain(entry.middleware, suggest)(request)


async def _find(catalogue: Catalogue, request: Request, ref: dict[str, Any]) -> CatalogueEntry:
    match ref:
        case {"type": "ref/prompt", "name": str(key)}:
            entry = await catalogue.find("prompt", key, request)
        case {"type": "ref/resource", "uri": str(key)}:
            is_fixed = key in catalogue.entries["resource"]
            entry = await catalogue.find("resource" if is_fixed else "template", key, request)
            if entry is None and not is_fixed and "{" not in key and catalogue.sources:
                entry = await catalogue.find("resource", key, request)
        case _:
            raise MCPError(INVALID_PARAMS, '"ref" must name a prompt or a resource template.')
    if entry is None:
        raise MCPError(INVALID_PARAMS, f"There is no prompt or resource template {quoted(key)}.")
    return entry


async def _suggest(request: Request, entry: FunctionEntry, params: _Params) -> Result:
    completers = entry.home.owner.completers
    argument, known = params.argument, params.context or CompletionContext()
    is_prompt = entry.kind == "prompt"
    key = entry.key.removeprefix(entry.home.prefix) if is_prompt else entry.key
    found: Any = None
    if completer := completers.get((key, argument.name)):
        found = await completer(request, argument.value, known.arguments)
    elif completer := completers.get(None):
        ref = PromptReference(key) if is_prompt else ResourceTemplateReference(key)
        found = await completer(request, ref, argument, known)
    if found is None:
        choices = _choices(entry.arguments.schema.get("properties", {}).get(argument.name, {}))
        found = [text for text in choices if text.lower().startswith(argument.value.lower())]
        found = _as_completion(request, found)
    has_more = bool(found.has_more) or len(found.values) > MAX_VALUES
    return Result.of({"completion": Completion(found.values[:MAX_VALUES], found.total, has_more)})


def _choices(schema: dict[str, Any]) -> list[str]:
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    if schema.get("type") == "boolean" and not values:
        values = [True, False]
    own = [wire.as_text(value) for value in values if value is not None]
    return own + [text for member in schema.get("anyOf", ()) for text in _choices(member)]


def register(catalogue: Catalogue, target: str | None, argument: str | None, fn: F) -> F:
    key = None
    if target is not None:
        entry = catalogue.entries["prompt"].get(target) or catalogue.entries["template"].get(target)
        if not isinstance(entry, FunctionEntry):
            raise DefinitionError(f'Completer: register the prompt or template "{target}" first.')
        names = list(entry.arguments.schema.get("properties", ()))
        if argument is None or argument not in names:
            raise DefinitionError(
                f"Completer: name one of the arguments of {entry.label}: {names}."
            )
        key = (target, argument)
    if key in catalogue.settings.completers:
        raise DefinitionError(f"There is already a completer for {key or 'the whole server'}.")
    catalogue.settings.completers[key] = Completer(
        fn, catalogue.home.expose_errors, for_all=key is None
    )
    return fn
