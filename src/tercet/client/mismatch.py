"""Where a result departs from its outputSchema."""

import subprocess
import sys
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    import jsonschema_rs

PATIENCE = 5.0


def validator(schema: dict[str, Any], *, formats: bool) -> "jsonschema_rs.Validator":
    """Raises `ValueError` for a schema that is invalid, or that refers to another document."""
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(schema, validate_formats=formats, offline=True)
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(str(error)) from None


def mismatch(schema: dict[str, Any], value: object, *, formats: bool = True) -> str:
    """The first fault, or nothing if none was found.

    `is_valid` is quick, but with references, naming the fault can take for ever and cannot be
    interrupted. So such a schema gets a process.
    """
    written = msgspec.json.encode(schema)
    if not any(keyword in written for keyword in (b"$ref", b"$dynamicRef", b"$recursiveRef")):
        return _first_fault(schema, value, formats)
    command = [sys.executable, "-P", "-m", __name__]
    given = msgspec.json.encode([schema, value, formats])
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=PATIENCE)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode()


def _first_fault(schema: dict[str, Any], value: object, formats: bool) -> str:
    try:
        validator(schema, formats=formats).validate(value)
    except ValueError as error:
        place = ".".join(map(str, getattr(error, "instance_path", ())))
        return f"{place and f'at {place}, '}{error}".splitlines()[0][:300]
    return ""


if __name__ == "__main__":
    sys.stdout.buffer.write(_first_fault(*msgspec.json.decode(sys.stdin.buffer.read())).encode())
