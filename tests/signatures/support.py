import functools
import json
from typing import Annotated

import pydantic
import pytest
from jsonschema import Draft202012Validator

from tercet.signatures.arguments import Arguments
from tercet.signatures.faults import ArgumentError, ResultError
from tercet.signatures.function import Signature
from tercet.signatures.values import Codec


class Context:
    def __class_getitem__(cls, item):
        return type(list[int])(cls, item)


def signature(fn):
    return Signature(fn, label='Tool "t"', context_type=Context)


def arguments(fn, **options):
    return Arguments(signature(fn), **options)


def taking(annotation):
    """The arguments of a function whose one parameter, `x`, has this type."""

    def fn(x): ...

    fn.__annotations__ = {"x": annotation}
    return arguments(fn)


def on_pydantic(annotation):
    """The same type, made to go through the other codec."""
    return Annotated[annotation, pydantic.AfterValidator(lambda value: value)]


def validate(schema, value):
    Draft202012Validator.check_schema(schema)
    Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(value)


def send(decoder, **values):
    return decoder.decode(json.dumps(values).encode())


def refusal(decoder, **values):
    with pytest.raises(ArgumentError) as caught:
        send(decoder, **values)
    return str(caught.value)


def codec(annotation, **options):
    return Codec(annotation, label='Tool "t"', **options)


def sent(annotation, value):
    return json.loads(codec(annotation).encode(value))


def mismatch(annotation, value, **options):
    with pytest.raises(ResultError) as caught:
        codec(annotation, **options).encode(value)
    return str(caught.value)


def passing_through(fn):
    """A decorator whose module knows none of the names in its function's annotations."""

    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper
