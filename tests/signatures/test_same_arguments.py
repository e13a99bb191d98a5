"""A keyed retry is recognised however its arguments are spelt, and only then."""

import uuid
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import pydantic
import pytest

from tercet import Client, MCPServer


@dataclass
class Options:
    rush: bool = False
    notes: list[str] = field(default_factory=list)
    at: datetime = field(default_factory=datetime.now)


class Line(pydantic.BaseModel):
    price: Decimal = Decimal(1)
    token: pydantic.SecretStr | None = None
    options: Options = pydantic.Field(default_factory=Options)
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


@dataclass
class Credit:
    kind: Literal["credit"] = "credit"
    cents: int = 0


@dataclass
class Debit:
    kind: Literal["debit"] = "debit"
    cents: int = 0


@dataclass
class Wide:
    width: int = 0


@dataclass
class Tall:
    height: int = 0


async def runs_for(first, second):
    mcp, runs = MCPServer("shop"), []

    @mcp.tool(idempotency_key=True)
    def order(
        lines: Annotated[list[Line], pydantic.Field(default_factory=list)],
        tags: list[str] = [],  # noqa: B006
        price: Decimal | None = None,
        weight: float = 0,
        options: Options | None = None,
        sizes: frozenset[int] = frozenset(),
        when: datetime | None = None,
        entry: Credit | Debit | None = None,
        box: Wide | Tall | None = None,
        extra: Any = None,
    ) -> str:
        runs.append(1)
        return "ordered"

    key = {"idempotency_key": str(uuid.uuid4())}
    async with Client(mcp) as client:
        assert (await client.call_tool("order", first | key)).text == "ordered"
        retry = await client.call_tool("order", second | key)
    assert len(runs) == 1
    return retry.text


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"tags": [], "lines": [], "sizes": [], "weight": 0.0, "price": None}),
        ({"tags": None}, {"tags": "[]"}),
        ({"price": 5}, {"price": 5.0}),
        ({"price": "5.00"}, {"price": 5}),
        ({"price": 500}, {"price": "5e2"}),
        ({"weight": 5}, {"weight": "5.0"}),
        ({"options": {}}, {"options": {"rush": False, "notes": []}}),
        ({"options": {"rush": True}}, {"options": '{"rush": "true", "notes": null}'}),
        ({"lines": [{}]}, {"lines": [{"price": 1.0, "token": None, "options": {"rush": False}}]}),
        ({"sizes": [1, 2]}, {"sizes": [2, 1]}),
        ({"when": "2025-01-31T09:30:00Z"}, {"when": "2025-01-31T09:30:00.000+00:00"}),
        ({"entry": {"kind": "debit"}}, {"entry": {"kind": "debit", "cents": 0}}),
    ],
)
async def test_a_retry_that_means_the_same_gets_the_recorded_result(first, second):
    assert await runs_for(first, second) == "ordered"
    assert await runs_for(second, first) == "ordered"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"tags": ["a", "b"]}, {"tags": ["b", "a"]}),
        ({"price": "5"}, {"price": "5.0000000000000000000000000000000000001"}),
        ({}, {"options": {}}),
        ({"options": {}}, {"options": {"at": "2025-01-31T09:30:00"}}),
        ({"lines": [{"token": "a"}]}, {"lines": [{"token": "b"}]}),
        ({"entry": {"kind": "credit"}}, {"entry": {"kind": "debit"}}),
        ({"box": {"width": 0}}, {"box": {"height": 0}}),
        ({"extra": 1}, {"extra": True}),
    ],
)
async def test_a_retry_that_means_something_else_is_refused(first, second):
    assert "other arguments" in await runs_for(first, second)
