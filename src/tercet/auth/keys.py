"""Static keys, for callers that have no authorization server."""

import hashlib
import math
import re
from collections.abc import Mapping

from tercet.auth.caller import Caller
from tercet.protocol.errors import DefinitionError

MIN_LENGTH = 16


class APIKeys:
    """Accept a fixed set of bearer tokens, each mapped to a `Caller` or just a subject."""

    cache_for = math.inf

    def __init__(self, keys: Mapping[str, Caller | str]) -> None:
        if not isinstance(keys, Mapping) or not keys:
            raise DefinitionError(
                'APIKeys needs at least one key and its caller: APIKeys({key: Caller("ci")}).'
            )
        # Filed by digest, so that the time a look-up takes says nothing about any key.
        self._callers: dict[bytes, Caller] = {}
        for number, (key, caller) in enumerate(keys.items(), 1):
            if not isinstance(key, str) or not re.fullmatch(rf"[!-~]{{{MIN_LENGTH},}}", key):
                raise DefinitionError(
                    f"APIKeys: key {number} must be at least {MIN_LENGTH} ASCII characters, with"
                    " no space or line break. Make one with secrets.token_urlsafe()."
                )
            if not isinstance(caller, Caller | str) or not caller:
                raise DefinitionError(f'APIKeys: map key {number} to a caller, like Caller("ci").')
            self._callers[_digest(key)] = Caller(caller) if isinstance(caller, str) else caller

    async def verify(self, token: str) -> Caller | None:
        return self._callers.get(_digest(token))


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
