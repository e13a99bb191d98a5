"""Reads every page of a result, and puts the whole together again from the notices alone."""

import json
import re
from decimal import Decimal

from tercet import Result, ResultPages

READER = "read_result_page"


class Fixed:
    """A source with one tool, `get`, whose result arrives as bytes, as another server's does."""

    kind, key, scopes = "tool", "get", frozenset()

    def __init__(self, body=b"", *, pages=None, options=None, **listing):
        self.body, self.options, self.runs = body, options, 0
        self.default_extensions = [ResultPages(pages)] if pages else []
        listing = {"name": "get", "inputSchema": {"type": "object"}, **listing}
        self.listing = json.dumps(listing).encode()

    async def entries(self, kind, request):
        return [self] if kind == "tool" else []

    async def find(self, kind, key, request):
        return self if (kind, key) == ("tool", "get") else None

    async def serve(self, request):
        self.runs += 1
        return Result.read(self.body)


def structured(text):
    """A result's body, from the JSON of its structured content."""
    block = json.dumps({"type": "text", "text": text})
    return f'{{"content":[{block}],"structuredContent":{text}}}'.encode()


def exactly(text):
    return json.loads(text, parse_float=Decimal)


def data_of(page):
    return exactly(page["content"][-1]["text"])


def notice(page):
    return data_of(page)["_page"]


async def call(client, name, arguments=None):
    return (await client.call_tool(name, arguments)).raw


async def pages_from(client, first):
    pages = [first]
    while following := notice(pages[-1]).get("next"):
        pages.append(await call(client, READER, following))
    assert [notice(page)["number"] for page in pages] == [*range(1, notice(first)["pages"] + 1)]
    return pages


def rebuilt(pages):
    """The data, or None, and the other content blocks."""
    whole, blocks = {}, []
    for page in pages:
        data = data_of(page)
        cuts = data.pop("_page").get("cuts", [])
        whole = _joined(whole, data, "", {cut["path"]: cut for cut in cuts if "path" in cut})
        more = json.loads(json.dumps(page["content"][:-1]))
        if any(cut["from"] for cut in cuts if "block" in cut):
            last, rest = (b.get("resource", b) for b in (blocks[-1], more.pop(0)))
            last["text"] += rest["text"]
        blocks += more
    form = notice(pages[0]).get("form")
    if form is not None:
        whole = whole["result"] if form == "wrapped" else exactly(whole["result"])
    return whole, blocks


def _joined(before, more, path, cuts):
    start = cuts.get(path, {}).get("from", 0)
    if isinstance(before, dict):
        for key, value in more.items():
            is_plain = re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", key)
            step = key if is_plain else json.dumps(key, ensure_ascii=False)
            inner = f"{path}.{step}" if path else step
            before[key] = _joined(before[key], value, inner, cuts) if key in before else value
        return before
    if isinstance(before, list) and start == len(before) - 1:
        before[-1] = _joined(before[-1], more.pop(0), f"{path}[{start}]", cuts)
    else:
        assert start == len(before)
    return before + more


def shown_bytes(page):
    """The larger of what the two kinds of host show."""
    texts = [block.get("resource", block).get("text", "") for block in page["content"]]
    return len("\n".join(filter(None, texts)).encode())


async def read_all(client, name, arguments=None):
    return rebuilt(await pages_from(client, await call(client, name, arguments)))
