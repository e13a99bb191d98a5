"""Change notifications for one subscriber."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from msgspec import Struct

from tercet.protocol import wire
from tercet.protocol.errors import INVALID_PARAMS, MCPError, Refusal, ToolError
from tercet.protocol.revisions import SUBSCRIPTION_KEY, TASKS_EXTENSION
from tercet.server.core.catalogue import Catalogue
from tercet.server.core.channel import BACKLOG_LIMIT, Channel
from tercet.server.core.errors import InsufficientScope
from tercet.server.core.events import GAP, OnEvent
from tercet.server.core.foreign import Release, foreign, personal
from tercet.server.core.request import Request
from tercet.server.core.result import Result
from tercet.server.functions.context import read_parts
from tercet.server.functions.resources import not_found

LISTS = ("tools", "prompts", "resources")
MAX_URIS = 1_000
MAX_URI_LENGTH = 8_192


class _Filter(Struct, rename="camel"):
    tools_list_changed: bool = False
    prompts_list_changed: bool = False
    resources_list_changed: bool = False
    resource_subscriptions: list[str] | None = None
    task_ids: list[str] | None = None


class _Params(Struct):
    notifications: _Filter


async def listen(catalogue: Catalogue, request: Request) -> Result:
    runtime, channel = request.runtime, request.channel
    wanted: _Filter = request.read(_Params).notifications
    if wanted.task_ids is not None:
        request.require_extension(TASKS_EXTENSION)  # they go unacknowledged, so the client polls
    if not channel.can_stream:
        raise Refusal(406, "Listening needs an Accept header that admits text/event-stream.")
    lists = [k for k in LISTS if catalogue.may_change and getattr(wanted, f"{k}_list_changed")]
    honoured: dict[str, Any] = {f"{kind}ListChanged": True for kind in lists}
    tag = {SUBSCRIPTION_KEY: request.id}
    with Subscriber(catalogue, channel, {"_meta": tag}) as subscriber:
        asked = wanted.resource_subscriptions or []
        if uris := await granted(catalogue, request, asked, subscriber):
            honoured["resourceSubscriptions"] = uris
        if honoured:
            await runtime.events.join()
        subscriber.tell("notifications/subscriptions/acknowledged", notifications=honoured)
        subscriber.follow_lists(lists)
        for uri in uris:
            subscriber.follow(uri)
        await subscriber.until_ended()
    return Result.of({"_meta": tag})


async def check_may_follow(catalogue: Catalogue, request: Request, uri: str) -> frozenset[str]:
    """A caller may listen only to what it could read. Raises what the read would.

    Returns the scopes that the resource needs.
    """
    entry = await catalogue.find("resource", uri, request) if len(uri) <= MAX_URI_LENGTH else None
    if entry is None:
        raise not_found(uri)
    if request.name == uri:  # a request for this one resource, which the call log then names
        request.target = entry.key
    if request.channel.account is not None:
        request.runtime.pace.spend(request.channel.account)
        await read_parts(request, uri)  # row-level checks live in the handler
    elif not request.caller.holds(entry.scopes):
        raise InsufficientScope(entry.label, entry.scopes)
    return entry.scopes


async def watch(catalogue: Catalogue, request: Request, uri: str) -> Release:
    """If the resource is another server's, have it report updates until this is released."""
    entry = foreign(await catalogue.find("resource", uri, request)) if catalogue.sources else None
    return await entry.follow(request, uri) if entry else lambda: None


async def granted(
    catalogue: Catalogue, request: Request, uris: Iterable[str], subscriber: "Subscriber"
) -> list[str]:
    wanted, allowed = dict.fromkeys(uris), []
    if len(wanted) > MAX_URIS:
        message = f"One stream can follow {MAX_URIS} resources. Open more streams for the rest."
        raise MCPError(INVALID_PARAMS, message)
    with request.runtime.calls.held(request.channel.account):
        for uri in wanted:
            try:
                await check_may_follow(catalogue, request, uri)
                subscriber.hold(uri, await watch(catalogue, request, uri))
                allowed.append(uri)
            except (MCPError, ToolError) as error:
                if isinstance(error, Refusal) and "retry-after" in error.headers:
                    raise  # a limit was reached, which says nothing about this URI
    return allowed


class Subscriber:
    """Ends when the server stops, the token expires, events may be lost, or the client lags."""

    def __init__(self, catalogue: Catalogue, channel: Channel, tag: Mapping[str, Any]) -> None:
        self._runtime = catalogue.runtime
        self._events = catalogue.runtime.events
        # A caller's own child or session announces its changes to that caller alone.
        self._owner = channel.caller.owner if catalogue.foreign_servers() else None
        self._held: dict[str, Release] = {}
        self._channel = channel
        self._tag = tag
        self._topics: dict[str, OnEvent] = {}
        self._unread = 0
        self._ended = asyncio.Event()
        self.has_missed = False

    def __enter__(self) -> Self:
        self._events.on(GAP, self._miss)
        self._runtime.on_stop.add(self.end)
        if self._runtime.is_stopping:
            self.end()
        return self

    def __exit__(self, *failure: object) -> None:
        self._runtime.on_stop.discard(self.end)
        self._events.off(GAP, self._miss)
        for topic in list(self._topics):
            self._drop(topic)
        while self._held:
            self._held.popitem()[1]()

    def __len__(self) -> int:
        return len(self._topics)

    def tell(self, method: str, **params: Any) -> None:
        self._channel.send(wire.notification(method, {**self._tag, **params}))

    def follow(self, uri: str) -> None:
        self._relay(f"updated {uri}", "notifications/resources/updated", uri=uri)

    def unfollow(self, uri: str) -> None:
        self._drop(f"updated {uri}")
        if release := self._held.pop(uri, None):
            release()

    def hold(self, uri: str, release: Release) -> None:
        """Keep what `watch` gave, for as long as the resource is followed."""
        if self._held.setdefault(uri, release) is not release:
            release()

    def follow_lists(self, kinds: Iterable[str]) -> None:
        for kind in kinds:
            self._relay(f"changed {kind}", f"notifications/{kind}/list_changed")

    def end(self) -> None:
        self._ended.set()

    async def until_ended(self) -> None:
        expires_at = self._channel.caller.expires_at
        try:
            async with asyncio.timeout(None if expires_at is None else expires_at - time.time()):
                await self._ended.wait()
        except TimeoutError:
            self.end()

    def resynchronise(self) -> None:
        """Report everything as changed, for a client that has no notion of a stream's end."""
        self._ended.clear()
        self._unread, self.has_missed = 0, False
        self.report_everything()

    def report_everything(self) -> None:
        for listener in self._topics.values():
            listener(None)

    def _relay(self, topic: str, method: str, **params: Any) -> None:
        if topic not in self._topics:
            message = wire.notification(method, {**self._tag, **params})
            self._topics[topic] = listener = lambda _: self._send(message)
            for each in self._forms(topic):
                self._events.on(each, listener)

    def _drop(self, topic: str) -> None:
        if listener := self._topics.pop(topic, None):
            for each in self._forms(topic):
                self._events.off(each, listener)

    def _forms(self, topic: str) -> list[str]:
        return [topic] if self._owner is None else [topic, personal(topic, self._owner)]

    def _send(self, message: bytes) -> None:
        if self._ended.is_set():
            return
        # Only our own share of the backlog counts: on a pipe, it may be someone's large result.
        self._unread = min(self._unread, self._channel.backlog) + len(message)
        if self._unread > BACKLOG_LIMIT:
            self._miss(None)
        else:
            self._channel.send(message)

    def _miss(self, _: object) -> None:
        self.has_missed = True
        self.end()
