"""Access tokens that only their issuer can read (RFC 7662)."""

import asyncio
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from tercet.auth import urls
from tercet.auth.caller import Caller
from tercet.auth.oauth import InvalidToken, OAuthVerifier, logger, unavailable
from tercet.protocol.errors import DefinitionError

if TYPE_CHECKING:
    import httpx2

MAX_QUESTIONS = 100
"""Questions put to the issuer at once. More tokens than that get 503."""

ASSUMED_LIFETIME = 3600
"""RFC 7662 makes `exp` optional, but a stream must not outlast its token for ever."""


class IntrospectionAuth(OAuthVerifier):
    """Accept tokens that `issuer`, when asked, says are active and meant for this server.

    Args:
        issuer: The authorization server's identifier.
        client_id: This server's own id at the issuer.
        client_secret: This server's own secret at the issuer.
        introspection_url: Where to ask. By default the issuer's metadata says.
        audience: What `aud` must name. By default the server's `public_url`.
        required_scopes: Scopes that every token must hold, and that clients are told to ask for.
        cache_for: Seconds for which a yes is reused, so also how long a revoked token lasts.
    """

    def __init__(
        self,
        issuer: str,
        client_id: str,
        client_secret: str,
        introspection_url: str | None = None,
        *,
        audience: str | Iterable[str] | None = None,
        required_scopes: Iterable[str] = (),
        cache_for: float = 30,
    ) -> None:
        super().__init__(issuer, audience, required_scopes)
        urls.require_secure(introspection_url, "IntrospectionAuth: introspection_url")
        if not client_id or not client_secret:
            raise DefinitionError(
                "IntrospectionAuth: client_id or client_secret is empty. Register this server"
                " with the issuer, and pass both."
            )
        self.introspection_url = introspection_url
        self.cache_for = cache_for
        # RFC 6749, 2.3.1: both parts are escaped before they go into the Basic header.
        self._credentials = (quote(client_id, safe=""), quote(client_secret, safe=""))
        self._client: httpx2.AsyncClient | None = None
        self._questions: dict[str, asyncio.Task[dict[str, Any] | None]] = {}
        self._failure = ""

    async def _check(self, token: str) -> Caller:
        if (question := self._questions.get(token)) is None:
            if len(self._questions) >= MAX_QUESTIONS:
                raise unavailable()
            question = self._questions[token] = asyncio.create_task(self._ask(token))
            question.add_done_callback(lambda _: self._questions.pop(token))
        if (answer := await asyncio.shield(question)) is None:
            raise unavailable()
        if answer.get("active") is not True:
            raise InvalidToken("the issuer says that it is not active")
        stated = {name: value for name, value in answer.items() if value is not None}
        return self._caller({"iss": self.issuer, "exp": time.time() + ASSUMED_LIFETIME, **stated})

    async def _ask(self, token: str) -> dict[str, Any] | None:
        # Not at the top: a stdio start of the same file never needs an HTTP client.
        from tercet.auth.issuer import IssuerError, discover, exchange, fetch, http_client

        client = self._client = self._client or http_client(self.introspection_url or self.issuer)
        form = {"token": token, "token_type_hint": "access_token"}
        try:
            async with exchange(self.issuer):
                url = self.introspection_url or await discover(
                    client, self.issuer, "introspection_endpoint"
                )
                self.introspection_url = url
                answer = await fetch(client, "POST", url, data=form, auth=self._credentials)
        except IssuerError as error:
            if str(error) != self._failure:
                logger.warning("IntrospectionAuth cannot check tokens: %s.", error)
            self._failure = str(error)
            return None
        self._failure = ""
        return answer

    async def close(self) -> None:
        if cancelled := [question for question in self._questions.values() if question.cancel()]:
            await asyncio.wait(cancelled)
        client, self._client = self._client, None
        if client:
            await client.aclose()
