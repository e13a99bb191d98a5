"""Roots for an older child that asks for them outside any call, as at its start.

No client can be asked then, and the child may do nothing else until it has an answer. So it is told
of none, and the next call gets them from its client and tells the child that they have changed.
"""

import asyncio
import contextlib
from collections.abc import Callable

from tercet.client.jsonrpc import Json

ROOTS = "roots/list"
NO_ROOTS: Json = {"roots": []}

_ASK_SECONDS = 2.0  # a child need not ask again
_APPLY_SECONDS = 0.2  # nothing in the protocol says when it has taken the answer in


class Roots:
    are_owed = False
    """Whether the child has asked, and has yet to be given a client's."""
    is_handing_over = False

    def __init__(self, notify: Callable[[str, Json], None]) -> None:
        self._notify = notify
        self._known: Json | None = None
        self._turn, self._asked = asyncio.Lock(), asyncio.Event()

    def answer(self) -> Json:
        self.are_owed |= self._known is None
        self._asked.set()
        return self._known or NO_ROOTS

    def settle(self) -> None:
        """Ask no client again, whether or not one has answered."""
        self._known, self.are_owed = self._known or NO_ROOTS, self.is_handing_over

    async def hand_over(self, roots: Json) -> None:
        async with self._turn:
            if roots == (self._known or NO_ROOTS):
                return  # there are none, or another call has done it
            self._known, self.is_handing_over = roots, True
            self._asked.clear()
            self._notify("notifications/roots/list_changed", {})
            try:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._asked.wait(), _ASK_SECONDS)
                    await asyncio.sleep(_APPLY_SECONDS)
            finally:
                self.are_owed = self.is_handing_over = False
