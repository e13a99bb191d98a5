"""HTTP/1.1 connections to one endpoint, kept for reuse.

A general HTTP client costs several times the rest of a call, and more than the rest of a command's
start. This one needs no redirects, cookies or compression, and leaves parsing to httptools.
"""

import asyncio
import base64
import time
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, quote, unquote, urlsplit

import httptools

from tercet.client.errors import ClientError
from tercet.protocol.addresses import is_loopback

if TYPE_CHECKING:
    import ssl

# A POST cannot be sent again if its connection turns out to be dead, so one is reused only
# while it is younger than common servers' idle timeouts.
_MAX_IDLE_SECONDS = 1.5
_MAX_OVERHEAD = 2**20  # of headers, or anything else that is not body


class Reply:
    """A response, read as it arrives."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.complete = False
        self.reusable = False
        self.connection = reader, writer
        self._chunks: list[bytes] = []
        self._overhead = 0
        self._parser = httptools.HttpResponseParser(self)

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    async def start(self) -> None:
        while not self.status:
            await self._feed()

    async def read(self) -> bytes:
        """The next part of the body, or nothing at its end."""
        while not self._chunks and not self.complete:
            await self._feed()
        data = b"".join(self._chunks)
        self._chunks.clear()
        return data

    async def _feed(self) -> None:
        data = await self.connection[0].read(2**18)
        if not data:
            if not self.status or self.headers.keys() & {b"content-length", b"transfer-encoding"}:
                raise ConnectionError("it was closed before the reply ended")
            self.complete = True
        self._overhead += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            raise ConnectionError("the reply is not HTTP") from None
        if self._overhead > _MAX_OVERHEAD:
            raise ConnectionError("the reply's headers do not end")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, data: bytes) -> None:
        self._chunks.append(data)
        self._overhead = 0

    def on_message_complete(self) -> None:
        self.complete = bool(self.status)
        self.reusable = self.complete and self._parser.should_keep_alive()


class Endpoint:
    """Where a URL points. Failures to reach it are raised as `OSError`."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self._host = parts.hostname or ""
            if not self._host.isascii():
                self._host = self._host.encode("idna").decode()
            self.is_secure = parts.scheme == "https"
            self._port = parts.port or (443 if self.is_secure else 80)
        except ValueError as error:
            raise ClientError(f"The URL is not valid: {error}.") from None
        if parts.scheme not in ("http", "https") or not self._host:
            raise ClientError("The URL must start with http:// or https:// and name a host.")
        if "@" in parts.netloc:
            raise ClientError("The URL holds a user name. Send credentials as a token or a header.")
        host = f"[{self._host}]" if ":" in self._host else self._host
        self._authority = f"{host}:{self._port}"
        host = self._authority if parts.port else host
        self.origin = f"{parts.scheme}://{host}"
        """Fit to show: the rest of a URL can hold a secret."""
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        target = quote(path, safe="%/?&=:@!$'()*+,;")
        self.is_loopback = is_loopback(self._host)
        self._proxy = None if self.is_loopback else _proxy_for(parts.scheme, host)
        self._head = f" {target} HTTP/1.1\r\nhost: {host}\r\n"
        if self._proxy and not self.is_secure:
            self._head = f" {self.origin}{self._head[1:]}{_credentials(self._proxy)}"
        self._idle: list[tuple[float, asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def request(self, method: str, headers: str, body: bytes = b"") -> Reply:
        """Send a request and read the reply's headers. The caller must `release` the reply."""
        reader, writer = self._reuse() or await self._connect()
        reply = Reply(reader, writer)
        try:
            head = f"{method}{self._head}{headers}content-length: {len(body)}\r\n\r\n"
            writer.write(head.encode("latin-1") + body)
            await reply.start()
        except BaseException:
            self.release(reply)
            raise
        return reply

    def release(self, reply: Reply) -> None:
        reader, writer = reply.connection
        if reply.reusable and not writer.transport.get_write_buffer_size():
            self._idle.append((time.monotonic(), reader, writer))
        else:
            writer.transport.abort()

    async def close(self) -> None:
        for _, _, writer in self._idle:
            writer.transport.abort()
        self._idle.clear()
        await asyncio.sleep(0)  # sockets close on the loop's next turn

    def _reuse(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        while self._idle:
            since, reader, writer = self._idle.pop()
            is_fresh = time.monotonic() - since < _MAX_IDLE_SECONDS
            if is_fresh and not reader.at_eof() and not writer.is_closing():
                return reader, writer
            writer.transport.abort()
        return None

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        proxy = self._proxy
        address = (proxy.hostname, proxy.port or 80) if proxy else (self._host, self._port)
        reader, writer = await asyncio.open_connection(*address)
        try:
            if self.is_secure:
                if proxy:
                    tunnel = f"CONNECT {self._authority} HTTP/1.1\r\nhost: {self._authority}\r\n"
                    writer.write(f"{tunnel}{_credentials(proxy)}\r\n".encode())
                    await (reply := Reply(reader, writer)).start()
                    if reply.status != 200:
                        raise ConnectionError(f"the proxy answered HTTP {reply.status}")
                await writer.start_tls(self._tls, server_hostname=self._host)
        except BaseException:
            writer.transport.abort()
            raise
        return reader, writer

    @cached_property
    def _tls(self) -> "ssl.SSLContext":
        import httpx2

        return httpx2.create_ssl_context()  # the system's trust store, or SSL_CERT_FILE


def _proxy_for(scheme: str, host: str) -> SplitResult | None:
    from urllib.request import getproxies, proxy_bypass

    url = getproxies().get(scheme)
    if not url or proxy_bypass(host):
        return None
    proxy = urlsplit(url if "://" in url else f"http://{url}")
    if proxy.scheme != "http":
        raise ClientError(f"{scheme.upper()}_PROXY names a {proxy.scheme} proxy. Use an http one.")
    return proxy


def _credentials(proxy: SplitResult) -> str:
    if not proxy.username:
        return ""
    pair = unquote(f"{proxy.username}:{proxy.password or ''}")
    return f"proxy-authorization: Basic {base64.b64encode(pair.encode()).decode()}\r\n"
