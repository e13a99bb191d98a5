"""Servers that speak only the deprecated HTTP+SSE transport."""

import asyncio
import contextlib
import json
import sys
from pathlib import Path

import pytest

from tercet import Client, ClientError
from tests.support import ROOT, TERCET, Service, free_port, node_module, output_of, program, until


def older(language):
    port = free_port()
    if language == "python":
        command = [sys.executable, Path(__file__).with_name("sse_server.py")]
    else:
        node_module("@modelcontextprotocol/sdk")
        command = [program("node"), ROOT / "tests/node/sse_server.js"]
    service = Service([*command, port], port)
    service.url = f"http://127.0.0.1:{port}/sse"
    return service


@pytest.fixture(scope="module", params=["python", "typescript"])
def server(request):
    with older(request.param) as service:
        yield service


def choose(method, params):
    return {"action": "accept", "content": {"row": 7}}


@pytest.mark.parametrize("options", [{}, {"era": "legacy"}, {"transport": "sse"}])
async def test_calls_progress_and_questions_cross(server, options):
    progress, texts = [], [f"é {number}\n" * number**3 for number in range(20)]
    async with Client(server.url, on_question=choose, **options) as client:
        assert client.server_info["name"] == "older"
        replies = await asyncio.gather(*(client.call_tool("echo", {"text": t}) for t in texts))
        await client.call_tool(
            "echo", {"text": ""}, on_progress=lambda *each: progress.append(each)
        )
        assert (await client.call_tool("ask")).text == "7"
    assert [reply.text for reply in replies] == texts and progress == [(1, None, None)]


async def test_a_cancelled_call_stops(server):
    began, ended = server.log.count("stalling"), server.log.count("cancelled")
    async with Client(server.url) as client:
        call = asyncio.create_task(client.call_tool("stall"))
        await until(lambda: server.log.count("stalling") > began)
        call.cancel()
        await until(lambda: server.log.count("cancelled") > ended)
        assert (await client.call_tool("echo", {"text": "on"})).text == "on"


def test_a_command_takes_the_url(server):
    assert output_of(*TERCET, "call", server.url, "echo", "text=hello").strip() == "hello"


async def test_a_restart_fails_the_call_in_flight_and_the_next_gets_a_new_session():
    with older("typescript") as server:
        async with Client(server.url) as client:
            call = asyncio.create_task(client.call_tool("stall"))
            await until(lambda: "stalling" in server.log)
            server.kill()
            with pytest.raises(ClientError, match="closed"):
                await call
            server.start()
            assert (await client.call_tool("echo", {"text": "back"})).text == "back"
        assert server.log.count("stalling") == 1


@contextlib.asynccontextmanager
async def scripted(endpoint, to_a_post):
    """Yields its URL, and the head of each request. `endpoint` may hold {port}."""
    heads, streams = [], []

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, EOFError):
            heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
            body = await reader.readexactly(int(head.split("content-length: ")[1].split()[0]))
            if head.startswith("GET") or ("/sse" in head and to_a_post is None):
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
                writer.write(
                    f"event: endpoint\r\ndata: {endpoint.format(port=port)}\r\n\r\n".encode()
                )
                streams.append(writer)
                await reader.read()
                return
            status, text = to_a_post if "/sse" in head else (202, "")
            writer.write(f"HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{text}".encode())
            if status == 202 and (message := json.loads(body))["method"] == "initialize":
                result = {"protocolVersion": "2024-11-05", "serverInfo": {"name": "scripted"}}
                reply = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})
                streams[-1].write(f"data: {reply}\n\n".encode())

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listener:
        port = listener.sockets[0].getsockname()[1]
        yield f"http://127.0.0.1:{port}/v1/sse", heads
        await until(lambda: all(stream.is_closing() for stream in streams))


def refusal(code):
    return json.dumps({"jsonrpc": "2.0", "error": {"code": code, "message": "No."}})


@pytest.mark.parametrize("endpoint", ["in?s=1", "/v1/in?s=1", "http://127.0.0.1:{port}/v1/in?s=1"])
@pytest.mark.parametrize("to_a_post", [(400, ""), (404, "<html>"), (405, refusal(-32000)), None])
async def test_the_fallback_follows_the_specification(endpoint, to_a_post):
    async with scripted(endpoint, to_a_post) as (url, heads), Client(url, token="t0") as client:
        assert client.server_info == {"name": "scripted"}
    assert heads[-1].startswith("POST /v1/in?s=1 ") and all("Bearer t0" in each for each in heads)


@pytest.mark.parametrize("to_a_post", [(400, refusal(-32022)), (401, ""), (500, "")])
async def test_another_failure_is_reported_unless_the_transport_was_named(to_a_post):
    async with scripted("in", to_a_post) as (url, heads):
        with pytest.raises(ClientError):
            await Client(url).__aenter__()
        assert not any(head.startswith("GET") for head in heads)
        async with Client(url, transport="sse") as client:
            assert client.server_info == {"name": "scripted"}


@pytest.mark.parametrize("form", ["http://127.0.0.1:{}/in", "//127.0.0.1:{}/in"])
async def test_no_message_goes_to_an_endpoint_on_another_origin(form):
    async with scripted("in", (405, "")) as (other, reached):
        elsewhere = form.format(other.split(":")[2].split("/")[0])
        async with scripted(elsewhere, (405, "")) as (url, _):
            with pytest.raises(ClientError, match="they go only to"):
                await Client(url, token="t0").__aenter__()
    assert reached == []
