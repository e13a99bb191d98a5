"""One server's view of its store."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from types import EllipsisType
from typing import TYPE_CHECKING

from tercet.state import ledger
from tercet.state.courier import Courier
from tercet.state.errors import QuotaError, SealError
from tercet.state.ledger import Claim, Record
from tercet.state.listener import Listener
from tercet.state.location import digest, open_store, resolve
from tercet.state.presence import Presence
from tercet.state.store import Increment, Outcome, Publish, Swap

if TYPE_CHECKING:
    from tercet.state.sealing import Sealer


class _Opened:
    """What runs between a state's first use in a process and its closing."""

    def __init__(self, state: State, courier: Courier) -> None:
        self.process = os.getpid()
        self.courier = courier
        self.presence = Presence(state, courier)
        self.listener: Listener | None = None
        self.sealer: Sealer | None = None


class State:
    """Everything is kept under the server's name and an owner, and everything expires.

    `owner` tells callers apart; `""` is the server itself, which has no quota. Nothing is opened
    before it is needed, and every failure of the store is a `StoreError`.
    """

    def __init__(self, name: str, *, url: str | None, origin: str, quota: int | None) -> None:
        self.name = name
        self._scope = digest(name)
        self._place = resolve(url) if url else None
        self._origin = origin
        self._quota = quota
        self._current: _Opened | None = None

    async def get(self, owner: str, key: str) -> bytes | None:
        value: bytes | None = await self._opened.courier.send(self._key(owner, key))
        return value

    async def put(self, owner: str, key: str, value: bytes, ttl: float) -> None:
        await self.swap(owner, key, ..., value, ttl)

    async def swap(
        self,
        owner: str,
        key: str,
        old: bytes | EllipsisType | None,
        new: bytes | None,
        ttl: float,
        *,
        is_free: bool = False,
        sealed_by: str = "",
    ) -> bool:
        """Replace `old` with `new`, if `old` is what is there. None is absence, `...` anything.

        `is_free` ignores the quota. `sealed_by` is the entry of a sealing key, which must exist.
        """
        quota = self._quota if owner and not is_free else None
        witness = sealed_by and self._key("", sealed_by)
        change = self.change(owner, key, old, new, ttl, quota, witness)
        outcome, _ = await self._opened.courier.send(change)
        if outcome == Outcome.OVER_QUOTA:
            raise QuotaError(self._quota or 0)
        if outcome == Outcome.NO_WITNESS:
            raise SealError(SealError.UNKNOWN_KEY)
        return bool(outcome)

    def insist(
        self, owner: str, key: str, old: bytes | EllipsisType | None, new: bytes | None, ttl: float
    ) -> asyncio.Future[bool]:
        """A swap that settles work already done, and so may be neither refused nor dropped.

        It ignores the quota and is repeated until the store takes it, awaited or not.
        """
        return self._opened.courier.send(self.change(owner, key, old, new, ttl), insist=True)

    async def increment(self, owner: str, key: str, ttl: float) -> tuple[int, float]:
        """The count so far in this window, and the seconds that the window has left."""
        count, left = await self._opened.courier.send(Increment(self._key(owner, key), ttl))
        return count, left

    async def publish(self, event: bytes) -> None:
        await self._opened.courier.send(Publish(event))

    def keep_publishing(self, event: bytes) -> asyncio.Future[bool]:
        """Try until the store takes the event, which may then be heard more than once."""
        return self._opened.courier.send(Publish(event), insist=True)

    async def subscribe(
        self, on_event: Callable[[bytes], None], on_gap: Callable[[], None]
    ) -> None:
        """Hear every worker's events, this one's too, from now until `close`."""
        opened = self._opened
        listener = Listener(lambda: opened.courier.store().feed(), on_event, on_gap)
        if opened.listener is not None:
            opened.listener.stop()
        opened.listener = listener
        try:
            await listener.live
        except BaseException:
            listener.stop()
            raise

    async def seal(self, payload: bytes, *, bound_to: bytes, ttl: float) -> str:
        return await self._sealer.seal(payload, bound_to, ttl)

    async def unseal(self, token: str, *, bound_to: bytes) -> bytes:
        return (await self._sealer.unseal(token, bound_to, on_trust=False))[0]

    async def unseal_on_trust(self, token: str, *, bound_to: bytes) -> tuple[bytes, str]:
        """Saves a trip to the store. Act only under a claim that is `sealed_by` the second item."""
        return await self._sealer.unseal(token, bound_to, on_trust=True)

    async def worker(self) -> str:
        """This process's id, which the others can ask about from now on."""
        return await self._opened.presence.worker()

    async def is_alive(self, worker_id: str) -> bool:
        """The first verdict on a killed worker takes a few seconds, in case it is only late."""
        return await self._opened.presence.is_alive(worker_id)

    async def claim(
        self, owner: str, key: str, *, fingerprint: bytes = b"", ttl: float, sealed_by: str = ""
    ) -> Claim | Record:
        """The first comer gets a `Claim`. A duplicate waits for it, and gets its `Record`."""
        return await ledger.claim(self, owner, key, fingerprint, ttl, sealed_by)

    async def recorded(self, owner: str, key: str, *, fingerprint: bytes = b"") -> Record | None:
        return await ledger.recorded(self, owner, key, fingerprint)

    async def close(self) -> None:
        opened, self._current = self._current, None
        if opened is None or opened.process != os.getpid():
            return
        try:
            if opened.listener is not None:
                await opened.listener.close()
        finally:
            await opened.courier.close(opened.presence.farewell())

    def change(
        self,
        owner: str,
        key: str,
        old: bytes | EllipsisType | None,
        new: bytes | None,
        ttl: float,
        quota: int | None = None,
        witness: str = "",
    ) -> Swap:
        """A swap as the store takes it."""
        account = digest(owner, self._scope)
        return Swap(digest(key, account), account, old, new, ttl, quota, witness)

    def _key(self, owner: str, key: str) -> str:
        return digest(key, digest(owner, self._scope))

    @property
    def _opened(self) -> _Opened:
        # Threads do not survive a fork, and a child must not pass for its parent.
        if self._current is None or self._current.process != os.getpid():
            courier = Courier(lambda: open_store(self._place, self.name, self._origin))
            self._current = _Opened(self, courier)
        return self._current

    @property
    def _sealer(self) -> Sealer:
        opened = self._opened
        if opened.sealer is None:
            from tercet.state.sealing import Sealer

            opened.sealer = Sealer(self)
        return opened.sealer
