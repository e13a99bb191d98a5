"""The HTTP link, against loopback servers that answer with exactly the bytes given."""

import asyncio
import contextlib
import datetime
import json
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st

from tercet import Client, ClientError, DefinitionError, JWTAuth, MCPError
from tercet.client.sse import EventStream
from tests.support import free_port

TOKEN = "s3cret-token"
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
DISCOVERED = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}


def http(status, body=b"", *headers):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


def reply(message, result):
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}, indent=1).encode()


def modern(on_call=None):
    def answer(head, message):
        if message["method"] == "server/discover":
            return http(200, reply(message, DISCOVERED))
        return on_call(message) if on_call else http(200, reply(message, {"content": []}))

    return answer


@contextlib.asynccontextmanager
async def serving(answer, tls=None):
    """`answer(head, message)` gives bytes, or a list of them after which the server hangs up."""

    async def serve(reader, writer):
        server.handlers.append(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                server.heads.append(head)
                if head.startswith("CONNECT"):
                    writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                    await writer.start_tls(tls)
                    continue
                body = await reader.readexactly(int(head.rpartition("content-length:")[2]))
                response = answer(head, json.loads(body or "{}"))
                for chunk in [response] if isinstance(response, bytes) else response:
                    writer.write(chunk)
                    await writer.drain()
                if not isinstance(response, bytes):
                    break

    is_proxy = answer is PROXIED
    async with await asyncio.start_server(
        serve, "127.0.0.1", 0, ssl=None if is_proxy else tls
    ) as server:
        server.heads, server.handlers = [], []
        server.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        server.url = f"http://{server.address}/mcp"
        yield server
        await asyncio.gather(*server.handlers)  # so the client has closed every connection


PROXIED = modern()


@pytest.fixture
def certificate(tmp_path):
    """A self-signed certificate's file, and a server context that presents it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    hosts = x509.SubjectAlternativeName([x509.DNSName("localhost"), x509.DNSName("mcp.test")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path / "server.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(signed.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return str(path), context


async def test_a_token_and_headers_go_with_every_request_and_never_into_the_wire_log():
    seen = []
    options = {"token": f"{TOKEN}\n", "headers": {"X-Team": "blue"}}
    async with (
        serving(modern()) as server,
        Client(server.url, on_wire=lambda *event: seen.append(event), **options) as client,
    ):
        await client.request("tools/call", {"name": "any"})
    assert len(server.heads) == 2
    for head in server.heads:
        assert f"authorization: Bearer {TOKEN}\r\n" in head and "x-team: blue\r\n" in head
    assert TOKEN not in repr(seen)


async def test_a_redirect_is_named_and_not_followed():
    async with serving(modern()) as elsewhere:
        moved = http(307, b"", f"Location: {elsewhere.url}")
        async with serving(lambda *request: moved) as server:
            with pytest.raises(ClientError, match=f"not followed.*{elsewhere.url}"):
                async with Client(server.url, token=TOKEN):
                    pass
    assert elsewhere.heads == []


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (http(401, b'{"error": "invalid_token"}'), "HTTP 401. It needs a valid token"),
        (http(403, b'{"error": {"code": "Denied", "message": "No"}}'), "HTTP 403"),
        (http(404, b"Not Found"), "ends in /mcp"),
        (http(500, f"Cannot parse {TOKEN}".encode()), r"HTTP 500.*Cannot parse \[token\]"),
        (http(200, b"<html>Sign in</html>"), "no MCP reply.*Sign in"),
        ([b"SSH-2.0-OpenSSH\r\n"], "not HTTP"),
        ([], "closed before the reply ended"),
        ([b"HTTP/1.1 200 OK\r\n", *[b"X-Pad: " + b"x" * 2**16 + b"\r\n"] * 40], "do not end"),
    ],
)
async def test_a_reply_that_is_not_mcp_is_explained_without_secrets(response, words):
    async with serving(lambda *request: response) as server:
        with pytest.raises(ClientError, match=words) as failure:
            async with Client(f"{server.url}?key=hidden", token=TOKEN):
                pass
    assert TOKEN not in str(failure.value) and "hidden" not in str(failure.value)


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        ("http://mcp.test/mcp", {"token": TOKEN}, "unencrypted"),
        (f"http://me:{TOKEN}@127.0.0.1/mcp", {}, "user name"),
        ("http://127.0.0.1:port/mcp", {}, "not valid"),
        ("http://127.0.0.1/mcp", {"token": f"{TOKEN}\r\nX: y"}, "printable ASCII"),
        ("http://127.0.0.1/mcp", {"headers": {"X: y\r\nZ": TOKEN}}, "name"),
    ],
)
def test_an_unsafe_url_or_header_is_refused_before_connecting(url, options, words):
    with pytest.raises(ClientError, match=words) as failure:
        Client(url, **options)
    assert TOKEN not in str(failure.value)


async def test_a_closed_port_is_explained():
    with pytest.raises(ClientError, match="Check that the server is running"):
        async with Client(f"http://127.0.0.1:{free_port()}/mcp"):
            pass


@pytest.mark.parametrize(
    ("response", "words"),
    [
        ([STREAM, b": keep-alive\n\n"], "with no result"),
        ([http(200, b"0123456789")[:-5]], "closed before the reply ended"),
        ([STREAM, b"data: ", *[b"x" * 2**20] * 200], "more than 64 MiB"),
        ([STREAM, *[b"data: " + b"x" * 2**20 + b"\n"] * 200], "more than 64 MiB"),
        ([b"HTTP/1.1 200 OK\r\n\r\n", *[b"x" * 2**20] * 200], "more than 64 MiB"),
    ],
)
async def test_a_broken_or_endless_reply_fails_its_call_which_is_not_sent_again(response, words):
    async with serving(modern(lambda message: response)) as server, Client(server.url) as client:
        with pytest.raises(ClientError, match=words):
            await client.call_tool("any")
    assert sum("mcp-method: tools/call" in head for head in server.heads) == 1


async def test_an_interim_response_and_a_body_that_ends_with_the_connection_are_read():
    def on_call(message):
        result = reply(message, {"content": [{"type": "text", "text": "a\nb"}]})
        return [b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.0 200 OK\r\n\r\n", result]

    async with serving(modern(on_call)) as server, Client(server.url) as client:
        assert [(await client.call_tool("any")).text for _ in range(2)] == ["a\nb"] * 2


async def test_calls_in_a_row_share_a_connection(monkeypatch):
    monkeypatch.setattr("tercet.client.connections._MAX_IDLE_SECONDS", 60)
    async with serving(modern()) as server, Client(server.url) as client:
        for _ in range(5):
            await client.call_tool("any")
    assert len(server.handlers) == 1


async def test_a_call_is_not_sent_again_with_the_headers_that_were_refused():
    def on_call(message):
        if message["method"] == "tools/list":
            return http(200, reply(message, {"tools": [{"name": "any", "inputSchema": {}}]}))
        return http(400, b'{"jsonrpc":"2.0","error":{"code":-32020,"message":"Upstream"}}')

    async with serving(modern(on_call)) as server, Client(server.url) as client:
        with pytest.raises(MCPError, match="Upstream"):
            await client.call_tool("any")
    assert sum("mcp-method: tools/call" in head for head in server.heads) == 1


async def test_a_forgotten_session_is_opened_again_and_the_last_one_is_deleted():
    sessions = iter(["first", "second"])

    def answer(head, message):
        if message.get("method") == "initialize":
            result = reply(message, {"protocolVersion": "2025-11-25"})
            return http(200, result, f"Mcp-Session-Id: {next(sessions)}")
        if "mcp-session-id" not in head:
            return http(400, b'{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"No"}}')
        if message.get("method") != "tools/call":
            return http(202 if message else 405)
        return http(404) if "first" in head else http(200, reply(message, {"content": []}))

    async with serving(answer) as server, Client(server.url) as client:
        results = await asyncio.gather(*(client.call_tool("any") for _ in range(5)))
        assert not any(result.is_error for result in results)
    last = server.heads[-1]
    assert last.startswith("DELETE") and "mcp-session-id: second" in last
    assert "mcp-protocol-version: 2025-11-25" in last


async def test_closing_straight_after_a_handshake_leaves_no_task_running():
    def answer(head, message):
        if "id" in message:
            return http(200, reply(message, {"protocolVersion": "2025-11-25"}))
        return http(202) if message else STREAM

    before = asyncio.all_tasks()
    async with serving(answer) as server, Client(server.url, era="legacy"):
        pass
    assert asyncio.all_tasks() == before


async def test_a_certificate_must_be_trusted_and_name_the_host(certificate, monkeypatch):
    path, context = certificate
    async with serving(modern(), context) as server:
        url = f"https://{server.address.replace('127.0.0.1', 'localhost')}/mcp"
        with pytest.raises(ClientError, match="certificate"):
            async with Client(url):
                pass
        monkeypatch.setenv("SSL_CERT_FILE", path)
        with pytest.raises(ClientError, match="certificate"):
            async with Client(f"https://{server.address}/mcp"):
                pass
        async with Client(url) as client:
            assert not (await client.call_tool("any")).is_error


@pytest.mark.parametrize(
    ("scheme", "first_line"),
    [("http", "POST http://mcp.test/mcp HTTP/1.1"), ("https", "CONNECT mcp.test:443 HTTP/1.1")],
)
async def test_the_environments_proxy_is_used(scheme, first_line, certificate, monkeypatch):
    path, context = certificate
    async with serving(PROXIED, context) as proxy:
        monkeypatch.setenv("SSL_CERT_FILE", path)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv(f"{scheme}_proxy", f"http://me:pw@{proxy.address}")
        async with Client(f"{scheme}://mcp.test/mcp") as client:
            assert not (await client.call_tool("any")).is_error
    assert proxy.heads[0].startswith(first_line) and "Basic bWU6cHc=" in proxy.heads[0]
    assert ("Basic" in proxy.heads[-1]) == (scheme == "http")


@given(
    values=st.lists(st.dictionaries(st.text(), st.lists(st.text())), max_size=4),
    ending=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    size=st.integers(1, 40),
)
def test_events_are_the_same_however_a_stream_is_cut(values, ending, size):
    lines = []
    for value in values:
        data = json.dumps(value, indent=1, ensure_ascii=False).encode().split(b"\n")
        lines += [b": comment", b"", b"event: message", *[b"data: " + each for each in data], b""]
    stream, parser = b"".join(line + ending for line in lines), EventStream()
    chunks = [stream[at : at + size] for at in range(0, len(stream), size)]
    assert [json.loads(event) for chunk in chunks for event in parser.feed(chunk)] == values


@pytest.mark.parametrize("host", ["127.0.0.2", "LocalHost", "[::1]", "[::ffff:127.0.0.1]"])
def test_plain_http_is_trusted_on_every_spelling_of_loopback_and_nowhere_else(host):
    Client(f"http://{host}/mcp", token=TOKEN)
    JWTAuth(f"http://{host}")
    with pytest.raises(ClientError, match="unencrypted"):
        Client("http://[::ffff:192.0.2.1]/mcp", token=TOKEN)
    with pytest.raises(DefinitionError, match="https"):
        JWTAuth("http://[::ffff:192.0.2.1]")
