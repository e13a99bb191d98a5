"""What the rows ask for, and the answers that every contender must give."""

from collections.abc import Callable
from dataclasses import asdict, replace

from msgspec import json

from benchmarks.links import SERIAL, Broken, Call, Json, Link
from benchmarks.servers import catalogue

Work = Callable[[Link], object]


def tool(name: str, arguments: Json, expected: Json | str) -> Call:
    """A call whose result is this text, or this structured content and the same as text."""

    def check(result: Json) -> bool:
        texts = [block["text"] for block in result["content"]]
        if result.get("isError") or isinstance(expected, str):
            return texts == [expected] and not result.get("isError")
        # The frameworks differ on wrapping the text, and on a block for each item of a list.
        bare, shown = expected.get("result", expected), list(map(json.decode, texts))
        return result["structuredContent"] == expected and shown in ([expected], [bare], bare)

    return Call("tools/call", {"name": name, "arguments": arguments}, check)


def read(uri: str, text: str) -> Call:
    return Call("resources/read", {"uri": uri}, lambda r: r["contents"][0]["text"] == text)


def lists_the_catalogue(result: Json) -> bool:
    listed = {t["name"]: set(t["inputSchema"].get("properties", ())) for t in result["tools"]}
    return listed == PARAMETERS


PARAMETERS = {fn.__name__: set(fn.__annotations__) - {"return"} for fn in catalogue.TOOLS}
NUMBERS, SUM = {"a": 2, "b": 3}, {"result": 5}
ORDER = {"customer": "c-1", "lines": [{"sku": f"sku-{n}", "quantity": n} for n in (1, 2, 3)]}
# 100 bytes of JSON, with the escapes and the non-ASCII letters that real text has.
LINE = 'The café said "thanks" for the quick reply.'.ljust(95, ".") + "\n"

ADD = tool("add", NUMBERS, SUM)
ADD_SYNC = tool("add_sync", NUMBERS, SUM)
RECORDS = tool("list_tickets", {"limit": 200}, {"result": list(map(asdict, catalogue.TICKETS))})
READ = read("tickets://7", "Ticket 7")
LIST = Call("tools/list", {}, lists_the_catalogue)
PYDANTIC = tool("place_order", {"order": ORDER}, ORDER)
REPAIRED = tool("add", {"a": "2", "b": "3"}, SUM)
REFUSED = replace(tool("add", {"a": "two", "b": 3}, SUM), check=lambda result: result["isError"])
KEYED = tool("add_keyed", NUMBERS | {"idempotency_key": f"key-{SERIAL}"}, SUM)
PROMPT = Call(
    "prompts/get",
    {"name": "triage", "arguments": {"ticket_id": "7"}},
    lambda result: result["messages"][0]["content"]["text"] == "Classify ticket 7.",
)
PROGRESS = Call(
    "tools/call",
    {"name": "count_up", "arguments": {"steps": 10}, "_meta": {"progressToken": "p"}},
    lambda result: result["structuredContent"] == {"result": 10},
    notifications=10,
)


def for_the_floor(call: Call) -> Call:
    return replace(call, check=lambda result: result == {"constant": True})


def argument_of(size: int) -> Call:
    text = LINE * (size // len(json.encode(LINE)[1:-1]))
    return tool("take_text", {"text": text}, {"result": len(text)})


def result_of(size: int) -> Call:
    times = size // len(json.encode(LINE)[1:-1])
    return tool("give_text", {"line": LINE, "times": times}, LINE * times)


def every_page(method: str, field: str, size: int) -> Work:
    def work(link: Link) -> None:
        names: set[str] = set()
        params: Json = {}
        while True:
            page = link.ask(Call(method, params, lambda result: result[field]))
            names.update(item["name"] for item in page[field])
            if not page.get("nextCursor"):
                break
            params = {"cursor": page["nextCursor"]}
        if len(names) != size:
            raise Broken(f"{method} gave {len(names)} names, not {size}")

    return work


def confirm(link: Link, name: str = "add_confirmed") -> None:
    """Both rounds of a confirmed call: the question, then yes and the result."""
    call = tool(name, NUMBERS, SUM)
    asked = link.ask(replace(call, check=lambda result: result["inputRequests"]))
    ((key, question),) = asked["inputRequests"].items()
    yes = dict.fromkeys(question["params"]["requestedSchema"]["properties"], True)
    answer = {
        "inputResponses": {key: {"action": "accept", "content": yes}},
        "requestState": asked["requestState"],
    }
    link.ask(replace(call, params=call.params | answer))


def pause(link: Link) -> None:
    """The same, with the question in the handler's body."""
    confirm(link, "add_asking")


def edit_handle(link: Link) -> None:
    """One edit of a new handle. Creating it, and reading the edit back, are not timed."""
    waited = link.waited
    start = Call("tools/call", {"name": "start_draft"}, lambda result: not result.get("isError"))
    draft = link.ask(start)["content"][0]["text"]
    link.waited = waited
    link.ask(tool("edit_draft", {"draft": draft, "body": "edited"}, "new"))
    waited = link.waited
    link.ask(tool("edit_draft", {"draft": draft, "body": "read"}, "edited"))
    link.waited = waited
