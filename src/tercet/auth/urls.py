"""The URLs that authorization rests on: checking them, comparing them, and deriving others."""

import re
from urllib.parse import urlsplit

from tercet.protocol.addresses import is_loopback
from tercet.protocol.errors import DefinitionError

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"

# No quote, backslash or space, so a URL that matches can stand in a header as it is.
_URL = re.compile(
    r"(?P<origin>https?://(?P<host>[\w.-]+|\[[0-9a-f:.]+\])(?::\d{1,5})?)"
    r"(?P<path>/[\w.~%!$&'()*+,;=:@/-]*)?"
    r"(?P<query>\?[!$-\[\]-~]*)?",
    re.ASCII | re.IGNORECASE,
)


def split(url: str, label: str) -> tuple[str, str]:
    """The origin and the path, without a final slash, of a URL that identifies something."""
    match = _URL.fullmatch(url) if isinstance(url, str) else None
    if not match or match["query"]:
        raise DefinitionError(
            f"{label} must be a whole URL such as https://example.com/path, with no user name,"
            " query, fragment or space."
        )
    return match["origin"], (match["path"] or "").removesuffix("/")


def canonical(audience: str) -> str:
    """One spelling for URLs that differ in a host's case, a default port or a final slash."""
    match = _URL.fullmatch(audience)
    if not match or match["query"]:
        return audience
    origin = match["origin"].lower()
    origin = origin.removesuffix(":443" if origin.startswith("https:") else ":80")
    return origin + (match["path"] or "").removesuffix("/")


def is_local(url: str) -> bool:
    match = _URL.fullmatch(url)
    return match is not None and is_loopback(match["host"])


def is_secure(url: object, *, loopback: bool = True) -> bool:
    """Whether nobody on the network can read or alter what passes to and from this URL."""
    if not isinstance(url, str) or not _URL.fullmatch(url):
        return False
    try:
        _ = urlsplit(url).port  # which also checks an address in brackets
    except ValueError:
        return False
    return url.lower().startswith("https:") or (loopback and is_local(url))


def require_secure(url: str | None, label: str) -> None:
    if url is not None and not is_secure(url):
        raise DefinitionError(
            f"{label} must be an https URL, or anyone on the network could forge its answers."
            " Plain http is for loopback addresses only."
        )


def issuer_metadata_urls(issuer: str) -> list[str]:
    """Where an issuer may describe itself, in the order that the specification gives."""
    origin, path = split(issuer, "issuer")
    urls = [
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    ]
    return urls if path else urls[:2]


def resource_metadata_url(public_url: str) -> str:
    """Where a challenge sends clients for this server's metadata.

    RFC 9728 puts it at the root of the host. Under a path prefix the root belongs to someone
    else, so the challenge names the same place below the prefix, which does reach this server.
    """
    origin, path = split(public_url, "public_url")
    prefix, slash, endpoint = path.rpartition("/")
    return f"{origin}{prefix}{RESOURCE_METADATA}{slash}{endpoint}"
