"""Calls that use the store: confirmed, keyed, resumed, rate-limited, or run as a task.

Whatever a client can send twice runs under a claim, and its outcome is recorded there.
"""

import asyncio
import contextlib
import re
import time
from typing import Any, cast

import msgspec
from msgspec import Raw, Struct

from tercet.auth.caller import ANONYMOUS
from tercet.protocol import wire
from tercet.protocol.errors import MCPError, Refusal, ResourceNotFoundError, ToolError
from tercet.server.context import Context
from tercet.server.failures import RoundEnded, explain, sendable
from tercet.server.items import InsufficientScope, Item
from tercet.server.tools import KEY_ARGUMENT, Tool
from tercet.state.errors import Mismatch, StoreError
from tercet.state.ledger import Claim, Record

REPLAY_SECONDS = 10 * 60
KEY_SECONDS = 24 * 3600

_ENDINGS = {
    "completed": "was already done",
    "failed": "already ended in an error",
    "cancelled": "was cancelled",
}
_TASK = b'{"resultType":"task"'
_UUID = re.compile(r"[0-9a-f]{8}-?([0-9a-f]{4}-?){3}[0-9a-f]{12}", re.IGNORECASE)


class _Outcome(Struct, omit_defaults=True):
    """How a claimed call ended. One of the first five fields is set. This is a stored format."""

    result: Raw = wire.ABSENT
    tool_error: str | None = None
    error: dict[str, Any] | None = None
    not_found: str | None = None
    continued_as: str | None = None
    """A keyed body stopped to ask a question, and goes on under this call id."""
    scopes: list[str] = []
    """What the body needed of the caller's token, and so what a replay needs too."""


class _Declined(ToolError):
    pass


async def serve_with_state(item: Item, ctx: Context, arguments: dict[str, Any]) -> bytes:
    call = _Call(item, ctx, arguments)
    token = ctx._params.request_state
    if item.task == "required":
        from tercet.server.tasks import require_tasks

        require_tasks(ctx)
    if token is not None:
        await ctx._rounds.resume(token, on_trust=not item.keyed)
    try:
        if item.keyed:
            return await call.run_keyed()
        return await (call.run() if token is None else call.run_resumed())
    except Mismatch:
        raise ToolError(
            f"This {KEY_ARGUMENT} was already used with other arguments, so nothing was done. "
            "To retry that call, send exactly its arguments. For a new action, send a new key."
        ) from None


class _Call:
    def __init__(self, item: Item, ctx: Context, arguments: dict[str, Any]) -> None:
        self._item = item
        self._ctx = ctx
        self._arguments = arguments
        self._owner = ctx.caller.owner
        self._is_confirmed = not item.confirm

    async def run(self) -> bytes:
        item, ctx = self._item, self._ctx
        await self._confirm()
        if item.rate and not ctx._rounds.is_counted:
            await self._count(*item.rate)
        if item.task:
            from tercet.server.jobs import Job
            from tercet.server.tasks import has_tasks

            if has_tasks(ctx):
                return await Job(cast(Tool, item), ctx).run(self._arguments)
        return await item.execute(ctx, self._arguments)

    async def run_resumed(self) -> bytes:
        rounds = self._ctx._rounds
        entry = await self._claim(f"call/{rounds.id}", rounds.record_ttl)
        if isinstance(entry, Claim):
            return await self._run_under(entry, keep_if_asked=False)
        return await self._replay(entry)

    async def run_keyed(self) -> bytes:
        rounds, key = self._ctx._rounds, str(self._arguments[KEY_ARGUMENT])
        if self._ctx.caller is ANONYMOUS and not _UUID.fullmatch(key):
            raise ToolError(
                f"{KEY_ARGUMENT}: expected a UUID, because this server cannot tell its callers "
                "apart and another might choose the same key. Send a new random UUID."
            )
        rounds.record_ttl += KEY_SECONDS  # a question may be asked in the key's last minute
        entry: Claim | Record | None = None
        if not rounds.has_left_key:
            entry = await self._claim_key(f"key/{self._item.key}/{key}")
            if isinstance(entry, Claim):
                return await self._run_under(entry, keep_if_asked=True)
            if call_id := self._read(entry).continued_as:
                rounds.id, rounds.has_left_key = call_id, True
        if entry is None or rounds.has_left_key:
            entry = await self._claim(f"call/{rounds.id}", KEY_SECONDS)
        if isinstance(entry, Claim):
            return await self._run_under(entry, keep_if_asked=False)
        if time.time() - entry.at > REPLAY_SECONDS:
            await self._refuse_if_stale(entry)
        return await self._replay(entry)

    async def _refuse_if_stale(self, record: Record) -> None:
        result = bytes(self._read(record).result)
        ended, status = record.at, "completed" if result else "failed"
        if result.startswith(_TASK):
            from tercet.server.tasks import ending

            ended, status = await ending(self._ctx, result)
        elif result and msgspec.json.decode(result).get("isError"):
            status = "failed"
        if time.time() - ended > REPLAY_SECONDS:
            when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(ended))
            raise ToolError(
                f"A call with this {KEY_ARGUMENT} {_ENDINGS[status]} at {when}, and was not run "
                "again. To repeat the action, send a new key."
            )

    async def _claim_key(self, name: str) -> Claim | Record:
        if not self._is_confirmed:
            # What was done already needs no second yes, and a no leaves the key unused.
            state, fingerprint = self._ctx._runtime.state, self._ctx._rounds.fingerprint
            if record := await state.recorded(self._owner, name, fingerprint=fingerprint):
                return record
            await self._confirm()
        return await self._claim(name, KEY_SECONDS)

    async def _confirm(self) -> None:
        if self._is_confirmed:
            return
        from tercet.server.questions import confirmation

        item, ctx = self._item, self._ctx
        try:
            question = confirmation(item, self._arguments)
        except Exception as error:
            raise explain(error, ctx, f"The confirm= question of {item.label}", ()) from None
        if not await ctx._rounds.answer(question):
            raise _Declined(
                f"The user said no, so {item.key} was not run. Do not try again unless they ask."
            )
        self._is_confirmed = True

    async def _count(self, allowed: int, period: float) -> None:
        ctx = self._ctx
        account = ctx._channel.account or self._owner
        count, left = await ctx._runtime.state.increment(account, f"rate/{self._item.key}", period)
        if count > allowed:
            limit = self._item.options["rate_limit"]
            message = f"{self._item.label} is limited to {limit}. Try again in {left:.0f} seconds."
            raise Refusal(429, message, retry_after=left)
        ctx._rounds.is_counted = True

    async def _claim(self, name: str, ttl: float) -> Claim | Record:
        rounds = self._ctx._rounds
        return await self._ctx._runtime.state.claim(
            self._owner, name, fingerprint=rounds.fingerprint, ttl=ttl, sealed_by=rounds.sealed_by
        )

    async def _run_under(self, claim: Claim, *, keep_if_asked: bool) -> bytes:
        # Once begun, it runs to its end: a retry must find an outcome, not half an effect.
        work = self._ctx._runtime.start_work(self._ctx, self._run_and_settle(claim, keep_if_asked))
        try:
            return cast(bytes, await asyncio.shield(work.task))
        finally:
            work.leave()

    async def _run_and_settle(self, claim: Claim, keep_if_asked: bool) -> bytes:
        ctx, rounds = self._ctx, self._ctx._rounds
        try:
            result = await self.run()
        except (RoundEnded, Exception) as error:
            failure = explain(error, ctx, self._item.label, ())
            # A question that this client cannot be asked still stands, for one that can.
            is_asking = isinstance(failure, RoundEnded) or failure is rounds.refusal
            if is_asking and keep_if_asked:
                rounds.has_left_key = True
                await _settle(ctx, claim, _Outcome(continued_as=rounds.id))
            elif not is_asking and (ctx._began or isinstance(failure, _Declined)):
                await _settle(ctx, claim, _failed(failure))
            else:
                await claim.release()
            raise failure from None
        except asyncio.CancelledError:  # the server is stopping
            await (claim.abandon() if ctx._began else claim.release())
            raise
        await _settle(ctx, claim, _Outcome(result=Raw(result)))
        return result

    async def _replay(self, record: Record) -> bytes:
        outcome = self._read(record)
        if outcome.tool_error is not None:
            raise ToolError(outcome.tool_error)
        if outcome.not_found is not None:
            raise ResourceNotFoundError(outcome.not_found)
        if outcome.error is not None:
            raise MCPError(**outcome.error)
        result = bytes(outcome.result)
        if result.startswith(_TASK):
            from tercet.server.tasks import replay_task

            return await replay_task(self._ctx, result)
        return result

    def _read(self, record: Record) -> _Outcome:
        outcome = msgspec.json.decode(record.result, type=_Outcome)
        if not self._ctx.caller.holds(scopes := frozenset(outcome.scopes)):
            raise InsufficientScope("This call's recorded result", scopes)
        return outcome


def _failed(failure: BaseException) -> _Outcome:
    text = sendable(str(failure))
    if isinstance(failure, ResourceNotFoundError):
        return _Outcome(not_found=text)
    if isinstance(failure, Refusal):  # which invites a retry, and this record is what that finds
        return _Outcome(
            tool_error=f"This call began earlier and was stopped: {text} It is not run again. "
            "Check what it did, then make a new call, with a new key if it takes one."
        )
    if isinstance(failure, MCPError):
        with contextlib.suppress(TypeError, ValueError):
            return _Outcome(error=msgspec.json.decode(wire.encode(failure.to_wire())))
    return _Outcome(tool_error=text)


async def _settle(ctx: Context, claim: Claim, outcome: _Outcome) -> None:
    outcome.scopes = sorted(ctx._scopes_used)
    # The effect has happened, so the caller is told of it even if the store is down. The claim
    # stays in place meanwhile, and no retry can run.
    with contextlib.suppress(StoreError):
        await claim.record(wire.encode(outcome))
