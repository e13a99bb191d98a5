"""What an author says about signing in, and what they are told about a user."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct

GUID = r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
TENANT = rf"{GUID}|organizations|common|consumers"
"""Not a domain name: Entra's tokens name their directory by its id, so none could be checked."""


class User(Struct, frozen=True, kw_only=True):
    """Someone whom the provider has vouched for. Only `issuer` and `subject` never change."""

    issuer: str
    subject: str
    username: str | None = None
    email: str | None = None
    """None unless the provider has verified it."""
    name: str | None = None
    groups: tuple[str, ...] = ()
    claims: dict[str, Any] = {}


Allow = Callable[[User], Iterable[str] | Awaitable[Iterable[str] | None] | None]


class SignInOptions(Struct, frozen=True, kw_only=True):
    provider: str
    client_id: str
    client_secret: str
    allow: Allow
    upstream_scopes: frozenset[str]
    tenant: str | None
    metadata: Mapping[str, Any]
    token_seconds: float
    client_documents: bool
    trusted_hosts: frozenset[str]

    def __repr__(self) -> str:
        return f"SignInOptions({self.provider!r})"  # without the secret
