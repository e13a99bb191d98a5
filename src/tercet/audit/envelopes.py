"""JSON-RPC as the guard reads it, so that no other parser finds more in a line than it did."""

import json
from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

from tercet.audit.catalogue import Json
from tercet.protocol.errors import MCPError
from tercet.protocol.wire import id_at_either_end

_ENVELOPE = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})


@dataclass(eq=False)
class Line:
    """One message, or a batch of them."""

    data: bytes
    messages: list[Json]
    is_batch: bool

    def holding(self, messages: list[Json]) -> bytes:
        return encode(messages if self.is_batch else messages[0])


class Unreadable(NamedTuple):
    fault: str
    id: object = None


def parse(data: bytes) -> Line | Unreadable:
    # The standard parser is as lenient as a host's, so a stray surrogate cannot lose a result.
    try:
        value = json.loads(data.decode(errors="replace"))
    except json.JSONDecodeError:
        return Unreadable("is not JSON")
    except (ValueError, RecursionError):
        id = id_at_either_end(_one_line(data))
        return Unreadable("is nested too deep, or holds too long a number", id)
    messages = value if isinstance(value, list) else [value]
    if not messages or not all(map(_is_message, messages)):
        return Unreadable("is not JSON-RPC")
    return Line(_one_line(data), messages, isinstance(value, list))


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def error_reply(id: object, error: MCPError) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": error.to_wire()}


def is_request(message: Json) -> bool:
    return isinstance(message.get("method"), str) and usable_id(message.get("id")) is not None


def usable_id(value: object) -> object:
    return value if type(value) in (int, str, float) else None


def lookalikes(value: Json, keys: Set[str]) -> list[str]:
    """Keys that a parser which ignores case, as Go's does, would take for one of these."""
    others = value.keys() - keys
    return [other for other in others for key in keys if other.casefold() == key.casefold()]


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "jsonrpc" in value and not lookalikes(value, _ENVELOPE)


def _one_line(data: bytes) -> bytes:
    """To JSON a line break is a space, but to a host it is the start of another message."""
    return data.replace(b"\r", b"").replace(b"\n", b"")
