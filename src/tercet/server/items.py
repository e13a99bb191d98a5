"""What tools, resources and prompts have in common."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypedDict

import msgspec
from msgspec import Struct

from tercet.protocol import wire
from tercet.protocol.content import Icon
from tercet.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    DefinitionError,
    MCPError,
    Refusal,
    ToolError,
)
from tercet.protocol.portability import CONFIRM_KEY
from tercet.server.context import Context
from tercet.server.failures import RoundEnded, explain, report
from tercet.server.handler import Handler
from tercet.server.middleware import chain
from tercet.server.settings import Middleware
from tercet.signatures.faults import ArgumentError, ResultError
from tercet.signatures.function import name_of

if TYPE_CHECKING:
    from tercet.server.registry import Registry
    from tercet.signatures.arguments import Arguments


class ItemOptions(TypedDict, total=False):
    icons: Sequence[Icon] | None
    meta: Mapping[str, Any] | None
    scopes: Sequence[str]
    """The caller must hold all of these to see or use the item."""
    confirm: str | bool
    """A question to ask before the function runs. `{name}` stands for an argument."""
    run_in_thread: bool
    """False runs a sync function on the event loop, for objects that are tied to one thread."""


class Home(Struct, frozen=True):
    """What an item inherits from the server that declared it, and from those it is mounted in."""

    registry: Registry
    expose_errors: tuple[type[BaseException], ...]
    ignore_arguments: frozenset[str]
    prefix: str = ""
    middleware: tuple[Middleware, ...] = ()

    def mounted(self, child: Registry, parent: Registry, prefix: str) -> Home:
        return Home(
            self.registry,
            self.expose_errors + parent.settings.expose_errors,
            self.ignore_arguments | parent.settings.ignore_arguments,
            prefix + self.prefix,
            (*child.settings.middleware, *self.middleware),
        )


class InsufficientScope(Refusal):
    def __init__(self, label: str, scopes: frozenset[str]) -> None:
        self.scopes = sorted(scopes)
        super().__init__(403, f"{label} needs a token with scope {' '.join(self.scopes)}.")
        self.data = {"error": "insufficient_scope", "scopes": self.scopes}


class Item:
    """A function under a name. Subclasses say how arguments come in and results go out."""

    kind: str
    option_names: ClassVar[frozenset[str]]
    arguments: Arguments
    listing: bytes
    """The item's entry in its list."""

    keyed = False
    task: bool | str = False
    rate: tuple[int, float] | None = None

    def __init__(
        self, fn: Callable[..., Any], key: str, options: Mapping[str, Any], home: Home
    ) -> None:
        self.fn = fn
        self.key = key
        """What a request names it by: its name, URI or template."""
        self.options = options
        self.home = home
        self.label = f'{type(self).__name__} "{key}"'
        for name in options.keys() - self.option_names:
            known = ", ".join(sorted(self.option_names))
            raise DefinitionError(f'{self.label}: there is no option "{name}". Use one of {known}.')
        self.in_thread = options.get("run_in_thread", True)
        self.handler = Handler(fn, self.label, home.expose_errors, in_thread=self.in_thread)
        self.description = options.get("description") or self.handler.signature.description
        self.scopes = self._scopes(options.get("scopes") or ())
        self.confirm: str | bool = options.get("confirm") or False
        if options.get("confirm") == "":
            raise DefinitionError(f"{self.label}: confirm= is empty. Give the question, or True.")
        self.is_stateful = bool(self.confirm)
        self.may_ask = self.handler.takes_context

    def moved_to(self, home: Home) -> Self:
        return type(self)(self.fn, self.options, home)  # type: ignore[call-arg]

    def serve(self, ctx: Context, given: Any) -> Awaitable[bytes]:
        """The one door to an item's function, and so the one place where scopes are checked."""
        ctx._item = self
        if self.scopes:
            if not ctx.caller.holds(self.scopes):
                raise InsufficientScope(self.label, self.scopes)
            ctx._use_scopes(self.scopes)
        if self.home.middleware:
            return chain(self.home.middleware, lambda ctx: self._respond(ctx, given))(ctx)
        return self._respond(ctx, given)

    async def _respond(self, ctx: Context, given: Any) -> bytes:
        try:
            try:
                arguments = self.decode(ctx, given)
            except ArgumentError:
                raise
            except BaseException as error:  # from a validator, which is the author's code too
                raise explain(error, ctx, self.label, self.home.expose_errors) from None
            if self.is_stateful or (self.may_ask and ctx._params.request_state is not None):
                from tercet.server.calls import serve_with_state

                return await serve_with_state(self, ctx, arguments)
            return await self.execute(ctx, arguments)
        except RoundEnded:
            if ctx._parent is not None:
                raise
        except (ArgumentError, ToolError) as error:
            return self.refuse(ctx, error)
        try:
            return await ctx._rounds.end()
        except ToolError as error:
            return self.refuse(ctx, error)

    def decode(self, ctx: Context, given: Any) -> dict[str, Any]:
        """The function's arguments, from what the request gave."""
        raise NotImplementedError

    def meaning(self, ctx: Context) -> dict[str, Any]:
        """The arguments in a form that is the same for any two requests that mean the same."""
        sent = ctx.arguments.items()
        return {key: value for key, value in sent if key not in self.home.ignore_arguments}

    async def execute(self, ctx: Context, arguments: dict[str, Any]) -> bytes:
        """Call the function and encode its result."""
        raise NotImplementedError

    def refuse(self, ctx: Context, error: Exception) -> bytes:
        """Turn a failure into a result, or raise it as a JSON-RPC error."""
        if isinstance(error, ArgumentError):
            raise MCPError(INVALID_PARAMS, f"{self.label}: {error}")
        if ctx._parent is not None:
            raise error  # the handler that is reading this decides what it means
        raise MCPError(INTERNAL_ERROR, str(error))

    def wrong_result(self, ctx: Context, error: Exception) -> ToolError:
        """Only a `ResultError` is known to quote none of the value."""
        detail = f": {str(error).rstrip('.')}." if isinstance(error, ResultError) else "."
        summary = f"{self.label} ran, but returned a result that cannot be sent{detail}"
        return ToolError(report(error, ctx, summary))

    @property
    def location(self) -> tuple[str, int] | None:
        fn = inspect.unwrap(getattr(self.fn, "func", self.fn))
        code = getattr(fn, "__code__", None) or getattr(type(fn).__call__, "__code__", None)
        return (code.co_filename, code.co_firstlineno) if code else None

    def publish(self, meta: Mapping[str, Any] | None = None, **fields: Any) -> None:
        """Check what is left to check, and encode the listing."""
        if self.confirm:
            from tercet.server.questions import check_confirmation

            check_confirmation(self)
            meta = {**(meta or {}), CONFIRM_KEY: True}
        listing = wire.present(
            name=fields.pop("name"),
            title=self.typed("title", str),
            description=self.description and self.typed("description", str, self.description),
            **fields,
            icons=self.typed("icons", list[Icon]),
            _meta={**(self.typed("meta", dict[str, Any]) or {}), **(meta or {})} or None,
        )
        try:
            self.listing = wire.encode(listing)
        except (TypeError, ValueError) as error:
            raise DefinitionError(f"{self.label}: its options must be JSON. {error}") from None

    def typed(self, option: str, shape: Any, default: Any = None) -> Any:
        """An option's value, refused now if it would make a host reject the whole list."""
        value = self.options.get(option)
        if value is None or type(value) is shape:
            return default if value is None else value
        try:
            return msgspec.convert(value, shape, from_attributes=True)
        except msgspec.ValidationError as error:
            raise DefinitionError(f"{self.label}: {option}= is not valid. {error}.") from None

    def _name(self, fn: Callable[..., Any], options: Mapping[str, Any]) -> str:
        name = options.get("name") or name_of(fn)
        if not isinstance(name, str):
            raise DefinitionError(
                f'The {self.kind} {fn!r} has no name of its own. Pass name="...".'
            )
        return name

    def _scopes(self, scopes: Sequence[str]) -> frozenset[str]:
        if isinstance(scopes, str):
            raise DefinitionError(f'{self.label}: scopes= takes a list. Write ["{scopes}"].')
        for scope in scopes:
            is_token = isinstance(scope, str) and scope.isascii() and scope.isprintable()
            if not is_token or not scope or set(scope) & set(' "\\'):
                raise DefinitionError(
                    f"{self.label}: {scope!r} is not a scope. "
                    "Use printable ASCII with no spaces, quotes or backslashes."
                )
        return frozenset(scopes)
