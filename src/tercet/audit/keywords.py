"""JSON Schema's keywords: the form that each takes, and which of them limit a value."""

from typing import Any

from tercet.protocol.schema import COMBINATORS, NAMED, NESTED
from tercet.protocol.untrusted import list_of, object_of

TYPES = ("object", "array", "string", "number", "boolean", "null")
SIZES = {"string": "Length", "array": "Items", "object": "Properties"}
NUMERIC = frozenset(
    {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {f"{end}{size}" for end in ("min", "max") for size in SIZES.values()}
)
_FORMS: dict[str, Any] = dict.fromkeys(NUMERIC, int | float) | {
    "type": str | list,
    "enum": list,
    "required": list,
    "prefixItems": list,
    "properties": dict,
    "uniqueItems": bool,
    "pattern": str,
    "format": str,
    **dict.fromkeys(COMBINATORS, list),
}
# Unmodelled keywords, with the type they limit and the neighbours that their meaning depends on.
OPAQUE: dict[str, tuple[str | None, tuple[str, ...]]] = {
    "not": (None, ()),
    "if": (None, ("then", "else")),
    "$dynamicRef": (None, ()),
    "$recursiveRef": (None, ()),
    "nullable": (None, ("type",)),
    "contains": ("array", ("minContains", "maxContains")),
    "unevaluatedItems": ("array", (*NESTED, "$ref", "$dynamicRef")),
    "propertyNames": ("object", ()),
    "dependencies": ("object", ()),
    "dependentRequired": ("object", ()),
    "dependentSchemas": ("object", ()),
    "patternProperties": ("object", ("additionalProperties",)),
    "unevaluatedProperties": ("object", (*NESTED, *NAMED, "$ref", "$dynamicRef")),
    "contentEncoding": ("string", ()),
    "contentMediaType": ("string", ("contentSchema",)),
}
MEANINGFUL = frozenset({*_FORMS, *OPAQUE, *NESTED, "const", "$ref", "minContains", "maxContains"})
SPELLING = frozenset({"$schema", "$id", "$anchor", "$dynamicAnchor", "$defs", "definitions"})


def is_readable(schema: object) -> bool:
    """Whether each keyword has the form of 2020-12. A type of "int" must not read as no value."""
    return (
        isinstance(schema, dict)
        and all(isinstance(schema[key], _FORMS[key]) for key in schema.keys() & _FORMS.keys())
        and not any(isinstance(schema[key], bool) for key in schema.keys() & NUMERIC)
        and all(name in TYPES for name in admitted_types(schema.get("type", "null")))
    )


def without_notes(schema: Any) -> Any:
    if isinstance(schema, list):
        return [without_notes(child) for child in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {keyword: schema[keyword] for keyword in schema.keys() & MEANINGFUL}
    for keyword in kept.keys() & NESTED:
        kept[keyword] = without_notes(kept[keyword])
    for keyword in kept.keys() & NAMED:
        kept[keyword] = {k: without_notes(v) for k, v in object_of(kept[keyword]).items()}
    return kept


def named_types(declared: object) -> list[Any]:
    return list_of(declared) or [declared]


def admitted_types(declared: object) -> list[str]:
    return ["number" if name == "integer" else str(name) for name in named_types(declared)]
