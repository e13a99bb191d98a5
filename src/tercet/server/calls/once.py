"""`ctx.once`: a step whose value is stored under its call."""

import asyncio
import inspect
import os
from collections.abc import Callable
from typing import Any

from tercet.protocol.errors import DefinitionError, ToolError
from tercet.server.core.awaitables import Pending, on_loop
from tercet.server.core.request import Request
from tercet.signatures.function import Signature
from tercet.signatures.untyped import SelfDescribing
from tercet.signatures.values import Codec
from tercet.state.ledger import Claim

_KEPT_SECONDS = 3600
_FAILED = b""  # no JSON is empty


class Step:
    """The handler gets the value as it comes back from the store, with its type restored."""

    def __init__(self, request: Request, key: str, fn: Callable[[], Any], returns: Any) -> None:
        self._request = request
        # A resource that is read in the course of a call has keys of its own.
        self._key = key if request.parent is None else f"{request.name} {key}"
        self._fn = fn
        self._label = f'Step "{key}"'
        self._claim: Claim | None = None
        if not callable(fn):
            if inspect.iscoroutine(fn):
                fn.close()
            raise DefinitionError(f"{self._label}: pass a function, such as lambda: send(mail).")
        if returns is None and "return" in getattr(getattr(fn, "func", fn), "__annotations__", ()):
            returns = Signature(fn, label=self._label, context_type=Request).returns
        self._codec = (
            SelfDescribing(self._label)
            if returns in (None, Any)
            else Codec(returns, label=self._label)
        )

    def run(self) -> Pending[Any]:
        begun = self._request.notes.setdefault(Step, set())
        if self._key in begun:
            raise DefinitionError(
                f"{self._label} was reached twice in one call, and the second would do nothing. "
                'Give each step its own key, such as f"send-{n}" in a loop.'
            )
        begun.add(self._key)
        if asyncio._get_running_loop() is None and not inspect.iscoroutinefunction(self._fn):
            return self._run_in_this_thread()  # type: ignore[no-any-return]
        return on_loop(self._request.runtime.loop, self._run())

    def _run_in_this_thread(self) -> Any:
        """A sync handler's step shares its thread, and so its connections."""
        loop = self._request.runtime.loop
        stored: Any = on_loop(loop, self._begin())
        if stored is None:
            stored = _FAILED  # a step that failed may have had half its effect
            try:
                value = self._fn()
                if inspect.iscoroutine(value):
                    value = on_loop(loop, value)
                stored = self._codec.store(value)
            finally:
                on_loop(loop, self._finish(stored))
        return self._value(stored)

    async def _run(self) -> Any:
        stored = await self._begin()
        if stored is None:
            stored = _FAILED
            try:
                if self._request.allows_threads and not inspect.iscoroutinefunction(self._fn):
                    value = await self._request.runtime.threads.run(self._fn)
                else:
                    value = self._fn()
                stored = self._codec.store(await value if inspect.isawaitable(value) else value)
            finally:
                await self._finish(stored)
        return self._value(stored)

    async def _begin(self) -> bytes | None:
        """The step's stored result, or None if it is ours to run."""
        request = self._request.root
        request.call_id = request.call_id or os.urandom(16).hex()
        name = f"step/{request.call_id}/{self._key}"
        found = await request.runtime.state.claim(request.caller.owner, name, ttl=_KEPT_SECONDS)
        if not isinstance(found, Claim):
            return found.result
        self._claim = found
        return None

    async def _finish(self, stored: bytes) -> None:
        assert self._claim is not None
        await self._claim.record(stored)

    def _value(self, stored: bytes) -> Any:
        if stored == _FAILED:
            raise ToolError(f"{self._label} failed earlier in this call, and is not repeated.")
        return self._codec.decode(stored)
