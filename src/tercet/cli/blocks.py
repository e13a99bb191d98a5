"""Content blocks and resource contents, as text for a person."""

import contextlib

import click
import msgspec

from tercet.audit.catalogue import Json, text_at
from tercet.cli.terminal import one_line, plain
from tercet.protocol.untrusted import object_of
from tercet.protocol.wire import is_nested_beyond


def block_text(block: Json, *, is_json: bool = False) -> str:
    match block.get("type"):
        case "text":
            text = text_at(block, "text")
            return plain(indented(text) if is_json else text)
        case "resource":
            contents = object_of(block.get("resource"))
            return f"{label('resource', contents.get('uri'))}\n{contents_text(contents)}"
        case "resource_link":
            return label("link", block.get("uri"), block.get("name"), block.get("description"))
        case kind:
            return label(str(kind), block.get("mimeType"), _size(text_at(block, "data")))


def contents_text(contents: Json) -> str:
    if "blob" in contents:
        return label("binary", contents.get("mimeType"), _size(text_at(contents, "blob")))
    text = text_at(contents, "text")
    return plain(indented(text) if "json" in text_at(contents, "mimeType") else text)


def indented(text: str) -> str:
    """JSON laid out for reading, with every value as it was written. Other text is unchanged."""
    if text.startswith(("{", "[")) and not is_nested_beyond(text.encode(), 30):
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.json.format(text, indent=2)
    return text


def label(kind: str, *facts: object) -> str:
    known = ", ".join(str(fact) for fact in facts if fact)
    return click.style(one_line(f"[{kind}: {known}]" if known else f"[{kind}]"), fg="cyan")


def _size(base64: str) -> str:
    return base64 and f"{len(base64.rstrip('=')) * 3 // 4:,} bytes"
