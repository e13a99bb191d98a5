"""Asking an authorization server, within bounds of size and time."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx2
import msgspec

from tercet.auth import urls
from tercet.protocol.errors import quoted

TIMEOUT = 5.0
MAX_BYTES = 1 << 20


class IssuerError(Exception):
    """The authorization server gave no usable answer."""


def http_client(url: str) -> httpx2.AsyncClient:
    # Uncompressed, so that the size limit counts real bytes. No proxy can reach our loopback.
    headers = {"accept": "application/json", "accept-encoding": "identity"}
    return httpx2.AsyncClient(headers=headers, timeout=None, trust_env=not urls.is_local(url))


@contextlib.asynccontextmanager
async def exchange(issuer: str) -> AsyncIterator[None]:
    """One deadline for all the requests inside, and one error for however the network fails."""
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
    parts, proxies = urlsplit(url), getproxies()
    key = parts.scheme if parts.scheme in proxies else "all"
    is_direct = key not in proxies or urls.is_local(url) or proxy_bypass(parts.netloc)
    return "" if is_direct else f" (through the proxy in {key.upper()}_PROXY)"


async def fetch(
    client: httpx2.AsyncClient, method: str, url: str, **request: Any
) -> dict[str, Any]:
    """The JSON object at a URL. Redirects are not followed: they could lead to plain http."""
    body = bytearray()
    async with client.stream(method, url, **request) as response:
        if response.status_code != 200:
            raise IssuerError(f"{url} answered with HTTP {response.status_code}")
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > MAX_BYTES:
                raise IssuerError(f"{url} sent more than {MAX_BYTES} bytes")
    try:
        return msgspec.json.decode(body, type=dict[str, Any])
    except (ValueError, RecursionError):
        raise IssuerError(f"{url} did not send a JSON object") from None


async def discover(client: httpx2.AsyncClient, issuer: str, field: str) -> str:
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
