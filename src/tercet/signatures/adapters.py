"""One type's schema, reader and writer, whichever library provides them."""

import functools
import os
import re
from collections.abc import Callable
from typing import Any

import msgspec

from tercet.protocol.errors import DefinitionError
from tercet.signatures import encoding, hints, portable
from tercet.signatures.faults import Fault, unreadable
from tercet.signatures.shapes import Shape, Shapes
from tercet.signatures.type_schema import Description, NeedsPydantic, Schema


class Adapter:
    """The msgspec codec, and the interface that the Pydantic one shares."""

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

    def restorer(self, what: str) -> Callable[[bytes], Any]:
        """Reads back what was stored."""
        if _is_readable(self):
            return self.read
        return adapter_for(self.annotation, output=False, what=what).read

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


def adapter_for(annotation: Any, *, output: bool, what: str) -> Adapter:
    """Raises `DefinitionError`, starting with `what`, for a type that has no JSON form."""
    try:
        return shared_adapter(annotation, output)
    except NameError as error:
        raise DefinitionError(
            f'{what} has a field that uses "{error.name}", which is not defined when this is '
            "registered. Import it outside `if TYPE_CHECKING`, or define it at module level."
        ) from None
    except (TypeError, ValueError) as error:
        if "regex parse error" in str(error):
            raise DefinitionError(
                f"{what} has a pattern that Pydantic's own engine cannot read, such as one that "
                "looks ahead. For Python's engine, write Field(pattern=re.compile(...))."
            ) from None
        raise DefinitionError(
            f"{what} is {hints.show(annotation)}, which has no JSON form ({error}). Use JSON's "
            "types, a dataclass, a TypedDict, a Struct or a Pydantic model"
            + ("." if output else "; inject anything else with Depends.")
        ) from None


def shared_adapter(annotation: Any, output: bool) -> Adapter:
    if type(annotation) is type:
        return _remembered(annotation, "", output)
    try:
        hash(annotation)
    except TypeError:
        return _build(annotation, output)
    # Unions and literals are equal in any order, but their schemas are not.
    return _remembered(annotation, repr(annotation), output)


@functools.lru_cache(maxsize=2048)
def _remembered(annotation: Any, spelling: str, output: bool) -> Adapter:
    return _build(annotation, output)


def _build(annotation: Any, output: bool) -> Adapter:
    schema = None
    try:
        description = Description(annotation, output=output)
        schema = description.schema
        adapter = Adapter(annotation, schema)
        if output or (_is_readable(adapter) and not description.needs_tolerance):
            adapter.trusted = not description.lenient
            return adapter
    except NeedsPydantic:
        pass
    from tercet.signatures.pydantic_adapter import PydanticAdapter

    return PydanticAdapter(annotation, schema, output=output)


def _is_readable(adapter: Adapter) -> bool:
    try:
        return callable(adapter.read)
    except (TypeError, ValueError, NotImplementedError):
        return False
