"""`resources/subscribe` and list changes, which older clients get outside any request."""

import asyncio
import contextlib
import functools
import os
from typing import Any

import msgspec

from tercet.legacy.adapter import SESSION_SECONDS
from tercet.legacy.session import Session
from tercet.protocol import wire
from tercet.protocol.errors import INVALID_PARAMS, INVALID_REQUEST, MCPError
from tercet.server.context import Context
from tercet.server.runtime import Runtime
from tercet.server.subscriptions import LISTS, MAX_URIS, Feed, check_may_follow, granted

_CATCH_UP_SECONDS = 0.5


async def change_subscription(session: Session, ctx: Context) -> bytes:
    uri, wanted = ctx._params.uri, ctx.method == "resources/subscribe"
    if uri is None:
        raise MCPError(INVALID_PARAMS, 'Invalid params: "uri" is missing.')
    if session.nonce is None:
        raise MCPError(INVALID_REQUEST, "Send the Mcp-Session-Id that initialize gave you.")
    if wanted:
        await check_may_follow(ctx, uri)
    if session.pipe is not None:
        feed = (await Following.of(session, ctx._runtime)).feed
        _check_room(len(feed) + wanted)
        feed.follow(uri) if wanted else feed.unfollow(uri)
    else:
        await _store_change(session, ctx, uri, wanted)
        await ctx._runtime.hub.publish(session.topic("session", ctx._channel), [wanted, uri])
    return ctx._runtime.result()


class Following:
    """A pipe's feed. A pipe has no stream to end, so after a gap everything counts as changed."""

    def __init__(self, session: Session, runtime: Runtime) -> None:
        assert session.pipe is not None
        self._pipe = session.pipe
        self._exits = contextlib.ExitStack()
        self.feed = self._exits.enter_context(Feed(runtime, session.pipe, {}))
        self.feed.follow_lists(LISTS if runtime.settings.dynamic else ())
        self._task = asyncio.create_task(self._keep_up())

    @classmethod
    async def of(cls, session: Session, runtime: Runtime) -> "Following":
        await runtime.hub.join()
        if session.following is None:
            session.following = cls(session, runtime)
        return session.following

    def close(self) -> None:
        self._task.cancel()
        self._exits.close()

    async def _keep_up(self) -> None:
        await self.feed.until_ended()
        while self.feed.has_missed:
            await asyncio.sleep(_CATCH_UP_SECONDS)
            if not self._pipe.backlog:
                self.feed.resynchronise()
                await self.feed.until_ended()


async def stream(session: Session, ctx: Context) -> bytes:
    """The GET stream. Subscriptions may precede it, outlive it, and change on other workers."""
    runtime, channel = ctx._runtime, ctx._channel
    hub, topic, own_id = runtime.hub, session.topic("session", channel), os.urandom(8).hex()
    await hub.join()
    has_streamed = (ctx.caller.owner, f"streamed/{session.nonce}")

    @functools.cache
    def leave_mark() -> asyncio.Task[None]:
        return runtime.spawn(runtime.state.put(*has_streamed, b"yes", SESSION_SECONDS))

    with Feed(runtime, channel, {}) as feed:

        def hear(news: Any) -> None:
            match news:
                case [True, uri] if _may_read(ctx, uri):
                    feed.follow(uri)
                    leave_mark()
                case [False, uri]:
                    feed.unfollow(uri)
                case str() if news != own_id:  # only the newest stream may deliver
                    feed.end()

        hub.deliver(topic, own_id)
        with hub.listening(topic, hear):
            feed.follow_lists(LISTS if runtime.settings.dynamic else ())
            is_reconnecting = await runtime.state.get(*has_streamed)
            stored, uris = await _stored(session, ctx)
            for uri in await granted(ctx, uris):
                feed.follow(uri)
            if stored is not None:
                await runtime.state.swap(*_address(session, ctx), stored, stored, SESSION_SECONDS)
            if len(feed):
                await hub.publish(topic, own_id)
                await leave_mark()
            channel.open_stream()
            if is_reconnecting:  # nobody was listening between the last stream and this one
                feed.report_everything()
            # The client reconnects, which renews its subscriptions well before they expire.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SESSION_SECONDS / 2):
                    await feed.until_ended()
            if feed.has_missed:
                feed.resynchronise()
    return runtime.result()


def _may_read(ctx: Context, uri: str) -> bool:
    """The stream's token may hold fewer scopes than the one that subscribed."""
    found = ctx._runtime.registry.find_resource(uri)
    return found is not None and ctx.caller.holds(found[0].scopes)


def _address(session: Session, ctx: Context) -> tuple[str, str]:
    return ctx.caller.owner, f"subscriptions/{session.nonce}"


async def _stored(session: Session, ctx: Context) -> tuple[bytes | None, list[str]]:
    stored = await ctx._runtime.state.get(*_address(session, ctx))
    return stored, msgspec.json.decode(stored or b"[]", type=list[str])


async def _store_change(session: Session, ctx: Context, uri: str, wanted: bool) -> None:
    while True:
        stored, uris = await _stored(session, ctx)
        uris = [other for other in uris if other != uri] + [uri] * wanted
        _check_room(len(uris))
        changed = wire.encode(uris)
        if await ctx._runtime.state.swap(*_address(session, ctx), stored, changed, SESSION_SECONDS):
            return


def _check_room(count: int) -> None:
    if count > MAX_URIS:
        message = f"One session can follow {MAX_URIS} resources. Unsubscribe from some first."
        raise MCPError(INVALID_PARAMS, message)
