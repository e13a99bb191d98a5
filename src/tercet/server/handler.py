"""Calls an author's function: injection, the right thread, and masked failures."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import (
    AsyncContextDecorator,
    AsyncExitStack,
    ContextDecorator,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from functools import partial
from types import CoroutineType
from typing import Any

from tercet.protocol.errors import DefinitionError, ToolError
from tercet.server.context import Context
from tercet.server.failures import RoundEnded, explain
from tercet.signatures.function import Signature

_Provided = dict[Callable[..., Any], Any]


class Handler:
    """A tool's, resource's, prompt's or completer's function, ready to call."""

    def __init__(
        self,
        fn: Callable[..., Any],
        label: str,
        exposed: tuple[type[BaseException], ...],
        *,
        in_thread: bool = True,
    ) -> None:
        self.signature = signature = Signature(fn, label=label, context_type=Context)
        if _is(inspect.isgeneratorfunction, fn) or _is(inspect.isasyncgenfunction, fn):
            raise DefinitionError(
                f"{label}: it is a generator, and a call has one result. Return the whole value, "
                "and use ctx.report_progress on the way."
            )
        self._label = label
        self._exposed = exposed
        self._fn = signature.fn
        self._context_names = signature.context_names
        self._in_thread = in_thread and not signature.is_async
        self._providers: dict[Callable[..., Any], _Provider] = {}
        self._collect(signature, not self._in_thread, ())
        self.takes_context = bool(signature.context_names) or any(
            provider.signature.context_names for provider in self._providers.values()
        )

    async def call(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        """Raises only `ToolError`, `MCPError`, `RoundEnded` or the task's own cancellation."""
        try:
            if self._providers:
                value = await self._call_with_dependencies(ctx, arguments)
            else:
                for name in self._context_names:
                    arguments[name] = ctx
                ctx._began = True
                if self._in_thread:
                    # One that takes the context may need the loop before it can finish.
                    is_alone = not self.takes_context and ctx._channel.is_alone
                    job = partial(self._call_now, ctx, arguments)
                    value = await ctx._runtime.threads.run(job, is_alone=is_alone)
                else:
                    value = self._fn(**arguments)
                # Also true of an async function behind a sync decorator.
                if type(value) is CoroutineType:
                    value = await value
        except BaseException as error:
            failure = explain(error, ctx, self._label, self._exposed)
            if not (isinstance(failure, Exception) and ctx._is_waiting):
                raise failure from None
        if self.takes_context and ctx._is_waiting:
            raise RoundEnded  # the handler swallowed the signal, but the question still stands
        return value

    def _call_now(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        if ctx.cancelled:  # while it waited for a thread
            raise ToolError(f"{self._label} was cancelled before it started.")
        return self._fn(**arguments)

    def _collect(self, signature: Signature, on_loop: bool, path: tuple[object, ...]) -> None:
        """List providers in the order they must run, each once."""
        for dependency in signature.dependencies.values():
            fn = dependency.provider
            if fn in path:
                raise DefinitionError(f"{self._label}: its dependency {fn!r} depends on itself.")
            provider = self._providers.get(fn) or _Provider(fn, self._label)
            provider.on_loop |= on_loop
            self._collect(provider.signature, provider.on_loop, (*path, fn))
            self._providers[fn] = provider

    async def _call_with_dependencies(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        provided: _Provided = {}
        async with AsyncExitStack() as stack:
            try:
                for fn, provider in self._providers.items():
                    if provider.on_loop:
                        provided[fn] = await provider.enter_async(ctx, provided, stack)
                finish = partial(self._finish, ctx, arguments, provided)
                value = await ctx._runtime.threads.run(finish) if self._in_thread else finish()
                return await value if type(value) is CoroutineType else value
            except BaseException as error:
                failure = error
                raise
        raise failure  # a dependency swallowed it, but there is still no result

    def _finish(self, ctx: Context, arguments: dict[str, Any], provided: _Provided) -> Any:
        # Sync providers share the handler's thread, which a SQLite connection insists on.
        with ExitStack() as stack:
            try:
                for fn, provider in self._providers.items():
                    if not provider.on_loop:
                        provided[fn] = provider.enter(ctx, provided, stack)
                ctx._began = True
                value = self._call_now(ctx, arguments | _injected(self.signature, ctx, provided))
                if self._in_thread and ctx.cancelled:  # roll back, as for an async handler
                    raise asyncio.CancelledError
                return value
            except BaseException as error:
                failure = error
                raise
        raise failure


class _Provider:
    """The function behind a `Depends`."""

    def __init__(self, fn: Callable[..., Any], owner: str) -> None:
        label = f'{owner}, dependency "{getattr(fn, "__name__", fn)}"'
        self.signature = Signature(fn, label=label, context_type=Context)
        for name, parameter in self.signature.parameters.items():
            if parameter.required:
                raise DefinitionError(
                    f'{label}: nothing supplies its parameter "{name}". '
                    "Give it a default, type it as Context, or mark it with Depends."
                )
        self.on_loop = self.signature.is_async or _is(
            inspect.isasyncgenfunction, inspect.unwrap(fn)
        )

    def enter(self, ctx: Context, provided: _Provided, stack: ExitStack | AsyncExitStack) -> Any:
        value = self.signature.fn(**_injected(self.signature, ctx, provided))
        if inspect.isgenerator(value):
            return stack.enter_context(contextmanager(lambda: value)())
        if isinstance(value, ContextDecorator):  # what @contextmanager makes
            return stack.enter_context(value)  # type: ignore[arg-type]
        return value

    async def enter_async(self, ctx: Context, provided: _Provided, stack: AsyncExitStack) -> Any:
        value = self.enter(ctx, provided, stack)
        if inspect.isasyncgen(value):
            return await stack.enter_async_context(asynccontextmanager(lambda: value)())
        if isinstance(value, AsyncContextDecorator):
            return await stack.enter_async_context(value)  # type: ignore[arg-type]
        return await value if asyncio.iscoroutine(value) else value


def _injected(signature: Signature, ctx: Context, provided: _Provided) -> dict[str, Any]:
    values = {name: provided[marker.provider] for name, marker in signature.dependencies.items()}
    return values | dict.fromkeys(signature.context_names, ctx)


def _is(kind: Callable[[Any], bool], fn: Callable[..., Any]) -> bool:
    return kind(fn) or (not inspect.isroutine(fn) and kind(type(fn).__call__))
