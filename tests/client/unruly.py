"""A stdio server that misbehaves: as its argument says, and as each tool's name says."""

import json
import os
import signal
import subprocess
import sys
import time

MANNER = sys.argv[-1]
TASK = {"taskId": "t", "status": "working", "pollIntervalMs": 20, "ttlMs": 200}
HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m\u202e[bold red]loud[/] :fire:\rgone"


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def greet(id, method):
    about = {"name": HOSTILE if MANNER == "hostile" else "unruly", "version": "1"}
    facts = {"capabilities": {"tools": {}}, "instructions": about["name"]}
    if method == "initialize":
        version = "1999-01-01" if MANNER == "ancient" else "2025-06-18"
        send(id=id, result={"protocolVersion": version, "serverInfo": about, **facts})
    elif MANNER == "exits-on-probe":
        sys.exit(1)
    elif MANNER == "future":
        send(id=id, error={"code": -32022, "message": "No", "data": {"supported": ["2099-01-01"]}})
    elif MANNER in ("legacy", "ancient"):
        send(id=id, error={"code": -32602, "message": "Invalid request parameters"})
    elif MANNER != "ignores-probe":
        meta = {"io.modelcontextprotocol/serverInfo": about}
        send(id=id, result={"supportedVersions": ["2026-07-28"], "_meta": meta, **facts})


def list_tools(id, cursor):
    schema = {"type": "object", "properties": {HOSTILE: {"description": HOSTILE}}}
    page = {
        "hostile": {"tools": [{"name": HOSTILE, "description": HOSTILE, "inputSchema": schema}]},
        "pages-for-ever": {"tools": [], "nextCursor": str(id)},
        "pages-in-a-circle": {"tools": [], "nextCursor": "again"},
        "pages-heavily": {"tools": [{"name": "x" * 2**22}], "nextCursor": str(id)},
        "lists-nonsense": {"tools": [1, 2]},
    }.get(MANNER)
    if page is None:
        following = {None: {"nextCursor": ""}, "": {"nextCursor": "last"}}.get(cursor, {})
        page = {"tools": [{"name": f"after {cursor!r}"}], **following}
    send(id=id, result=page)


def call(id, name, params):
    head = b'{"jsonrpc":"2.0","id":%d,"result":' % id
    match name:
        case "crash":
            print("out of cheese", file=sys.stderr, flush=True)
            os._exit(3)
        case "close-output":
            os.close(1)
            time.sleep(120)
        case "noise":
            write(b'Loading...\r\n\n\xff\xfe\n{"level": "info"}\n[1, 2]\n')
            send(id=[1], method="notifications/progress")
            send(method="notifications/progress", params={"progressToken": {}})
            send(id=999, result={})
            send(id=None, error={"code": -32601, "message": "Unknown notification"})
            send(id=id, result=text("heard"))
        case "only-noise":
            write(b"Press any key\n")
        case "huge":
            write(head + b'{"x":"')
            for _ in range(200):
                write(b"x" * 2**20)
        case "deep":
            write(head + b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}}\n")
        case "rather-deep":
            write(head + b'{"x":' + b'[{"y":' * 150 + b"1" + b"}]" * 150 + b"}}\n")
        case "cut-off":
            write(head + b'{"content":\n')
        case "not-an-object":
            send(id=id, result=7)
        case "bad-content":
            send(id=id, result={"content": "text"})
        case "nameless-error":
            send(error={"code": -32600, "message": "Too large"})
        case "ask-for-ever":
            asked = {"q": {"method": "roots/list"}}
            send(id=id, result={"resultType": "input_required", "inputRequests": asked})
        case "interview":
            answered = int(params.get("requestState", 0)) + len(params.get("inputResponses", {}))
            asked = {"q": {"method": "elicitation/create", "params": {"message": "More?"}}}
            waiting = {"resultType": "input_required", "inputRequests": asked}
            waiting["requestState"] = str(answered)
            send(id=id, result=text(f"{answered} answers") if answered == 500 else waiting)
        case "stuck-task":
            send(id=id, result={"resultType": "task", **TASK})
        case "hostile":
            print(HOSTILE, file=sys.stderr, flush=True)
            report = {"progressToken": params["_meta"]["progressToken"], "progress": 1}
            send(method="notifications/progress", params={**report, "message": HOSTILE})
            link = {"type": "resource_link", "uri": HOSTILE, "name": HOSTILE}
            send(id=id, result={"content": [*text(HOSTILE)["content"], link, {"type": HOSTILE}]})
        case "hostile-error":
            send(id=id, error={"code": 1, "message": HOSTILE})
        case "hostile-question":
            form = {"properties": {"a": {"title": HOSTILE, "enum": [HOSTILE]}}}
            question = {"message": HOSTILE, "requestedSchema": form}
            asked = {"q": {"method": "elicitation/create", "params": question}}
            waiting = {"resultType": "input_required", "inputRequests": asked}
            send(id=id, result=text("done") if "inputResponses" in params else waiting)
        case "family":
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
            send(id=id, result=text(f"{os.getpid()} {child.pid}"))
        case "hang":
            print(f"hanging {os.getpid()}", file=sys.stderr, flush=True)
        case _:
            send(id=id, result=text("fine"))


if __name__ == "__main__":
    if MANNER == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    lines = iter(sys.stdin.buffer)
    if MANNER == "slow":  # as if it started only once both of a client's openings were waiting
        lines = (line for batch in ([next(lines), next(lines)], lines) for line in batch)
    for line in lines:
        message = json.loads(line)
        id, method, params = message.get("id"), message.get("method"), message.get("params", {})
        if id is None or MANNER == "mute":
            continue
        if method in ("server/discover", "initialize"):
            greet(id, method)
        elif method == "tools/list":
            list_tools(id, params.get("cursor"))
        elif method == "tools/call":
            call(id, params["name"], params)
        elif method.startswith("tasks/"):
            send(id=id, result=TASK)
        else:
            send(id=id, error={"code": -32601, "message": "Method not found"})
    if MANNER == "stubborn":
        time.sleep(120)
