"""How two versions of a schema differ, for the callers who send its values or receive them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tercet.audit.catalogue import canonical, text_at
from tercet.audit.changes import BUMPS, Impact, breaks, moved, shown
from tercet.audit.keywords import TYPES
from tercet.audit.variants import Budget, Meaning, SchemaReader, Schemas, Undecidable, Variant
from tercet.protocol.errors import listed
from tercet.protocol.schema import Document
from tercet.protocol.wire import encode

# A definition that is shared at every level of a tree is reached by exponentially many paths.
MAX_DIFFERENCES = 200
_STEPS_PER_BYTE = 5
_SPARE_STEPS = 2_000
_MAX_STEPS = 1_000_000


class Difference(NamedTuple):
    impact: Impact
    message: str
    path: str = ""


def compare(old: object, new: object, *, output: bool) -> list[Difference]:
    before, after = canonical(old), canonical(new)
    if before == after:
        return []
    budget = Budget(min(_SPARE_STEPS + _STEPS_PER_BYTE * len(before + after), _MAX_STEPS))
    documents = Document(old), Document(new)
    comparison = _Comparison(*(SchemaReader(each, budget) for each in documents), output=output)
    try:
        found = comparison.schemas((old,), (new,))
    except Undecidable as cause:
        return [Difference("possibly breaking", f"changed, and {cause}")]
    except RecursionError:
        return [Difference("possibly breaking", "changed, and is too deep to compare")]
    if not found and _descriptions(documents[0]) != _descriptions(documents[1]):
        return [Difference("wording", "a nested description changed")]
    return found


class _Comparison:
    """Callers break when an input narrows or an output widens."""

    def __init__(self, old: SchemaReader, new: SchemaReader, *, output: bool) -> None:
        self._old, self._new, self._output = old, new, output
        self._narrower: Impact = "compatible" if output else "breaking"
        self._wider: Impact = "breaking" if output else "compatible"
        self._known: dict[tuple[int, ...], list[Difference]] = {}
        self._open: dict[tuple[int, ...], bool] = {}  # true once a recursion has relied on it

    def schemas(self, old: Schemas, new: Schemas) -> list[Difference]:
        key = (len(old), *map(id, old), *map(id, new))
        if key in self._open:
            self._open[key] = True
            return []
        if key in self._known or not (old or new):
            return self._known.get(key, [])
        if self._is_unchanged(old, new):
            self._known[key] = []
            return []
        self._open[key] = False
        settled = len(self._known)
        found = list(dict.fromkeys(self._meanings(self._old.read(old), self._new.read(new))))
        if len(found) > MAX_DIFFERENCES and key[1:2] != (id(self._old.document.root),):
            found.sort(key=lambda each: list(BUMPS).index(each.impact))
            rest = Difference(found[MAX_DIFFERENCES].impact, "more changes than can be listed")
            found = [*found[:MAX_DIFFERENCES], rest]
        if self._open.pop(key) and found:
            # Forget the results that assumed this pair to be alike, since it is not.
            while len(self._known) > settled:
                self._known.popitem()
        self._known[key] = found
        return found

    def _is_unchanged(self, old: Schemas, new: Schemas) -> bool:
        """Spelt alike, with no reference that could lead to something changed."""
        before, after = (self._old.budget.weigh(encode(each)) for each in (old, new))
        return before == after and b'ref"' not in before.lower()

    def _below(self, step: str, old: Schemas, new: Schemas) -> list[Difference]:
        found = self.schemas(old, new)
        self._old.budget.spend(1 + len(found))
        return [Difference(impact, message, step + path) for impact, message, path in found]

    def _meanings(self, old: Meaning, new: Meaning) -> Iterator[Difference]:
        yield from self._notes(old.notes, new.notes)
        before, after = ({variant.type for variant in each.variants} for each in (old, new))
        if before != after:
            lost = after - before if self._output else before - after
            message = f"type changed from {_types(old)} to {_types(new)}"
            yield Difference("breaking" if lost else "compatible", message)
        for type in TYPES:
            if type in before and type in after:
                olds, news = ([s for s in each.variants if s.type == type] for each in (old, new))
                if len(olds) == len(news) == 1:
                    yield from self._variants(olds[0], news[0])
                else:
                    yield from self._alternatives(olds, news)

    def _notes(self, old: dict[str, list[Any]], new: dict[str, list[Any]]) -> Iterator[Difference]:
        for keyword in sorted(old.keys() | new.keys()):
            before, after = (_distinct(each.get(keyword, [])) for each in (old, new))
            if canonical(before) == canonical(after):
                continue
            impact: Impact = "wording"
            if keyword == "default" and not self._output:
                # A caller who leaves the argument out may now get something else.
                impact = "possibly breaking" if keyword in old else "compatible"
            elif keyword == "x-mcp-header":
                impact = "compatible" if after is None else "possibly breaking"
            yield Difference(impact, f"{keyword}: {moved(before, after)}")

    def _alternatives(self, olds: list[Variant], news: list[Variant]) -> Iterator[Difference]:
        """Each alternative that callers may meet needs a counterpart that covers it."""
        sources, targets = (news, olds) if self._output else (olds, news)
        lost, gained = ("added", "removed") if self._output else ("removed", "added")
        unused = dict.fromkeys(targets)
        for source in sources:
            trials = {
                target: list(
                    self._variants(*((target, source) if self._output else (source, target)))
                )
                for target in targets
                if not source.excludes(target)
            }
            if not trials:
                yield Difference("breaking", f"alternative {lost}: {_sketch(source)}")
                continue
            best = min(trials, key=lambda target: (_distance(trials[target]), target not in unused))
            unused.pop(best, None)
            for each in trials[best]:
                # Several alternatives together may cover what none covers alone.
                unsure = len(trials) > 1 and each.impact == "breaking"
                yield each._replace(impact="possibly breaking") if unsure else each
        for target in unused:
            yield Difference("compatible", f"alternative {gained}: {_sketch(target)}")

    def _variants(self, old: Variant, new: Variant) -> Iterator[Difference]:
        sizes = (len(each.parts) + len(each.values or ()) for each in (old, new))
        self._old.budget.spend(1 + sum(sizes) // 10)
        if old.values is None and new.values is None:
            yield from self._limits(old, new)
        else:
            yield from self._values(old, new)
        yield from self._demands(old, new, "format")
        if old.type == "object":
            yield from self._properties(old, new)
        elif old.type == "array":
            yield from self._items(old, new)
        for keyword in sorted(old.opaque.keys() | new.opaque.keys()):
            before, after = (each.opaque.get(keyword, set()) for each in (old, new))
            if before != after:
                looser = after >= before if self._output else after <= before
                safe = looser and keyword != "patternProperties"
                if keyword == "nullable":  # OpenAPI's, which adds a value where it is obeyed
                    safe = not (after if self._output else before)
                verb = "changed" if before and after else "added" if after else "removed"
                yield Difference("compatible" if safe else "possibly breaking", f"{keyword} {verb}")

    def _values(self, old: Variant, new: Variant) -> Iterator[Difference]:
        before, after = (each.values or each.few_integers() for each in (old, new))
        if removed := _outside(before, new):
            yield Difference(self._narrower, f"values removed: {_some(removed)}")
        if added := _outside(after, old):
            yield Difference(self._wider, f"values added: {_some(added)}")
        if before is None and new.values:
            yield Difference(self._narrower, f"now limited to {_some(list(new.values.values()))}")
        if after is None and old.values:
            yield Difference(
                self._wider, f"no longer limited to {_some(list(old.values.values()))}"
            )

    def _limits(self, old: Variant, new: Variant) -> Iterator[Difference]:
        for end in ("min", "max"):
            before, after = old.limit(end), new.limit(end)
            if before and after:
                if before.strictness != after.strictness:
                    impact = self._narrower if after > before else self._wider
                    yield Difference(impact, f"{before.text} changed to {after.text}")
            elif after:
                yield Difference(self._narrower, f"{after.text} added")
            elif before:
                yield Difference(self._wider, f"{before.text} removed")
        if old.type == "string":
            yield from self._demands(old, new, "pattern")
        elif old.type == "number":
            narrower, wider = (
                any(all(step % needed for step in one.steps) for needed in other.steps)
                for one, other in ((old, new), (new, old))
            )
            if narrower or wider:
                lost = wider if self._output else narrower
                message = f"type changed from {_number(old)} to {_number(new)}"
                yield Difference("breaking" if lost else "compatible", message)

    def _demands(self, old: Variant, new: Variant, keyword: str) -> Iterator[Difference]:
        """Patterns and formats: there is no telling whether one implies another."""
        before, after = set(old.each(keyword)), set(new.each(keyword))
        added, removed = _some(sorted(after - before)), _some(sorted(before - after))
        if added and removed:
            yield Difference("possibly breaking", f"{keyword} changed from {removed} to {added}")
        elif added:
            yield Difference(self._narrower, f"{keyword} {added} added")
        elif removed:
            yield Difference(self._wider, f"{keyword} {removed} removed")

    def _items(self, old: Variant, new: Variant) -> Iterator[Difference]:
        before, after = (any(each.each("uniqueItems")) for each in (old, new))
        if before != after:
            verb = "added" if after else "removed"
            yield Difference(self._narrower if after else self._wider, f"uniqueItems {verb}")
        positions = max(old.positions, new.positions)
        # Past the end of either version's longest array there is nothing to compare.
        longest = min(old.each("maxItems") + new.each("maxItems"), default=positions + 1)
        for index in range(positions + 1):
            if index < longest:
                step = f"[{index}]" if index < positions else "[]"
                yield from self._below(step, old.item(index), new.item(index))

    def _properties(self, old: Variant, new: Variant) -> Iterator[Difference]:
        for name in sorted(old.declared | new.declared | old.required | new.required):
            step = f".{name[:100]}"
            was, now = name in old.required, name in new.required
            if name in old.declared and name not in new.declared:
                yield Difference("breaking", "removed", step)
            elif name in new.declared and name not in old.declared and not was:
                yield self._addition(old, new, name)._replace(path=step)
            else:
                if was != now:
                    impact = self._narrower if now else self._wider
                    yield Difference(impact, "now required" if now else "now optional", step)
                yield from self._below(step, old.member(name), new.member(name))
        before, after = _is_closed(old), _is_closed(new)
        if before == after:
            yield from self._below(".*", old.member(None), new.member(None))
        elif after:
            yield Difference(self._narrower, "undeclared properties are now forbidden")
        else:
            yield Difference(self._wider, "undeclared properties are now allowed")

    def _addition(self, old: Variant, new: Variant, name: str) -> Difference:
        if not self._output and name in new.required:
            return Difference("breaking", "added, and required")
        if _is_closed(old):
            if self._output:
                return Difference("breaking", "added, where undeclared properties were forbidden")
            return Difference("compatible", "added")
        # Callers of a record use only its declared names, but those of a map may use any.
        is_root = any(part is self._old.document.root for part in old.parts)
        is_map = old.member(name) or not (old.each("properties") or is_root)
        # A name may also be declared where it is not modelled, such as under `then`.
        quoted = canonical(name)
        pieces = (piece for each in old.opaque.values() for piece in each)
        is_known = any(quoted in self._old.budget.weigh(piece) for piece in pieces)
        if (is_map or is_known) and any(
            breaks(each.impact) for each in self.schemas(old.member(name), new.member(name))
        ):
            impact: Impact = "breaking" if is_map else "possibly breaking"
            return Difference(impact, "added, and differs from what this key could hold before")
        return Difference("compatible", "added")


def _is_closed(variant: Variant) -> bool:
    return any(schema is False for schema in variant.member(None))


def _outside(values: dict[bytes, Any] | None, other: Variant) -> list[Any]:
    return [value for key, value in (values or {}).items() if not other.admits(key, value)]


def _distance(differences: list[Difference]) -> tuple[int, int]:
    return sum(breaks(each.impact) for each in differences), len(differences)


def _distinct(values: list[Any]) -> Any:
    distinct = [value for _, value in sorted({canonical(v): v for v in values}.items())]
    return distinct[0] if len(distinct) == 1 else distinct or None


def _descriptions(document: Document) -> set[str]:
    return {text_at(node, "description") for _, node in document.nodes} - {""}


def _some(values: list[Any]) -> str:
    return listed(values, 10, shown)


def _types(meaning: Meaning) -> str:
    if len({variant.type for variant in meaning.variants}) == len(TYPES):
        return "any"
    return " or ".join(dict.fromkeys(variant.label for variant in meaning.variants)) or "nothing"


def _number(variant: Variant) -> str:
    steps = _some(sorted(variant.each("multipleOf")))
    return f"{variant.label} (a multiple of {steps})" if steps else variant.label


def _sketch(variant: Variant) -> str:
    if variant.values:
        return _some(list(variant.values.values()))
    tags = [
        f"{name} = {shown(schema['const'])}"
        if isinstance(schema, dict) and "const" in schema
        else name
        for name in sorted(variant.declared)[:10]
        for schema in variant.member(name)[:1] or (None,)
    ]
    return f"{variant.label} with {', '.join(tags)}" if tags else variant.label
