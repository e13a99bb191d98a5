"""The HTTP proxy that the environment names."""

import asyncio
import base64
import os
from urllib.parse import unquote, urlsplit

from tercet.client.errors import ClientError

_BYPASS = "or list the server in NO_PROXY"


class ProxyError(OSError):
    """A failure of the proxy, and not of the server behind it."""


class Proxy:
    def __init__(self, url: str, variable: str) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self._address = parts.hostname, parts.port or 80
        except ValueError:  # whose text could quote a password
            raise ClientError(f"{variable} is not a valid URL. Correct it, {_BYPASS}.") from None
        if parts.scheme != "http" or not parts.hostname:
            raise ClientError(f"{variable} names no http:// proxy. Name one, {_BYPASS}.")
        self.label = f"the proxy {parts.netloc.rpartition('@')[2]} (from {variable})"
        self.credentials = ""
        """As a header line."""
        if parts.username:
            pair = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self.credentials = f"proxy-authorization: Basic {base64.b64encode(pair).decode()}\r\n"

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        try:
            return await asyncio.open_connection(*self._address)
        except OSError as error:
            is_known = isinstance(error, ConnectionError) and error.errno
            cause = os.strerror(error.errno or 0).lower() if is_known else error.strerror or error
            fix = f"Check that it is running, {_BYPASS}"
            raise ProxyError(f"Cannot reach {self.label}: {cause}. {fix}.") from None

    def refusal(self, status: int, origin: str) -> ProxyError:
        fix = "Put a user and password in its URL" if status == 407 else "Check its rules and log"
        problem = f"On the way to {origin}, {self.label} answered HTTP {status}"
        return ProxyError(f"{problem}. {fix}, {_BYPASS}.")


def proxy_for(scheme: str, host: str) -> Proxy | None:
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    key = scheme if scheme in proxies else "all"
    if key not in proxies or proxy_bypass(host):
        return None
    return Proxy(proxies[key], f"{key.upper()}_PROXY")
