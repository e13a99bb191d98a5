"""The same records in every library's terms."""

import enum
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import attrs
import msgspec
import pydantic

T = TypeVar("T")


class Priority(enum.Enum):
    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"


class Level(enum.IntEnum):
    ONE = 1
    TWO = 2


@dataclass
class PlaceData:
    city: str
    floor: int = 0


class PlaceStruct(msgspec.Struct):
    city: str
    floor: int = 0


class PlaceDict(TypedDict):
    city: str
    floor: NotRequired[int]


class PlaceModel(pydantic.BaseModel):
    city: str
    floor: int = 0


@attrs.define
class PlaceAttrs:
    city: str
    floor: int = 0


PLACES = [PlaceData, PlaceStruct, PlaceDict, PlaceModel, PlaceAttrs]


class Point(NamedTuple):
    x: int
    label: str = ""


@dataclass
class Tree:
    name: str
    children: list["Tree"] = field(default_factory=list)


class TreeModel(pydantic.BaseModel):
    name: str
    children: list["TreeModel"] = []


@dataclass
class Page(Generic[T]):
    items: list[T]
    next: str | None = None


@dataclass
class Cat:
    kind: Literal["cat"]
    lives: Annotated[int, msgspec.Meta(ge=1, le=9)]


@dataclass
class Dog:
    kind: Literal["dog"]
    good: bool


class Circle(msgspec.Struct, tag=True, rename="camel"):
    outer_radius: float


class Square(msgspec.Struct, tag=True):
    side: float


class Event(pydantic.BaseModel):
    at: datetime
    size: int = pydantic.Field(1, ge=1, le=10)
    code: str = pydantic.Field("ab", pattern="^[a-z]{2}$", alias="shortCode")
    priority: Priority = Priority.LOW
    note: str | None = None
