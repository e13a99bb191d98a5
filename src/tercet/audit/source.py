"""What the code of a Tercet server shows that its catalogue cannot."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import msgspec

from tercet.audit.rules.replay import repeated_work

if TYPE_CHECKING:
    from tercet.app import MCPServer


class Handler(msgspec.Struct):
    kind: str
    name: str
    file: str
    line: int
    repeated_work: list[tuple[int, str]]


class Source(msgspec.Struct):
    """Plain data, so that it can come from the process that runs the server."""

    handlers: list[Handler]

    @classmethod
    def of(cls, server: MCPServer) -> Self:
        functions = server.functions()
        return cls(
            [
                Handler(kind, name, str(file), line, repeated_work(functions[kind, name]))
                for (kind, name), (file, line) in server.locations().items()
            ]
        )
