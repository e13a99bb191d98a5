"""The HTTP routes that extensions add beside the MCP endpoint."""

import re
from collections import Counter
from collections.abc import Collection, MutableMapping
from typing import Any

from tercet.protocol.errors import DefinitionError, Refusal
from tercet.server.core.catalogue import Catalogue
from tercet.server.core.extension import Route
from tercet.server.core.logs import logger
from tercet.server.core.runtime import CURRENT
from tercet.transports.http.exchange import Exchange, Receive, Scope, Send
from tercet.transports.http.exposure import Exposure
from tercet.transports.messages import too_large


class Routes:
    def __init__(self, catalogue: Catalogue, exposure: Exposure, *, taken: Collection[str]) -> None:
        self._catalogue = catalogue
        self._runtime = catalogue.runtime
        self._gate = exposure.gate
        self._sign_in_routes = exposure.routes
        self._taken = taken
        self._all()  # so that a mistake is reported at the start

    def _all(self) -> list[tuple[Route, list[str]]]:
        """Each route with its methods. Routes may be added after the application is made."""
        derived = self._catalogue.derived
        if self not in derived:
            routes = [route for each in self._catalogue.extensions() for route in each.routes()]
            found = [(route, _methods(route)) for route in (*routes, *self._sign_in_routes)]
            uses = Counter((method, route.path) for route, methods in found for method in methods)
            for (method, path), count in uses.items():
                if (
                    not path.startswith("/")
                    or path in self._taken
                    or (count > 1 and method != "HEAD")
                ):
                    raise DefinitionError(
                        f'The route "{method} {path}" is taken, or does not start with "/". '
                        "Give it another path."
                    )
            derived[self] = found
        known: list[tuple[Route, list[str]]] = derived[self]
        return known

    def _find(self, path: str, method: str) -> tuple[Route, dict[str, str]] | None:
        allowed: list[str] = []
        for route, methods in self._all() if path not in self._taken else ():
            # Only a route that names it takes the health check from a balancer.
            match = route.pattern and path != "/health" and route.pattern.match(path)
            if match or (route.pattern is None and route.path == path):
                if method in methods:
                    return route, match.groupdict() if match else {}
                allowed += methods
        if allowed and method != "OPTIONS":
            listed = ", ".join(dict.fromkeys(allowed))
            raise Refusal(405, f"Use {listed} here.", headers={"allow": listed})
        return None

    def methods(self) -> set[str]:
        return {method for _, methods in self._all() for method in methods}

    async def serve(self, scope: Scope, receive: Receive, send: Send, exchange: Exchange) -> bool:
        """Say whether the request was for a route. One counts as a call, under the same limits."""
        path = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        # The metadata must stay in reach of a client that has no token yet.
        is_metadata = self._gate is not None and self._gate.is_metadata_path(scope["path"])
        if is_metadata or not (found := self._find(path, scope["method"])):
            return False
        route, variables = found
        if self._gate is not None and not route.public:
            exchange.caller = await self._gate.authenticate(exchange.headers.get(b"authorization"))
            exchange.account = exchange.caller.owner
        if exchange.account is not None:
            self._runtime.pace.spend(exchange.account)
        with self._runtime.calls.held(exchange.account):
            CURRENT.set((self._runtime, exchange.caller, exchange.account))
            scope = {**scope, "user": exchange.caller, "path_params": variables}
            await self._run(route, scope, receive, send, exchange)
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


def _methods(route: Route) -> list[str]:
    methods = [
        each.upper()
        for each in ([route.methods] if isinstance(route.methods, str) else route.methods)
    ]
    return [*methods, "HEAD"] if "GET" in methods else methods
