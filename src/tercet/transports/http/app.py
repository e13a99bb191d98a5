"""Streamable HTTP, as a raw ASGI application."""

import asyncio
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec import UNSET

from tercet.protocol import wire
from tercet.protocol.errors import MCPError, Refusal
from tercet.protocol.headers import NAME_FIELD, agrees, mismatch
from tercet.protocol.revisions import LEGACY, MODERN
from tercet.server.core.catalogue import Catalogue
from tercet.server.core.errors import InsufficientScope
from tercet.server.core.request import Request
from tercet.server.dispatch import dispatcher
from tercet.transports.http.exchange import Exchange, Receive, Scope, Send, Sweeper
from tercet.transports.http.exposure import Exposure
from tercet.transports.http.lifespan import HttpLifespan
from tercet.transports.http.routes import Routes
from tercet.transports.messages import names_stateless_revision

if TYPE_CHECKING:
    from tercet.transports.http.legacy import LegacyEndpoint

_SMALL_BYTES = 8 * 1024
_VERSION = b"mcp-protocol-version"
_LEGACY_VERSIONS = {None, *(version.encode() for version in LEGACY)}


class HttpApp:
    def __init__(self, catalogue: Catalogue, *, path: str = "/mcp", dev: bool = False) -> None:
        self.exposure = exposure = Exposure(catalogue, dev=dev)
        self.name = catalogue.settings.name
        self._catalogue = catalogue
        self.runtime = runtime = catalogue.runtime
        self.limits = runtime.settings.limits
        self._small = min(_SMALL_BYTES, self.limits.message_bytes)
        self._gate = exposure.gate
        self._handle = dispatcher(catalogue, log_calls=self._gate is not None)
        self._sweeper = Sweeper()
        self.lifespan = HttpLifespan(catalogue, exposure, self._sweeper)
        # With and without the slash, since clients do not follow a redirect with their POST.
        self.path = "/" + path.strip("/")
        paths = [self.path, *([urlsplit(exposure.public_url).path] if exposure.public_url else [])]
        self._paths = {path.rstrip("/") + slash for path in paths for slash in ("", "/")}
        self._routes = Routes(catalogue, exposure, taken=self._paths)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.lifespan.serve(scope, receive, send)
        runtime, sweeper, id = self.runtime, self._sweeper, None
        exchange = Exchange(scope["headers"], receive, send, runtime)
        try:
            self.exposure.admit(scope, exchange)
            exchange.task = task = asyncio.current_task()
            if task is None or self.lifespan.loop is not task.get_loop() or not runtime.is_running:
                await self.lifespan.before_first_request(scope)
            is_usual = scope["method"] == "POST" and scope["path"] in self._paths
            if not is_usual and (
                await self._routes.serve(scope, receive, send, exchange)
                or await self._serve_aside(scope, exchange)
            ):
                return None
            if gate := self._gate:
                token = exchange.headers.get(b"authorization")
                exchange.caller = gate.known(token) or await gate.authenticate(token)
                exchange.account = exchange.caller.owner
            sweeper.young.add(exchange)
            if not sweeper.is_armed:
                sweeper.arm()
            if not is_usual and scope["method"] != "POST":
                return await self._legacy.serve_without_body(scope["method"], exchange)

            exchange.check_content()
            event = await receive()
            data = event.get("body")
            if not data or event.get("more_body") or len(data) > self._small:
                data = await exchange.read_on(event)
            if runtime.buffers.total:
                runtime.buffers.check(exchange.account)
            exchange.begin_work()
            try:
                message = wire.parse(data, self.limits.depth)
            except wire.BadMessage as error:
                id = error.id
                return await self._legacy.serve_unusual(exchange, data, error)
            method, params = message.method, message.params or wire.Params()
            if method is None or message.id is UNSET:
                await self._legacy.note(exchange, message, data)
                return await exchange.reply(202, b"")
            id = message.id
            headers = exchange.headers
            if not names_stateless_revision(message) and (
                method == "initialize" or headers.get(_VERSION) in _LEGACY_VERSIONS
            ):
                _check_mirrors(headers, method, params, data, required=False)
                reply = wire.response(id, await self._legacy.serve(exchange, message, data))
            else:
                version = params.meta.version if params.meta else None
                if version is not None and headers.get(_VERSION) != version.encode():
                    raise mismatch(
                        "MCP-Protocol-Version", headers.get(_VERSION), "the version in _meta"
                    )
                if version == MODERN:
                    _check_mirrors(headers, method, params, data, required=True)
                request = Request(runtime, exchange, id, method, params, data)
                # The result is not kept, so that a slow reader holds one copy and not two.
                reply = runtime.stamp.response(id, await self._handle(request))
            if exchange.cancelled:  # and the handler carried on regardless
                raise asyncio.CancelledError
            await exchange.reply(200, reply)
        except MCPError as error:
            await self._refuse(exchange, id, error)
        except asyncio.CancelledError:
            if not exchange.cancelled or exchange.task is None or exchange.task.uncancel():
                raise
            if exchange.is_overdue:
                await self._refuse(exchange, None, exchange.overdue())
            else:
                await exchange.reply(202, b"")
        finally:
            sweeper.young.discard(exchange)
            if exchange.is_swept:
                sweeper.old.discard(exchange)
                exchange.stop_watching()
            if exchange.buffered:
                runtime.buffers.give_back(exchange.account, exchange.buffered)
        return None

    async def _refuse(self, exchange: Exchange, id: wire.RequestId | None, error: MCPError) -> None:
        headers = dict(error.headers) if isinstance(error, Refusal) else {}
        if isinstance(error, InsufficientScope) and self._gate is not None:
            headers["www-authenticate"] = self._gate.challenge_for(error.scopes)
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await exchange.reply(error.status, wire.error_response(id, error), encoded)

    async def _serve_aside(self, scope: Scope, exchange: Exchange) -> bool:
        """Answer what needs no token, and say whether the request was that."""
        path, root, method = scope["path"], scope.get("root_path", ""), scope["method"]
        inner = path.removeprefix(root)
        is_metadata = self._gate is not None and self._gate.is_metadata_path(path)
        if method == "OPTIONS":
            wanted = exchange.headers.get(b"access-control-request-headers", b"")
            methods = dict.fromkeys(["GET", "POST", "DELETE", *sorted(self._routes.methods())])
            allowed = (
                (b"access-control-allow-methods", ", ".join(methods).encode()),
                (b"access-control-allow-headers", wanted),
                (b"access-control-max-age", b"600"),
            )
            await exchange.reply(204, b"", allowed if exchange.extra_headers else ())
        elif method in ("GET", "HEAD") and self._gate is not None and is_metadata:
            await exchange.reply(200, self._gate.metadata() or b"")
        elif method in ("GET", "HEAD") and inner in self._health_paths:
            status, word = (503, "stopping") if self.runtime.is_stopping else (200, "ok")
            await exchange.reply(status, wire.encode({"status": word}))
        elif path in self._paths or inner in self._paths or (root and inner in ("", "/")):
            return False
        else:
            raise Refusal(404, f"There is nothing here. The MCP endpoint is {root}{self.path}.")
        return True

    @cached_property
    def _health_paths(self) -> set[str]:
        return {"/health", *(f"{path.rpartition('/')[0]}/health" for path in self._paths)}

    @cached_property
    def _legacy(self) -> "LegacyEndpoint":
        from tercet.transports.http.legacy import LegacyEndpoint

        return LegacyEndpoint(self._catalogue, self._handle)


def _check_mirrors(
    headers: Mapping[bytes, bytes], method: str, params: wire.Params, data: bytes, *, required: bool
) -> None:
    """A proxy may route by these headers, so they must say what the body says."""
    sent = headers.get(b"mcp-method")
    if sent != method.encode() and (required or sent is not None):
        raise mismatch("Mcp-Method", sent, "the method")
    field = NAME_FIELD.get(method)
    if field is None:
        return
    if field == "taskId":
        name = wire.read_params(data, dict).get(field)
    else:
        name = params.name if field == "name" else params.uri
    sent = headers.get(b"mcp-name")
    if sent is None:
        if not required or name is None:
            return
    elif agrees(sent, name):
        return
    raise mismatch("Mcp-Name", sent, f"params.{field}")
