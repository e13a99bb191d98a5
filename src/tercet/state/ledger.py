"""The ledger that lets a call run at most once: claim a key, do the work, record the result."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from tercet.state.courier import settle
from tercet.state.errors import Mismatch, OutcomeUnknown, StoreError, Unconfirmed
from tercet.state.presence import is_held, pauses, signature

if TYPE_CHECKING:
    from tercet.state.state import State

PATIENCE = 10.0
"""How long a caller waits for the store to take a record. The attempts go on after that."""


class Record(NamedTuple):
    result: bytes
    at: float


class Entry(msgspec.Struct, array_like=True):
    """Running while it has a holder, done once it has a result, abandoned with neither."""

    fingerprint: bytes
    holder: bytes = b""
    result: bytes | None = None
    at: float = 0


_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Entry).decode


class Claim:
    """The sole right to run a call. End it with `record`, `release` or `abandon`."""

    def __init__(self, state: State, owner: str, key: str, entry: Entry, ttl: float) -> None:
        self._state = state
        self._owner = owner
        self._key = key
        self._fingerprint = entry.fingerprint
        self._running = _encode(entry)
        self._ttl = ttl

    async def record(self, result: bytes) -> None:
        done = _encode(Entry(self._fingerprint, result=result, at=time.time()))
        reply = self._state.insist(self._owner, self._key, ..., done, self._ttl)
        timer = reply.get_loop().call_later(PATIENCE, settle, [(reply, False)])
        try:
            is_recorded = await reply
        finally:
            timer.cancel()
        if not is_recorded:
            raise StoreError(
                "The call ran, but the store is not taking writes, so its result is not recorded "
                "yet. Repeat the same call later to get the result; it will not run again."
            )

    async def release(self) -> None:
        """Nothing ran: the next call with this key may."""
        await asyncio.wait([self._end(None)], timeout=1)

    async def abandon(self) -> None:
        """The work stopped part of the way through: tell duplicates that the outcome is unknown."""
        await asyncio.wait([self._end(_encode(Entry(self._fingerprint)))], timeout=1)

    async def _take(self, sealed_by: str) -> bool:
        try:
            return await self._state.swap(
                self._owner, self._key, None, self._running, self._ttl, sealed_by=sealed_by
            )
        except (Unconfirmed, asyncio.CancelledError):
            self._end(None)  # it may have been taken, and nobody is going to use it
            raise

    def _end(self, entry: bytes | None) -> asyncio.Future[bool]:
        return self._state.insist(self._owner, self._key, self._running, entry, self._ttl)


async def claim(
    state: State, owner: str, key: str, fingerprint: bytes, ttl: float, sealed_by: str
) -> Claim | Record:
    mine = Claim(state, owner, key, Entry(fingerprint, await signature(state)), ttl)
    while not await mine._take(sealed_by):
        if record := await _outcome(state, owner, key, fingerprint):
            return record
    return mine


async def recorded(state: State, owner: str, key: str, fingerprint: bytes) -> Record | None:
    entry = await _look_up(state, owner, key, fingerprint)
    return None if entry is None or entry.result is None else Record(entry.result, entry.at)


async def _outcome(state: State, owner: str, key: str, fingerprint: bytes) -> Record | None:
    """Wait for whoever holds the key. None means that it was released."""
    waits = pauses()
    dead = b""
    while entry := await _look_up(state, owner, key, fingerprint):
        if entry.result is not None:
            return Record(entry.result, entry.at)
        if entry.holder in (b"", dead):
            raise OutcomeUnknown(
                "The outcome is unknown: the first attempt stopped before it recorded a result, "
                "and it was not run again. Check whether it took effect before repeating it."
            )
        if await is_held(state, entry.holder):
            await asyncio.sleep(next(waits))
        else:
            dead = entry.holder  # look once more: it may have finished just before it went
    return None


async def _look_up(state: State, owner: str, key: str, fingerprint: bytes) -> Entry | None:
    stored = await state.get(owner, key)
    if stored is None:
        return None
    entry = _decode(stored)
    if entry.fingerprint != fingerprint:
        raise Mismatch("This key was first used with other arguments.")
    return entry
