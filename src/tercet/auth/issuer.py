"""Asking an authorization server, within bounds of size and time.

The HTTP libraries are imported where they are used, so that a stdio start never loads them.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from tercet.auth import urls
from tercet.protocol.errors import quoted

if TYPE_CHECKING:
    import httpx2

TIMEOUT = 5.0
MAX_BYTES = 1 << 20


class IssuerError(Exception):
    """The authorization server gave no usable answer."""


class IssuerRefusal(IssuerError):
    """An error as RFC 6749, 5.2 has it. The issuer's words may repeat what it was sent."""

    def __init__(self, message: str, code: str, description: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.description = description


def http_client(url: str) -> "httpx2.AsyncClient":
    import httpx2

    # Uncompressed, so that the size limit counts real bytes. No proxy can reach our loopback.
    headers = {"accept": "application/json", "accept-encoding": "identity"}
    return httpx2.AsyncClient(headers=headers, timeout=None, trust_env=not urls.is_local(url))


@contextlib.asynccontextmanager
async def exchange(issuer: str) -> AsyncIterator[None]:
    """One deadline for all the requests inside, and one error for however the network fails."""
    import httpx2

    try:
        async with asyncio.timeout(TIMEOUT):
            yield
    except TimeoutError:
        problem = f"did not answer within {TIMEOUT:g} seconds"
        raise IssuerError(f"{issuer}{_detour(issuer)} {problem}") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise IssuerError(f"{issuer}{_detour(issuer)} could not be reached: {error!r}") from None


def _detour(url: str) -> str:
    """Names the proxy in between, which may be what has failed."""
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(url), getproxies()
    key = parts.scheme if parts.scheme in proxies else "all"
    is_direct = key not in proxies or urls.is_local(url) or proxy_bypass(parts.netloc)
    return "" if is_direct else f" (through the proxy in {key.upper()}_PROXY)"


async def fetch(
    client: "httpx2.AsyncClient", method: str, url: str, **request: Any
) -> dict[str, Any]:
    """The JSON object at a URL. Redirects are not followed: they could lead to plain http."""
    body = bytearray()
    async with client.stream(method, url, **request) as response:
        answered = f"{url} answered with HTTP {response.status_code}"
        if response.status_code not in (200, 400, 401, 403):
            raise IssuerError(answered)
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > MAX_BYTES:
                raise IssuerError(f"{url} sent more than {MAX_BYTES} bytes")
    try:
        answer = msgspec.json.decode(body, type=dict[str, Any])
    except (ValueError, RecursionError):
        problem = f"{url} did not send a JSON object" if response.is_success else answered
        raise IssuerError(problem) from None
    if response.is_success:
        return answer
    if code := answer.get("error"):
        raise IssuerRefusal(answered, str(code), str(answer.get("error_description") or ""))
    raise IssuerError(answered)


async def discover(client: "httpx2.AsyncClient", issuer: str, field: str) -> str:
    """The URL that an issuer's metadata gives under `field`."""
    problems = []
    for url in urls.issuer_metadata_urls(issuer):
        try:
            metadata = await fetch(client, "GET", url)
        except IssuerError as error:
            problems.append(str(error))
            continue
        if (named := metadata.get("issuer")) != issuer:
            problems.append(f'{url} names the issuer {quoted(str(named))}, not exactly "{issuer}"')
        elif not urls.is_secure(metadata.get(field), loopback=urls.is_local(issuer)):
            problems.append(f"{url} gives no https {field}")
        else:
            return str(metadata[field])
    raise IssuerError("; ".join(problems))
