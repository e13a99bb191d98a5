"""Access tokens that are signed JWTs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tercet.auth import urls
from tercet.auth.caller import Caller
from tercet.auth.claims import InvalidToken
from tercet.auth.oauth import OAuthVerifier

if TYPE_CHECKING:
    from tercet.auth.jwks import KeySet


class JWTAuth(OAuthVerifier):
    """Accept JWTs that `issuer` signed for this server.

    Args:
        issuer: The exact `iss` of the tokens.
        jwks_url: Where the issuer's keys are. By default its metadata says.
        audience: What `aud` must name. By default the server's `public_url`.
        required_scopes: Scopes that every token must hold, and that clients are told to ask for.
        client_id: This server's own id at the issuer, with which `ctx.upstream_token` exchanges.
        client_secret: This server's own secret at the issuer.
        token_url: Where tokens are exchanged. By default the issuer's metadata says.
        refresh: Seconds after which the keys are fetched again.
    """

    def __init__(
        self,
        issuer: str,
        jwks_url: str | None = None,
        *,
        audience: str | Iterable[str] | None = None,
        required_scopes: Iterable[str] = (),
        client_id: str | None = None,
        client_secret: str | None = None,
        token_url: str | None = None,
        refresh: float = 300,
    ) -> None:
        super().__init__(issuer, audience, required_scopes, client_id, client_secret, token_url)
        urls.require_secure(jwks_url, "JWTAuth: jwks_url")
        self.jwks_url = jwks_url
        self.refresh = refresh
        self.cache_for = min(60, refresh)
        self._keys: KeySet | None = None

    async def _check(self, token: str) -> Caller:
        # Not at the top: a stdio start of the same file never needs these libraries.
        from tercet.auth.jwks import KeySet, SignedToken

        if self._keys is None:
            self._keys = KeySet(self.issuer, self.jwks_url, self.refresh, self._on_withdrawal)
        signed = SignedToken(token)
        # Claims first, so that a token meant for another service costs the issuer nothing.
        caller = self._caller(token, signed.claims, signed.type)
        if not await self._keys.verifies(signed):
            raise InvalidToken("none of the issuer's keys made its signature")
        return caller

    async def close(self) -> None:
        await super().close()
        if self._keys:
            await self._keys.close()
