"""A schema's meaning without its spelling: the kinds of value it admits, each with its limits.

References, `allOf`, `anyOf`, lists of types, `const` and `enum` all come out as a list of variants.
Keywords that are not modelled come out as fingerprints, which can only be equal or not.
"""

import math
from fractions import Fraction
from functools import cached_property
from itertools import combinations, product
from typing import Any, NamedTuple

import jsonschema_rs

from tercet.audit.catalogue import Json, canonical, text_at
from tercet.audit.keywords import (
    MEANINGFUL,
    NUMERIC,
    OPAQUE,
    SIZES,
    SPELLING,
    TYPES,
    admitted_types,
    is_readable,
    named_types,
    without_notes,
)
from tercet.protocol.schema import NAMED, NESTED, Document, subschemas
from tercet.protocol.wire import JSON_TYPES, encode

Schemas = tuple[Any, ...]  # all of which a value must meet; none at all admits anything

_TYPE_OF = JSON_TYPES | {int: "number"}
_ALL_VALUES: dict[str, list[list[Any]]] = {"boolean": [[True, False]], "null": [[None]]}

_SCALAR = NUMERIC | {"type", "pattern"}
_LINEAR = jsonschema_rs.RegexOptions()  # a server's pattern may be written to backtrack for ever


class Undecidable(Exception):
    """Says why two schemas cannot be compared."""


class Budget:
    """Bounds the work, since a few lines of nested unions can spell out billions of cases."""

    def __init__(self, steps: int) -> None:
        self._left = steps

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise Undecidable("has too many combinations to compare")

    def weigh(self, text: bytes) -> bytes:
        """Charges for text, since references can make a reader go over a long one many times."""
        self.spend(len(text) // 100)
        return text


class Limit(NamedTuple):
    strictness: tuple[float, bool]  # a higher value admits fewer
    text: str


class Variant:
    """The values of one JSON type that meet all of some plain schemas."""

    def __init__(self, type: str, parts: list[Json], reader: "SchemaReader") -> None:
        self.type = type
        self.parts = parts
        self._reader = reader
        self.values = self._listed_values()
        """Every value that is admitted, by its canonical form, or None if there is no such list."""

    def each(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def _listed_values(self) -> dict[bytes, Any] | None:
        lists = [*self.each("enum"), *([value] for value in self.each("const"))]
        lists += _ALL_VALUES.get(self.type, [])
        if not lists:
            return None
        self._reader.budget.spend(sum(map(len, lists)) // 10)
        first, *others = ({canonical(value): value for value in each} for each in lists)
        return {
            key: value
            for key, value in first.items()
            if _TYPE_OF[type(value)] == self.type
            and all(key in other for other in others)
            and self.within_limits(value)
        }

    def within_limits(self, value: Any) -> bool:
        return all(validator.is_valid(value) for validator in self._validators)

    def admits(self, key: bytes, value: Any) -> bool:
        return self.within_limits(value) if self.values is None else key in self.values

    @cached_property
    def _validators(self) -> list[jsonschema_rs.Validator]:
        keywords = _SCALAR if self.type == "string" else _SCALAR - {"pattern"}
        limits = [{key: part[key] for key in keywords & part.keys()} for part in self.parts]
        self._reader.budget.spend(sum(50 for limit in limits if "pattern" in limit))
        try:
            return [
                jsonschema_rs.Draft202012Validator(limit, pattern_options=_LINEAR)
                for limit in limits
                if limit and limit != {"type": self.type}
            ]
        except ValueError:
            raise Undecidable("has a limit or a pattern that cannot be evaluated") from None

    @cached_property
    def whole(self) -> bool:
        return self.type == "number" and any(step.denominator == 1 for step in self.steps)

    @cached_property
    def steps(self) -> set[Fraction]:
        """What a number must be a multiple of. An integer is a multiple of one."""
        steps = {Fraction(str(step)) for step in self.each("multipleOf") if step > 0}
        if any("number" not in named_types(declared) for declared in self.each("type")):
            steps.add(Fraction(1))
        return steps

    @property
    def label(self) -> str:
        return "integer" if self.whole else self.type

    def limit(self, end: str) -> Limit | None:
        """The tightest bound on the value or its size, at the end "min" or "max"."""
        sign = 1 if end == "min" else -1
        if self.type == "number":
            keywords = {f"{end}imum": False, f"exclusive{end.title()}imum": True}
        else:
            keywords = {end + SIZES[self.type]: False}
        limits = []
        for keyword, exclusive in keywords.items():
            for bound in self.each(keyword):
                strictness = (sign * bound, exclusive)
                if self.whole:
                    least = math.floor(sign * bound) + 1 if exclusive else math.ceil(sign * bound)
                    strictness = (least, False)
                if self.type == "number" or end == "max" or bound > 0:
                    limits.append(Limit(strictness, f"{keyword} {bound}"))
        return max(limits, default=None)

    def few_integers(self) -> dict[bytes, Any] | None:
        """Every value of a short range of integers, which an enum may spell out."""
        low, high = (self.limit(end) if self.whole else None for end in ("min", "max"))
        if not (low and high) or -high.strictness[0] - low.strictness[0] > 100:
            return None
        numbers = range(int(low.strictness[0]), int(-high.strictness[0]) + 1)
        self._reader.budget.spend(len(numbers) // 10)
        return {canonical(number): number for number in numbers if self.within_limits(number)}

    @cached_property
    def required(self) -> set[str]:
        return {name for names in self.each("required") for name in names if isinstance(name, str)}

    @cached_property
    def declared(self) -> set[str]:
        return {name for properties in self.each("properties") for name in properties}

    def member(self, name: str | None) -> Schemas:
        """What the property of this name must meet; for None, any that is not declared."""
        found = []
        for part in self.parts:
            if name in part.get("properties", ()):
                found.append(part["properties"][name])
            elif "additionalProperties" in part and "patternProperties" not in part:
                found.append(part["additionalProperties"])
        return _limiting(found)

    @cached_property
    def _layouts(self) -> list[tuple[list[Any], Any]]:
        return [
            (part["items"], part.get("additionalItems", True))  # a tuple, before 2020-12
            if isinstance(part.get("items"), list)
            else (part.get("prefixItems", []), part.get("items", True))
            for part in self.parts
        ]

    @property
    def positions(self) -> int:
        return max((len(prefix) for prefix, _ in self._layouts), default=0)

    def item(self, index: int) -> Schemas:
        return _limiting(
            [prefix[index] if index < len(prefix) else rest for prefix, rest in self._layouts]
        )

    @cached_property
    def opaque(self) -> dict[str, set[bytes]]:
        found: dict[str, set[bytes]] = {}
        for part in self.parts:
            for keyword in part.keys() & OPAQUE.keys():
                limited, neighbours = OPAQUE[keyword]
                if limited in (None, self.type) and part[keyword] != _NO_LIMIT.get(keyword, ...):
                    piece = {key: part[key] for key in (keyword, *neighbours) if key in part}
                    if keyword == "patternProperties":
                        piece["required"] = sorted(part.get("properties", ()))
                    found.setdefault(keyword, set()).add(self._reader.fingerprint(piece))
            for keyword, piece in part.get(_UNREAD, {}).items():
                found.setdefault(keyword, set()).add(self._reader.fingerprint(piece))
        return found

    def excludes(self, other: "Variant", *, look_inside: bool = True) -> bool:
        """Whether no value can have both variants. False when that is not plain to see."""
        self._reader.budget.spend()
        if self.type != other.type:
            return True
        for one, another in ((self, other), (other, self)):
            if one.values is not None:
                self._reader.budget.spend(len(one.values) // 10)
                return not any(another.admits(*entry) for entry in one.values.items())
        if self.type != "object" or not look_inside:
            return False
        return any(
            all(
                mine.excludes(theirs, look_inside=False)
                for mine, theirs in product(self._outline(name), other._outline(name))
            )
            for name in sorted(self.required | other.required)
        )

    def _outline(self, name: str) -> list["Variant"]:
        return self._reader.outline.read(self.member(name)).variants


# Generators write these where other generators write nothing.
_NO_LIMIT = {"propertyNames": {"type": "string"}, "nullable": False}
# The key of a part that stands for something the reader could not expand. JSON has no such key.
_UNREAD: Any = object()


class Meaning(NamedTuple):
    variants: list[Variant]
    notes: dict[str, list[Any]]  # descriptions, defaults and other keywords that limit nothing


class SchemaReader:
    def __init__(self, document: Document, budget: Budget, *, exact: bool = True) -> None:
        self.document = document
        self.budget = budget
        self._exact = exact
        self._is_old_draft = "/draft-0" in text_at(document.root, "$schema")
        self._meanings: dict[tuple[int, ...], Meaning] = {}
        self._following: set[int] = set()

    @cached_property
    def outline(self) -> "SchemaReader":
        """Takes `oneOf` for `anyOf`, so that judging a recursive union does not judge it again."""
        return SchemaReader(self.document, self.budget, exact=False)

    def read(self, schemas: Schemas) -> Meaning:
        key = tuple(map(id, schemas))
        if key not in self._meanings:
            notes: dict[str, list[Any]] = {}
            cases: list[list[Json]] = [[]]
            for schema in schemas:
                cases = self._both(cases, self._cases(schema, notes))
            self._meanings[key] = Meaning(self._variants(cases), notes)
        return self._meanings[key]

    def _cases(self, schema: Any, notes: dict[str, list[Any]]) -> list[list[Json]]:
        """The ways to meet a schema, each a list of schemas whose combinators are dealt with."""
        if isinstance(schema, bool):
            return [[]] if schema else []
        if not is_readable(schema):
            return [[{_UNREAD: {"invalid schema": schema}}]]
        if id(schema) in self._following:
            raise Undecidable("has a $ref that leads only back to itself")
        self.budget.spend()
        self.budget.weigh(encode({key: schema[key] for key in schema.keys() - NESTED - NAMED}))
        self._following.add(id(schema))
        for keyword in schema.keys() - MEANINGFUL - SPELLING:
            notes.setdefault(keyword, []).append(schema[keyword])
        cases = [[schema]]
        if "$ref" in schema:
            target = self.document.resolve(schema["$ref"])
            unread = [[{_UNREAD: {"$ref": {"$ref": schema["$ref"]}}}]]
            found = unread if target is None else self._cases(target, notes)
            cases = self._both(cases, found)
            # Older drafts ignore what stands beside a $ref, but many of their validators do not.
            beside = {key: schema[key] for key in schema.keys() & MEANINGFUL - {"$ref", "type"}}
            if self._is_old_draft and beside:
                cases = self._both(cases, [[{_UNREAD: {"keywords beside a $ref": beside}}]])
        for branch in schema.get("allOf", ()):
            cases = self._both(cases, self._cases(branch, notes))
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                branches = [self._cases(branch, notes) for branch in schema[keyword]]
                either = [case for branch in branches for case in branch]
                if keyword == "oneOf" and self._exact and self._may_overlap(branches):
                    unread = [[{_UNREAD: {"oneOf": {"oneOf": schema["oneOf"]}}}]]
                    either = self._both(either, unread)
                cases = self._both(cases, either)
        self._following.remove(id(schema))
        return cases

    def _may_overlap(self, branches: list[list[list[Json]]]) -> bool:
        """Where no value can meet two of its branches, `oneOf` says the same as `anyOf`."""
        variants = [self._variants(branch) for branch in branches]
        if all(variant.values is not None for branch in variants for variant in branch):
            values = [
                key for branch in variants for variant in branch for key in variant.values or ()
            ]
            return len(set(values)) < len(values)
        return not all(
            mine.excludes(theirs)
            for one, other in combinations(variants, 2)
            for mine, theirs in product(one, other)
        )

    def _both(self, left: list[list[Json]], right: list[list[Json]]) -> list[list[Json]]:
        size = len(right) * sum(map(len, left)) + len(left) * sum(map(len, right))
        self.budget.spend(len(left) * len(right) + size // 10)
        return [one + other for one in left for other in right]

    def _variants(self, cases: list[list[Json]]) -> list[Variant]:
        variants: list[Variant] = []
        listed: dict[str, Variant] = {}
        for parts in cases:
            self.budget.spend(len(parts))
            allowed = set(TYPES).intersection(
                *(admitted_types(p["type"]) for p in parts if "type" in p)
            )
            for type in filter(allowed.__contains__, TYPES):
                variant = Variant(type, parts, self)
                if variant.values == {}:
                    continue
                plain = not (
                    type in ("object", "array") or variant.each("format") or variant.opaque
                )
                if variant.values and plain:
                    # Merge a union of constants, so that it equals the same enum.
                    first = listed.setdefault(type, variant)
                    if first is not variant and first.values:
                        first.values.update(variant.values)
                        continue
                variants.append(variant)
        return variants

    def fingerprint(self, piece: object) -> bytes:
        """Equal for two pieces only if they, and all that they refer to, say the same."""
        reached = [piece]
        seen = set()
        for schema in reached:
            for _, node in subschemas(schema):
                self.budget.spend()
                target = self.document.resolve(node.get("$ref"))
                if node.keys() & {"$dynamicRef", "$recursiveRef"} or (
                    "$ref" in node and self.document.has_scopes
                ):
                    return self.budget.weigh(canonical([piece, self.document.root]))
                if isinstance(target, bool) or (target is not None and id(target) not in seen):
                    seen.add(id(target))
                    reached.append(target)
        return self.budget.weigh(canonical([without_notes(schema) for schema in reached]))


def _limiting(schemas: list[Any]) -> Schemas:
    return tuple(schema for schema in schemas if schema is not True and schema != {})
