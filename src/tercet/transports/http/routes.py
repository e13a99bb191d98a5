"""The HTTP routes that extensions add beside the MCP endpoint."""

from __future__ import annotations

import re
from collections.abc import Collection, MutableMapping
from typing import TYPE_CHECKING, Any

from tercet.protocol.errors import DefinitionError, Refusal
from tercet.server.core.catalogue import Catalogue
from tercet.server.core.extension import Route
from tercet.server.core.logs import logger
from tercet.transports.http.exchange import Exchange, Receive, Scope, Send
from tercet.transports.messages import too_large

if TYPE_CHECKING:
    from tercet.auth.gate import Gate


class Routes:
    def __init__(self, catalogue: Catalogue, gate: Gate | None, *, taken: Collection[str]) -> None:
        self._runtime = catalogue.runtime
        self._gate = gate
        self._by_path: dict[str, dict[str, Route]] = {}
        for route in (route for each in catalogue.extensions() for route in each.routes()):
            by_method = self._by_path.setdefault(route.path, {})
            methods = [route.methods] if isinstance(route.methods, str) else route.methods
            for method in map(str.upper, methods):
                if not route.path.startswith("/") or route.path in taken or method in by_method:
                    raise DefinitionError(
                        f'The route "{method} {route.path}" is taken, or does not start with "/". '
                        "Give it another path."
                    )
                by_method[method] = route

    async def serve(self, scope: Scope, receive: Receive, send: Send, exchange: Exchange) -> bool:
        """Say whether the request was for a route. One counts as a call, under the same limits."""
        by_method = self._by_path.get(scope["path"].removeprefix(scope.get("root_path", "")))
        route = by_method and by_method.get(scope["method"])
        if not by_method or (not route and scope["method"] == "OPTIONS"):
            return False
        if not route:
            allowed = ", ".join(by_method)
            raise Refusal(405, f"Use {allowed} here.", headers={"allow": allowed})
        if self._gate is not None and not route.public:
            exchange.caller = await self._gate.authenticate(exchange.headers.get(b"authorization"))
            exchange.account = exchange.caller.owner
        if exchange.account is not None:
            self._runtime.pace.spend(exchange.account)
        with self._runtime.calls.held(exchange.account):
            await self._run(route, {**scope, "user": exchange.caller}, receive, send, exchange)
        return True

    async def _run(
        self, route: Route, scope: Scope, receive: Receive, send: Send, exchange: Exchange
    ) -> None:
        limits, received, has_begun = self._runtime.settings.limits, 0, False

        async def bounded_receive() -> MutableMapping[str, Any]:
            nonlocal received
            event = await receive()
            if (received := received + len(event.get("body", b""))) > limits.message_bytes:
                raise too_large(limits)
            return event

        async def checked_send(event: MutableMapping[str, Any]) -> None:
            nonlocal has_begun
            headers = [*event.get("headers", ()), *exchange.extra_headers]
            if any(re.search(rb"[\r\n\0]", name + value) for name, value in headers):
                raise ValueError("A response header holds a line break.")
            has_begun = True
            await send({"body": b"", **event, "headers": headers})

        try:
            await route.app(scope, bounded_receive, checked_send)
        except Exception as error:
            if isinstance(error, Refusal) and not has_begun:
                raise
            logger.exception("The route %s failed.", route.path)
            if not has_begun:
                await exchange.reply(500, b'{"error":"The server\'s log has the details."}')
