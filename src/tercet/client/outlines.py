"""The few members of a message by which an HTTP link routes it."""

import contextlib
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from tercet.client.slips import lenient_json
from tercet.protocol import wire
from tercet.protocol.wire import RequestId


class _HeaderParams(Struct, gc=False):
    """What the headers repeat, under the names that it has on the wire."""

    meta: wire.Meta | None = field(default=None, name="_meta")
    name: Any = None
    uri: Any = None
    taskId: Any = None
    requestId: RequestId | None = None
    arguments: Raw = wire.EMPTY_OBJECT


class Outline(Struct, gc=False):
    jsonrpc: str | None = None
    id: RequestId | None = None
    method: str | None = None
    params: _HeaderParams | None = None
    result: Raw = wire.ABSENT
    error: dict[str, Any] | None = None


_decode_outline = msgspec.json.Decoder(Outline).decode


def outline(message: bytes) -> Outline:
    try:
        return _decode_outline(message)
    except (ValueError, RecursionError):
        with contextlib.suppress(ValueError, RecursionError):
            mended = wire.encode(lenient_json(message))
            return msgspec.json.decode(mended, type=Outline, strict=False)
    return Outline()


def unbatched(body: bytes) -> list[bytes]:
    if body.startswith(b"["):
        with contextlib.suppress(ValueError, RecursionError):
            return list(map(bytes, msgspec.json.decode(body, type=list[Raw])))
    return [body]
