"""What passes between an HTTP link and whatever gets its tokens."""

import re
from typing import Protocol

from msgspec import Struct

from tercet.protocol.addresses import Reach

_PART = re.compile(r'([\w.~+/-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')


class Challenge(Struct):
    """A server's refusal of a request, which it has not run, for want of a better token."""

    status: int
    params: dict[str, str]
    reach: Reach
    """Where the server turned out to be."""
    summary: str = ""
    """The refusal in a sentence, for an error."""
    is_repeat: bool = False
    """Whether this request was already refused with this status, and `renew` did not help."""


class Auth(Protocol):
    async def token(self, url: str) -> str:
        """The bearer token for a request to `url`, or "" if there is none yet."""

    async def renew(self, url: str, refused: str, challenge: Challenge) -> None:
        """Replaces the `refused` token so that the request can be sent again, or raises why not.

        A request's clock is running, so a wait for the user goes into `SignInNeeded`.
        """


def bearer_params(header: str) -> dict[str, str]:
    """The parameters of the Bearer scheme in a WWW-Authenticate header, which may hold others."""
    params, scheme = {}, ""
    for part in _PART.finditer(header):
        name, in_quotes, bare = part.groups()
        if in_quotes is None and bare is None:
            scheme = name.lower()
        elif scheme == "bearer":
            params[name.lower()] = bare or re.sub(r"\\(.)", r"\1", in_quotes or "")
    return params
