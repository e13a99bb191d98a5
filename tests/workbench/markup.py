"""A server, not built on Tercet, that puts markup and wrong types wherever it can."""

import base64
import json
import sys

HTML = '<img src=x onerror="window.ran=1"><script>window.ran=1</script><b id="planted">!</b>'
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="top.ran=1"/>'
ATTRIBUTES = {"onclick": "window.ran=1", "id": "planted"}

FIELD = {"type": "string", "description": HTML, "title": HTML, "default": HTML}
PROPERTIES = {
    HTML: FIELD,
    "__proto__": FIELD,
    "choice": {"enum": [HTML, ATTRIBUTES]},
    "odd": {"type": ATTRIBUTES, "description": ATTRIBUTES, "enum": 3},
    "again": {"$ref": "#"},
    "loop": {"$ref": "#/properties/loop"},
    "nothing": None,
}
TOOLS = [
    {
        "name": HTML,
        "title": HTML,
        "description": f"{HTML}\u202e\U000e0041",
        "inputSchema": {"type": "object", "properties": PROPERTIES},
        "icons": [{"src": "/static/never.png"}],
    },
    {"name": "odd", "title": ATTRIBUTES, "description": ATTRIBUTES, "inputSchema": 7, "_meta": 1},
    {"name": "circular", "inputSchema": {"type": "object"}, "outputSchema": {"$ref": "#"}},
    {"name": "fail", "inputSchema": {"type": "object"}},
    {"name": "ask", "inputSchema": {"type": "object"}},
]
BLOCKS = [
    {"type": "text", "text": HTML},
    {"type": "text", "text": ATTRIBUTES},
    {"type": "image", "mimeType": "image/svg+xml", "data": base64.b64encode(SVG.encode()).decode()},
    {"type": "image", "mimeType": f"text/html,{HTML}", "data": HTML},
    {"type": "resource_link", "uri": "javascript:window.ran=1", "name": HTML},
    {"type": "resource", "resource": {"uri": HTML, "mimeType": "text/html", "text": HTML}},
    {"type": HTML},
]
QUESTION = {"mode": "url", "message": HTML, "url": "javascript:opener.ran=1"}
RESULTS = {
    "server/discover": {
        "supportedVersions": ["2026-07-28"],
        "capabilities": {"tools": {}, "resources": {}, "prompts": {}, "completions": {}},
        "serverInfo": {"name": HTML, "title": HTML, "version": ATTRIBUTES},
        "instructions": HTML,
    },
    "tools/list": {"tools": TOOLS},
    "resources/list": {"resources": [{"uri": "page://html", "name": HTML, "mimeType": HTML}]},
    "prompts/list": {"prompts": [{"name": "prompt", "arguments": [{"name": HTML}, 4]}]},
    "tools/call": {"content": BLOCKS, "structuredContent": {HTML: HTML}},
    "resources/read": {"contents": [{"uri": HTML, "mimeType": "text/html", "text": HTML}]},
    "prompts/get": {"messages": [{"role": HTML, "content": block} for block in BLOCKS]},
    "completion/complete": {"completion": {"values": [HTML]}},
}


def answer(method, params):
    if params.get("name") == "ask" and "inputResponses" not in params:
        asked = {"q": {"method": "elicitation/create", "params": QUESTION}}
        return {"result": {"resultType": "input_required", "inputRequests": asked}}
    if method not in RESULTS or params.get("name") == "fail":
        return {"error": {"code": -32601, "message": HTML, "data": HTML}}
    return {"result": RESULTS[method]}


if __name__ == "__main__":
    print(HTML, flush=True)
    print(f"\x1b[2J{HTML}", file=sys.stderr, flush=True)
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            reply = answer(message["method"], message.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
