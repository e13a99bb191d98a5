"""Finding one's way round a JSON Schema that may be wrong in any way. Nothing is ever fetched."""

from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote

from tercet.audit.catalogue import Json, Trail, list_of, object_of, text_at

COMBINATORS = ("allOf", "anyOf", "oneOf")
# Keywords whose value is a schema or a list of schemas, and those that map names to schemas.
NESTED = frozenset(
    {*COMBINATORS, "not", "if", "then", "else", "items", "prefixItems", "additionalItems"}
    | {"contains", "additionalProperties", "propertyNames", "contentSchema"}
    | {"unevaluatedItems", "unevaluatedProperties"}
)
NAMED = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)


def subschemas(schema: object) -> Iterator[tuple[Trail, Json]]:
    """A schema and every schema written inside it. No $ref is followed."""
    pending: list[tuple[Trail, object]] = [(None, schema)]
    for trail, node in pending:
        if isinstance(node, list):
            pending += [((trail, index), child) for index, child in enumerate(node)]
        elif isinstance(node, dict):
            yield trail, node
            for keyword, value in node.items():
                if keyword in NESTED:
                    pending.append(((trail, keyword), value))
                elif keyword in NAMED:
                    pending += [(((trail, keyword), k), v) for k, v in object_of(value).items()]


def pointed_at(root: object, fragment: str) -> object:
    """What a JSON Pointer such as `/$defs/Address` names, or None."""
    node = root
    for step in unquote(fragment).split("/")[1:]:
        if isinstance(node, list) and step.isdecimal() and int(step[:9]) < len(node):
            node = node[int(step[:9])]
        else:
            node = object_of(node).get(step.replace("~1", "/").replace("~0", "~"))
    return node


class Document:
    """A root schema, against which its references are resolved."""

    def __init__(self, root: object) -> None:
        self.root = root

    @cached_property
    def has_scopes(self) -> bool:
        """Whether an inner `$id` changes what references mean. Those are not followed."""
        return any(text_at(node, "$id")[:1] not in ("", "#") for _, node in self.nodes[1:])

    @cached_property
    def nodes(self) -> list[tuple[Trail, Json]]:
        return list(subschemas(self.root))

    @cached_property
    def _anchors(self) -> dict[str, Json]:
        return {
            text_at(node, keyword).removeprefix("#"): node
            for _, node in self.nodes
            for keyword in ("$anchor", "$dynamicAnchor", "$id")
        }

    def resolve(self, reference: object) -> Json | bool | None:
        if not isinstance(reference, str) or self.has_scopes:
            return None
        base, _, fragment = reference.partition("#")
        if base and base != text_at(self.root, "$id").removesuffix("#"):
            return None
        if fragment and not fragment.startswith("/"):
            return self._anchors.get(fragment)
        node = pointed_at(self.root, fragment)
        return node if isinstance(node, dict | bool) else None

    def cycle(self) -> str | None:
        """A reference that comes back to itself without descending into the value."""
        finished: dict[int, bool] = {}
        for _, start in self.nodes:
            stack = [(start, False, "")]
            while stack:
                node, leaving, through = stack.pop()
                if leaving:
                    finished[id(node)] = True
                elif id(node) not in finished:
                    finished[id(node)] = False
                    stack.append((node, True, ""))
                    via = text_at(node, "$ref") or through
                    stack += [(child, False, via) for child in self._in_place(node)]
                elif not finished[id(node)]:
                    return through
        return None

    def _in_place(self, node: Json) -> list[Json]:
        children = [self.resolve(node.get("$ref")), *map(node.get, ("not", "if", "then", "else"))]
        children += [child for keyword in COMBINATORS for child in list_of(node.get(keyword))]
        return [child for child in children if isinstance(child, dict)]
