"""An extension's JSON-RPC method, written as a function of typed parameters."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec import Raw

from tercet.protocol import wire
from tercet.protocol.errors import INVALID_PARAMS, MCPError
from tercet.server.core.request import Method, Request
from tercet.server.core.result import Result
from tercet.signatures.adapters import adapter_for
from tercet.signatures.function import name_of
from tercet.signatures.values import Codec

T = TypeVar("T")


def typed_method(params: type[T], fn: Callable[[Request, T], Awaitable[Any]]) -> Method:
    """For `Extension.methods`. `fn` gets `params` checked. It returns a record, dict or None."""
    label = f'Method "{name_of(fn)}"'
    reader = adapter_for(params, output=False, what=f"{label}: its params")
    takes_meta = "_meta" in reader.as_input.get("properties", ())
    writer = Codec(Any, label=label)

    async def serve(request: Request) -> Result:
        sent = request.read(dict[str, Raw])
        if not takes_meta:
            sent.pop("_meta", None)
        try:
            value = reader.read(wire.encode(sent))
        except ValueError as error:
            raise MCPError(INVALID_PARAMS, f"Invalid params: {error}") from None
        result = await fn(request, value)
        return Result.read(writer.encode({} if result is None else result))

    return serve
