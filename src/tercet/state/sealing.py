"""State that travels with the client: encrypted, expiring, and bound to one request.

A token is a key id, a nonce, and the expiry and payload under AES-GCM. Without TERCET_SECRET each
process makes its own key and keeps it in the store. The store is asked every time, so that one
that has lost its records has lost the keys too, and an old confirmation cannot run again.
"""

from __future__ import annotations

import asyncio
import base64
import hashlib
import logging
import os
import struct
import time
from typing import TYPE_CHECKING

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from tercet.state.errors import SealError

if TYPE_CHECKING:
    from tercet.state.state import State

logger = logging.getLogger("tercet")

KEY_LIFE = 24 * 3600.0
ID_SIZE, NONCE_SIZE = 9, 12
EXPIRY = struct.Struct(">d")

FOREIGN = "This state was altered, or was issued for another caller, request or server."


class Sealer:
    def __init__(self, state: State) -> None:
        self._state = state
        listed = os.environ.get("TERCET_SECRET", "").split(",")
        self._secrets = [secret.strip() for secret in listed if secret.strip()]
        self._derived: dict[bytes, bytes] = {}
        self._own = (b"", 0.0)
        self._making = asyncio.Lock()
        if any(len(secret) < 32 for secret in self._secrets):
            logger.warning(
                "TERCET_SECRET is short enough to guess. Use 32 or more random characters."
            )

    async def seal(self, payload: bytes, bound_to: bytes, ttl: float) -> str:
        expires = time.time() + ttl
        key_id, key = await self._sealing_key(expires)
        nonce = os.urandom(NONCE_SIZE)
        sealed = AESGCM(key).encrypt(nonce, EXPIRY.pack(expires) + payload, bound_to)
        return _text(key_id + nonce + sealed)

    async def unseal(self, token: str, bound_to: bytes) -> bytes:
        try:
            raw = base64.urlsafe_b64decode(token + "==")
            key_id, nonce = raw[:ID_SIZE], raw[ID_SIZE : ID_SIZE + NONCE_SIZE]
            # The decoder skips stray characters, but only the exact text was issued.
            key = await self._key(key_id) if _text(raw) == token else None
            if key is None:
                raise SealError(FOREIGN)
            plain = AESGCM(key).decrypt(nonce, raw[ID_SIZE + NONCE_SIZE :], bound_to)
        except (ValueError, InvalidTag):
            raise SealError(FOREIGN) from None
        if EXPIRY.unpack_from(plain)[0] < time.time():
            raise SealError("This state has expired.")
        return plain[EXPIRY.size :]

    async def _key(self, key_id: bytes) -> bytes | None:
        if self._secrets:
            return (await self._derived_keys()).get(key_id)
        return await self._state.get("", f"seal/{key_id.hex()}")

    async def _sealing_key(self, needed_until: float) -> tuple[bytes, bytes]:
        if self._secrets:
            return next(iter((await self._derived_keys()).items()))
        key_id, expires = self._own
        if expires >= needed_until and (key := await self._key(key_id)):
            return key_id, key
        key_id, key, expires = os.urandom(ID_SIZE), os.urandom(32), needed_until + KEY_LIFE
        # It is kept past its last token's expiry, so that a late answer is told "expired".
        await self._state.put("", f"seal/{key_id.hex()}", key, expires + KEY_LIFE - time.time())
        self._own = (key_id, expires)
        return key_id, key

    async def _derived_keys(self) -> dict[bytes, bytes]:
        async with self._making:
            self._derived = self._derived or await asyncio.to_thread(self._derive)
        return self._derived

    def _derive(self) -> dict[bytes, bytes]:
        # A slow derivation, because people choose these secrets and any client holds a token.
        salt = b"tercet/" + self._state.name.encode()
        keys = [Scrypt(salt, 32, 2**14, 8, 1).derive(os.fsencode(s)) for s in self._secrets]
        return {hashlib.sha256(key).digest()[:ID_SIZE]: key for key in keys}


def _text(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()
