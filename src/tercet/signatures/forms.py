"""The flat forms that a server may ask a user to fill in."""

from typing import Any

from tercet.protocol.errors import DefinitionError
from tercet.protocol.wire import as_text
from tercet.signatures import hints, portable
from tercet.signatures.adapters import adapter_for, handwritten
from tercet.signatures.encoding import encode
from tercet.signatures.faults import UNWRITABLE, ArgumentError, unreadable
from tercet.signatures.type_schema import DECIMAL, Schema

_ABOUT = {"type", "title", "description", "default"}
_KEYWORDS = {
    "string": _ABOUT | {"minLength", "maxLength", "format", "enum"},
    "integer": _ABOUT | {"minimum", "maximum"},
    "number": _ABOUT | {"minimum", "maximum"},
    "boolean": _ABOUT,
    "array": _ABOUT | {"minItems", "maxItems", "items"},
}
_FORMATS = ("email", "uri", "date", "date-time")


class Form:
    """A record, a single value or a hand-written schema, as an elicitation's `requestedSchema`.

    Limits that a form cannot show, such as a pattern, are still enforced on the answer.
    """

    def __init__(self, source: Any) -> None:
        self._handwritten = None
        if isinstance(source, dict):
            self._handwritten = handwritten(source, "The form")
            self.schema = source
            _require_flat(source, "The form")
            return
        what = f"The form {hints.show(source)}"
        self._adapter = adapter_for(source, output=False, what="The form")
        whole = self._adapter.as_input
        self._is_bare = whole.get("type") != "object"
        if self._is_bare:
            whole = {"properties": {"value": whole}, "required": ["value"]}
        fields = {key: _field(schema) for key, schema in whole.get("properties", {}).items()}
        self.schema = {"type": "object", "properties": fields}
        if "required" in whole:
            self.schema["required"] = whole["required"]
        _require_flat(self.schema if "properties" in whole else {}, what)

    def decode(self, content: dict[str, Any]) -> Any:
        """The answer as the declared type, or `ArgumentError`. Keys not asked for are ignored."""
        asked = {key: value for key, value in content.items() if key in self.schema["properties"]}
        try:
            data = encode(asked)
        except UNWRITABLE as error:
            raise ArgumentError(unreadable(error)) from None
        if self._handwritten:
            return self._handwritten.read(data, dict)
        if not self._is_bare:
            return self._adapter.decode(data)
        try:
            return self._adapter.decode(encode(asked.get("value")))
        except ArgumentError as error:
            raise ArgumentError([(("value", *path), text) for path, text in error.faults]) from None


def _field(schema: Schema) -> Schema:
    """The closest schema that uses only the keywords that a form allows."""
    schema = portable.without_null(schema)
    if "anyOf" in schema and all(o.get("type") in _KEYWORDS for o in schema["anyOf"]):
        schema = _one_type(schema["anyOf"]) | schema
    if "enum" in schema and schema.get("type") != "boolean":
        # Only strings can be offered. The answer's repair turns "1" back into 1.
        schema = schema | {"type": "string", "enum": list(map(as_text, schema["enum"]))}
    kind = schema.get("type", "")
    field = {key: value for key, value in schema.items() if key in _KEYWORDS.get(kind, ())}
    if field.get("format") not in _FORMATS:
        field.pop("format", None)
    if kind == "array":
        items = _field(field["items"])
        field["items"] = {key: items[key] for key in ("type", "enum") if key in items}
    if "default" in field:
        default = field.pop("default")
        if kind in ("string", "array"):
            field["default"] = list(map(as_text, default)) if kind == "array" else as_text(default)
        else:
            field["default"] = float(default) if isinstance(default, str) else default
    return field


def _one_type(options: list[Schema]) -> Schema:
    """A field has one type, and any member of a union can be typed as text."""
    if all("enum" in option for option in options):
        return {"enum": [choice for option in options for choice in option["enum"]]}
    if options[-1] == DECIMAL:
        return options[0]
    is_numeric = all(option["type"] in ("integer", "number") for option in options)
    return {"type": "number" if is_numeric else "string"}


def _require_flat(schema: Schema, what: str) -> None:
    if schema.get("type") != "object" or "properties" not in schema:
        raise DefinitionError(
            f"{what} has no named fields. Use a record, a single value, or a schema with "
            '"type": "object" and "properties".'
        )
    for key, field in schema["properties"].items():
        kind = field.get("type") if isinstance(field, dict) else None
        items = field.get("items") if kind == "array" else None
        has_choices = isinstance(items, dict) and ("enum" in items or "anyOf" in items)
        if kind not in ("string", "integer", "number", "boolean") and not has_choices:
            raise DefinitionError(
                f'{what} cannot show the field "{key}". A form holds only strings, numbers, '
                "booleans, choices and lists of choices: flatten it, or ask twice."
            )
