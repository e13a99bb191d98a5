"""State that travels with the client: encrypted, expiring, and bound to one request.

A token is a key id, a nonce, and the expiry and payload under AES-GCM. Without TERCET_SECRET each
process makes its own key and keeps it in the store.

That entry is made under TERCET_SECRET too, as a witness. While it is there, and the store has the
same history, the store has lost nothing, so a call with no record has not run.
"""

import asyncio
import base64
import hashlib
import logging
import os
import struct
import time

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from tercet.state.errors import SealError
from tercet.state.keyspace import Keyspace

logger = logging.getLogger("tercet")

KEY_LIFE = 24 * 3600.0
ID_SIZE, NONCE_SIZE = 9, 12
EXPIRY = struct.Struct(">d")

RECHECK = 0.1
"""A busy worker seals for this long before it looks again whether the store still has its key."""


class Sealer:
    def __init__(self, store: Keyspace, last_secret: str = "") -> None:
        """`last_secret` makes a key too, after those in TERCET_SECRET."""
        self._store = store
        listed = os.environ.get("TERCET_SECRET", "").split(",")
        self._secrets = [secret.strip() for secret in listed if secret.strip()]
        self._derived: dict[bytes, AESGCM] = {}
        self._known: dict[bytes, AESGCM] = {}
        self._own = (b"", 0.0)
        self._seen_at = 0.0
        self._making = asyncio.Lock()
        if any(len(secret) < 32 for secret in self._secrets):
            logger.warning(
                "TERCET_SECRET is short enough to guess. Use 32 or more random characters."
            )
        self._secrets += [last_secret] if last_secret else []

    async def seal(self, payload: bytes, bound_to: bytes, ttl: float) -> str:
        expires = time.time() + ttl
        key_id, key = await self._sealing_key(expires)
        nonce = os.urandom(NONCE_SIZE)
        sealed = key.encrypt(nonce, EXPIRY.pack(expires) + payload, bound_to)
        return _text(key_id + nonce + sealed)

    async def unseal(self, token: str, bound_to: bytes, *, on_trust: bool) -> bytes:
        try:
            raw = base64.urlsafe_b64decode(token + "==")
            key_id, nonce = raw[:ID_SIZE], raw[ID_SIZE : ID_SIZE + NONCE_SIZE]
            # The decoder skips stray characters, but only the exact text was issued.
            key = await self._key(key_id, on_trust) if _text(raw) == token else None
            if key is None:
                raise SealError(SealError.UNKNOWN_KEY)
            plain = key.decrypt(nonce, raw[ID_SIZE + NONCE_SIZE :], bound_to)
        except (ValueError, InvalidTag):
            raise SealError(SealError.FOREIGN) from None
        if EXPIRY.unpack_from(plain)[0] < time.time():
            raise SealError("has expired")
        return plain[EXPIRY.size :]

    async def witness(self, ttl: float) -> str:
        key_id, _ = await self._own_key(time.time() + ttl)
        return f"{_entry(key_id)} {self._store.thread.history}"

    def recheck(self) -> None:
        self._seen_at = 0.0

    async def _key(self, key_id: bytes, on_trust: bool) -> AESGCM | None:
        if self._secrets:
            return (self._derived or await self._derived_keys()).get(key_id)
        return await self._stored_key(key_id, on_trust)

    async def _stored_key(self, key_id: bytes, on_trust: bool) -> AESGCM | None:
        if not (on_trust and key_id in self._known):
            stored = await self._store.get("", _entry(key_id))
            if stored is None:
                self._known.pop(key_id, None)
                return None
            if len(self._known) > 1000:
                self._known.clear()
            self._known[key_id] = AESGCM(stored)
        return self._known[key_id]

    async def _sealing_key(self, needed_until: float) -> tuple[bytes, AESGCM]:
        if self._secrets:
            return next(iter((self._derived or await self._derived_keys()).items()))
        return await self._own_key(needed_until)

    async def _own_key(self, needed_until: float) -> tuple[bytes, AESGCM]:
        (key_id, expires), now = self._own, time.monotonic()
        is_recent = now < self._seen_at + RECHECK
        if expires >= needed_until and (key := await self._stored_key(key_id, is_recent)):
            self._seen_at = self._seen_at if is_recent else now
            return key_id, key
        key_id, made, expires = os.urandom(ID_SIZE), os.urandom(32), needed_until + KEY_LIFE
        # It is kept past its last token's expiry, so that a late answer is told "expired".
        await self._store.put("", _entry(key_id), made, expires + KEY_LIFE - time.time())
        self._own = (key_id, expires)
        return key_id, AESGCM(made)

    async def _derived_keys(self) -> dict[bytes, AESGCM]:
        async with self._making:
            self._derived = self._derived or await asyncio.to_thread(self._derive)
        return self._derived

    def _derive(self) -> dict[bytes, AESGCM]:
        # A slow derivation, because people choose these secrets and any client holds a token.
        salt = b"tercet/" + self._store.name.encode()
        keys = [Scrypt(salt, 32, 2**14, 8, 1).derive(os.fsencode(s)) for s in self._secrets]
        return {hashlib.sha256(key).digest()[:ID_SIZE]: AESGCM(key) for key in keys}


def _entry(key_id: bytes) -> str:
    return f"seal/{key_id.hex()}"


def _text(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()
