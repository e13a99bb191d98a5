"""`ctx.once`: a step that runs in one round of a call, however many rounds there are."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from tercet.protocol.errors import DefinitionError, ToolError
from tercet.server.awaitables import Pending, on_loop
from tercet.server.context import Context
from tercet.server.failures import RoundEnded
from tercet.signatures.function import Signature
from tercet.signatures.untyped import SelfDescribing
from tercet.signatures.values import Codec
from tercet.state.ledger import Claim

_FAILED = b""  # no JSON is empty


class Step:
    """Every round gets the value as it comes back from the store, so all rounds see the same."""

    def __init__(self, ctx: Context, key: str, fn: Callable[[], Any], returns: Any) -> None:
        self._ctx = ctx
        # A resource that is read in the course of a call has keys of its own.
        self._key = key if ctx._parent is None else f"{ctx.name} {key}"
        self._fn = fn
        self._label = f'Step "{key}"'
        self._claim: Claim | None = None
        if not callable(fn):
            if inspect.iscoroutine(fn):
                fn.close()
            raise DefinitionError(f"{self._label}: pass a function, such as lambda: send(mail).")
        if returns is None and "return" in getattr(getattr(fn, "func", fn), "__annotations__", ()):
            returns = Signature(fn, label=self._label, context_type=Context).returns
        self._codec = (
            SelfDescribing(self._label)
            if returns in (None, Any)
            else Codec(returns, label=self._label)
        )

    def run(self) -> Pending[Any]:
        begun, step = self._ctx._rounds.begun, (self._ctx, self._key)
        if step in begun:
            raise DefinitionError(
                f"{self._label} was reached twice in one run, and the second would do nothing. "
                'Give each step its own key, such as f"send-{n}" in a loop.'
            )
        begun.add(step)
        if asyncio._get_running_loop() is None and not inspect.iscoroutinefunction(self._fn):
            return self._run_in_this_thread()  # type: ignore[no-any-return]
        return on_loop(self._ctx._runtime.loop, self._run())

    def _run_in_this_thread(self) -> Any:
        """A sync handler's step shares its thread, and so its connections."""
        loop = self._ctx._runtime.loop
        stored: Any = on_loop(loop, self._begin())
        if stored is None:
            try:
                value = self._fn()
                if inspect.iscoroutine(value):
                    value = on_loop(loop, value)
                stored = self._codec.store(value)
            except BaseException as error:
                on_loop(loop, self._fail(error))
                raise
            on_loop(loop, self._finish(stored))
        return self._value(stored)

    async def _run(self) -> Any:
        # A question beside it in a task group cancels it, and half a step cannot be repeated.
        whole = self._ctx._runtime.spawn(self._run_whole())
        try:
            return await asyncio.shield(whole)
        except asyncio.CancelledError:
            await asyncio.wait([whole])
            raise

    async def _run_whole(self) -> Any:
        ctx = self._ctx
        stored = await self._begin()
        if stored is None:
            try:
                in_thread = ctx._item is None or ctx._item.in_thread
                if in_thread and not inspect.iscoroutinefunction(self._fn):
                    value = await ctx._runtime.threads.run(self._fn)
                else:
                    value = self._fn()
                stored = self._codec.store(await value if inspect.isawaitable(value) else value)
            except BaseException as error:
                await self._fail(error)
                raise
            await self._finish(stored)
        return self._value(stored)

    async def _begin(self) -> bytes | None:
        """The step's stored result, or None if it is ours to run."""
        ctx, rounds = self._ctx, self._ctx._rounds
        if self._key in rounds.steps:
            return rounds.steps[self._key]
        name = f"step/{rounds.id}/{self._key}"
        entry = await ctx._runtime.state.claim(ctx.caller.owner, name, ttl=rounds.record_ttl)
        if not isinstance(entry, Claim):
            # A task may run its handler again long after the stored copy has expired.
            return rounds.steps.setdefault(self._key, entry.result)
        self._claim = entry
        return None

    async def _finish(self, stored: bytes) -> None:
        assert self._claim is not None
        self._ctx._rounds.steps[self._key] = stored
        await self._claim.record(stored)

    async def _fail(self, error: BaseException) -> None:
        # A step that failed may have had half its effect, so it is not run again either.
        await self._finish(_FAILED)
        if isinstance(error, RoundEnded):
            self._ctx._rounds.unanswered.clear()
            raise RuntimeError(f"{self._label} asked a question. Ask before or after the step.")

    def _value(self, stored: bytes) -> Any:
        if stored == _FAILED:
            raise ToolError(f"{self._label} failed earlier in this call, and is not repeated.")
        return self._codec.decode(stored)
