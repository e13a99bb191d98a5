"""Runs a JMESPath query in a process of its own.

A query of a few dozen characters can double its value at each step, in code that nothing
interrupts. Only a process can be given a limit on its memory, and be stopped.
"""

import contextlib
import gc
import subprocess
import sys
from typing import Any

import msgspec

SECONDS = 10
_SPARE_BYTES = 1024 * 1024
_SPARE_MEMORY = 512 * 1024 * 1024
_REFUSED = 3
_ADVICE = "Select less, or read the pages."


class SelectionError(Exception):
    """Its message is for the model."""


def select(query: str, whole: bytes) -> bytes:
    """Blocks until the query has ended or been stopped."""
    command = [sys.executable, "-P", "-m", __name__]
    given = b"%b\n%b" % (msgspec.json.encode(query), whole)
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        raise SelectionError(f"it took over {SECONDS} seconds. {_ADVICE}") from None
    if done.returncode == _REFUSED:
        raise SelectionError(done.stdout.decode())
    if done.returncode:
        raise SelectionError(f"its process ended, as it does when out of memory. {_ADVICE}")
    return done.stdout


# A number with more digits than a float keeps. The library knows numbers by their type's name.
_Spelt = type("float", (float,), {})


def _number(text: str) -> float:
    if repr(number := float(text)) != text:
        number = _Spelt(number)
        vars(number)["text"] = text
    return number


def _spelling(value: Any) -> msgspec.Raw:
    if type(value) is not _Spelt:
        raise TypeError("its answer is no JSON. Use & only in a function's arguments.")
    return msgspec.Raw(vars(value)["text"])


def _evaluate(query: str, whole: bytes) -> bytes:
    import jmespath  # which the server itself never needs

    try:
        compiled = jmespath.compile(query)
        found = compiled.search(msgspec.json.Decoder(float_hook=_number).decode(whole))
        selected = msgspec.json.encode(found, enc_hook=_spelling)
    except (MemoryError, RecursionError):
        raise SelectionError(f"it needs too much memory, or nests too deeply. {_ADVICE}") from None
    except jmespath.exceptions.JMESPathTypeError as error:  # whose own text quotes all the value
        wanted = " or ".join(error.expected_types)
        problem = f"{error.function_name}() takes {wanted}, and got {error.actual_type}."
        raise SelectionError(problem) from None
    except (ValueError, TypeError, ArithmeticError) as error:
        raise SelectionError(str(error)[:1000]) from None
    if len(selected) > 2 * len(whole) + _SPARE_BYTES:
        raise SelectionError(f"its answer is far larger than the result itself. {_ADVICE}")
    return selected


def _main() -> None:
    gc.disable()  # decoded JSON has no cycles to find
    query, whole = sys.stdin.buffer.readline(), sys.stdin.buffer.read()
    if sys.platform != "win32":
        import resource

        limits = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_CPU: SECONDS + 1,  # in case the server has died
            resource.RLIMIT_AS: _SPARE_MEMORY + 30 * len(whole),
        }
        for kind, most in limits.items():
            with contextlib.suppress(ValueError, OSError):  # it is lower already, or unsupported
                resource.setrlimit(kind, (most, most))
    try:
        sys.stdout.buffer.write(_evaluate(msgspec.json.decode(query), whole))
    except SelectionError as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(_REFUSED)


if __name__ == "__main__":
    _main()
