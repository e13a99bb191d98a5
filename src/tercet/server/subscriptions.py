"""Change notifications for one subscriber."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from msgspec import Struct

from tercet.protocol import wire
from tercet.protocol.errors import INVALID_PARAMS, MCPError, Refusal, ToolError
from tercet.protocol.revisions import SUBSCRIPTION_KEY
from tercet.server.channel import BACKLOG_LIMIT, Channel
from tercet.server.context import Context
from tercet.server.failures import RoundEnded
from tercet.server.hub import GAP, Listener
from tercet.server.items import InsufficientScope
from tercet.server.resources import not_found, read_parts
from tercet.server.runtime import Runtime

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


async def listen(ctx: Context) -> bytes:
    runtime, channel = ctx._runtime, ctx._channel
    wanted: _Filter = wire.read_params(ctx._source, _Params).notifications
    if wanted.task_ids is not None:
        from tercet.server.tasks import require_tasks

        require_tasks(ctx)  # and then they go unacknowledged, which tells the client to poll
    if not channel.can_stream:
        raise Refusal(406, "Listening needs an Accept header that admits text/event-stream.")
    lists = [k for k in LISTS if runtime.settings.dynamic and getattr(wanted, f"{k}_list_changed")]
    uris = await granted(ctx, wanted.resource_subscriptions or [])
    honoured: dict[str, Any] = {f"{kind}ListChanged": True for kind in lists}
    if uris:
        honoured["resourceSubscriptions"] = uris
    if honoured:
        await runtime.hub.join()

    tag = {SUBSCRIPTION_KEY: ctx.request_id}
    with Feed(runtime, channel, {"_meta": tag}) as feed:
        feed.tell("notifications/subscriptions/acknowledged", notifications=honoured)
        feed.follow_lists(lists)
        for uri in uris:
            feed.follow(uri)
        await feed.until_ended()
    return runtime.result(tag)


async def check_may_follow(ctx: Context, uri: str) -> None:
    """A caller may listen only to what it could read. Raises what the read would."""
    found = len(uri) <= MAX_URI_LENGTH and ctx._runtime.registry.find_resource(uri)
    if not found:
        raise not_found(uri)
    if ctx.name == uri:  # a request for this one resource, which the call log then names
        ctx._item = found[0]
    if ctx._channel.account is not None:
        ctx._runtime.pace.spend(ctx._channel.account)
        try:
            await read_parts(ctx, uri)  # row-level checks live in the handler
        except RoundEnded:
            ctx._rounds.again({})
            message = "This resource asks before it is read, so it cannot be subscribed to."
            raise MCPError(INVALID_PARAMS, message) from None
    elif not ctx.caller.holds(found[0].scopes):
        raise InsufficientScope(found[0].label, found[0].scopes)


async def granted(ctx: Context, uris: Iterable[str]) -> list[str]:
    wanted, allowed = dict.fromkeys(uris), []
    if len(wanted) > MAX_URIS:
        message = f"One stream can follow {MAX_URIS} resources. Open more streams for the rest."
        raise MCPError(INVALID_PARAMS, message)
    calls, account = ctx._runtime.calls, ctx._channel.account
    calls.take(account)
    try:
        for uri in wanted:
            try:
                await check_may_follow(ctx, uri)
                allowed.append(uri)
            except (MCPError, ToolError) as error:
                if isinstance(error, Refusal) and "retry-after" in error.headers:
                    raise  # "not now" is not "not yours"
    finally:
        calls.give_back(account)
    return allowed


class Feed:
    """Ends when the server stops, the token expires, events may be lost, or the client lags."""

    def __init__(self, runtime: Runtime, channel: Channel, tag: Mapping[str, Any]) -> None:
        self._runtime = runtime
        self._hub = runtime.hub
        self._channel = channel
        self._tag = tag
        self._topics: dict[str, Listener] = {}
        self._unread = 0
        self._ended = asyncio.Event()
        self.has_missed = False

    def __enter__(self) -> Self:
        self._hub.on(GAP, self._miss)
        self._runtime.on_stop.add(self.end)
        if self._runtime.is_stopping:
            self.end()
        return self

    def __exit__(self, *failure: object) -> None:
        self._runtime.on_stop.discard(self.end)
        self._hub.off(GAP, self._miss)
        for topic, listener in self._topics.items():
            self._hub.off(topic, listener)

    def __len__(self) -> int:
        return len(self._topics)

    def tell(self, method: str, **params: Any) -> None:
        self._channel.send(wire.notification(method, {**self._tag, **params}))

    def follow(self, uri: str) -> None:
        self._relay(f"updated {uri}", "notifications/resources/updated", uri=uri)

    def unfollow(self, uri: str) -> None:
        if listener := self._topics.pop(f"updated {uri}", None):
            self._hub.off(f"updated {uri}", listener)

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
            self._hub.on(topic, listener)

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
