"""Grants: one record in the store for each sign-in, and the tokens that point to it.

A token is sealed, and names its grant and a generation. The code is generation 0, and each use of
a code or a refresh token starts the next. So an older one that comes back has been copied, unless
it is the latest refresh being repeated.
"""

import hashlib
import secrets
import time
from collections.abc import Callable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tercet.extensions.signin.clients import ClientMetadata
from tercet.extensions.signin.options import SignInOptions, User
from tercet.extensions.signin.provider import ProviderTokens
from tercet.extensions.signin.seals import Seals
from tercet.server.core.runtime import Runtime
from tercet.state.errors import Unconfirmed

CODE_SECONDS = 120.0
IDLE_SECONDS = 30 * 24 * 3600.0
"""A grant ends when its client has not refreshed for this long."""

RETRY_SECONDS = 30.0
"""Clients lose answers, and refresh for two calls at once. So a refresh may be repeated for this
long, unless its new access token is used first."""

TokenKind = Literal["code", "access", "refresh"]

_PREFIX = "tercet_"
_ENDED = "signed out"


class GrantId(Struct, frozen=True, array_like=True):
    account: str
    """A digest of the user, whose quota of stored bytes the grant counts against."""
    key: str


class Token(Struct, frozen=True, array_like=True):
    grant: GrantId
    generation: int
    expires_at: float
    scopes: list[str] | None = None
    """Set when a refresh asked for fewer scopes than the grant has."""


class Authorization(Struct, frozen=True):
    """What a client asked for, and the user approved."""

    client_id: str
    redirect_uri: str
    names_redirect_uri: bool
    state: str | None
    code_challenge: str
    scopes: list[str] | None
    """None stands for all that the user may have."""


class Grant(Struct, frozen=True):
    authorization: Authorization
    client: ClientMetadata
    """As it was at sign-in, so that a refresh does not depend on the client's web site."""
    user: User
    scopes: list[str]
    upstream: ProviderTokens
    expires_at: float
    generation: int = 0
    repeatable_until: float = 0
    renewing_until: float = 0
    """Until then, one worker is renewing `upstream` and the others wait."""

    @property
    def seconds_left(self) -> float:
        return max(self.expires_at - time.time(), 1)


class Grants:
    def __init__(
        self,
        options: SignInOptions,
        runtime: Runtime,
        seals: Seals,
        on_withdrawal: Callable[[], None],
    ) -> None:
        self._options = options
        self._runtime = runtime
        self._seals = seals
        self._on_withdrawal = on_withdrawal

    # Tokens

    async def issue(
        self, kind: TokenKind, id: GrantId, generation: int, scopes: list[str] | None = None
    ) -> str:
        life = {"code": CODE_SECONDS, "access": self._options.token_seconds}.get(kind, IDLE_SECONDS)
        token = Token(id, generation, time.time() + life, scopes)
        return _PREFIX + await self._seals.seal(kind, token, life)

    async def look_up(self, kind: TokenKind, text: str) -> tuple[Token, Grant] | None:
        """Only a token that we made costs a trip to the store."""
        sealed = text.removeprefix(_PREFIX)
        token = await self._seals.open(kind, sealed, Token) if sealed != text else None
        grant = token and (await self.read(token.grant))[0]
        return (token, grant) if token and grant else None

    # The record

    async def create(self, grant: Grant) -> GrantId:
        user = f"{grant.user.issuer} {grant.user.subject}".encode()
        id = GrantId(hashlib.sha256(user).hexdigest()[:24], secrets.token_urlsafe(16))
        await self.write(id, None, grant)
        return id

    async def advance(self, token: Token, user: User, scopes: list[str], may_repeat: bool) -> bool:
        """Spend a code or a refresh token. False if it was spent before, and may not be again."""
        id, state = token.grant, self._runtime.state
        while True:
            (grant, stored), now = await self.read(id), time.time()
            if grant is None:
                return False
            if token.generation < grant.generation:
                return may_repeat and token.generation + 1 == grant.generation
            unspent = replace(grant, user=user, scopes=scopes, expires_at=now + IDLE_SECONDS)
            until = now + RETRY_SECONDS if may_repeat else 0
            spent = replace(unspent, generation=token.generation + 1, repeatable_until=until)
            sealed = await self._sealed(id, spent)
            try:
                is_written = await state.swap(
                    *_place(id), stored, sealed, IDLE_SECONDS, is_free=True
                )
            except Unconfirmed:
                # The client is told to try again, so its token must still be good.
                state.insist(*_place(id), sealed, await self._sealed(id, unspent), IDLE_SECONDS)
                raise
            if is_written:
                if not set(grant.scopes) <= set(scopes):
                    await self._announce()
                return True

    async def note_use(self, token: Token) -> None:
        """The client has its new tokens, so from now on the old refresh token shows a theft."""
        grant, stored = await self.read(token.grant)
        if grant and grant.generation == token.generation:
            await self.write(token.grant, stored, replace(grant, repeatable_until=0))

    async def spend_assertion(self, id: GrantId, assertion: str, until: float) -> bool:
        """Whether this is the first use of a client's signed assertion for this user."""
        now, key = time.time(), f"jti/{hashlib.sha256(ascii(assertion).encode()).hexdigest()}"
        life = max(min(until, now + IDLE_SECONDS) - now, 1)
        return await self._runtime.state.swap(_place(id)[0], key, None, b"1", life)

    async def end(self, id: GrantId) -> None:
        try:
            await self._runtime.state.swap(*_place(id), ..., None, 0)
        finally:  # a write that gets no reply may have been made
            await self._announce()

    async def listen(self) -> None:
        """From now on, hear when another worker ends or narrows a grant."""
        self._runtime.events.on(_ENDED, self._heard_of_end)
        await self._runtime.events.join()

    async def _announce(self) -> None:
        self._on_withdrawal()
        await self._runtime.announce(_ENDED)

    def _heard_of_end(self, _: object) -> None:
        self._on_withdrawal()

    async def read(self, id: GrantId) -> tuple[Grant | None, bytes | None]:
        """The grant, and its stored form, which `write` replaces only if it is still there."""
        stored = await self._runtime.state.get(*_place(id))
        grant = (
            await self._seals.open(f"grant {id.key}", stored.decode(), Grant) if stored else None
        )
        return grant, stored

    async def write(self, id: GrantId, old: bytes | None, grant: Grant) -> bool:
        sealed, life = await self._sealed(id, grant), grant.seconds_left
        return await self._runtime.state.swap(*_place(id), old, sealed, life, is_free=bool(old))

    async def _sealed(self, id: GrantId, grant: Grant) -> bytes:
        return (await self._seals.seal(f"grant {id.key}", grant, grant.seconds_left)).encode()


def _place(id: GrantId) -> tuple[str, str]:
    return f"sign-in {id.account}", f"grant/{id.key}"
