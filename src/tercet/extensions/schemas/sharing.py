"""Writes a large definition once, under `$defs`, where a schema spells it out several times."""

from collections import defaultdict

from tercet.protocol.schema import Schema, Trail, reference_to, subschemas
from tercet.protocol.wire import encode

MIN_SAVING = 1000  # bytes; below this, a model is better served by reading it in place
_REFERENCE_BYTES = 30
_OF_ONE_USE = ("description", "title", "default")


def share_definitions(schema: Schema) -> None:
    """Changes the schema in place, taking the greatest saving first."""
    while copies := _most_wasteful(schema):
        definitions = schema.setdefault("$defs", {})
        nodes = [node for _, node in copies]
        name = next((k for k, v in definitions.items() if any(v is node for node in nodes)), None)
        if name is None:
            name = _name(copies[0][0], definitions)
            common = [k for k in _OF_ONE_USE[:2] if len({node.get(k) for node in nodes}) == 1]
            definitions[name] = {
                k: v for k, v in nodes[0].items() if k not in _OF_ONE_USE or k in common
            }
        shared = definitions[name]
        for node in (node for node in nodes if node is not shared):
            own = {k: node[k] for k in _OF_ONE_USE if k in node and node[k] != shared.get(k, ...)}
            node.clear()
            node.update({"$ref": reference_to(name), **own})


def _most_wasteful(schema: Schema) -> list[tuple[Trail, Schema]]:
    alike: dict[bytes, list[tuple[Trail, Schema]]] = defaultdict(list)
    for trail, node in subschemas(schema):
        if trail and node.keys() & {"properties", "enum"}:
            text = encode({key: value for key, value in node.items() if key not in _OF_ONE_USE})
            if b"x-mcp-header" not in text:  # a client follows no $ref to find one
                alike[text].append((trail, node))

    def saving(text: bytes) -> int:
        return (len(alike[text]) - 1) * len(text) - len(alike[text]) * _REFERENCE_BYTES

    best = max(alike, key=saving, default=None)
    return alike[best] if best and saving(best) >= MIN_SAVING else []


def _name(trail: Trail, taken: Schema) -> str:
    """The name of the first property that has the definition."""
    while trail and not (trail[0] and trail[0][1] == "properties"):
        trail = trail[0]
    name = str(trail[1]) if trail else "shared"
    while name in taken:
        name += "_"
    return name
