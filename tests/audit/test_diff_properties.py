"""`diff` against an independent validator, on seeded random schemas and small edits to them."""

import copy
import os
import random

import jsonschema
import pytest

from tercet.audit.changes import breaks
from tercet.audit.check import check
from tercet.audit.diff import diff
from tests.audit.helpers import offering, tool

PAIRS = int(os.environ.get("TERCET_DIFF_PAIRS", 700))
SCALARS = [None, True, False, -1, 0, 1, 2, 3, 4, 6, 0.5, 2.5, "", "a", "b", "ab", "ba", "abcd"]
NAMES = ["a", "b", "c"]
TYPES = ["string", "integer", "number", "boolean", "null", "array", "object"]


def keyword(rng, kind, depth):
    def schemas():
        return [schema(rng, depth - 1) for _ in range(rng.randint(1, 3))]

    options = {
        "string": {
            "minLength": lambda: rng.randint(0, 2),
            "maxLength": lambda: rng.randint(1, 3),
            "pattern": lambda: rng.choice(["^a", "b$"]),
        },
        "number": dict.fromkeys(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"],
            lambda: rng.choice([0, 0.5, 1, 2, 3]),
        )
        | {"multipleOf": lambda: rng.choice([0.5, 1, 2, 3])},
        "array": {
            "items": lambda: schema(rng, depth - 1),
            "prefixItems": schemas,
            "minItems": lambda: rng.randint(0, 2),
            "maxItems": lambda: rng.randint(0, 2),
            "uniqueItems": lambda: rng.random() < 0.5,
            "contains": lambda: schema(rng, 0),
        },
        "object": {
            "properties": lambda: dict(zip(rng.sample(NAMES, 3), schemas(), strict=False)),
            "required": lambda: rng.sample(NAMES, rng.randint(0, 2)),
            "additionalProperties": lambda: rng.choice([False, True, schema(rng, 0)]),
            "maxProperties": lambda: rng.randint(1, 2),
            "patternProperties": lambda: {"^a": schema(rng, 0)},
            "unevaluatedProperties": lambda: False,
        },
        "any": {
            "type": lambda: rng.sample(TYPES, rng.randint(1, 3)),
            "enum": lambda: rng.sample(SCALARS, rng.randint(1, 4)),
            "const": lambda: rng.choice(SCALARS),
            "not": lambda: schema(rng, 0),
            **dict.fromkeys(["anyOf", "oneOf", "allOf"] if depth > 0 else [], schemas),
        },
    }
    choices = options.get("number" if kind == "integer" else str(kind), options["any"])
    name = rng.choice(list(choices))
    return {name: choices[name]()}


def schema(rng, depth):
    kind = rng.choice([*TYPES, "object", "any", "any", "ref"] if depth > 0 else TYPES[:5])
    if kind == "ref":
        return {"$ref": "#/$defs/shared"}
    made = {} if kind == "any" else {"type": kind}
    if kind == "object":
        made["properties"] = {name: schema(rng, depth - 1) for name in rng.sample(NAMES, 2)}
    for _ in range(rng.randint(kind == "any", 2)):
        made |= keyword(rng, kind, depth)
    return made


def document(rng):
    shared = {"type": "object", "properties": {"a": schema(rng, 1), "b": schema(rng, 0)}}
    return {"type": "object", "properties": {"x": schema(rng, 3)}, "$defs": {"shared": shared}}


def nodes(value):
    """The schemas below a root."""
    for key, child in value.items():
        named = key in ("properties", "patternProperties", "$defs")
        for node in child.values() if named else child if isinstance(child, list) else [child]:
            if isinstance(node, dict):
                yield node
                yield from nodes(node)


def edited(rng, original):
    root = copy.deepcopy(original)
    for _ in range(rng.randint(1, 2)):
        node = rng.choice([each for each in nodes(root) if each is not root["$defs"]["shared"]])
        action = rng.random()
        if action < 0.3 and node:
            del node[rng.choice(list(node))]
        elif action < 0.45:
            inner = dict(node)
            node.clear()
            node[rng.choice(["anyOf", "oneOf", "allOf"])] = [inner, schema(rng, 1)]
        elif action < 0.6 and "properties" in node:
            node["properties"][rng.choice(NAMES)] = schema(rng, 1)
        else:
            node |= keyword(rng, rng.choice([node.get("type"), node.get("type"), "any"]), 1)
    return root


def candidate(rng, node, root, depth=0):
    """A value that may well be valid, and whose objects have only keys that are declared."""
    if not isinstance(node, dict) or depth > 6:
        return rng.choice(SCALARS)
    if "$ref" in node:
        return candidate(rng, root["$defs"]["shared"], root, depth + 1)
    branches = [each for key in ("anyOf", "oneOf", "allOf") for each in node.get(key, [])]
    if branches and rng.random() < 0.9:
        return candidate(rng, rng.choice(branches), root, depth + 1)
    if "const" in node or "enum" in node:
        return rng.choice(node.get("enum", [node.get("const")]))
    kind = node.get("type", TYPES)
    kind = rng.choice(kind) if isinstance(kind, list) else kind
    if kind == "object":
        return {
            name: candidate(rng, child, root, depth + 1)
            for name, child in node.get("properties", {}).items()
            if node is root or rng.random() < 0.7
        }
    if kind == "array":
        slots = [*node.get("prefixItems", []), *[node.get("items")] * 3]
        return [candidate(rng, slot, root, depth + 1) for slot in slots[: rng.randint(0, 3)]]
    wanted = {"string": [str], "boolean": [bool], "null": [type(None)]}.get(kind, [int, float])
    return rng.choice([value for value in SCALARS if type(value) in wanted])


@pytest.mark.parametrize("field", ["inputSchema", "outputSchema"])
def test_where_diff_sees_no_break_every_value_that_callers_rely_on_stays_valid(field):
    passed = tried = 0
    for seed in range(PAIRS):
        rng = random.Random(seed)
        first = document(rng)
        second = edited(rng, first)
        for old, new in ((first, second), (second, first)):
            found = diff(offering(tool(**{field: old})), offering(tool(**{field: new})))
            if any(breaks(change.impact) for change in found):
                continue
            passed += bool(found)
            source, target = (old, new) if field == "inputSchema" else (new, old)
            admits, accepts = (jsonschema.Draft202012Validator(each) for each in (source, target))
            values = {repr(v): v for v in (candidate(rng, source, source) for _ in range(30))}
            for value in filter(admits.is_valid, values.values()):
                tried += 1
                assert accepts.is_valid(value), (seed, old, new, value, found)
    # A diff that called everything breaking would otherwise pass.
    assert passed > PAIRS / 5
    assert tried > PAIRS


def test_no_schema_is_so_wrong_that_check_or_diff_fails():
    junk = [None, True, -1, 1.5, "", "(", "#", [], [[]], [None], ["a", 1], {}, {"a": 1}]
    keywords = ["$ref", "$id", "$defs", "description", "default", "format", "x-mcp-header"]
    for seed in range(PAIRS):
        rng = random.Random(seed)
        good = document(rng)
        bad = copy.deepcopy(good)
        for node in rng.sample([bad, *nodes(bad)], 2):
            node[rng.choice([*node, *keywords])] = rng.choice(junk)
        old, new = (offering(tool(inputSchema=each, outputSchema=each)) for each in (good, bad))
        assert all(finding.reason and finding.fix for finding in check(new))
        assert all(change.message for change in diff(old, new) + diff(new, old))
        assert diff(new, new) == []
