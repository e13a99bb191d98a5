"""Fixed arguments, which the model can neither see nor set."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from tercet.protocol import wire
from tercet.protocol.errors import DefinitionError, ToolError, listed, quoted
from tercet.protocol.schema import COMBINATORS, Schema
from tercet.signatures.faults import unknown_key

_decode = msgspec.json.Decoder(dict[str, Any], float_hook=Raw).decode  # numbers keep every digit


class FixedArguments:
    """Takes them out of `schema`. With none, it still sees that a call has only one reading.

    `twins` could undo them, so they go too, each with whether it is required. They get no value,
    since they may mean something else.
    """

    def __init__(
        self, label: str, schema: Schema, values: Mapping[str, Any], twins: Mapping[str, bool] = {}
    ) -> None:
        self.values = values
        parts = list(_parts(schema))
        names = {name: None for part in parts for name in part.get("properties", ())}
        for name in values.keys() - names.keys():
            raise DefinitionError(
                f"{label} has no argument {quoted(name)} to fix. It has: {listed([*names])}. "
                "Correct the name, or use a pattern that leaves this tool out."
            )
        for name in filter(twins.get, twins):
            raise DefinitionError(
                f"{label} takes a fixed argument in a second place. Fix {quoted(name)} too."
            )
        hidden = {*values, *twins}
        for part in parts:
            for keyword in ("properties", "dependentRequired"):
                for name in hidden:
                    part.get(keyword, {}).pop(name, None)
            if "required" in part:
                part["required"] = [name for name in part["required"] if name not in values]
        self._shown = [name for name in names if name not in hidden]
        self._spellings = set(map(_folded, names))
        # A fixed argument may have an alias that the schema omits, so unlisted names are refused.
        is_open = schema.get("additionalProperties") or schema.get("patternProperties")
        self._takes_others = is_open or not values

    def check(self, sent: Collection[str]) -> None:
        for name in sent:
            if name not in self._shown and (
                not self._takes_others or _folded(name) in self._spellings
            ):
                raise ToolError(f"{quoted(name)}: {unknown_key(name, self._shown)}")

    def added_to(self, arguments: Raw, unchecked: Collection[str] = ()) -> Raw:
        """Written anew, since parsers disagree on which of two equal keys counts."""
        sent = _decode(arguments)
        self.check([name for name in sent if name not in unchecked])
        return Raw(wire.encode(sent | dict(self.values)))


def _parts(schema: Any) -> Iterator[Schema]:
    """The schemas that describe the arguments as a whole."""
    if isinstance(schema, dict):
        yield schema
        inner = [each for keyword in COMBINATORS for each in schema.get(keyword, ())]
        for each in (*inner, schema.get("then"), schema.get("else")):
            yield from _parts(each)


def _folded(name: str) -> str:
    """Parsers may ignore case and separators, and those in C stop at a NUL."""
    return re.sub(r"[\W_]", "", name.partition("\0")[0].casefold())
