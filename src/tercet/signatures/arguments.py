"""From a caller's JSON to a function's keywords."""

import copy
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec import UNSET, Raw
from msgspec.structs import asdict

from tercet.protocol.errors import DefinitionError
from tercet.signatures import hints, portable
from tercet.signatures.adapters import adapter_for, build_path
from tercet.signatures.describe import Schema, default_of
from tercet.signatures.encoding import encode
from tercet.signatures.faults import (
    MAX_FAULTS,
    UNREADABLE,
    ArgumentError,
    Fault,
    unknown_key,
    unreadable,
)
from tercet.signatures.function import Parameter, Signature
from tercet.signatures.shapes import Shape, Shapes

_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Arguments:
    """A function's input schema and the decoder that enforces it.

    Keys in `ignore` are dropped unless they name a parameter. `extra` parameters are the server's
    own, decoded beside the function's. A hand-written `schema` replaces the function's types.
    """

    schema: Schema
    decode: Callable[[bytes | Raw], dict[str, Any]]
    """Fresh keywords from a JSON object, or `ArgumentError`."""

    def __init__(
        self,
        signature: Signature,
        *,
        ignore: Collection[str] = (),
        extra: Sequence[Parameter] = (),
        schema: Schema | None = None,
    ) -> None:
        taken = {*signature.parameters, *signature.reserved, *(schema or {}).get("properties", ())}
        for parameter in extra:
            if parameter.name in taken:
                raise DefinitionError(
                    f'{signature.label}: Tercet adds the argument "{parameter.name}" here, but '
                    "that name is taken. Rename the parameter."
                )
        if schema is not None:
            decoder: _Typed | _Untyped = _Untyped(signature, schema, ignore, extra)
        elif signature.rest:
            raise DefinitionError(
                f"{signature.label}: **{signature.rest} tells a caller nothing. Name each "
                "parameter, take a dict, or describe the arguments with input_schema=."
            )
        else:
            decoder = _Typed(signature.label, [*signature.parameters.values(), *extra], ignore)
        self._decoder = decoder
        self.schema, self.decode = decoder.schema, decoder.decode

    def from_strings(self, values: Mapping[str, str]) -> dict[str, Any]:
        """Keywords from prompt arguments or a URI's variables, where every value is text."""
        members: dict[str, Any] = dict(values)
        for key, shape in self._not_text:
            text = members.get(key)
            if text == "" and key not in self._decoder.shape.required:
                del members[key]  # a field that the user left blank
            elif type(text) is str and "integer" in shape.kinds and _is_natural(text):
                members[key] = int(text)  # as repair would, without its cost
        try:
            return self.decode(encode(members))
        except UnicodeEncodeError as error:
            raise ArgumentError(unreadable(error)) from None

    @functools.cached_property
    def _not_text(self) -> list[tuple[str, Shape]]:
        shapes = self._decoder.shape.properties.items()
        return [(key, shape) for key, shape in shapes if "string" not in shape.kinds]


def _is_natural(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19 and text[0] != "0"


class _Typed:
    """Decodes strictly, in one msgspec call where it can, and repairs only when that fails."""

    def __init__(self, label: str, parameters: list[Parameter], ignore: Collection[str]) -> None:
        self._parameters = parameters
        self._adapters = {
            p.key: adapter_for(p.annotation, output=False, what=f'{label}: parameter "{p.name}"')
            for p in parameters
        }
        self._defaults = {p.name: _maker(p.default) for p in parameters if not p.required}
        self._ignore = [key for key in ignore if key not in self._adapters]
        self._apart = [p for p in parameters if not self._adapters[p.key].trusted]
        self.schema = self._publish()

    def _publish(self) -> Schema:
        definitions: Schema = {}
        properties = {}
        for parameter in self._parameters:
            exact = self._adapters[parameter.key].schema
            schema = portable.publish(exact, output=False, shared=definitions)
            if parameter.description:
                schema["description"] = parameter.description
            if not parameter.required:
                schema = portable.as_optional(schema | default_of(parameter.default))
            properties[parameter.key] = schema
        required = [parameter.key for parameter in self._parameters if parameter.required]
        return {
            "type": "object",
            "properties": properties,
            **({"required": required} if required else {}),
            "additionalProperties": False,
            **({"$defs": definitions} if definitions else {}),
        }

    @functools.cached_property
    def shape(self) -> Shape:
        shape = Shape(self.schema, Shapes(self.schema, generated=True))
        shape.properties = {key: adapter.shape for key, adapter in self._adapters.items()}
        return shape

    @functools.cached_property
    def _strict(self) -> Callable[[bytes | Raw], Any]:
        """Built at the first call, since most of a server's tools are never called."""
        fields: list[Any] = []
        for p in self._parameters:
            if not self._adapters[p.key].trusted:  # left as bytes for its own adapter
                fields.append((p.name, Raw) if p.required else (p.name, Raw, UNSET))
            elif p.required:
                fields.append((p.name, p.annotation))
            elif _is_shared_safely(p.default):
                fields.append((p.name, p.annotation, p.default))
            else:
                default = msgspec.field(default_factory=self._defaults[p.name])
                fields.append((p.name, p.annotation, default))
        keys = {p.name: p.key for p in self._parameters}
        struct = msgspec.defstruct(
            "Arguments", fields, rename=keys, kw_only=True, forbid_unknown_fields=True
        )
        return msgspec.json.Decoder(struct, dec_hook=build_path).decode

    def decode(self, raw: bytes | Raw) -> dict[str, Any]:
        try:
            keywords = asdict(self._strict(raw))
            for parameter in self._apart:
                if (data := keywords[parameter.name]) is UNSET:
                    keywords[parameter.name] = self._defaults[parameter.name]()
                else:
                    adapter = self._adapters[parameter.key]
                    adapter.shape.check(data)
                    keywords[parameter.name] = adapter.read(data)
        except UNREADABLE:
            pass
        else:
            return keywords
        return self._repair(raw)

    def _repair(self, raw: bytes | Raw) -> dict[str, Any]:
        from tercet.signatures.fitting import ArgumentFitting, write_exactly

        fitting = ArgumentFitting()
        try:
            members = _members(raw)
            for key in self._ignore:
                members.pop(key, None)
            members = fitting.object(members, self.shape, ())
        except UNREADABLE as error:
            raise ArgumentError(unreadable(error)) from None
        faults, keywords = fitting.faults, {}
        if len(faults) > MAX_FAULTS:
            raise ArgumentError(faults)
        spoilt = {path[0] for path, _ in faults}
        for parameter in self._parameters:
            name, key = parameter.name, parameter.key
            if key in spoilt:
                continue
            if key not in members:
                keywords[name] = self._defaults[name]()
                continue
            adapter = self._adapters[key]
            try:
                keywords[name] = adapter.read(write_exactly(members[key]))
            except UNREADABLE as error:
                faults += [((key, *path), problem) for path, problem in adapter.explain(error)]
        if faults:
            raise ArgumentError(faults)
        return keywords


def _is_shared_safely(default: Any) -> bool:
    """Whether calls can share a default. An opaque one may be a sentinel, so it is kept."""
    cls = type(default)
    holds_others = isinstance(default, tuple | hints.Factory) or hints.is_record(cls)
    return not (holds_others or cls.__hash__ is None or hasattr(cls, "__pydantic_fields__"))


def _maker(default: Any) -> Callable[[], Any]:
    if isinstance(default, hints.Factory):
        return default.make
    return (lambda: default) if _is_shared_safely(default) else (lambda: copy.deepcopy(default))


class _Untyped:
    """Hands the function the JSON that a hand-written schema allows."""

    def __init__(
        self,
        signature: Signature,
        schema: Schema,
        ignore: Collection[str],
        extra: Sequence[Parameter],
    ) -> None:
        from tercet.signatures.handwritten import Handwritten

        self._judge = Handwritten(schema, what=f"{signature.label}: input_schema")
        self._signature = signature
        self.shape = self._judge.shape
        for key in self.shape.properties:
            if not self._takes(key):
                raise DefinitionError(
                    f'{signature.label}: input_schema has "{key}", which the function does not '
                    "take from its caller. Add a parameter of that name, or **arguments."
                )
        parameters = signature.parameters
        self._defaults = {p.name: _maker(p.default) for p in parameters.values() if not p.required}
        self._extra = _Typed(signature.label, list(extra), ()) if extra else None
        self._extra_keys = {parameter.key for parameter in extra}
        self._dropped = {*ignore} - {*self.shape.properties, *parameters} | self._extra_keys
        self.schema = schema
        if self._extra:
            added = self._extra.schema
            self.schema = schema | {
                "properties": schema.get("properties", {}) | added["properties"],
                "required": schema.get("required", []) + added.get("required", []),
            }

    def _takes(self, key: str) -> bool:
        signature = self._signature
        return key in signature.parameters or bool(signature.rest and key not in signature.reserved)

    def _own(self, members: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in members.items() if key not in self._dropped}

    def decode(self, raw: bytes | Raw) -> dict[str, Any]:
        keywords: dict[str, Any] = self._judge.read(raw, self._own)
        names = list(self._signature.parameters)
        strays = islice((key for key in keywords if not self._takes(key)), MAX_FAULTS + 1)
        faults: list[Fault] = [((key,), unknown_key(key, names)) for key in strays]
        for name in names:
            if name in self._defaults and name not in keywords:
                keywords[name] = self._defaults[name]()
            elif name not in keywords:
                faults.append(((name,), "missing"))
        if faults:
            raise ArgumentError(faults)
        if self._extra:
            added = {key: data for key, data in _members(raw).items() if key in self._extra_keys}
            keywords |= self._extra.decode(encode(added))
        return keywords
