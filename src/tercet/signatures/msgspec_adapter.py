"""One type's schema, reader and writer, on msgspec."""

import functools
import os
import re
from collections.abc import Callable
from typing import Any

import msgspec

from tercet.signatures import encoding, portable
from tercet.signatures.faults import Fault, unreadable
from tercet.signatures.shapes import Shape, Shapes
from tercet.signatures.type_schema import Schema


class MsgspecAdapter:
    trusted = False
    """Whether msgspec, given the annotation, takes exactly what the schema allows."""
    write: Callable[[Any], bytes] = staticmethod(encoding.encode)

    def __init__(self, annotation: Any, schema: Schema) -> None:
        self.annotation = annotation
        self.schema = schema

    @functools.cached_property
    def shape(self) -> Shape:
        return Shapes(self.schema, generated=True).of(self.schema)

    @functools.cached_property
    def as_input(self) -> Schema:
        """Its portable input schema. Every parameter of this type shares it."""
        return portable.publish(self.schema, output=False)

    @functools.cached_property
    def as_output(self) -> Schema:
        return portable.publish(self.schema, output=True)

    @functools.cached_property
    def read(self) -> Callable[[bytes | msgspec.Raw], Any]:
        """Builds the declared type from JSON that fits the shape, or raises a ValueError."""
        return msgspec.json.Decoder(self.annotation, dec_hook=build_path).decode

    def preserve(self, value: Any, checked: bytes) -> bytes:
        """What to store of a value whose result would be `checked`."""
        return checked

    @property
    def restore(self) -> Callable[[bytes], Any] | None:
        """Reads back what was stored. None if this library can write the type but not read it."""
        try:
            return self.read
        except (TypeError, ValueError, NotImplementedError):
            return None

    def explain(self, error: Exception) -> list[Fault]:
        """The faults behind an error from `read`: those that no schema can show."""
        if not isinstance(error, msgspec.ValidationError):
            return [((), unreadable(error))]
        if isinstance(error.__cause__, TypeError) and error.__cause__.__traceback__:
            # A bug in the author's `__post_init__`, whose text is not meant for the caller.
            raise RuntimeError("An argument could not be constructed.") from error
        problem, _, place = str(error).replace("`key` in ", "").partition(" - at `$")
        steps = re.findall(r"\.([^.\[`]+)|\[(\d+)\]", place.replace("[...]", ".*"))
        return [(tuple(key or int(index) for key, index in steps), problem)]


def build_path(cls: Any, value: Any) -> Any:
    """Paths and `object` are the described types that msgspec leaves to a hook."""
    if cls is object:
        return value
    if not (isinstance(value, str) and issubclass(cls, os.PathLike)):
        raise ValueError("Expected `str`")
    return cls(value)
