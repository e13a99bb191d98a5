"""The Pydantic codec. Imported only for a type that is Pydantic's, or beyond msgspec."""

import contextlib
import dataclasses
import enum
import functools
import operator
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError

from tercet.protocol.wire import JSON_TYPES
from tercet.signatures import encoding, hints, portable, type_schema
from tercet.signatures.faults import Fault, Path, ResultError
from tercet.signatures.msgspec_adapter import MsgspecAdapter
from tercet.signatures.repair import ArgumentRepair
from tercet.signatures.shapes import ANYTHING, Shape
from tercet.signatures.type_schema import UNCHECKED, ZONED, Schema


class PydanticAdapter(MsgspecAdapter):
    """Strictness comes from the shape, which is checked first, so Pydantic itself runs lax."""

    def __init__(self, annotation: Any, schema: Schema | None, *, output: bool) -> None:
        try:
            self._type: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(
                _translate(annotation, output)
            )
            self._type.rebuild()
            super().__init__(annotation, schema or self._describe(output))
        except pydantic.PydanticUserError as error:
            raise TypeError(error.message.partition(". ")[0].rstrip(".")) from None
        except SchemaError as error:
            raise TypeError(" ".join(str(error).split())) from None
        self.write = functools.partial(self._type.serializer.to_json, **encoding.PYDANTIC_OPTIONS)

    def _describe(self, output: bool) -> Schema:
        mode: Any = "serialization" if output else "validation"
        schemas, definitions = pydantic.TypeAdapter.json_schemas(
            [(None, mode, self._type)], schema_generator=_Generator
        )
        return {**schemas[None, mode], **definitions}

    @functools.cached_property
    def read(self) -> Callable[[bytes | msgspec.Raw], Any]:
        validate = self._type.validator.validate_json

        def read(data: bytes | msgspec.Raw) -> Any:
            msgspec.json.decode(data)  # refuses 1e999, which Pydantic would take for infinity
            return validate(bytes(data))

        return read

    def preserve(self, value: Any, checked: bytes) -> bytes:
        options = {**encoding.PYDANTIC_OPTIONS, "by_alias": False, "round_trip": True}
        data = self._type.serializer.to_json(value, **options)
        with contextlib.suppress(pydantic.ValidationError):
            if self.restore(data) == self._type.validate_python(value):
                return data
        problem = "would not come back unchanged: it has a secret, excluded or undeclared field"
        raise ResultError(problem)

    @property
    def restore(self) -> Callable[[bytes], Any]:
        return functools.partial(self._type.validator.validate_json, by_name=True)

    def explain(self, error: Exception) -> list[Fault]:
        if not isinstance(error, pydantic.ValidationError):
            return super().explain(error)
        found = error.errors(include_url=False, include_input=False)
        # The shape check has passed, so a wrong type can only be about another member of a union.
        telling = [
            e for e in found if not e["type"].endswith(("_type", "missing", "literal_error"))
        ]
        faults = (
            (_path(fault["loc"], [self.shape]), fault["msg"].removeprefix("Value error, "))
            for fault in telling or found
        )
        return list(dict.fromkeys(faults))


def _path(location: Path, shapes: list[Shape]) -> Path:
    """Pydantic's location, without the steps that only name a member of a union."""
    path: list[str | int] = []
    for step in location:
        options = [option for shape in shapes for option in shape.options or [shape]]
        if options != shapes and sum(option.kinds != {"null"} for option in options) > 1:
            shapes = options
            continue
        path.append(step)
        found = (
            option.items if isinstance(step, int) else option.properties.get(step, option.others)
            for option in options
        )
        shapes = [shape for shape in found if shape and shape is not ANYTHING]
    return tuple(step for step in path if step != "[key]")


class _Generator(GenerateJsonSchema):
    """Gives each type the schema that `type_schema` gives it, whichever library reads it."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def emit_warning(self, kind: Any, detail: str) -> None:
        """Pydantic warns when it leaves out a default that has no JSON form. That is harmless."""

    def decimal_schema(self, schema: Any) -> Schema:
        if self.mode == "validation" and schema.keys() & {"ge", "gt", "le", "lt", "multiple_of"}:
            return {"anyOf": [super().decimal_schema(schema)["anyOf"][0], type_schema.DECIMAL]}
        return type_schema.decimal(output=self.mode == "serialization")

    def ser_schema(self, schema: Any) -> Schema | None:
        # An author's serialiser that names no return type may return anything.
        function = schema.get("function")
        is_authors = function is not None and not hints.package_of(function).startswith("pydantic")
        described = super().ser_schema(schema)
        return {} if described is None and is_authors else described

    def timedelta_schema(self, schema: Any) -> Schema:
        described = super().timedelta_schema(schema)
        # Pydantic writes long durations in years, which the check of the format would refuse.
        return {"type": described["type"]} if self.mode == "serialization" else described

    def enum_schema(self, schema: Any) -> Schema:
        return type_schema.Description(schema["cls"], output=False).schema

    def str_schema(self, schema: Any) -> Schema:
        is_enforced = self.mode == "validation" and "pattern" in schema
        return super().str_schema(schema) | ({UNCHECKED: True} if is_enforced else {})

    def model_schema(self, schema: Any) -> Schema:
        described = super().model_schema(schema)
        properties = described.get("properties", {})
        for name, field in schema["cls"].model_fields.items():
            key = field.validation_alias if self.mode == "validation" else field.serialization_alias
            own = properties.get(key if isinstance(key, str) else name, {})
            _add_notes(own, Annotated[(field.annotation, None, *field.metadata)])
        return described

    def dataclass_schema(self, schema: Any) -> Schema:
        described = super().dataclass_schema(schema)
        with contextlib.suppress(NameError):  # Pydantic finds local names that typing cannot
            for field in hints.fields_of(schema["cls"]):
                _add_notes(described.get("properties", {}).get(field.key, {}), field.annotation)
        for own in dataclasses.fields(schema["cls"]) if self.mode == "validation" else ():
            if not own.init:  # what a caller sent for it would be dropped
                described.get("properties", {}).pop(own.name, None)
                described["required"] = [k for k in described.get("required", ()) if k != own.name]
        return described

    def datetime_schema(self, schema: Any) -> Schema:
        zoned = {"aware": {ZONED: True}, "naive": {ZONED: False}}
        return super().datetime_schema(schema) | zoned.get(schema.get("tz_constraint"), {})

    def default_schema(self, schema: Any) -> Schema:
        described = super().default_schema(schema)
        return described if self.mode == "validation" else type_schema.admitting_default(described)

    def dict_schema(self, schema: Any) -> Schema:
        described = super().dict_schema(schema)
        if schema.get("keys_schema", {}).get("type") == "int":
            described["propertyNames"] = type_schema.INTEGER_KEY
        return described


def _add_notes(schema: Any, annotation: Any) -> None:
    """Apply the notes on a field that Pydantic passes over. The shape then enforces them."""
    if not isinstance(schema, dict):
        return
    base, notes = hints.unwrap(annotation)
    type_schema.annotate(schema, (note for note in notes if isinstance(note, str | msgspec.Meta)))
    members = [arg for arg in get_args(base) if arg not in (type(None), ...)]
    parts = schema.get("anyOf") or schema.get("prefixItems")
    if parts is None and (inner := schema.get("items") or schema.get("additionalProperties")):
        parts, members = [inner], members[-1:]
    parts = [part for part in parts or () if part != {"type": "null"}]
    if len(parts) == len(members):
        for part, member in zip(parts, members, strict=True):
            _add_notes(part, member)


def _translate(annotation: Any, output: bool) -> Any:
    """The annotation, with whatever only msgspec understands put in Pydantic's terms."""
    if type(get_origin(annotation) or annotation).__name__ == "TypeAliasType":
        return annotation  # it may refer to itself
    if get_origin(annotation) is Annotated:
        notes = [new for note in annotation.__metadata__ for new in _translate_note(note)]
        return Annotated[(_translate(annotation.__origin__, output), *notes)]
    cls, args = get_origin(annotation) or annotation, get_args(annotation)
    if hints.is_typed_dict(cls) or (hints.is_record(cls) and not dataclasses.is_dataclass(cls)):
        return _borrowed(annotation, output)
    if not output and (choices := _members(cls, args)):
        # Pydantic would compare what was sent with the members, not with their JSON forms.
        def member(sent: Any) -> Any:
            return next((each for each in choices if encoding.plain(each) == sent), sent)

        return Annotated[annotation, pydantic.BeforeValidator(member)]
    if not args or cls is Literal or isinstance(args[0], list):
        return annotation
    members = tuple(_translate(arg, output) for arg in args)
    if members == args:
        return annotation
    return functools.reduce(operator.or_, members) if hints.is_union(annotation) else cls[members]


def _members(cls: Any, args: tuple[Any, ...]) -> list[enum.Enum]:
    """The enum members in a `Literal`, or those of an enum whose values are not JSON's own."""
    if cls is Literal:
        return [arg for arg in args if isinstance(arg, enum.Enum)]
    members: list[enum.Enum] = list(cls) if isinstance(cls, enum.EnumType) else []
    return [each for each in members if type(each.value) not in JSON_TYPES]


def _translate_note(note: Any) -> list[Any]:
    remarks = hints.remarks(note)
    if hints.is_pydantic_field(note):
        # Its default and alias belong to the parameter, and Pydantic warns of them on a type.
        extra = note.json_schema_extra if callable(note.json_schema_extra) else remarks
        field = pydantic.Field(discriminator=note.discriminator, json_schema_extra=extra)
        return [field, *note.metadata]
    if isinstance(note, msgspec.Meta):
        names = {name for table in type_schema.LIMITS.values() for name in table}
        limits = {name: getattr(note, name) for name in names if getattr(note, name) is not None}
        return [pydantic.Field(**limits, json_schema_extra=remarks)]
    return [pydantic.Field(json_schema_extra=remarks)] if remarks else [note]


def _borrowed(record: Any, output: bool) -> Any:
    """A record that msgspec handles on Pydantic's behalf.

    Pydantic knows no Struct or attrs class, and before Python 3.12 it refuses `typing.TypedDict`.
    """
    try:
        adapter = MsgspecAdapter(record, type_schema.Description(record, output=output).schema)
        msgspec.json.Decoder(record)
    except (type_schema.NeedsPydantic, TypeError):
        return _retyped(record, output) if hints.is_typed_dict(record) else record
    schema = portable.publish(adapter.schema, output=output)
    if "$defs" in schema:  # `WithJsonSchema` cannot take a recursive schema
        return _retyped(record, output) if hints.is_typed_dict(record) else record

    def read(value: Any) -> Any:
        repair = ArgumentRepair()
        repair.fit(value, adapter.shape, ())
        if repair.faults or repair.changes:
            raise ValueError(f"not a {hints.show(record)}")
        try:
            return adapter.read(encoding.write_exactly(value))
        except msgspec.ValidationError as error:
            raise ValueError(adapter.explain(error)[0][1]) from None

    return Annotated[Any, pydantic.AfterValidator(read), pydantic.WithJsonSchema(schema)]


def _retyped(typed_dict: Any, output: bool) -> Any:
    """A copy of a `typing.TypedDict` that Pydantic takes on every version of Python."""
    from typing import NotRequired

    from typing_extensions import TypedDict

    if typed_dict in _COPIES:
        return _COPIES[typed_dict]
    fields = hints.fields_of(typed_dict)
    make: Any = TypedDict
    copy = _COPIES[typed_dict] = make(
        typed_dict.__name__,
        {f.name: Any if f.default is hints.REQUIRED else NotRequired[Any] for f in fields},
    )
    copy.__doc__ = typed_dict.__doc__
    if hasattr(typed_dict, "__pydantic_config__"):
        copy.__pydantic_config__ = typed_dict.__pydantic_config__
    # Typed only now, since a field may lead back to this record.
    for field in fields:
        base, notes = hints.unwrap(field.annotation)
        hint = _translate(Annotated[(base, *notes)] if notes else base, output)
        copy.__annotations__[field.name] = (
            hint if field.default is hints.REQUIRED else NotRequired[hint]
        )
    return copy


_COPIES: dict[Any, Any] = {}
