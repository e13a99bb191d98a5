"""Holding each tool's results to the `outputSchema` that the server lists for it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from tercet.client.errors import ClientError, InvalidOutput
from tercet.client.jsonrpc import Json, logger
from tercet.client.mismatch import mismatch, validator
from tercet.protocol.errors import MCPError, printable, quoted
from tercet.protocol.wire import encode

_LIST_SECONDS = 5.0  # the longest that a finished call waits for the schemas
_MAX_REFERENCES = 10_000  # a chain of them takes quadratic time to compile


class Outputs:
    """`list_tools` must pass what it gets to `learn`.

    With `is_trusted`, a tool that has not been listed yet goes unchecked.
    """

    def __init__(self, list_tools: Callable[[], Awaitable[object]], *, is_trusted: bool) -> None:
        self._list_tools = list_tools
        self._is_trusted = is_trusted
        self._schemas: dict[str, Any] = {}
        self._checks: dict[str, Callable[[Any], bool] | None] = {}
        self._listing = asyncio.Lock()

    def learn(self, tools: list[Json]) -> None:
        # Of two tools with one name, hosts keep the first.
        listed = {str(tool.get("name")): tool.get("outputSchema") for tool in reversed(tools)}
        for name, schema in listed.items():
            if self._schemas.get(name) != schema:
                self._checks.pop(name, None)
        self._schemas |= listed

    def passes(self, name: str, result: Json) -> bool:
        """False too if the tool's schema is not known yet."""
        if name not in self._checks:
            if name not in self._schemas:
                return self._is_trusted
            self._checks[name] = _compile(name, self._schemas[name])
        check = self._checks[name]
        return not check or ("structuredContent" in result and check(result["structuredContent"]))

    async def require(self, name: str, result: Json) -> None:
        """For a result that did not pass: judge it by a fresh list, as the tool may be new."""
        # The tool has run, so a list that fails must not cost the caller its result.
        with contextlib.suppress(ClientError, MCPError, TimeoutError):
            async with asyncio.timeout(_LIST_SECONDS), self._listing:
                if not self.passes(name, result):
                    await self._list_tools()
        self._schemas.setdefault(name, None)
        if self.passes(name, result):
            return
        fault = "it has no structuredContent"
        if "structuredContent" in result:
            given = self._schemas[name], result["structuredContent"]
            fault = printable(await asyncio.to_thread(mismatch, *given, formats=False))
        problem = f"Tool {quoted(name)} ran, but its result breaks its outputSchema"
        fix = "The server must correct one or the other."
        raise InvalidOutput(f"{problem}{fault and ': '}{fault}. {fix}", result)


def _compile(name: str, schema: object) -> Callable[[Any], bool] | None:
    if not isinstance(schema, dict):
        return None
    try:
        if encode(schema).count(b'"$ref"') > _MAX_REFERENCES:
            raise ValueError(f"it has over {_MAX_REFERENCES:,} references")
        return validator(schema, formats=False).is_valid
    except ValueError as error:
        cause = quoted(str(error).partition("\n")[0])
        logger.warning("The outputSchema of %s cannot be used: %s", quoted(name), cause)
        return None
