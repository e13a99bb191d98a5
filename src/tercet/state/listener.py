"""The thread that follows the store's events and hands them to the event loop."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tercet.state.store import Feed
from tercet.state.store_thread import RETRY_INTERVAL, settle

logger = logging.getLogger("tercet")


class Listener:
    def __init__(
        self,
        open_feed: Callable[[], Feed],
        on_event: Callable[[bytes], None],
        on_gap: Callable[[], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_event = on_event
        self._on_gap = on_gap
        self._stopping = threading.Event()
        # While the loop is behind, events wait in the store, which bounds them and reports a gap.
        self._room = threading.Semaphore(4)
        self.live: asyncio.Future[None] = self._loop.create_future()
        self._thread = threading.Thread(
            target=self._run, args=(open_feed,), name="tercet-events", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    async def close(self) -> None:
        self.stop()
        await asyncio.to_thread(self._thread.join, 1.0)

    def _run(self, open_feed: Callable[[], Feed]) -> None:
        feed = None
        try:
            feed = open_feed()
            feed.open()
        except Exception as error:
            self._call(settle, [(self.live, error)])
        else:
            self._call(settle, [(self.live, None)])
            self._follow(feed)
        finally:
            if feed is not None:
                feed.close()

    def _follow(self, feed: Feed) -> None:
        while self._is_wanted():
            try:
                if events := feed.poll():
                    while not self._room.acquire(timeout=0.1) and self._is_wanted():
                        pass
                    self._call(self._hand_over, events)
            except Exception as error:  # whatever it is, subscribers must not wait in silence
                logger.warning("Subscribers may have missed events. %s", error)
                self._call(self._report_gap)
                self._reopen(feed)
                self._call(self._report_gap)  # for streams that were opened in the meantime

    def _reopen(self, feed: Feed) -> None:
        while not self._stopping.wait(RETRY_INTERVAL) and self._is_wanted():
            feed.close()
            with suppress(Exception):
                feed.open()
                return

    def _is_wanted(self) -> bool:
        return not (self._stopping.is_set() or self._loop.is_closed())

    def _call(self, callback: Callable[..., None], *arguments: Any) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _hand_over(self, events: list[bytes]) -> None:
        self._room.release()
        for event in events:
            if self._stopping.is_set():
                return
            try:
                self._on_event(event)
            except Exception:
                logger.exception("An event could not be delivered.")

    def _report_gap(self) -> None:
        if not self._stopping.is_set():
            self._on_gap()
