"""Matches an author's pattern in linear time, so that no string can hold up the event loop."""

import contextlib
import functools
import re
from collections.abc import Callable

_TOKENS = r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|."
# Plain characters to Python, but word boundaries and set operations to the linear engine.
_READ_OTHERWISE = r"\\[<>]|\[.*(\[|&&|--|~~)"


def may_explode(pattern: str) -> bool:
    """Whether Python's engine may need exponential time, which takes a repeated group."""
    return re.search(r"\)[*+{]", pattern) is not None


def _ending_exactly(pattern: str) -> str:
    """Python's `$` also matches before a final newline. JSON Schema's does not."""
    if re.compile(pattern).flags & re.MULTILINE:
        return pattern
    return "".join(r"\Z" if t == "$" else t for t in re.findall(_TOKENS, pattern, re.DOTALL))


@functools.cache
def for_pydantic(pattern: str) -> str | re.Pattern[str]:
    """Text for Pydantic's linear engine or, if that cannot read it, a pattern for Python's."""
    import pydantic_core

    tokens = re.findall(_TOKENS, pattern, re.DOTALL)
    spelt = "".join(r"\z" if token == r"\Z" else token for token in tokens)
    if not any(re.match(_READ_OTHERWISE, token) for token in tokens):
        with contextlib.suppress(pydantic_core.SchemaError):
            pydantic_core.SchemaValidator({"type": "str", "pattern": spelt})
            return spelt
    return re.compile(_ending_exactly(pattern))


@functools.cache
def matcher(pattern: str) -> Callable[[str], object] | None:
    """Searches a string as JSON Schema would. None if neither engine can read the pattern."""
    import pydantic_core

    try:
        schema = pydantic_core.core_schema.str_schema(pattern=for_pydantic(pattern))
    except (re.error, FutureWarning):
        return None
    return pydantic_core.SchemaValidator(schema).isinstance_python
