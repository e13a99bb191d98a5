import asyncio
import contextvars
import json
import random
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import psutil
import pytest
from fastapi import FastAPI
from mangum import Mangum

from tercet import DefinitionError, MCPServer, NoAuth
from tests import wire
from tests.support import TERCET, Service, eventually, free_port, serving

SERVER = Path(__file__).with_name("unruly.py")


@pytest.fixture(
    scope="module", params=[{}, {"AS_ON_WINDOWS": "1"}], ids=["uvloop", "as on Windows"]
)
def server(request):
    env = {"STOP_SECONDS": "1", **request.param}  # one test leaves a thread asleep
    with serving(SERVER, env=env) as server, httpx2.Client(timeout=60) as server.http:
        yield server


def post(server, message, path="/mcp", **headers):
    url = server.url.replace("/mcp", path)
    request = server.http.build_request("POST", url, json=message)
    request.headers.pop("accept")
    request.headers.update(wire.headers(message, **headers))
    return server.http.send(request)


def old(server, message, session=None, **headers):
    blank = {"mcp_protocol_version": None, "mcp_method": None, "mcp_name": None}
    return post(server, message, mcp_session_id=session, **blank | headers)


def events(response):
    return [
        json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")
    ]


def raw(server, message, **more):
    """A connection with a request written to it."""
    body = json.dumps(message).encode()
    headers = {"host": "localhost", "content-length": len(body)} | wire.headers(message, **more)
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode() + body)
    return connection


def test_a_call_that_just_returns_is_json_and_one_that_notifies_is_a_stream(server):
    plain = post(server, wire.call("count"))
    assert (plain.headers["content-type"], wire.text(plain.json())) == (
        "application/json",
        "counted",
    )
    streamed = post(server, wire.call("count", progressToken=1))
    assert streamed.headers["content-type"] == "text/event-stream"
    assert streamed.headers["x-accel-buffering"] == "no"
    assert [event.get("method") for event in events(streamed)] == ["notifications/progress"] * 2 + [
        None
    ]


def test_a_silent_call_sends_a_first_byte_long_before_its_result(server):
    with raw(server, wire.call("nap", {"seconds": 600})) as connection:
        received = b""
        while b":\n\n" not in received:
            received += connection.recv(4096)
    assert b"text/event-stream" in received


@pytest.mark.parametrize("path", ["/mcp", "/mcp/"])
@pytest.mark.parametrize("accept", ["application/json", "*/*", None])
def test_first_deployments_are_served_with_no_redirect(server, path, accept):
    assert wire.text(post(server, wire.call("count"), path, accept=accept).json()) == "counted"


@pytest.mark.parametrize("accept", ["application/json", "*/*, text/event-stream;q=0"])
def test_a_client_that_takes_only_json_gets_no_stream(server, accept):
    response = post(server, wire.call("count", progressToken=1), accept=accept)
    assert wire.text(response.json()) == "counted"


def with_version(version):
    message = wire.request("tools/list")
    message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] = version
    return message


@pytest.mark.parametrize(
    ("message", "headers", "status", "code"),
    [
        (wire.request("no/such"), {}, 404, -32601),
        (wire.request("initialize"), {}, 404, -32601),
        (wire.legacy("tools/list"), {}, 400, -32602),
        (with_version("2099-01-01"), {"mcp_protocol_version": "2099-01-01"}, 400, -32022),
        (with_version("2099-01-01"), {}, 400, -32020),
        (wire.call("echo"), {"mcp_protocol_version": None}, 400, -32020),
        (wire.call("echo"), {"mcp_method": "tools/list"}, 400, -32020),
        (wire.call("echo"), {"mcp_name": None}, 400, -32020),
        (wire.call("echo"), {"mcp_name": "nap"}, 400, -32020),
        (wire.call("routed", {"shard": 4}), {}, 400, -32020),
        (wire.call("routed", {"shard": 4}), {"mcp_param_shard": "5"}, 400, -32020),
        (wire.call("routed"), {"mcp_param_shard": "5"}, 400, -32020),
        (wire.call("routed", {"shard": 4}), {"mcp_param_shard": "4.0"}, 200, None),
        (wire.call("routed", {"shard": None}), {}, 200, None),
        (wire.call("echo"), {"mcp_name": "=?base64?ZWNobw==?="}, 200, None),
        (wire.call("other"), {}, 200, -32602),
        (wire.call("echo"), {"content_type": "text/plain"}, 415, -32600),
        (wire.call("echo"), {"host": "rebound.example"}, 403, 403),
        (wire.call("echo"), {"x_forwarded_for": "127.0.0.1"}, 403, 403),
        (wire.call("echo"), {"forwarded": "for=127.0.0.1"}, 403, 403),
        (wire.call("echo"), {"origin": "https://other.example"}, 403, 403),
        (wire.call("echo"), {"origin": "http://localhost:1"}, 403, 403),
        (wire.call("echo"), {"origin": "null"}, 403, 403),
        (wire.call("echo"), {"origin": "https://app.example"}, 200, None),
    ],
)
def test_each_error_has_its_code_and_status(server, message, headers, status, code):
    response = post(server, message, **headers)
    assert (response.status_code, response.json().get("error", {}).get("code")) == (status, code)


def test_a_repeated_header_cannot_say_two_things(server):
    message = wire.call("echo")
    headers = [("mcp-name", "nap"), *wire.headers(message).items()]
    assert server.http.post(server.url, json=message, headers=headers).status_code == 400


def test_a_preflight_from_an_allowed_origin_is_served(server):
    asked = {"access-control-request-headers": "mcp-name", "origin": "https://app.example"}
    response = server.http.options(server.url, headers=asked)
    assert response.status_code == 204
    assert response.headers["access-control-allow-origin"] == "https://app.example"
    assert response.headers["access-control-allow-headers"] == "mcp-name"


def test_notifications_other_methods_and_other_paths(server):
    assert post(server, wire.cancel(1)).status_code == 202
    assert server.http.get(server.url).status_code == 405
    assert server.http.delete(server.url).status_code == 405
    assert "/mcp" in post(server, wire.call("echo"), "/").json()["error"]["message"]


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    with raw(server, wire.call("echo"), content_length=str(100_000_000)) as connection:
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
    chunks = (b"x" * 1_000_000 for _ in range(17))
    headers = {"content-type": "application/json"}
    assert server.http.post(server.url, content=chunks, headers=headers).status_code == 413


def test_arbitrary_bytes_never_crash_the_transport(server):
    seeded, message = random.Random(1), wire.call("echo", {"text": "hi"})
    for _ in range(300):
        data = bytearray(json.dumps(message).encode())
        at = seeded.randrange(len(data))
        data[at : at + seeded.randint(0, 8)] = seeded.randbytes(seeded.randint(0, 3))
        headers = wire.headers(message, mcp_protocol_version=seeded.choice([wire.MODERN, None]))
        assert server.http.post(server.url, content=bytes(data), headers=headers).status_code < 500
    for _ in range(50):
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(
                seeded.choice([b"", b"POST /mcp HTTP/1.1\r\n"]) + seeded.randbytes(200)
            )
    assert wire.text(post(server, message).json()) == "hi"


def test_a_disconnect_cancels_a_sync_loop(server):
    before = server.log.count("<spinning>"), server.log.count("<saw the cancel>")
    with raw(server, wire.call("spin")):
        eventually(lambda: server.log.count("<spinning>") > before[0])
    eventually(lambda: server.log.count("<saw the cancel>") > before[1])


def test_sys_exit_in_a_handlers_own_task_is_a_tool_error(server):
    assert post(server, wire.call("leave")).json()["result"]["isError"]
    assert post(server, wire.call("echo")).status_code == 200


def test_nor_does_it_end_one_of_several_workers():
    with serving(SERVER, "--workers", 2) as server, httpx2.Client(timeout=60) as server.http:
        assert post(server, wire.call("leave")).json()["result"]["isError"]


def test_an_older_client_has_method_errors_at_200_and_a_404_only_for_its_session(server):
    session = old(server, wire.initialize()).headers["mcp-session-id"]
    for message in (wire.legacy("no/such"), wire.legacy("tools/call", {"name": 5})):
        response = old(server, message, session)
        assert response.status_code == 200 and "error" in response.json()
    assert old(server, wire.legacy("ping"), "unreadable").status_code == 404
    assert old(server, wire.legacy("ping"), session, mcp_method="other").status_code == 400
    batch = server.http.post(
        server.url, json=[wire.legacy("ping", id=1), wire.legacy("ping", id=2)]
    )
    assert [reply["id"] for reply in batch.json()] == [1, 2]


def test_an_older_client_cancels_by_notification(server):
    session = old(server, wire.initialize()).headers["mcp-session-id"]
    before = server.log.count("<spinning>")
    with ThreadPoolExecutor() as pool:
        spinning = pool.submit(
            old, server, wire.legacy("tools/call", {"name": "spin"}, id=9), session
        )
        eventually(lambda: server.log.count("<spinning>") > before)
        assert old(server, wire.cancel(9), session).status_code == 202
        assert "jsonrpc" not in spinning.result().text


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_a_call_finish_and_closes_a_stream_with_its_result(workers):
    port = free_port()
    service = (
        serving(SERVER)
        if workers == 1
        else Service([sys.executable, SERVER], port, {"PORT": str(port)})
    )
    listen = wire.request(
        "subscriptions/listen", {"notifications": {"resourceSubscriptions": ["a://b"]}}
    )
    with service as server, httpx2.Client(timeout=60) as server.http, ThreadPoolExecutor() as pool:
        with server.http.stream(
            "POST", server.url, json=listen, headers=wire.headers(listen)
        ) as stream:
            napping = pool.submit(
                post, server, wire.call("nap", {"seconds": 1}), accept="application/json"
            )
            eventually(lambda: "<napping>" in server.log)
            server.process.terminate()
            stream.read()
        assert events(stream)[-1]["result"]["resultType"] == "complete"
        assert wire.text(napping.result().json()) == "rested"
        assert server.process.wait(60) == 0
        assert "<cleaned up>" in server.log and "Traceback" not in server.log


def test_a_stop_waits_only_so_long_for_a_stuck_thread():
    with serving(SERVER, env={"STOP_SECONDS": "0.2"}) as server, raw(server, wire.call("stuck")):
        eventually(lambda: "<napping>" in server.log)
        server.process.terminate()
        assert server.process.wait(60) == 0
        assert "<cleaned up>" in server.log


def counting_server():
    starts = []

    @asynccontextmanager
    async def lifespan(server):
        starts.append(threading.get_ident())
        await asyncio.sleep(0.01)
        yield

    mcp = MCPServer("embedded", lifespan=lifespan)
    mcp.tool("starts")(lambda: len(starts))
    return mcp


@pytest.mark.parametrize(
    ("mount", "path"), [("/", "/mcp"), ("/tools", "/tools/mcp"), ("/mcp", "/mcp/")]
)
async def test_mounted_in_fastapi_it_starts_once_with_no_wiring(mount, path):
    app, message = FastAPI(), wire.call("starts")
    app.mount(mount, counting_server().asgi_app())
    transport = httpx2.ASGITransport(app)
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        posts = [http.post(path, json=message, headers=wire.headers(message)) for _ in range(5)]
        assert {wire.text(response.json()) for response in await asyncio.gather(*posts)} == {"1"}


@pytest.mark.parametrize("lifespan", ["off", "auto"])
def test_behind_a_serverless_adapter_it_starts_once(lifespan):
    message = wire.call("starts")
    event = {
        "version": "2.0",
        "routeKey": "$default",
        "rawPath": "/mcp",
        "rawQueryString": "",
        "headers": {"host": "localhost", **wire.headers(message)},
        "requestContext": {"http": {"method": "POST", "path": "/mcp", "sourceIp": "127.0.0.1"}},
        "body": json.dumps(message),
        "isBase64Encoded": False,
    }
    with asyncio.Runner() as runner:
        asyncio.set_event_loop(runner.get_loop())
        handler = Mangum(counting_server().asgi_app(), lifespan=lifespan)
        assert [wire.text(json.loads(handler(event, None)["body"])) for _ in range(3)] == ["1"] * 3


async def test_another_machine_is_refused_unless_the_server_is_shared():
    message = wire.request("tools/list")
    for auth, status in ((None, 403), (NoAuth(), 200)):
        # An address from the documentation range, given to the app in process: nothing is sent.
        transport = httpx2.ASGITransport(
            MCPServer("x", auth=auth).asgi_app(), client=("192.0.2.1", 1)
        )
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
            response = await http.post("/mcp", json=message, headers=wire.headers(message))
        assert response.status_code == status


@pytest.mark.parametrize(
    ("options", "scopes", "words"),
    [
        ({"local_only": True}, [], "never served over HTTP"),
        ({}, ["read"], "--dev"),
        ({"public_url": "https://mcp.example/mcp"}, [], "--dev"),
        ({"auth": NoAuth()}, ["read"], "nobody can hold"),
        ({"allowed_origins": ["*"]}, [], "Write it in full"),
    ],
)
def test_a_server_more_open_than_meant_does_not_start(options, scopes, words):
    mcp = MCPServer("x", **options)
    mcp.tool("it", scopes=scopes)(lambda: 1)
    with pytest.raises(DefinitionError, match=words):
        mcp.asgi_app()


def test_dev_serves_a_scoped_server_to_the_local_user(tmp_path):
    source = tmp_path / "scoped.py"
    source.write_text(
        "from tercet import MCPServer\nmcp = MCPServer('x')\n"
        "mcp.tool('it', scopes=['a'])(lambda: 1)"
    )
    with serving(source, "--dev") as server, httpx2.Client() as server.http:
        assert wire.text(post(server, wire.call("it")).json()) == "1"


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (None, [], "There is no file"),
        ("x = 1", [], "has no tercet.MCPServer"),
        ("def broken(:", [], "SyntaxError"),
        ("a = MCPServer('a'); b = MCPServer('b')", [], "several servers"),
        ("mcp = MCPServer('a')", ["--port", "1"], "Add --http"),
        ("mcp = MCPServer('a')", ["--http", "--host", "0.0.0.0"], "loopback only"),
        ("mcp = MCPServer('a', local_only=True)", ["--http", "--dev"], "local_only"),
    ],
)
def test_tercet_run_says_why_it_cannot(tmp_path, source, options, words):
    path = tmp_path / "server.py"
    if source:
        path.write_text(f"from tercet import MCPServer\n{source}")
    done = subprocess.run(
        [*TERCET, "run", path, *options], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_a_port_in_use_is_named(server):
    done = subprocess.run(
        [*TERCET, "run", SERVER, "--http", "--port", str(server.port)],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and f"Cannot listen on 127.0.0.1:{server.port}" in done.stderr


def test_mounted_with_no_wiring_it_still_cleans_up_on_sigterm():
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "--factory", "unruly:embedded", "--port", port]
    with Service(command, port, cwd=SERVER.parent) as server, httpx2.Client() as server.http:
        assert post(server, wire.call("echo")).status_code == 200
        server.process.terminate()
        server.process.wait(60)
        assert "<cleaned up>" in server.log


async def test_a_local_only_server_cannot_be_mounted_into_one_that_is_on_http():
    mcp, message = MCPServer("x", dynamic=True), wire.request("tools/list")
    transport = httpx2.ASGITransport(mcp.asgi_app())
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        await http.post("/mcp", json=message, headers=wire.headers(message))
    with pytest.raises(DefinitionError, match="local_only"):
        mcp.mount(MCPServer("private", local_only=True))


@pytest.mark.parametrize("name", ["text", "misspelt"])
def test_large_requests_leave_no_memory_behind_whether_they_succeed_or_fail(name):
    body = json.dumps(message := wire.call("echo", {name: "x" * 8_000_000}))
    with serving(SERVER) as server, httpx2.Client(timeout=60) as http:
        for _ in range(100):
            assert http.post(server.url, content=body, headers=wire.headers(message)).is_success
            assert psutil.Process(server.process.pid).memory_info().rss < 450_000_000


async def test_a_slow_calls_stream_is_sent_in_its_own_context_not_an_earlier_callers():
    mcp, who, seen = MCPServer("x"), contextvars.ContextVar("who"), {}

    @mcp.tool
    async def wait(seconds: float) -> None:
        await asyncio.sleep(seconds)

    inner = mcp.asgi_app()

    async def app(scope, receive, send):
        who.set(name := dict(scope["headers"])[b"x-who"])

        async def spy(event):
            seen.setdefault(name, set()).add(who.get(None))
            await send(event)

        await inner(scope, receive, spy)

    transport = httpx2.ASGITransport(app)
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        for name, seconds in (("alice", 0), ("bob", 2.5)):
            message = wire.call("wait", {"seconds": seconds})
            await http.post("/mcp", json=message, headers=wire.headers(message, x_who=name))
    assert seen == {b"alice": {b"alice"}, b"bob": {b"bob"}}


def test_progress_leaves_before_an_async_handler_blocks(server, tmp_path):
    message = wire.call("block", {"until": str(tmp_path / "seen")}, progressToken=1)
    with raw(server, message) as connection:
        received = b""
        while b"notifications/progress" not in received:
            received += connection.recv(4096)
        assert b'"result"' not in received
        (tmp_path / "seen").touch()


async def test_nor_can_the_lifespan_mount_a_local_only_server(caplog):
    async def lifespan(server):
        server.mount(MCPServer("private", local_only=True))
        yield

    message = wire.request("tools/list")
    transport = httpx2.ASGITransport(MCPServer("x", lifespan=lifespan).asgi_app())
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        response = await http.post("/mcp", json=message, headers=wire.headers(message))
    assert response.status_code == 503 and "local_only" in caplog.text
