"""Run-time errors for a peer's name that Tercet lacks. Only a miss loads the table."""

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar, cast

from tercet.migration import HOOKS, Place
from tercet.protocol.errors import DefinitionError

F = TypeVar("F", bound=Callable[..., Any])


def advice(place: Place, name: str) -> tuple[str, bool] | None:
    """What to write instead, and whether going on without the name is harmless."""
    if name.startswith("__"):  # copy, pickle and inspect probe for these
        return None
    from tercet.migration.table import row_for

    row = row_for(place, name)
    return row and (f"Write {row.fix}. `tercet migrate` finds most such places.", row.is_harmless)


def missing_member(owner: object, place: Place, name: str) -> Exception:
    if hasattr(type(owner), name):  # a property that failed, whose own error says more
        object.__getattribute__(owner, name)
    kind = "Context" if place == "ctx" else type(owner).__name__
    if (found := advice(place, name)) is None:
        return AttributeError(f"{kind!r} object has no attribute {name!r}", name=name, obj=owner)
    # `hasattr` and `getattr` swallow an AttributeError, and a guard would be lost with it.
    fix, is_harmless = found
    return (AttributeError if is_harmless else DefinitionError)(f"{kind} has no {name}. {fix}")


def refuse_hooks(owner: type, names: Iterable[str]) -> None:
    for name in sorted(set(HOOKS.split()).intersection(names)):
        fix, _ = advice("member", name) or ("", False)
        raise DefinitionError(
            f"{owner.__name__} sets {name}, which Tercet never uses, so it would do nothing. {fix}"
        )


def refuse_keyword(label: str, place: Place, name: str) -> None:
    if found := advice(place, name):
        raise DefinitionError(f"{label} takes no {name}=. {found[0]}")


def explains_keywords(place: Place) -> Callable[[F], F]:
    """Name the replacement of a peer's keyword, where Python would only call it unexpected."""

    def decorate(fn: F) -> F:
        code, label = fn.__code__, f"{fn.__qualname__.removesuffix('.__init__')}()"
        known = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

        def with_keywords_explained(*positional: Any, **named: Any) -> Any:
            for name in named:
                if name not in known:
                    refuse_keyword(label, place, name)
            return fn(*positional, **named)

        async def awaited(*positional: Any, **named: Any) -> Any:
            return await with_keywords_explained(*positional, **named)

        wrapper = awaited if inspect.iscoroutinefunction(fn) else with_keywords_explained
        return cast(F, wraps(fn)(wrapper))

    return decorate
