"""What an author writes in a signature to say where a parameter comes from."""

from collections.abc import Callable
from typing import Any


class Depends:
    """`Annotated[Db, Depends(get_db)]`: the provider supplies this parameter, never the caller."""

    __slots__ = ("provider",)

    def __init__(self, provider: Callable[..., Any]) -> None:
        self.provider = provider


class Ask:
    """`Annotated[Seat, Ask("Which seat on {flight}?")]`: the user supplies this parameter.

    In place of text, give a function that returns a question or a ready value. It may take the
    handler's parameters by name, and dependencies of its own.
    """

    __slots__ = ("question",)

    def __init__(self, question: str | Callable[..., Any]) -> None:
        self.question = question


class Header:
    """`Annotated[str, Header("Region")]`: clients repeat this argument in an HTTP header."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(schema), "x-mcp-header": self.name}
