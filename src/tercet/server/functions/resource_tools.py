"""Two tools that reach a server's resources, for hosts that have only tools."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from tercet.protocol import wire
from tercet.protocol.content import (
    BlobResourceContents,
    EmbeddedResource,
    ImageContent,
    TextContent,
)
from tercet.protocol.errors import INVALID_PARAMS, MCPError, ToolError
from tercet.server.functions.context import Context, read_parts, request_of

_SHOWN = ("uri", "uriTemplate", "name", "description", "mimeType")


async def list_resources(ctx: Context, cursor: str | None = None) -> dict[str, Any]:
    """List the data that read_resource can fetch: fixed URIs, and URI templates to fill in.

    Args:
        cursor: The next_cursor of an earlier listing, to get its next page.
    """
    resources = await _list(ctx, "resources/list", cursor)
    found = {"resources": _shown(resources["resources"]), "templates": []}
    page: dict[str, Any] = {}
    while cursor is None and (not page or "nextCursor" in page):
        page = await _list(ctx, "resources/templates/list", page.get("nextCursor"))
        found["templates"] += _shown(page["resourceTemplates"])
    return found | wire.present(next_cursor=resources.get("nextCursor"))


async def read_resource(ctx: Context, uri: str) -> Any:
    """Fetch the contents of one resource by its URI. list_resources shows which URIs there are.

    Args:
        uri: A listed URI, or a listed template with its variables filled in.
    """
    with _as_tool_error():
        parts = await read_parts(request_of(ctx), uri)
    return [_block(msgspec.json.decode(part)) for part in parts]


async def _list(ctx: Context, method: str, cursor: str | None) -> dict[str, Any]:
    with _as_tool_error():
        result = await request_of(ctx).make(method, cursor=cursor)
    return msgspec.json.decode(result.body, type=dict[str, Any])


@contextmanager
def _as_tool_error() -> Iterator[None]:
    """A wrong URI or cursor is the model's own mistake, which it can mend."""
    try:
        yield
    except MCPError as error:
        raise ToolError(error.message) if error.code == INVALID_PARAMS else error from None


def _shown(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{key: entry[key] for key in _SHOWN if key in entry} for entry in entries]


def _block(part: dict[str, Any]) -> object:
    # Such hosts pass on text and images, and little else.
    if "text" in part:
        return TextContent(part["text"])
    if part.get("mimeType", "").startswith("image/"):
        return ImageContent(part["blob"], part["mimeType"])
    return EmbeddedResource(BlobResourceContents(part["uri"], part["blob"], part.get("mimeType")))
