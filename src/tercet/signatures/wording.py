"""What a shape expects and what came instead, in words."""

from decimal import Decimal
from typing import Any

from tercet.protocol.errors import listed, quoted
from tercet.signatures.encoding import encode
from tercet.signatures.shapes import Shape
from tercet.signatures.type_schema import ZONED

KINDS = {
    "string": "a string",
    "number": "a number",
    "integer": "an integer",
    "boolean": "a boolean",
    "array": "an array",
    "object": "an object",
    "null": "null",
}
_FORMATS = {
    "date": 'a date like "2025-01-31"',
    "date-time": 'a date and time like "2025-01-31T09:30:00{}"',
    "time": 'a time like "09:30:00{}"',
    "duration": 'a duration in days, hours, minutes and seconds, like "P1DT2H30M"',
    "uuid": "a UUID with hyphens",
}
_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "multipleOf": "a multiple of {}",
    "minLength": "length at least {}",
    "maxLength": "length at most {}",
    "pattern": "matching {}",
    "minItems": "length at least {}",
    "maxItems": "length at most {}",
    "minProperties": "size at least {}",
    "maxProperties": "size at most {}",
}


def expected(shape: Shape) -> str:
    if shape.options:
        return " or ".join(dict.fromkeys(map(expected, shape.options)))
    if shape.choices is not None:
        return one_of(shape.choices)
    if shape.is_decimal:
        return 'a decimal like "12.50"'
    if shape.format:
        zone = "" if shape.schema.get(ZONED) is False else "Z"
        return _FORMATS[shape.schema["format"]].format(zone)
    if len(shape.kinds) == len(KINDS):
        noun = "a JSON value"
    else:
        kinds = shape.kinds - {"integer"} if "number" in shape.kinds else shape.kinds
        noun = " or ".join(words for kind, words in KINDS.items() if kind in kinds)
    limits = [words.format(shape.schema[k]) for k, words in _LIMITS.items() if k in shape.limits]
    return f"{noun} ({', '.join(limits)})" if limits else noun


def missing(shape: Shape) -> str:
    return f"missing, expected {expected(shape)}"


def one_of(choices: list[Any]) -> str:
    values = listed([encode(choice).decode() for choice in choices])
    return values if len(choices) == 1 else f"one of {values}"


def sample(value: Any) -> str:
    """A caller's own value, short enough to send back."""
    if isinstance(value, str):
        return quoted(value) if len(value) <= 60 else f"{quoted(value[:60])}... ({len(value)} long)"
    if isinstance(value, list):
        return f"an array of length {len(value)}"
    if isinstance(value, dict):
        return "an object"
    text = str(value) if isinstance(value, Decimal) else encode(value).decode()
    return text if len(text) <= 60 else f"a number of {len(text)} digits"
