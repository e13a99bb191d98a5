"""A scripted Messages API on loopback, which records what it is sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MessagesAPI(ThreadingHTTPServer):
    """Plays a model that makes `calls`, each a (tool, arguments) pair, one a turn, then stops.

    Arguments may be a function of the results so far.
    """

    def __init__(self, calls=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = list(calls)
        self.requests = []
        self.request_headers = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()

    @property
    def offered(self):
        """The tool definitions in the last request, by name."""
        return {tool["name"]: tool for tool in self.requests[-1]["tools"]}

    @property
    def results(self):
        """What the model was told of each call, as (text, is_error), in order."""
        return [
            (_text(block["content"]), block.get("is_error", False))
            for message in self.requests[-1]["messages"]
            for block in message["content"]
            if isinstance(block, dict) and block["type"] == "tool_result"
        ]

    def reply(self, request):
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        if turn < len(self.calls):
            name, arguments = self.calls[turn]
            arguments = arguments(self.results) if callable(arguments) else arguments
            block = {"type": "tool_use", "id": f"toolu_{turn}", "name": name, "input": arguments}
        else:
            block = {"type": "text", "text": "Done."}
        return {
            "id": f"msg_{len(self.requests)}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": [block],
            "stop_reason": "tool_use" if block["type"] == "tool_use" else "end_turn",
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }


def _text(content):
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def _events(message):
    (block,) = message["content"]
    if block["type"] == "tool_use":
        start = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
    events = {
        "message_start": {"message": message | {"content": [], "stop_reason": None}},
        "content_block_start": {"index": 0, "content_block": start},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {
            "delta": {"stop_reason": message["stop_reason"]},
            "usage": {"output_tokens": 1},
        },
        "message_stop": {},
    }
    return "".join(
        f"event: {name}\ndata: {json.dumps({'type': name} | data)}\n\n"
        for name, data in events.items()
    )


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path.partition("?")[0] != "/v1/messages":
            self.send_error(404)
            return
        self.server.requests.append(request)
        self.server.request_headers.append(self.headers)
        message = self.server.reply(request)
        streamed = request.get("stream")
        body = (_events(message) if streamed else json.dumps(message)).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *details):
        pass
