"""Tools: functions that the model decides to call."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Mapping
from enum import Enum
from types import CodeType
from typing import Annotated, Any, Literal

import msgspec

from tercet.protocol import portability, wire
from tercet.protocol.content import ToolAnnotations
from tercet.protocol.errors import (
    DefinitionError,
    ResourceNotFoundError,
    ToolError,
)
from tercet.protocol.revisions import MODERN
from tercet.server.context import Context
from tercet.server.items import Home, Item, ItemOptions
from tercet.server.results import Results, tool_error
from tercet.server.settings import Duration, seconds
from tercet.signatures.arguments import Arguments
from tercet.signatures.function import Parameter

KEY_ARGUMENT = "idempotency_key"

_KEY_DESCRIPTION = (
    "A new UUID for each action you intend. To retry an action whose result you did not get, "
    "send the same key and arguments: it will not be done twice."
)
_HINTS = {
    "read_only": "readOnlyHint",
    "destructive": "destructiveHint",
    "idempotent": "idempotentHint",
    "open_world": "openWorldHint",
}
_PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


class ToolOptions(ItemOptions, total=False):
    annotations: ToolAnnotations | Mapping[str, Any] | None
    read_only: bool
    destructive: bool
    idempotent: bool
    open_world: bool
    structured_output: bool | None
    input_schema: dict[str, Any]
    """A hand-written schema, published unchanged and enforced."""
    output_schema: dict[str, Any]
    idempotency_key: bool
    """Adds a required argument of this name, which makes the call safe to retry."""
    task: bool | Literal["required", "deferred"]
    timeout: Duration
    rate_limit: str
    """For each caller, across workers: "10/minute". Also per second, hour or day."""
    requires_user_interaction: bool
    """Makes Claude Code ask the user before every call, whatever its permission rules say."""


class Tool(Item):
    kind = "tool"
    option_names = ToolOptions.__optional_keys__ | {"name", "title", "description"}

    def __init__(self, fn: Callable[..., Any], options: Mapping[str, Any], home: Home) -> None:
        super().__init__(fn, home.prefix + self._name(fn, options), options, home)
        signature = self.handler.signature

        self.keyed = self.typed("idempotency_key", bool, False)
        self._wants_key = KEY_ARGUMENT in signature.parameters
        self.starts_own_task = self.handler.takes_context and (
            options.get("task") == "deferred" or _mentions(fn, "start_task")
        )
        self.task = options.get("task") or self.starts_own_task
        if self.task not in (False, True, "required", "deferred"):
            raise DefinitionError(f'{self.label}: task= is True, "required" or "deferred".')
        self.rate = self._rate(self.typed("rate_limit", str))
        self._timeout = self._positive(options.get("timeout"))
        self.is_stateful = bool(self.confirm or self.keyed or self.task or self.rate)

        self.arguments = self._arguments(options.get("input_schema"))
        self._results = Results(
            signature.returns,
            self.label,
            self.typed("output_schema", dict),
            options.get("structured_output"),
        )
        for problem in portability.schema_problems(self.arguments.schema):
            raise DefinitionError(f"{self.label}: {problem}")
        always_asks = self.typed("requires_user_interaction", bool)
        self.publish(
            {portability.HOST_ASKS_KEY: True} if always_asks else None,
            name=self.key,
            inputSchema=self.arguments.schema,
            outputSchema=self._results.schema,
            annotations=self._annotations(),
        )
        self.mirrors = self._mirrors() if b"x-mcp-header" in self.listing else {}

    def decode(self, ctx: Context, given: None) -> dict[str, Any]:
        return self.arguments.decode(ctx._params.arguments)

    def meaning(self, ctx: Context) -> dict[str, Any]:
        # An argument counts as repaired, and a default as left out. What is inside a record counts
        # as sent, because its decoded form may hold a fresh timestamp or hide a secret.
        sent, decoded = super().meaning(ctx), self.decode(ctx, None)
        for parameter in self.handler.signature.parameters.values():
            key, value = parameter.key, decoded.get(parameter.name)
            if key not in sent:
                continue
            if value is None or type(value) in (int, float, bool):
                sent[key] = value
            elif isinstance(sent[key], str) and sent[key].lstrip()[:1] in ("[", "{"):
                with contextlib.suppress(ValueError):
                    sent[key] = (
                        sent[key] if isinstance(value, str) else msgspec.json.decode(sent[key])
                    )
            if (sent[key] is None and value is not None) or _is_same(sent[key], parameter.default):
                del sent[key]
        return sent

    async def execute(self, ctx: Context, arguments: dict[str, Any]) -> bytes:
        if self.keyed and not self._wants_key:
            del arguments[KEY_ARGUMENT]
        try:
            if self._timeout is None:
                value = await self.handler.call(ctx, arguments)
            else:
                value = await self._call_in_time(ctx, arguments, self._timeout)
        except ResourceNotFoundError as error:
            raise ToolError(error.message) from None  # the model can try another
        try:
            return self._results.encode(ctx, value)
        except Exception as error:
            raise self.wrong_result(ctx, error) from None

    def refuse(self, ctx: Context, error: Exception) -> bytes:
        return tool_error(ctx, error)

    def check_mirrors(self, ctx: Context, headers: Mapping[bytes, bytes]) -> None:
        """A proxy may route by `Mcp-Param-*` headers, so they must say what the body says."""
        from tercet.protocol.headers import agrees, mismatch, value_at

        arguments = ctx.arguments
        for name, path in self.mirrors.items():
            sent = headers.get(f"mcp-param-{name}".lower().encode())
            value = value_at(arguments, path)
            if sent is None and (value is None or ctx.protocol_version != MODERN):
                continue
            if sent is None or not agrees(sent, value):
                raise mismatch(f"Mcp-Param-{name}", sent, f'the argument "{".".join(path)}"')

    async def _call_in_time(self, ctx: Context, arguments: dict[str, Any], limit: float) -> Any:
        # In a task of its own, so that the reply need not wait for a thread that ignores us.
        work = ctx._runtime.start_work(ctx, self.handler.call(ctx, arguments))
        try:
            await asyncio.wait([work.task], timeout=limit)
        finally:
            work.cancel()
        if work.task.done():
            return work.task.result()
        raise ToolError(
            f"{self.label} did not finish within {limit:g} seconds and was told to stop. "
            "It may have done part or all of its work."
        )

    def _arguments(self, schema: dict[str, Any] | None) -> Arguments:
        extra = []
        if self.keyed and schema is not None:
            if KEY_ARGUMENT not in schema.get("required", ()):
                raise DefinitionError(
                    f"{self.label}: a hand-written schema is published unchanged, so with "
                    f'idempotency_key=True it must require a string property "{KEY_ARGUMENT}".'
                )
        elif self.keyed:
            text = Annotated[str, msgspec.Meta(min_length=1, max_length=255)]
            extra = [Parameter(KEY_ARGUMENT, text, description=_KEY_DESCRIPTION)]
            self.handler.signature.parameters.pop(KEY_ARGUMENT, None)
        ignore = self.home.ignore_arguments
        return Arguments(self.handler.signature, ignore=ignore, extra=extra, schema=schema)

    def _annotations(self) -> dict[str, Any] | None:
        hints = {"idempotentHint": True} if self.keyed else {}
        if (given := self.options.get("annotations")) is not None:
            try:
                checked = ToolAnnotations(**given) if isinstance(given, Mapping) else None
            except (TypeError, ValueError) as error:
                raise DefinitionError(f"{self.label}: annotations= is not valid. {error}") from None
            hints |= msgspec.to_builtins(checked or self.typed("annotations", ToolAnnotations))
        for option, hint in _HINTS.items():
            if self.options.get(option) is not None:
                hints[hint] = self.typed(option, bool)
        return hints or None

    def _mirrors(self) -> dict[str, tuple[str, ...]]:
        from tercet.protocol.headers import mirrored

        try:
            return mirrored(wire.read(self.listing, dict, "schema")["inputSchema"])
        except ValueError as error:
            raise DefinitionError(f"{self.label}: {error}") from None

    def _positive(self, timeout: Duration | None) -> float | None:
        limit = None if timeout is None else seconds(timeout)
        if limit is not None and not limit > 0:
            raise DefinitionError(f"{self.label}: timeout= is a number of seconds above zero.")
        return limit

    def _rate(self, text: str | None) -> tuple[int, float] | None:
        if text is None:
            return None
        count, _, period = text.replace(" ", "").partition("/")
        if not count.isdecimal() or not int(count) or period not in _PERIODS:
            raise DefinitionError(
                f'{self.label}: rate_limit="{text}" is not understood. '
                'Write it like "10/minute", with second, minute, hour or day.'
            )
        return int(count), _PERIODS[period]


def _is_same(sent: Any, default: Any) -> bool:
    default = default.value if isinstance(default, Enum) else default
    is_plain = default is None or isinstance(default, str | int | float)
    return is_plain and sent == default and isinstance(sent, bool) is isinstance(default, bool)


def _mentions(fn: Callable[..., Any], attribute: str) -> bool:
    code: CodeType | None = getattr(inspect.unwrap(fn), "__code__", None)
    return code is not None and attribute in code.co_names
