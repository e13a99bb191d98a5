"""Reads every page of a result."""

import json
from decimal import Decimal

from tercet import Result, ResultPages
from tercet.client.joining import joined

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
    return joined(pages, exactly)


def shown_bytes(page):
    """The larger of what the two kinds of host show."""
    texts = [block.get("resource", block).get("text", "") for block in page["content"]]
    return len("\n".join(filter(None, texts)).encode())


async def read_all(client, name, arguments=None):
    return rebuilt(await pages_from(client, await call(client, name, arguments)))
