"""Putting together a result that came in pages."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from tercet.client.jsonrpc import Json
from tercet.protocol.pages import NOTICE, member_path


def next_page(result: Json) -> Json | None:
    """The arguments that fetch the page after this one, if there is one."""
    try:
        following: Json = msgspec.json.decode(result["content"][-1]["text"])[NOTICE]["next"]
        return following if following.keys() == {"result_id", "page"} else None
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def joined(
    pages: Sequence[Json], decode: Callable[[str], Any] = msgspec.json.decode
) -> tuple[Any, list[Json]]:
    """The data, and the other content blocks."""
    whole: Any = {}
    blocks: list[Json] = []
    form = None
    for page in pages:
        data = decode(page["content"][-1]["text"])
        notice = data.pop(NOTICE)
        form, cuts = form or notice.get("form"), notice.get("cuts", [])
        whole = _merged(
            whole, data, "", {cut["path"]: cut["from"] for cut in cuts if "path" in cut}
        )
        more = msgspec.to_builtins(page["content"][:-1])  # a copy
        if any(cut["from"] for cut in cuts if "block" in cut):
            last, rest = (block.get("resource", block) for block in (blocks[-1], more.pop(0)))
            last["text"] += rest["text"]
        blocks += more
    if form is not None:
        whole = whole["result"] if form == "wrapped" else decode(whole["result"])
    return whole, blocks


def _merged(before: Any, more: Any, path: str, starts: dict[str, int]) -> Any:
    if isinstance(before, dict):
        for key, value in more.items():
            inner = member_path(path, key)
            before[key] = _merged(before[key], value, inner, starts) if key in before else value
        return before
    if isinstance(before, list) and (start := starts.get(path, 0)) == len(before) - 1:
        before[-1] = _merged(before[-1], more.pop(0), f"{path}[{start}]", starts)
    before += more
    return before
