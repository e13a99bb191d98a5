"""Models and validators that use the features in Pydantic's manual."""

import dataclasses
import enum
import functools
from datetime import UTC, datetime
from typing import Annotated, ClassVar, Generic, Literal, NamedTuple, NotRequired, TypeVar

import annotated_types
import pydantic as p
from pydantic import AliasChoices, BaseModel, Field
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError, PydanticUseDefault, core_schema
from typing_extensions import TypeAliasType, TypedDict
from typing_extensions import TypeVar as TypeVarWithDefault

T = TypeVar("T")
ID = "c9bf9e57-1685-4c89-bafb-ff5af830be8a"
NOON = datetime(2025, 1, 31, 12, tzinfo=UTC)


def model(config=None, /, **fields):
    return p.create_model("Made", __config__=config, **fields)


def listed(value):
    return [value] if isinstance(value, str) else value


def or_zero(value, handler):
    try:
        return handler(value)
    except p.ValidationError:
        return 0


def default_if_blank(value):
    if value == "":
        raise PydanticUseDefault
    return value


def even(value):
    if value % 2:
        raise PydanticCustomError("odd", "{value} is odd", {"value": value})
    return value


class Colour(enum.Enum):
    RED = "red"

    @classmethod
    def _missing_(cls, value):
        return cls.RED if value == "RED" else None


class User(BaseModel):
    name: str
    age: int = 0


class Admin(User):
    level: int = 9


class Page(BaseModel, Generic[T]):
    items: list[T]


class Node(BaseModel):
    name: str
    children: list["Node"] = []


class Initialised(BaseModel):
    name: str
    user: User | None = None

    def __init__(self, nickname="", **fields):
        super().__init__(**{"name": nickname, **fields})


class Search(BaseModel):
    tags: list[str] = []
    order: Literal["asc", "desc"] = "asc"
    limit: int = 10

    @p.field_validator("tags", mode="before")
    @classmethod
    def one_tag(cls, value):
        return listed(value) or []

    @p.field_validator("order", mode="wrap")
    @classmethod
    def any_case(cls, value, handler):
        return handler(str(value).lower())


class Person(BaseModel):
    """Its validator reads keys that it leaves in place, and adds one that is no field."""

    name: str

    @p.model_validator(mode="before")
    @classmethod
    def join(cls, data):
        if isinstance(data, str):
            return {"name": data, "source": "text"}
        if isinstance(data, dict) and "first" in data:
            data["name"] = f"{data['first']} {data.get('last', '')}"
        return data


class Span(BaseModel):
    start: int
    end: int

    @p.model_validator(mode="wrap")
    @classmethod
    def from_pair(cls, data, handler):
        return handler(
            dict(zip(("start", "end"), data, strict=True)) if type(data) is list else data
        )

    @p.field_validator("end")
    @classmethod
    def ordered(cls, end, info):
        assert end >= info.data.get("start", 0), "ends before it starts"
        return end


class Doubled(BaseModel):
    n: int

    @p.model_validator(mode="after")
    def double(self):
        self.n *= 2
        return self


class Cat(BaseModel):
    pet: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    pet: Literal["dog"] = "dog"
    tricks: list[str] = []


Pet = Annotated[Cat | Dog, Field(discriminator="pet")]
ByFunction = Annotated[
    Annotated[int, p.Tag("n")] | Annotated[User, p.Tag("user")],
    p.Discriminator(lambda value: "user" if isinstance(value, dict | User) else "n"),
]
Json = TypeAliasType("Json", "dict[str, Json] | list[Json] | p.StrictInt | None")


class Code:
    """A class from another library, taught to Pydantic."""

    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text == other.text

    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        from_text = core_schema.no_info_after_validator_function(cls, core_schema.str_schema())
        return core_schema.json_or_python_schema(
            from_text,
            core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(lambda code: code.text),
        )


@p.dataclasses.dataclass(config=p.ConfigDict(str_strip_whitespace=True))
class Card:
    holder: str = Field(validation_alias=AliasChoices("holder", "owner"))
    number: str = "4242 4242"
    pin: int = Field(0, exclude=True)

    @p.field_serializer("number")
    def last_four(self, number) -> str:
        return number[-4:]


@dataclasses.dataclass
class Plain:
    user: User
    note: Annotated[str, Field(alias="memo")] = ""


@dataclasses.dataclass
class Shouted:
    word: str

    @p.field_validator("word")
    @classmethod
    def shout(cls, word):
        return word.upper()


@dataclasses.dataclass
class Excluding:
    name: str
    salary: Annotated[int, Field(exclude=True)] = 0


@p.with_config(p.ConfigDict(str_to_lower=True, alias_generator=to_camel))
class Options(TypedDict):
    sort_by: str
    token: NotRequired[p.SecretStr]


class Pair(NamedTuple):
    n: p.PositiveInt
    user: User | None = None


class Login(BaseModel):
    user: str
    password: p.SecretStr = Field(min_length=12)
    card: str = "4242 4242"
    pin: p.Secret[int] | None = None
    note: str = Field("", exclude=True)

    @p.field_serializer("card")
    def last_four(self, card):
        return card[-4:]


LOGIN = {"user": "a", "password": "hunter2hunter2", "card": "1111 2222", "pin": 7, "note": "n"}


class Box(BaseModel):
    side: float

    @p.computed_field(alias="Area")
    @property
    def area(self) -> float:
        return self.side**2


class Stamped(BaseModel):
    n: int

    @p.model_serializer(mode="wrap")
    def stamp(self, handler):
        return {**handler(self), "kind": "stamped"}


class Flat(BaseModel):
    n: int

    @p.model_serializer
    def flat(self) -> str:
        return f"#{self.n}"


class Camel(BaseModel, alias_generator=to_camel, populate_by_name=True):
    first_name: str


class Snake(Camel, serialize_by_alias=False):
    friend: Camel | None = None


class Polymorphic(BaseModel, polymorphic_serialization=True):
    name: str


class Special(Polymorphic):
    more: int = 1


class Open(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, int] = Field(init=False)
    name: str = ""


Bound = TypeVar("Bound", bound=User)
Defaulted = TypeVarWithDefault("Defaulted", default=User)
Few = TypeAliasType("Few", Annotated[list[T], annotated_types.MaxLen(1)], type_params=(T,))


class Unbound(BaseModel, Generic[Bound, Defaulted]):
    bound: Bound
    defaulted: Defaulted


@p.dataclasses.dataclass(frozen=True, slots=True)
class Envelope(Generic[T]):
    content: T


@p.dataclasses.dataclass
class Scaled:
    n: int
    factor: dataclasses.InitVar[int] = 1
    unit: str = Field("m", kw_only=True)

    def __post_init__(self, factor):
        self.n *= factor


class Private(BaseModel):
    n: int
    kind: ClassVar[str] = "private"
    _token: str = p.PrivateAttr("")

    def model_post_init(self, context):
        self._token = "hunter2"

    @p.computed_field
    def token(self) -> p.SecretStr:
        return p.SecretStr(self._token)

    @p.computed_field
    def owner(self) -> User:
        return Admin(name="a")

    @p.computed_field(exclude_if=lambda half: half == 0)
    @functools.cached_property
    def half(self) -> int:
        return self.n // 2


class Labelled(BaseModel):
    a: str
    b: int | None = None

    @p.field_serializer("*", when_used="json-unless-none")
    def label(self, value, info):
        return f"{info.field_name}={value}"


class Sparse(BaseModel):
    a: int | None
    b: int

    @p.model_serializer(mode="wrap")
    def without_nulls(self, handler):
        return {key: value for key, value in handler(self).items() if value is not None}


class Early(BaseModel):
    late: "Late"


class Late(BaseModel):
    n: int


class Acyclic(BaseModel):
    name: str
    children: list["Acyclic"] = []

    @p.field_validator("children", mode="wrap")
    @classmethod
    def cut_loops(cls, children, handler):
        return or_zero(children, handler) or []


class Slug(str):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.no_info_after_validator_function(cls, handler(str))


class Kitten(BaseModel):
    pet: Literal["cat"]
    age: Literal["young"]


class Tomcat(BaseModel):
    pet: Literal["cat"]
    age: Literal["old"]


AnyPet = Annotated[
    Annotated[Kitten | Tomcat, Field(discriminator="age")] | Dog, Field(discriminator="pet")
]
ByLooseKey = Annotated[
    Annotated[User, p.Tag("user")] | Annotated[Admin, p.Tag("admin")],
    p.Discriminator(lambda value: value.get("role")),
]


class Rewrapped(BaseModel):
    doubled: Doubled

    @p.field_serializer("doubled", mode="wrap")
    def unchanged(self, value, handler) -> Doubled:
        return handler(value)
