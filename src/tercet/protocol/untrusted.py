"""Reading JSON that someone else wrote, where a value of the wrong kind counts as empty."""

from typing import Any


def object_of(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def list_of(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
