"""`Answer` as type checkers see it: two cases, so that an accepted answer's data is not optional.

Nothing imports this at run time, when `questions.Answer` is the one class.
"""

from typing import Generic, Literal, TypeAlias, TypeVar

T = TypeVar("T")


class Accepted(Generic[T]):
    action: Literal["accept"]
    data: T

    def __bool__(self) -> Literal[True]:
        return True


class NotAccepted:
    action: Literal["decline", "cancel"]
    data: None

    def __bool__(self) -> Literal[False]:
        return False


Answer: TypeAlias = Accepted[T] | NotAccepted
