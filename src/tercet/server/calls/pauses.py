"""Calls that wait for an answer, and how the answer finds them from any worker.

A paused call stays in the worker that started it. What it produces is numbered: outcome 0 is its
first question, and outcome n + 1 is what followed the answer to question n. Each is stored before
it is sent, so a resent answer gets the same outcome. An answer that reaches another worker is left
in the store and announced, and that worker then waits for the next outcome.
"""

from __future__ import annotations

import asyncio
import copy
import hashlib
import os
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct

from tercet.auth.caller import Caller
from tercet.protocol import wire
from tercet.protocol.errors import Refusal, ToolError
from tercet.server.calls.asking import PAUSED, STOPPED, interrupted, paused_slots, read_responses
from tercet.server.calls.outcomes import Outcome, Ticket, binding, require_scopes, ticket_seconds
from tercet.server.core.channel import Channel
from tercet.server.core.entry import CatalogueEntry
from tercet.server.core.events import Bell
from tercet.server.core.request import Request
from tercet.server.core.result import Result
from tercet.server.core.runtime import Runtime
from tercet.state.errors import SealError, StoreError
from tercet.state.ledger import PATIENCE, result_of

_CHECK_SECONDS = 1.0
_ANSWER_KEPT_SECONDS = 60


class _Delivery(Struct):
    responses: dict[str, Raw]
    progress_token: str | int | float | None
    log_level: str | None
    credentials: Raw
    reply_to: str
    """The topic on which the answering request hears progress and log messages."""

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(wire.encode(self.responses)).digest()


class Pauses:
    """One worker's paused calls."""

    def __init__(self, runtime: Runtime) -> None:
        self.calls: dict[str, Pause] = {}
        self._runtime = runtime
        self._worker: str | None = None

    def begin(
        self,
        entry: CatalogueEntry,
        request: Request,
        reply: asyncio.Future[Result] | None,
    ) -> Pause:
        return Pause(self, request, binding(entry, request), reply)

    async def address(self) -> str:
        """This worker's id, at which it hears of answers from now on."""
        if self._worker is None:
            await self._runtime.events.join()
            self._worker = await self._runtime.state.worker()
            self._runtime.events.on(f"answers {self._worker}", self._hear)
        return self._worker

    async def resume(self, entry: CatalogueEntry, request: Request) -> Result:
        state, token = self._runtime.state, request.params.request_state or ""
        if not token.startswith(PAUSED):
            raise SealError(SealError.FOREIGN)
        bound_to = binding(entry, request)
        # The sealing key need not still be in the store: the call itself takes each answer once.
        sealed = await state.unseal_on_trust(token.removeprefix(PAUSED), bound_to=bound_to)
        ticket, meta = msgspec.json.decode(sealed, type=Ticket), request.meta
        require_scopes(request, ticket.scopes)
        responses = read_responses(request.params.input_responses)
        answer = _Delivery(
            responses,
            meta.progress_token,
            meta.log_level,
            _credentials(request.caller),
            os.urandom(16).hex(),
        )
        while True:
            pause = self.calls.get(ticket.call)
            if pause and await self._still_waits(pause, ticket):
                pause.take(ticket, answer, request.channel)
                stored = await asyncio.shield(pause.next_outcome)
            else:
                stored = await self._send(request, ticket, answer)
            outcome = Outcome.read(stored, request)
            # After an invalid answer the question is asked again. A different answer with the old
            # state counts as the answer to that.
            is_better = outcome.rejected not in (None, answer.digest)
            if not (is_better and outcome.ticket and responses.keys() & (outcome.questions or ())):
                return await outcome.replay(entry, request)
            ticket = outcome.ticket

    async def _send(self, request: Request, ticket: Ticket, answer: _Delivery) -> bytes:
        """Get the answer to the call's worker, and return the outcome that follows."""
        state, events, owner = self._runtime.state, self._runtime.events, request.caller.owner
        mailbox, wanted, bell = ticket.key("answer"), ticket.key("outcome", 1), Bell()
        await events.join()

        def pass_on(message: str) -> None:
            sent = msgspec.json.decode(message)
            if sent["method"] == "notifications/progress":  # which must rise past our heartbeats
                request.report_progress(*map(sent["params"].get, ("progress", "total", "message")))
            else:
                request.channel.send(message.encode())

        with events.listening(wanted, bell.ring), events.listening(answer.reply_to, pass_on):
            while (stored := await state.get(owner, wanted)) is None:
                if not await state.is_alive(ticket.worker):
                    # It may have died between recording the call's result and passing that on.
                    ending = await result_of(state, owner, ticket.claim) if ticket.claim else None
                    # Recorded, so that a worker that was only frozen takes no answer later.
                    await state.swap(
                        owner, wanted, None, ending or _STOPPED, ticket_seconds(request)
                    )
                    continue
                await state.swap(owner, mailbox, None, wire.encode(answer), _ANSWER_KEPT_SECONDS)
                await events.publish(f"answers {ticket.worker}", [owner, ticket])
                await bell.wait(_CHECK_SECONDS)
        state.insist(owner, mailbox, ..., None, 0)
        return stored

    async def _still_waits(self, pause: Pause, ticket: Ticket) -> bool:
        """Whether the call has yet to produce the outcome that follows this question."""
        owner, wanted = pause.request.caller.owner, ticket.key("outcome", 1)
        if pause.round == ticket.round and await self._runtime.state.get(owner, wanted) == _STOPPED:
            pause.request.interrupt(STOPPED)  # another worker has told the client so
            return False
        return pause.round == ticket.round

    def _hear(self, news: Any) -> None:
        self._runtime.spawn(self._collect(*msgspec.convert(news, tuple[str, Ticket])))

    async def _collect(self, owner: str, ticket: Ticket) -> None:
        """Fetch an announced answer. If the store fails, the sender announces it again."""
        state, pause = self._runtime.state, self.calls.get(ticket.call)
        if pause is None or pause.round > ticket.round:
            # The outcome was stored earlier, so if it is missing the store has lost it.
            await state.swap(owner, ticket.key("outcome", 1), None, _STOPPED, _ANSWER_KEPT_SECONDS)
            return await self._runtime.events.publish(ticket.key("outcome", 1))
        pause.is_awaited_elsewhere = True
        mail = await state.get(owner, ticket.key("answer"))
        if mail and await self._still_waits(pause, ticket):
            answer = msgspec.json.decode(mail, type=_Delivery)
            pause.take(ticket, answer, _Relayed(pause.request, answer.reply_to))
        return None


class Pause:
    """One call, from its first question to its end."""

    def __init__(
        self,
        pauses: Pauses,
        request: Request,
        bound_to: bytes,
        reply: asyncio.Future[Result] | None,
    ) -> None:
        self.request = request
        self.round = -1
        """The number of the latest outcome that has been stored."""
        self.next_outcome: asyncio.Future[bytes] = request.runtime.loop.create_future()
        self._id = os.urandom(16).hex()
        self._pauses = pauses
        self._bound_to = bound_to
        self._first_reply = reply
        self._answer: asyncio.Future[dict[str, Raw]] | None = None
        self._last_asked: set[str] = set()
        self._last_answer = b""
        self.is_awaited_elsewhere = False
        self._slots = paused_slots(request)
        pauses.calls[self._id] = self

    def take(self, ticket: Ticket, answer: _Delivery, channel: Channel) -> None:
        """Wake the call, if it still waits on that question. It then speaks through `channel`."""
        if self.round != ticket.round or self._answer is None or self._answer.done():
            return
        request = self.request
        request.channel, self._last_answer = channel, answer.digest
        if bytes(answer.credentials) != bytes(_credentials(request.caller)):  # a newer token
            caller = request.caller = copy.copy(request.caller)
            caller.scopes, caller.claims, caller.expires_at = msgspec.json.decode(
                answer.credentials, type=tuple[frozenset[str], dict[str, Any], float | None]
            )
        request.params.meta = msgspec.structs.replace(
            request.meta, progress_token=answer.progress_token, log_level=answer.log_level
        )
        self._answer.set_result(answer.responses)

    async def ask(self, asked: dict[str, Any]) -> dict[str, Raw]:
        request, state = self.request, self.request.runtime.state
        # A repeat of a claimed call looks here, and gets the question instead of waiting.
        interim = request.claim_name and f"interim/{request.claim_name}"
        try:
            scopes, worker = sorted(request.scopes_used), await self._pauses.address()
            ticket = Ticket(worker, self._id, self.round + 1, scopes, request.claim_name)
            question = Outcome(questions=asked, ticket=ticket, scopes=scopes)
            if asked.keys() <= self._last_asked:
                question.rejected = self._last_answer
            stored, self._last_asked = wire.encode(question), set(asked)
            first = None if ticket.round else await question.ask(request, self._bound_to)
            await state.put(request.caller.owner, ticket.key("outcome"), stored, self._ttl)
        except (Refusal, StoreError) as error:
            raise ToolError(interrupted(str(error))) from None
        self._answer = request.runtime.loop.create_future()
        self._release(stored)
        if first is not None and self._first_reply and not self._first_reply.done():
            self._first_reply.set_result(first)
        if interim:
            state.insist(request.caller.owner, interim, ..., stored, self._ttl)
        try:
            return await self._answer
        finally:
            if interim:
                state.insist(request.caller.owner, interim, stored, None, 0)

    async def end(self, ending: Result | BaseException) -> None:
        request, stored = self.request, wire.encode(Outcome.of(ending, self.request))
        try:
            if self.round >= 0:
                key, state = f"outcome/{self._id}/{self.round + 1}", request.runtime.state
                written = state.insist(request.caller.owner, key, ..., stored, self._ttl)
                await asyncio.wait([written], timeout=PATIENCE)
        finally:
            self._release(stored)
            del self._pauses.calls[self._id]
            self._slots.close()

    def _release(self, stored: bytes) -> None:
        """Hand the next outcome to the requests that wait for it."""
        runtime = self.request.runtime
        self.round += 1
        self.next_outcome.set_result(stored)
        self.next_outcome = runtime.loop.create_future()
        if self.is_awaited_elsewhere:
            self.is_awaited_elsewhere = False
            runtime.spawn(runtime.events.publish(f"outcome/{self._id}/{self.round}"))

    @property
    def _ttl(self) -> float:
        return ticket_seconds(self.request) + 60  # longer than any ticket that leads to it


class _Relayed(Channel):
    """The way back to a request that another worker holds."""

    def __init__(self, request: Request, topic: str) -> None:
        self.transport, self.account = request.channel.transport, request.channel.account
        self.caller, self.headers = request.caller, request.channel.headers
        self._runtime = request.runtime
        self._topic = topic
        self._unsent = 0

    @property
    def backlog(self) -> int:
        return self._unsent

    def send(self, message: bytes) -> None:
        self._unsent += len(message)
        self._runtime.spawn(self._publish(message))

    async def _publish(self, message: bytes) -> None:
        with suppress(StoreError):
            await self._runtime.events.publish(self._topic, message.decode())
        self._unsent -= len(message)


def _credentials(caller: Caller) -> Raw:
    """What may differ between two tokens of one caller."""
    parts = (sorted(caller.scopes), dict(caller.claims), caller.expires_at)
    return Raw(msgspec.json.encode(parts, enc_hook=str))


_STOPPED = wire.encode(Outcome(tool_error=STOPPED))
