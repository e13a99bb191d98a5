"""Says in words what the strictest hosts refuse as keywords. A schema only ever gets looser."""

import math
from collections.abc import Iterator
from typing import Any

from tercet.protocol.schema import Schema, subschemas
from tercet.protocol.wire import JSON_TYPES, encode

_IN_WORDS = {
    "multipleOf": "A multiple of {}.",
    "contains": "At least one item meets {}.",
    "propertyNames": "Each key meets {}.",
}


def make_strict(schema: Schema) -> None:
    """Changes the schema in place."""
    for _, node in subschemas(schema):
        rules = [*_bounds(node), *_choices(node), *_members(node), *_format(node)]
        rules += [words.format(_json(node.pop(k))) for k, words in _IN_WORDS.items() if k in node]
        if rules:
            node["description"] = " ".join(filter(None, [node.get("description"), *rules]))
        if "oneOf" in node and "anyOf" not in node:
            node["anyOf"] = node.pop("oneOf")
        if "$ref" in node and len(node) > 1 and "anyOf" not in node and node is not schema:
            node["anyOf"] = [{"$ref": node.pop("$ref")}]  # OpenAI takes nothing beside a $ref


def _json(value: Any) -> str:
    return encode(value).decode()


def _bounds(node: Schema) -> Iterator[str]:
    for keyword, inclusive, word, sign in (
        ("exclusiveMinimum", "minimum", "Above", 1),
        ("exclusiveMaximum", "maximum", "Below", -1),
    ):
        if type(node.get(keyword)) not in (int, float):
            continue
        limit: Any = node.pop(keyword)
        if node.get("type") == "integer":
            limit = sign * (math.floor(sign * limit) + 1)
        else:
            yield f"{word} {limit}."
        node[inclusive] = (max if sign > 0 else min)(limit, node.get(inclusive, limit))


def _choices(node: Schema) -> Iterator[str]:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    choices = node.get("enum", ())
    if all(isinstance(choice, str) for choice in choices):
        return
    del node["enum"]
    if "type" not in node:
        kinds = dict.fromkeys(JSON_TYPES[type(choice)] for choice in choices)
        node["anyOf"] = [{"type": k, **({"items": {}} if k == "array" else {})} for k in kinds]
    yield f"One of {', '.join(map(_json, choices))}."


def _members(node: Schema) -> Iterator[str]:
    if node.pop("uniqueItems", False):
        yield "No item twice."
    if row := node.pop("prefixItems", None):
        if "maxItems" not in node or not node.get("items"):  # or `items` already covers the row
            node["items"] = {"anyOf": [*row, *([node["items"]] if node.get("items") else [])]}
        yield f"The items are, in order: {_json(row)}."
    if patterned := node.pop("patternProperties", None):
        is_closed = node.pop("additionalProperties", True) is False
        if is_closed and len(patterned) == 1:
            [node["additionalProperties"]] = patterned.values()
        yield f"Keys match {' or '.join(patterned)}."


def _format(node: Schema) -> Iterator[str]:
    # Gemini takes only this format on a string. OpenAI takes a few more, but not `uri`.
    if isinstance(node.get("format"), str) and node["format"] != "date-time":
        yield f"Format: {node.pop('format')}."
