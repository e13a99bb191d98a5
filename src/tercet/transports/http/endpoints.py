"""`@mcp.route`: a function of Starlette's request, as a route."""

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import compile_path

from tercet.protocol.errors import DefinitionError, ToolError
from tercet.server.core.extension import Extension, Route
from tercet.server.core.runtime import CURRENT
from tercet.signatures.values import Codec

_ANY = Codec(Any, label="A route")


class FunctionRoute(Extension):
    def __init__(
        self, fn: Callable[..., Any], path: str, methods: Collection[str], public: bool
    ) -> None:
        try:
            inspect.signature(fn).bind("request")
        except TypeError:
            raise DefinitionError(f'Route "{path}": it must take one parameter, request.') from None
        self._fn = fn
        self._pattern, _, self._convertors = compile_path(path)
        self._route = Route(
            path, self._serve, methods, public, self._pattern if "{" in path else None
        )

    def routes(self) -> Sequence[Route]:
        return [self._route]

    async def _serve(self, scope: Any, receive: Any, send: Any) -> None:
        found = scope.get("path_params", {}).items()
        scope["path_params"] = {name: self._convertors[name].convert(text) for name, text in found}
        request = Request(scope, receive)
        try:
            if inspect.iscoroutinefunction(self._fn):
                value = self._fn(request)
            else:
                value = await CURRENT.get()[0].threads.run(partial(self._fn, request))
            value = await value if inspect.isawaitable(value) else value
        except HTTPException as error:
            value = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
        except ToolError as error:
            value = JSONResponse({"detail": str(error)}, 400)
        if not isinstance(value, Response):
            value = PlainTextResponse(value) if isinstance(value, str) else _json(value)
        await value(scope, receive, send)


def _json(value: object) -> Response:
    return Response(_ANY.encode(value), media_type="application/json")
