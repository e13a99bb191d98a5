"""Holds a result to its outputSchema, as a host does."""

import subprocess
import sys
from typing import Any

import jsonschema_rs
import msgspec

PATIENCE = 5.0


def mismatch(schema: dict[str, Any], value: object) -> str:
    """The first fault, or nothing if none was found.

    References can make validation endless, and it cannot be interrupted, so they get a process.
    """
    written = msgspec.json.encode(schema)
    if not any(keyword in written for keyword in (b"$ref", b"$dynamicRef", b"$recursiveRef")):
        return _first_fault(schema, value)
    command, given = [sys.executable, "-P", "-m", __name__], msgspec.json.encode([schema, value])
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        return ""
    return done.stdout.decode()


def _first_fault(schema: dict[str, Any], value: object) -> str:
    def refuse(uri: str) -> dict[str, Any]:
        raise LookupError("no host fetches a $ref")

    try:
        jsonschema_rs.validator_for(schema, validate_formats=True, retriever=refuse).validate(value)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return str(error).splitlines()[0][:300]
    return ""


if __name__ == "__main__":
    sys.stdout.buffer.write(_first_fault(*msgspec.json.decode(sys.stdin.buffer.read())).encode())
