"""Reading a token's claims: what kind of token it is, and whom it is about."""

from collections.abc import Collection
from typing import Any

import msgspec

from tercet.protocol.errors import quoted

_ABOUT_A_USER = ("email", "preferred_username", "upn", "user_id", "user_name")
_ONLY_IN_ID_TOKENS = ("at_hash", "c_hash", "s_hash")
_ONLY_IN_ACCESS_TOKENS = ("scope", "scp", "client_id", "gty")
_ACCESS_KINDS = ("at+jwt", "application/at+jwt", "bearer", "access", "access_token")
_OTHER_KINDS = ("id", "id_token", "refresh", "refresh_token")


class InvalidToken(Exception):
    """Why a token was rejected, in fixed words, and the value at fault if it is no secret."""

    def __init__(self, reason: str, found: object = None) -> None:
        super().__init__(reason if found is None else f"{reason}: found {quoted(str(found))}")
        self.reason = reason


class StandardClaims(msgspec.Struct):
    iss: str | None = None
    aud: str | list[str] | None = None
    exp: float | None = None
    nbf: float | None = None
    sub: str | None = None
    client_id: str | None = None
    azp: str | None = None
    scope: str | list[str] | None = None
    scp: str | list[str] | None = None


def require_access_token(
    stated: dict[str, Any], header_type: object, audiences: Collection[str], *, has_scopes: bool
) -> None:
    """Refuse all but a bearer access token. `audiences` are those of ours that it names."""
    named = (header_type, *map(stated.get, ("typ", "token_use", "token_type")))
    kinds = {str(kind).lower() for kind in named}
    if not kinds.isdisjoint(_OTHER_KINDS) or any(map(stated.get, _ONLY_IN_ID_TOKENS)):
        raise InvalidToken("it is an ID token or a refresh token, not an access token")
    if stated.get("cnf") or "dpop" in kinds:  # RFC 9449, 7.2, and RFC 8705, 3
        raise InvalidToken('it is bound to a key ("cnf"), and only bearer tokens are supported')
    # An ID token need not say that it is one. Its audience is a client's id, which is seldom a URI.
    may_be_id_token = "nonce" in stated or not any(map(is_uri, audiences))
    is_marked = kinds.intersection(_ACCESS_KINDS) or stated.keys() & _ONLY_IN_ACCESS_TOKENS
    if may_be_id_token and not (is_marked or has_scopes):
        raise InvalidToken(
            'it looks like an ID token. An access token for this audience needs "scope", "scp" or'
            ' "client_id", or the header "typ": "at+jwt"'
        )


def is_uri(audience: str) -> bool:
    return "://" in audience or audience.startswith("urn:")


def identity(claims: StandardClaims, stated: dict[str, Any]) -> tuple[str | None, str]:
    """A name and its namespace, so that a chosen user name cannot pass for a subject's id."""
    if claims.sub is not None:
        return claims.sub, ""
    if (username := stated.get("username")) and isinstance(username, str):
        return username, "#username"
    if username or any(map(stated.get, _ABOUT_A_USER)):
        # Falling back on the client would make all of its users one caller.
        raise InvalidToken('it is about a user, but has no "sub". Have the issuer add one')
    return claims.client_id or claims.azp, "#client"
