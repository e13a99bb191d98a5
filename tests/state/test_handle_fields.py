"""Two releases of a server, with different fields, edit one handle."""

import time
from dataclasses import dataclass, field, replace
from typing import TypedDict

import msgspec
import pydantic
import pytest

from tercet import Client, MCPServer


class Release:
    """A server whose handle type is `kind`, under the name that all releases give it."""

    def __init__(self, store, kind):
        kind.__name__ = "Cart"
        self.mcp = MCPServer("shop", store=store)
        self.carts = self.mcp.handles(kind)

        @self.mcp.tool
        async def act() -> None:
            self.outcome = await self.action()

    async def run(self, action):
        self.action = action
        async with Client(self.mcp) as client:
            assert not (await client.call_tool("act")).is_error
        return self.outcome

    async def create(self, value):
        return await self.run(lambda: self.carts.create(value))

    async def get(self, id):
        return await self.run(lambda: self.carts.get(id))

    async def edit(self, id, change):
        async def edit():
            async with self.carts.edit(id) as cart:
                change(cart)

        await self.run(edit)


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'store.db'}"


def record(style, name, **fields):
    if style == "dataclass":
        return dataclass(type(name, (), {"__annotations__": fields}))
    if style == "struct":
        return msgspec.defstruct(name, list(fields.items()), rename="upper")
    if style == "typed dict":
        return TypedDict(name, fields)
    return pydantic.create_model(name, **fields)


def part(value, name):
    return value[name] if isinstance(value, dict) else getattr(value, name)


def assign(value, name, new):
    value.update({name: new}) if isinstance(value, dict) else setattr(value, name, new)


@pytest.mark.parametrize("style", ["dataclass", "struct", "typed dict", "pydantic"])
async def test_an_older_release_keeps_newer_fields_at_every_depth(store_url, style):
    old_line, line = record(style, "Line", sku=str), record(style, "Line", sku=str, note=str)
    old_cart = record(style, "Cart", lines=list[old_line], saved=dict[int, old_line])
    cart = record(style, "Cart", lines=list[line], saved=dict[int, line], coupon=int)
    old, new = Release(store_url, old_cart), Release(store_url, cart)
    lines = [line(sku=sku, note=note) for sku, note in ("a1", "a2", "b3", "c4")]
    id = await new.create(cart(lines=lines, saved={7: line(sku="d", note="5")}, coupon=2**60))

    def change(cart):
        lines, saved = part(cart, "lines"), part(cart, "saved")
        del lines[0]
        lines.reverse()
        assign(lines[1], "sku", "B")
        saved[8], lines[0] = lines[0], saved.pop(7)

    await old.edit(id, change)
    lines = [line(sku=sku, note=note) for sku, note in ("d5", "B3", "a2")]
    assert await new.get(id) == cart(lines=lines, saved={8: line(sku="c", note="4")}, coupon=2**60)


@dataclass(frozen=True)
class OldLine:
    sku: str


@dataclass(frozen=True)
class Line:
    sku: str
    note: str = ""


@dataclass
class OldCart:
    gift: OldLine | None
    lines: list[OldLine]
    wishes: set[OldLine]
    labels: dict[str, str]


@dataclass
class Cart:
    gift: Line | None
    lines: list[Line]
    wishes: set[Line]
    labels: dict[str, str]


async def test_a_copy_keeps_its_fields_and_a_new_list_item_inherits_none(url):
    old, new = Release(url, OldCart), Release(url, Cart)
    wishes = {Line(sku, sku.upper()) for sku in "pqrstuvw"}
    id = await new.create(Cart(Line("g", "wrapped"), [Line("a", "1"), Line("b", "2")], wishes, {}))

    def change(cart):
        cart.gift = replace(cart.gift, sku="h")
        cart.lines = [OldLine("b"), OldLine("c")]
        cart.wishes.add(OldLine("x"))

    await old.edit(id, change)
    lines = [Line("b", "2"), Line("c")]
    assert await new.get(id) == Cart(Line("h", "wrapped"), lines, {*wishes, Line("x")}, {})


async def test_what_an_edit_removes_stays_removed(url):
    old, new = Release(url, OldCart), Release(url, Cart)
    id = await new.create(Cart(Line("g", "wrapped"), [Line("a", "1")], set(), {"k": "v"}))

    def change(cart):
        cart.gift = None
        cart.lines.clear()
        del cart.labels["k"]

    await old.edit(id, change)
    assert await new.get(id) == Cart(None, [], set(), {})


async def test_a_renamed_field_is_still_there_after_a_rollback(url):
    @dataclass
    class Before:
        name: str
        count: int

    @dataclass
    class After:
        count: int
        title: str = ""
        read_at: int = field(default=0, compare=False)

        def __post_init__(self):
            self.read_at = time.monotonic_ns()

    old, new = Release(url, Before), Release(url, After)
    id = await old.create(Before("Ann's", 1))
    await new.edit(id, lambda cart: setattr(cart, "count", 2))
    assert await old.get(id) == Before("Ann's", 2)


async def test_a_field_that_a_validator_migrates_does_not_undo_the_edit(url):
    class Before(pydantic.BaseModel):
        name: str = "gone"
        colour: str

    class After(pydantic.BaseModel):
        title: str

        @pydantic.model_validator(mode="before")
        @classmethod
        def migrate(cls, data):
            return {**data, "title": data["name"]} if "name" in data else data

    old, new = Release(url, Before), Release(url, After)
    id = await old.create(Before(name="first", colour="red"))
    await new.edit(id, lambda cart: setattr(cart, "title", "second"))
    assert (await new.get(id)).title == "second"
    assert (await old.get(id)).colour == "red"


async def test_a_changed_copy_of_a_list_item_keeps_its_fields(url):
    Old = record("dataclass", "Item", sku=str, count=int)
    New = record("dataclass", "Item", sku=str, count=int, note=str)
    old = Release(url, record("dataclass", "Cart", items=list[Old]))
    new = Release(url, Cart := record("dataclass", "Cart", items=list[New]))
    id = await new.create(Cart([New("tea", 1, "gift"), New("milk", 1, "cold")]))

    def double(cart):
        cart.items = [replace(item, count=2) for item in reversed(cart.items)]

    await old.edit(id, double)
    assert await new.get(id) == Cart([New("milk", 2, "cold"), New("tea", 2, "gift")])
