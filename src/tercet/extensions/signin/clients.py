"""MCP clients: what their metadata must say, and registration that stores nothing.

Anyone may register, so a registered client's id is simply its own metadata. Altering it makes
another client, which the user must approve in its turn.
"""

import base64
import hashlib
import hmac
import re
import secrets
from typing import Annotated, Any, TypedDict

import msgspec
from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import ClientMixin
from authlib.oauth2.rfc7591 import InvalidClientMetadataError, InvalidRedirectURIError
from msgspec import Meta, Struct
from msgspec.structs import astuple

from tercet.auth import urls
from tercet.extensions.signin.errors import oauth_text
from tercet.extensions.signin.site import CLIENT_AUTHENTICATION, GRANT_TYPES

MAX_ID_LENGTH = 2_000

_CURSOR_CALLBACK = "cursor://anysphere.cursor-mcp/oauth/callback"
"""The one exception to https and loopback. Cursor cannot register without it."""

_PORT = re.compile(r"^([^/]+//[^/?]+?):\d+(?=[/?]|$)")
_CHECK_BYTES = 8

_Text = Annotated[str, Meta(max_length=500)]


class _PublicKey(TypedDict, total=False):
    kty: str
    kid: str
    use: str
    alg: str
    crv: str
    n: str
    e: str
    x: str
    y: str


class _PublicKeys(TypedDict):
    keys: list[_PublicKey]


class ClientMetadata(Struct, omit_defaults=True):
    """What we use of RFC 7591's metadata. Ids hold it in this order, so add at the end."""

    redirect_uris: Annotated[list[_Text], Meta(min_length=1, max_length=20)]
    client_name: _Text | None = None
    token_endpoint_auth_method: _Text | None = None
    token_endpoint_auth_methods_supported: Annotated[list[_Text], Meta(max_length=20)] = []
    jwks_uri: _Text | None = None
    jwks: _PublicKeys | None = None

    @classmethod
    def of(cls, stated: object) -> "ClientMetadata":
        try:
            metadata = msgspec.convert(stated, cls)
        except msgspec.ValidationError as error:
            raise InvalidClientMetadataError(oauth_text(f"{error}.")) from None
        for uri in metadata.redirect_uris:
            if uri != _CURSOR_CALLBACK and not urls.is_secure(uri):
                raise InvalidRedirectURIError(
                    "Each redirect URI must be https, or http on a loopback address, with no user"
                    " name or fragment."
                )
        if metadata.token_endpoint_auth_method not in (None, *CLIENT_AUTHENTICATION):
            methods = ", ".join(CLIENT_AUTHENTICATION)
            raise InvalidClientMetadataError(
                f"token_endpoint_auth_method must be one of {methods}."
            )
        has_keys = metadata.jwks or metadata.jwks_uri
        if metadata.token_endpoint_auth_method == "private_key_jwt" and not has_keys:
            raise InvalidClientMetadataError("private_key_jwt needs jwks or jwks_uri.")
        if len(msgspec.json.encode(metadata.jwks)) > 16 << 10:
            raise InvalidClientMetadataError("jwks is over 16 KiB. Give a jwks_uri.")
        return metadata


class McpClient(ClientMixin):
    """A client, with the methods through which Authlib asks about it."""

    def __init__(self, id: str, metadata: ClientMetadata, secret_digest: bytes = b"") -> None:
        self.id = id
        self.metadata = metadata
        self._secret_digest = secret_digest

    def get_client_id(self) -> str:
        return self.id

    def get_default_redirect_uri(self) -> str | None:
        first, *others = self.metadata.redirect_uris
        return None if others else first

    def check_redirect_uri(self, redirect_uri: str) -> bool:
        wanted = without_loopback_port(redirect_uri)
        return wanted in map(without_loopback_port, self.metadata.redirect_uris)

    def check_client_secret(self, client_secret: str) -> bool:
        return hmac.compare_digest(_digest(client_secret.encode()), self._secret_digest)

    def check_endpoint_auth_method(self, method: str, endpoint: str) -> bool:
        if self._secret_digest:  # clients are careless about which way they said they would send it
            return method.startswith("client_secret_")
        usual = self.metadata.token_endpoint_auth_method or "none"
        return method in (usual, *self.metadata.token_endpoint_auth_methods_supported)

    def check_response_type(self, response_type: str) -> bool:
        return response_type == "code"

    def check_grant_type(self, grant_type: str) -> bool:
        return True

    def get_allowed_scope(self, scope: str | None) -> str:
        return scope or ""

    def __repr__(self) -> str:
        return f"McpClient({self.metadata.client_name!r})"


def register(stated: object) -> dict[str, Any]:
    """The answer to a request for dynamic registration (RFC 7591)."""
    metadata = ClientMetadata.of(stated)
    method = metadata.token_endpoint_auth_method or "client_secret_basic"
    metadata.token_endpoint_auth_method = method
    secret = secrets.token_urlsafe(32) if method.startswith("client_secret_") else ""
    # The random part keeps one installation from inheriting the approval of another.
    parts = (
        astuple(metadata),
        _digest(secret.encode()) if secret else b"",
        secrets.token_bytes(12),
    )
    id = _id_of(msgspec.msgpack.encode(parts))
    if len(id) > MAX_ID_LENGTH:
        raise InvalidClientMetadataError("There is too much metadata. Send fewer or shorter URIs.")
    return {
        **msgspec.to_builtins(metadata),
        "client_id": id,
        **({"client_secret": secret, "client_secret_expires_at": 0} if secret else {}),
        "grant_types": GRANT_TYPES,
        "response_types": ["code"],
    }


def registered(id: str) -> McpClient | None:
    try:
        body = base64.urlsafe_b64decode(id[:MAX_ID_LENGTH].removeprefix("mcp_") + "==")
        body = body[:-_CHECK_BYTES]
        if _id_of(body) != id:
            return None
        fields, secret_digest, _ = msgspec.msgpack.decode(body, type=tuple[list[Any], bytes, bytes])
        stated = dict(zip(ClientMetadata.__struct_fields__, fields, strict=False))
        return McpClient(id, ClientMetadata.of(stated), secret_digest)
    except (ValueError, TypeError, RecursionError, OAuth2Error):
        return None


def without_loopback_port(uri: str) -> str:
    """A program on the user's machine takes whichever port is free (RFC 8252, 7.3)."""
    return _PORT.sub(r"\1", uri) if urls.is_local(uri) else uri


def _id_of(body: bytes) -> str:
    checked = body + _digest(body)[:_CHECK_BYTES]
    return "mcp_" + base64.urlsafe_b64encode(checked).decode().rstrip("=")


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
