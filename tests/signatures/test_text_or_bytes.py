"""Text stays text where a parameter takes both that and bytes."""

from dataclasses import dataclass
from typing import Annotated

import pydantic
import pytest

from tercet import Client, MCPServer


@dataclass
class Record:
    value: bytes | str


class Model(pydantic.BaseModel):
    value: bytes | str


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (bytes | str, "YQ=="),
        (str | bytes, "a"),
        (bytes | int | str, "1"),
        (list[bytes | str | None], ["a", None]),
        (Record, {"value": "a"}),
        (Model, {"value": "a"}),
        (bytes | Annotated[str, pydantic.Field(max_length=1)], "a"),
        (Annotated[bytes | str, pydantic.Field(description="Either")], "a"),
    ],
)
async def test_a_handler_gets_what_pydantic_gives(annotation, sent):
    mcp, seen = MCPServer("test"), []

    @mcp.tool
    def take(value: annotation):
        seen.append(value)

    async with Client(mcp) as client:
        await client.call_tool("take", {"value": sent})
    assert seen == [pydantic.TypeAdapter(annotation).validate_python(sent)]
