"""Change notifications, from `subscriptions/listen` or from the handshake era's subscriptions."""

import asyncio
import contextlib
import math
from collections import Counter, deque
from collections.abc import AsyncIterator
from typing import Self

from tercet.client.calls import Send
from tercet.client.errors import ClientError
from tercet.client.jsonrpc import Json, JsonRpc
from tercet.protocol.errors import MCPError

MAX_UNREAD = 10_000
LISTS = {
    "toolsListChanged": "tools",
    "promptsListChanged": "prompts",
    "resourcesListChanged": "resources",
}


class Notifications:
    """Notifications in order. Iteration ends if the server ends the subscription."""

    def __init__(self) -> None:
        self.granted: Json = {}
        """The part of the request that the server agreed to, as the protocol spells it."""
        self._unread: deque[Json] = deque()
        self._ending: BaseException | None = None
        self._changed = asyncio.Event()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Json:
        while not self._unread:
            if self._ending:
                raise self._ending
            self._changed.clear()
            await self._changed.wait()
        return self._unread.popleft()

    def add(self, method: str, params: Json) -> None:
        if len(self._unread) >= MAX_UNREAD:
            self.end(ClientError(f"Events were dropped, because {MAX_UNREAD:,} lay unread."))
        if not self._ending:
            self._unread.append({"method": method, "params": params})
            self._changed.set()

    def end(self, error: BaseException | None = None) -> None:
        self._ending = self._ending or error or StopAsyncIteration()
        self._changed.set()


@contextlib.asynccontextmanager
async def listen(rpc: JsonRpc, wanted: Json, patience: float) -> AsyncIterator[Notifications]:
    events = Notifications()
    acknowledged = asyncio.get_running_loop().create_future()

    def notify(method: str, params: Json) -> None:
        if method != "notifications/subscriptions/acknowledged":
            events.add(method, params)
        elif not acknowledged.done():
            events.granted = params.get("notifications", {})
            acknowledged.set_result(None)

    pending = rpc.start("subscriptions/listen", {"notifications": wanted}, math.inf, notify)
    reply = pending.reply
    reply.add_done_callback(lambda _: events.end(None if reply.cancelled() else reply.exception()))
    try:
        await asyncio.wait(
            [acknowledged, reply], timeout=patience, return_when=asyncio.FIRST_COMPLETED
        )
        if not acknowledged.done():
            refusal = reply.done() and reply.exception()
            raise refusal or ClientError("The server did not acknowledge the subscription.")
        yield events
    finally:
        rpc.finish(pending)
        reply.cancel()


@contextlib.asynccontextmanager
async def subscribe(
    rpc: JsonRpc,
    send: Send,
    wanted: Json,
    capabilities: Json,
    listeners: Counter[str],
    patience: float,
) -> AsyncIterator[Notifications]:
    """`listeners` counts by URI, since the server keeps one subscription for all of them."""

    def offers(kind: str, feature: str) -> bool:
        return isinstance(offer := capabilities.get(kind), dict) and bool(offer.get(feature))

    def notify(method: str, params: Json) -> None:
        if method == "notifications/resources/updated":
            uri = str(params.get("uri"))
            if uri in uris or uri.startswith(parents):
                events.add(method, params)
        elif method in changes:
            events.add(method, params)

    uris = wanted.get("resourceSubscriptions", []) if offers("resources", "subscribe") else []
    parents = tuple(uri.rstrip("/") + "/" for uri in uris)
    lists = [key for key, kind in LISTS.items() if key in wanted and offers(kind, "listChanged")]
    changes = [f"notifications/{LISTS[key]}/list_changed" for key in lists]
    events = Notifications()
    events.granted = dict.fromkeys(lists, True) | ({"resourceSubscriptions": uris} if uris else {})
    if events.granted and not await rpc.link.until_listening(patience):
        await send("ping", {})  # which finds the session gone, and opens another
        await rpc.link.until_listening(patience)
    listeners.update(uris)
    rpc.watchers[notify] = events.end
    try:
        for uri in uris:
            await send("resources/subscribe", {"uri": uri})
        yield events
    finally:
        del rpc.watchers[notify]
        events.end()
        listeners.subtract(uris)
        with contextlib.suppress(ClientError, MCPError):
            for uri in uris:
                if not listeners[uri]:
                    del listeners[uri]
                    await send("resources/unsubscribe", {"uri": uri})
