"""A stdio server for either era that uses no library, and does what a JSON file says.

The file is read afresh for each request, so a test can change a catalogue under a running server.
Each line received is added to a log beside it.
"""

import json
import os
import sys
import time
from pathlib import Path

SCRIPT = Path(sys.argv[1])
LISTS = {
    "tools/list": "tools",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
listeners = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def announce(modern):
    method = "notifications/tools/list_changed"
    for listener in listeners:
        send(method=method, params={"_meta": {SUBSCRIPTION: listener}})
    if not modern:
        send(method=method)


def call(script, params):
    arguments = params.get("arguments", {})
    if "become" in arguments:
        SCRIPT.write_text(json.dumps(script | arguments["become"]))
        announce(modern="_meta" in params)
    if "exit" in arguments:
        sys.exit(arguments["exit"])
    text = json.dumps(dict(os.environ)) if "environment" in arguments else f"ran {params['name']}"
    return {"content": [{"type": "text", "text": text}]}


def answer(script, method, params):
    about = {"name": "scripted", "version": "1.0.0"}
    capabilities = {name: {"listChanged": True} for name in ("tools", "resources", "prompts")}
    greeting = {"capabilities": capabilities, "instructions": script.get("instructions")}
    if method == "initialize":
        return greeting | {"protocolVersion": params["protocolVersion"], "serverInfo": about}
    if method == "server/discover":
        meta = {"io.modelcontextprotocol/serverInfo": about}
        return greeting | {"supportedVersions": ["2026-07-28"], "_meta": meta}
    if method in LISTS:
        items, start = script.get(LISTS[method], []), int(params.get("cursor") or 0)
        end = start + script.get("page", 1_000_000)
        more = {"nextCursor": str(end)} if end < len(items) or script.get("endless") else {}
        return {LISTS[method]: items[start:end]} | script.get("slips", {}) | more
    if method == "tools/call":
        return call(script, params)
    if method == "prompts/get":
        text = script.get("prompt_text", "Hello.")
        return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
    if method == "resources/read":
        return {"contents": [{"uri": params["uri"], "text": "contents"}]}
    return {}


def main():
    script = json.loads(SCRIPT.read_text())
    if "banner" in script:
        print(script["banner"], flush=True)
    for line in sys.stdin:
        with SCRIPT.with_suffix(".log").open("a") as log:
            log.write(line)
        message, script = json.loads(line), json.loads(SCRIPT.read_text())
        method = message.get("method")
        if "id" not in message or not method:
            continue
        if method == script.get("crash_on"):
            sys.exit("It broke.")
        if method == script.get("hang_on"):
            time.sleep(60)
        if method == "subscriptions/listen":
            listeners.append(message["id"])
            params = message["params"] | {"_meta": {SUBSCRIPTION: message["id"]}}
            send(method="notifications/subscriptions/acknowledged", params=params)
        else:
            result = answer(script, method, message.get("params", {}))
            modern = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            send(id=message["id"], result=modern | result)


main()
