"""From a call's arguments to an HTTP request, which can reach only its own operation."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote, unquote

from msgspec import Struct

from tercet.protocol.errors import quoted
from tercet.signatures.faults import ArgumentError
from tercet.sources.openapi import bodies, styles
from tercet.sources.openapi.operations import VARIABLE, Field, Operation
from tercet.sources.openapi.styles import Unsendable

_MAX_TARGET = 65_000
_CHANGING = ("PUT", "PATCH", "DELETE")
_NOT_GIVEN = object()


class Message(Struct):
    method: str
    target: str
    headers: dict[str, str]
    body: bytes = b""


class Writer:
    """`paths` are all those that the API has for this method, served or not."""

    def __init__(
        self,
        operation: Operation,
        base_path: str,
        paths: Iterable[str],
        is_reserved: Callable[[str, str], bool],
    ) -> None:
        self._operation, self._base_path, self._is_reserved = operation, base_path, is_reserved
        self._pieces = VARIABLE.split(operation.path)  # literal text and names, in turn
        self._pieces[::2] = [quote(each, "%/?&=:@!$'()*+,;") for each in self._pieces[::2]]
        self._names = {(field.place, field.name) for field in operation.fields.values()}
        own = _globs(operation.path)
        self._rivals: dict[int, list[list[str]]] = {}
        for other in map(_globs, paths):
            if _may_take(other, own):
                self._rivals.setdefault(len(other), []).append(other)

    def write(
        self, arguments: dict[str, Any], headers: Mapping[str, str], query: Mapping[str, str]
    ) -> Message:
        """`headers` and `query` are the owner's. Raises `ArgumentError`."""
        operation = self._operation
        sent = {"user-agent": "tercet", "accept": operation.accept}
        in_path: dict[str, str] = {}
        pairs: dict[str, list[tuple[str, str]]] = {"query": [], "cookie": []}
        members, whole = {}, _NOT_GIVEN
        for argument, value in arguments.items():
            field = operation.fields[argument]
            try:
                if field.place == "body":
                    members[field.name] = value
                elif field.place == "whole":
                    whole = value
                elif field.place == "path":
                    in_path[field.name] = _confined(field, value)
                elif value is None:
                    continue
                elif field.place == "header":
                    sent[field.name.lower()] = styles.in_header(field, value)
                elif field.place == "cookie" or field.name not in query:
                    pairs[field.place] += self._pairs(field, value, query)
            except Unsendable as error:
                raise ArgumentError([((argument,), f"{error}.")]) from None
        sent |= headers
        if pairs["cookie"]:
            own = [each.strip() for each in headers.get("cookie", "").split(";") if each.strip()]
            taken = {each.partition("=")[0] for each in own}
            sent["cookie"] = "; ".join(
                own + [f"{k}={v}" for k, v in pairs["cookie"] if k not in taken]
            )
        pairs["query"] += [(styles.escaped(k), styles.escaped(v)) for k, v in query.items()]
        message = Message(operation.method, self._target(in_path, pairs["query"]), sent)
        if (body := operation.body) is not None:
            if whole is _NOT_GIVEN and (members or body.is_required):
                whole = self._complete(members, body.required)
            if whole is not _NOT_GIVEN:
                try:
                    sent["content-type"], message.body = bodies.written(body, whole)
                except Unsendable as error:
                    raise ArgumentError(f"{error}.") from None
        return message

    def _pairs(self, field: Field, value: Any, owners: Mapping[str, str]) -> list[tuple[str, str]]:
        found = (styles.in_query if field.place == "query" else styles.in_cookie)(field, value)
        # A write whose filter has vanished could touch everything.
        if not found and (field.is_required or self._operation.method in _CHANGING):
            raise Unsendable("when it is empty, the API would take it as left out")
        if isinstance(value, dict):  # whose keys may each have become a parameter
            for name in {unquote(name).partition("[")[0] for name, _ in found} - {field.name}:
                is_taken = (field.place, name) in self._names or name in owners
                if is_taken or self._is_reserved(field.place, name):
                    raise Unsendable(f"its key {quoted(name)} would set another parameter")
        return found

    def _complete(self, members: dict[str, Any], required: list[str]) -> dict[str, Any]:
        if missing := [name for name in required if name not in members]:
            fields = self._operation.fields.items()
            names = [k for k, field in fields if field.place == "body" and field.name in missing]
            raise ArgumentError(
                [((k,), "missing, and the rest of the body needs it") for k in names]
            )
        return members

    def _target(self, values: dict[str, str], query: list[tuple[str, str]]) -> str:
        pieces = self._pieces.copy()
        pieces[1::2] = map(values.__getitem__, pieces[1::2])
        target = "".join(pieces)
        if values:
            # Many routers undo the escapes first, and pass over case and extra slashes.
            path = unquote(target.partition("?")[0])
            segments = list(filter(None, path.lower().split("/")))
            for rival in self._rivals.get(len(segments), ()):
                if all(map(fnmatchcase, segments, rival)):
                    raise ArgumentError(f"they make {quoted(path)}, the path of another operation.")
        if query:
            target += ("&" if "?" in target else "?") + "&".join(map("=".join, query))
        if len(target) > _MAX_TARGET:
            raise ArgumentError(f"they make a URL of over {_MAX_TARGET:,} characters. Send less.")
        return self._base_path + target


def _confined(field: Field, value: Any) -> str:
    written = styles.in_path(field, value)
    plain = unquote(written)
    if value is None or not plain.strip("/"):
        raise Unsendable("it is part of the path, so it cannot be empty")
    if re.search(r"(^|[/\\])\.\.?\s*($|[/\\;])|\0", plain):
        raise Unsendable('it is part of the path, so it cannot hold a "." or ".." segment, or NUL')
    if "/" in plain and field.keeps_reserved is False:
        raise Unsendable("it is one segment of the path, so it cannot hold a slash")
    return written


@functools.cache
def _globs(path: str) -> list[str]:
    """A pattern for each segment."""
    literal = re.sub(r"[*[]", r"[\g<0>]", re.split("[?#]", path)[0])
    return list(filter(None, VARIABLE.sub("?*", literal).lower().split("/")))


def _may_take(other: list[str], own: list[str]) -> bool:
    """Whether a router could prefer another path for a request that is meant for this one."""
    if len(other) == len(own):
        fits = all("?" in a or "?" in b or a == b for a, b in zip(other, own, strict=True))
        return fits and _literal_length(other) > _literal_length(own)
    return len(other) > len(own)  # for a value with a slash


def _literal_length(globs: list[str]) -> int:
    return len("".join(globs).replace("?*", ""))
