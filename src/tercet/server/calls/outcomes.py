"""What came of a call, or of one answer to it, in the form that the store keeps."""

import contextlib
import hashlib
from typing import Any, Self

import msgspec
from msgspec import Raw, Struct

from tercet.protocol import wire
from tercet.protocol.errors import (
    MISSING_CAPABILITY,
    MCPError,
    Refusal,
    ResourceNotFoundError,
    ToolError,
)
from tercet.server.calls.asking import PAUSED
from tercet.server.calls.questions import check_capabilities
from tercet.server.core.entry import CatalogueEntry
from tercet.server.core.errors import InsufficientScope
from tercet.server.core.request import Request
from tercet.server.core.result import Result, sendable

canonical = msgspec.json.Encoder(order="sorted").encode


class Ticket(Struct, array_like=True):
    """Names one question of a paused call. Sealed, it is the client's `requestState`."""

    worker: str
    call: str
    round: int
    scopes: list[str]
    claim: str | None = None
    """Where a keyed or confirmed call records its result."""

    def key(self, what: str, rounds_later: int = 0) -> str:
        return f"{what}/{self.call}/{self.round + rounds_later}"


class _Sent(Struct):
    arguments: dict[str, Any] | None = None


class Outcome(Struct, omit_defaults=True):
    """A stored format. One of the first six fields is set."""

    result: Raw = wire.ABSENT
    tool_error: str | None = None
    error: dict[str, Any] | None = None
    not_found: str | None = None
    continued_as: str | None = None
    """A keyed call goes on under this call id. Read, and no longer written."""
    questions: dict[str, Any] | None = None
    ticket: Ticket | None = None
    rejected: bytes | None = None
    """If the questions are being asked again, a digest of the answer that would not do."""
    scopes: list[str] = []
    """What the call needed of the caller's token, and so what a replay needs too."""
    incident: str | None = None

    @classmethod
    def of(cls, ending: Result | BaseException, request: Request) -> Self:
        made = cls(scopes=sorted(request.scopes_used), incident=request.incident)
        if isinstance(ending, Result):
            made.result = Raw(request.runtime.stamp.encode(ending))
            return made
        text = sendable(str(ending))
        if isinstance(ending, ResourceNotFoundError):
            made.not_found = text
        elif isinstance(ending, Refusal) or getattr(ending, "code", 0) == MISSING_CAPABILITY:
            # These errors invite a retry, and the retry would only find this record again.
            made.tool_error = (
                f"This call began earlier and was stopped: {text} It is not run again. "
                "Check what it did, then make a new call, with a new key if it takes one."
            )
        else:
            if isinstance(ending, MCPError):
                with contextlib.suppress(TypeError, ValueError):
                    made.error = msgspec.json.decode(wire.encode(ending.to_wire()))
            made.tool_error = None if made.error else text
        return made

    @classmethod
    def read(cls, stored: bytes, request: Request) -> Self:
        outcome = msgspec.json.decode(stored, type=cls)
        require_scopes(request, outcome.scopes)
        return outcome

    async def replay(self, entry: CatalogueEntry, request: Request) -> Result:
        """Answer `request` with this, by returning or by raising."""
        request.incident = self.incident
        if self.tool_error is not None:
            raise ToolError(self.tool_error)
        if self.not_found is not None:
            raise ResourceNotFoundError(self.not_found)
        if self.error is not None:
            raise MCPError(**self.error)
        if self.questions is not None:
            return await self.ask(request, binding(entry, request))
        return await entry.replay(request, Result.read(self.result))

    async def ask(self, request: Request, bound_to: bytes) -> Result:
        assert self.questions is not None
        check_capabilities(self.questions, request.client_capabilities)
        sealed = await request.runtime.state.seal(
            wire.encode(self.ticket), bound_to=bound_to, ttl=ticket_seconds(request)
        )
        return Result(
            "input_required",
            wire.encode({"inputRequests": self.questions, "requestState": PAUSED + sealed}),
        )


def ticket_seconds(request: Request) -> float:
    """A ticket outlives its question, so that a late answer is told what became of the call."""
    return request.runtime.settings.limits.answer_seconds + 3600


def binding(entry: CatalogueEntry, request: Request) -> bytes:
    """What a ticket is good for. The arguments count as sent, before middleware or validators."""
    sent, ignored = request.read(_Sent).arguments, entry.home.ignore_arguments
    kept = {name: value for name, value in (sent or {}).items() if name not in ignored}
    return hashlib.sha256(
        canonical([PAUSED, request.caller.owner, request.method, request.name, kept])
    ).digest()


def require_scopes(request: Request, scopes: list[str]) -> None:
    if not request.caller.holds(needed := frozenset(scopes)):
        raise InsufficientScope("This call's recorded result", needed)
    request.use_scopes(needed)
