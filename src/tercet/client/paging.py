"""Following a list's cursors to its end, within bounds."""

import time
from typing import Any

from tercet.client.errors import ClientError
from tercet.client.jsonrpc import Responder, shaped
from tercet.client.links import MAX_MESSAGE
from tercet.protocol.errors import METHOD_NOT_FOUND, MCPError

MAX_PAGES = 10_000
MAX_ITEMS = 200_000


async def all_pages(send: Responder, method: str, key: str, patience: float) -> list[Any]:
    """The items under `key` on every page, or none if the server lacks the method."""
    items: list[Any] = []
    cursors: set[str] = set()
    cursor, size, deadline = None, 0, None
    while True:
        try:
            page = await send(method, {"cursor": cursor} if cursors else {})
        except MCPError as error:
            if error.code == METHOD_NOT_FOUND and not cursors:
                return []
            raise
        items += shaped(page.get(key), list[Any], f"list of {key}")
        if (cursor := page.get("nextCursor")) is None:
            return items
        size, deadline = size + len(repr(page)), deadline or time.monotonic() + patience
        if shaped(cursor, str, "cursor") in cursors:
            limit = "it repeats a cursor"
        elif len(cursors) >= MAX_PAGES or len(items) > MAX_ITEMS or size > MAX_MESSAGE:
            limit = f"{len(cursors):,} pages held {len(items):,} items"
        elif time.monotonic() > deadline:
            limit = f"it has taken more than {patience:g} s"
        else:
            cursors.add(cursor)
            continue
        raise ClientError(f"The server's {method} does not end: {limit}.")
