"""Starts and stops a server that is served over ASGI, whether or not its host says when."""

import asyncio
import signal
import threading
import traceback
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import Any

from tercet.protocol.errors import Refusal
from tercet.server.core.catalogue import Catalogue
from tercet.server.core.logs import logger
from tercet.transports.http.exchange import Receive, Scope, Send, Sweeper
from tercet.transports.http.exposure import Exposure


class HttpLifespan:
    def __init__(self, catalogue: Catalogue, exposure: Exposure, sweeper: Sweeper) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        """The loop on which requests have been served so far."""
        self._catalogue = catalogue
        self.stop_host: Callable[[], None] = self._stop_process
        """Called if a lifespan fails while the server runs."""
        self._runtime = catalogue.runtime
        self._exposure = exposure
        self._sweeper = sweeper
        self._signalled: asyncio.AbstractEventLoop | None = None
        self._is_managed = self._has_signals = False
        self._is_serverless = False
        self._stopping: asyncio.Task[None] | None = None

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Speak ASGI's lifespan protocol, and turn away any other."""
        if scope["type"] != "lifespan":
            return await send({"type": "websocket.close"})
        self._is_managed = True
        for phase, step in (("startup", self._start), ("shutdown", self._stop)):
            await receive()
            try:
                await step()
            except Exception:
                failure = {"type": f"lifespan.{phase}.failed", "message": traceback.format_exc()}
                return await send(failure)
            await send({"type": f"lifespan.{phase}.complete"})
        return None

    async def before_first_request(self, scope: Scope) -> None:
        # A Lambda adapter plays a whole lifespan around every request, in one warm process.
        self._is_serverless = "aws.event" in scope
        try:
            # A mounted app is sent no lifespan events, so the first request starts it. The empty
            # context keeps that request's variables from reaching the lifespan.
            await asyncio.Task(self._start(), context=Context())
        except Refusal:
            raise
        except Exception:
            logger.exception("The server could not start.")
            message = "The server could not start. Its log has the details."
            raise Refusal(503, message, retry_after=5) from None
        if self.loop is not self._runtime.loop:
            self.loop, self._sweeper.is_armed = self._runtime.loop, False

    async def _start(self) -> None:
        if self._runtime.failure is not None and self._is_managed and self._has_signals:
            raise Refusal(503, "The server is stopping. Try again shortly.", retry_after=1)
        if not self._runtime.is_running:
            self._exposure.check()
        self._catalogue.is_on_http = True  # first, since a lifespan may mount servers
        await self._runtime.start()
        self._runtime.on_failure.add(self.stop_host)
        self._watch_signals()

    def _stop_process(self) -> None:
        """ASGI has no way to say so, but every server stops for SIGTERM.

        An application that merely mounts this one goes on, and its next request starts it again.
        """
        if self._is_managed and not self._is_serverless and self._has_signals:
            signal.raise_signal(signal.SIGTERM)

    async def _stop(self) -> None:
        """Let what is in flight finish, within the limit, and then leave the lifespans."""
        if self._is_serverless:
            return
        runtime, exchanges = self._runtime, self._sweeper.young | self._sweeper.old
        runtime.wind_down()
        tasks = {exchange.task for exchange in exchanges if exchange.task is not None}
        await runtime.finish(tasks, runtime.stop_by - runtime.loop.time())
        await runtime.abandon(tasks)
        await runtime.stop()
        if self._exposure.gate is not None:
            await self._exposure.gate.close()

    def _watch_signals(self) -> None:
        """An ASGI server says that it is stopping only once every stream has ended, if at all."""
        loop = self._runtime.loop
        if threading.current_thread() is not threading.main_thread() or self._signalled is loop:
            return
        self._signalled = loop
        if callable(signal.getsignal(signal.SIGTERM)):  # an ASGI server has set its handler
            self._has_signals = True
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(previous := signal.getsignal(number)):
                    signal.signal(number, partial(self._on_signal, loop, previous))

    def _on_signal(
        self, loop: asyncio.AbstractEventLoop, previous: Callable[..., Any], *arguments: object
    ) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(self._begin_stopping, getattr(previous, "__self__", None))
        previous(*arguments)

    def _begin_stopping(self, server: object) -> None:
        self._runtime.wind_down()
        if not self._is_managed and self._stopping is None:
            self._stopping = asyncio.create_task(self._stop())
            # uvicorn ends the process without closing its loop, once these tasks are done.
            awaited: set[object] = getattr(getattr(server, "server_state", None), "tasks", set())
            awaited.add(self._stopping)
            self._stopping.add_done_callback(awaited.discard)
