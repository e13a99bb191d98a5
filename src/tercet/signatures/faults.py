"""The errors for values that do not fit their types."""

from collections.abc import Sequence

from tercet.protocol.errors import listed, nearest, quoted

Path = tuple[str | int, ...]
Fault = tuple[Path, str]

MAX_FAULTS = 20

# Malformed JSON, invalid UTF-8 and a wrong type are all ValueErrors.
UNREADABLE = (ValueError, RecursionError, ArithmeticError)
UNWRITABLE = (*UNREADABLE, TypeError)


class NoJsonForm(TypeError):
    """Says why a value cannot be written, in words that hold none of its data."""


class Misfit(Exception):
    """A value's faults, one line each. A bare string is a fault of the whole value."""

    def __init__(self, faults: Sequence[Fault] | str) -> None:
        super().__init__(faults)
        self.faults: Sequence[Fault] = [((), faults)] if isinstance(faults, str) else faults

    def locate(self, path: Path) -> str:
        return spell(path) or "arguments"

    def __str__(self) -> str:
        lines = [f"{self.locate(path)}: {problem}" for path, problem in self.faults[:MAX_FAULTS]]
        if len(self.faults) > MAX_FAULTS:
            lines.append(f"There are more faults than these {MAX_FAULTS}.")
        return "\n".join(lines)


class ArgumentError(Misfit):
    """The caller's mistake, worded so that a model can mend it."""


class ResultError(Misfit):
    """The function's mistake. The text holds paths and types, but never a value."""

    def locate(self, path: Path) -> str:
        return spell(("result", *path))


def spell(path: Path) -> str:
    """`filter.tags[2]`, with any key that is not a plain name quoted."""
    text = ""
    for step in path:
        if isinstance(step, int):
            text += f"[{step}]"
        elif step == "*" or (len(step) <= 64 and step.replace("-", "_").isidentifier()):
            text += f".{step}"
        else:
            text += f"[{quoted(step)}]"
    return text.removeprefix(".")


def unknown_key(key: str, names: Sequence[str] | None) -> str:
    if names is None:
        return "unknown key."
    if meant := nearest(key, names):
        return f'unknown key. Did you mean "{meant}"?'
    if not names:
        return "unknown key. No keys are taken here."
    return f"unknown key. The keys are {listed(names)}."


def unreadable(error: Exception) -> str:
    """Why bytes could not be read as JSON."""
    if isinstance(error, RecursionError):
        return "nested too deeply. Send a flatter value."
    if isinstance(error, ArithmeticError) or "out of range" in str(error):
        return "holds a number that is out of range."
    return f"expected well-formed JSON in UTF-8, with no lone surrogate ({error})."
