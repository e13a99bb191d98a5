"""What the claims of an OAuth access token must say, however they were obtained."""

import copy
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, Self

import msgspec

from tercet.auth import urls
from tercet.auth.caller import Caller, scope_set
from tercet.protocol.errors import DefinitionError, Refusal, quoted

logger = logging.getLogger("tercet.auth")

CLOCK_SKEW = 30.0
"""How far an issuer's clock may run ahead of ours. It never extends `exp`."""

MAX_EXAMPLES = 3
"""How many rejections are logged for each reason, so that bad tokens cannot flood the log."""

_ABOUT_A_USER = ("email", "preferred_username", "upn", "user_id", "user_name")


class InvalidToken(Exception):
    """Why a token was rejected, in fixed words, and the value at fault if it is no secret."""

    def __init__(self, reason: str, found: object = None) -> None:
        super().__init__(reason if found is None else f"{reason}: found {quoted(str(found))}")
        self.reason = reason


def unavailable() -> Refusal:
    """Not a 401: that would make a client throw away a token that may be good."""
    return Refusal(503, "Tokens cannot be checked just now. Try again shortly.", retry_after=5)


class _Claims(msgspec.Struct):
    iss: str | None = None
    aud: str | list[str] | None = None
    exp: float | None = None
    nbf: float | None = None
    sub: str | None = None
    client_id: str | None = None
    azp: str | None = None
    scope: str | list[str] | None = None
    scp: str | list[str] | None = None


class OAuthVerifier:
    """A verifier of the tokens that one issuer makes for one audience."""

    cache_for: float
    """Seconds for which a token that passed is not checked again."""

    def __init__(
        self, issuer: str, audience: str | Iterable[str] | None, required_scopes: Iterable[str]
    ) -> None:
        self._label = type(self).__name__
        urls.split(issuer, f"{self._label}: issuer")
        urls.require_secure(issuer, f"{self._label}: issuer")
        self.issuer = issuer
        names = [audience] if isinstance(audience, str) else audience or ()
        self._audiences = frozenset(urls.canonical(name) for name in names if name)
        self.required_scopes = scope_set(required_scopes)
        self._explained: dict[str, set[str]] = {}
        self._on_withdrawal: list[Callable[[], None]] = []

    def serving(self, public_url: str | None, on_withdrawal: Callable[[], None]) -> Self:
        """A copy for one server, so that two servers sharing this object share no audience."""
        bound = copy.copy(self)
        if public_url and not self._audiences:
            bound._audiences = frozenset([urls.canonical(public_url)])
        bound._require_audience()
        self._on_withdrawal.append(on_withdrawal)
        return bound

    async def verify(self, token: str) -> Caller | None:
        self._require_audience()
        try:
            return await self._check(token)
        except InvalidToken as error:
            examples = self._explained.setdefault(error.reason, set())
            if str(error) not in examples and len(examples) < MAX_EXAMPLES:
                examples.add(str(error))
                logger.warning("%s rejected a token: %s.", self._label, error)
            return None

    async def close(self) -> None:
        """Let go of connections and background work. The verifier can be used again."""

    async def _check(self, token: str) -> Caller:
        raise NotImplementedError

    def _require_audience(self) -> None:
        if not self._audiences:
            raise DefinitionError(
                f"{self._label} does not know which audience tokens must name. Give MCPServer"
                " the URL that clients connect to, as public_url=, --public-url or"
                " TERCET_PUBLIC_URL. Inside a verifier of your own, pass audience=."
            )

    def _caller(self, stated: dict[str, Any]) -> Caller:
        try:
            claims = msgspec.convert(stated, _Claims)
        except msgspec.ValidationError as error:
            raise InvalidToken("a standard claim has the wrong type", error) from None
        if claims.iss != self.issuer:
            raise InvalidToken(f'its "iss" is not exactly "{self.issuer}"', claims.iss)
        audiences = [claims.aud] if isinstance(claims.aud, str) else claims.aud or ()
        if self._audiences.isdisjoint(map(urls.canonical, audiences)):
            wanted = " or ".join(sorted(self._audiences))
            raise InvalidToken(f'its "aud" does not name {wanted}', " ".join(audiences))
        if claims.exp is None:
            raise InvalidToken('it has no "exp"')
        if not (claims.nbf or 0) - CLOCK_SKEW <= time.time() < claims.exp:
            raise InvalidToken("it has expired, or is not valid yet")
        kinds = {str(stated.get(name)).lower() for name in ("typ", "token_use", "token_type")}
        if not kinds.isdisjoint({"id", "id_token", "refresh", "refresh_token"}):
            raise InvalidToken("it is an ID token or a refresh token, not an access token")
        if stated.get("cnf") or "dpop" in kinds:  # RFC 9449, 7.2, and RFC 8705, 3
            raise InvalidToken('it is bound to a key ("cnf"), and only bearer tokens are supported')
        subject, namespace = _identity(claims, stated)
        if not subject:
            raise InvalidToken('it has no "sub", "username", "client_id" or "azp"')
        scopes = claims.scope or claims.scp or ()
        issuer = self.issuer + namespace
        return Caller(subject, scopes, stated, issuer=issuer, expires_at=claims.exp)


def _identity(claims: _Claims, stated: dict[str, Any]) -> tuple[str | None, str]:
    """A name and its namespace, so that a chosen user name cannot pass for a subject's id."""
    if claims.sub is not None:
        return claims.sub, ""
    if (username := stated.get("username")) and isinstance(username, str):
        return username, "#username"
    if username or any(map(stated.get, _ABOUT_A_USER)):
        # Falling back on the client would make all of its users one caller.
        raise InvalidToken('it is about a user, but has no "sub". Have the issuer add one')
    return claims.client_id or claims.azp, "#client"
