"""The store in Redis or Valkey, shared by many machines. Writes go through `redis.lua`."""

import hashlib
import logging
import math
import secrets
import time
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from redis import ConnectionPool, exceptions

from tercet.state.errors import StoreError, Unconfirmed
from tercet.state.store import FORMAT, OVERHEAD, Increment, Swap, Write, check_format

logger = logging.getLogger("tercet")

TIMEOUT = 3.0
RETRY_FOR = 1.0
PING_INTERVAL = 5.0
PAGE = 1000

SCRIPT = files(__package__).joinpath("redis.lua").read_bytes()
SCRIPT_ID = hashlib.sha1(SCRIPT, usedforsecurity=False).hexdigest()

LOST = (exceptions.ConnectionError, exceptions.TimeoutError)
CAUSES: dict[type[Exception], str] = {
    exceptions.AuthenticationError: "refused the login. Check the user and password in its URL",
    exceptions.BusyLoadingError: "is still loading its data. Try again shortly",
    exceptions.OutOfMemoryError: "is full. Raise its maxmemory, or wait for data to expire",
    exceptions.ReadOnlyError: "is read-only. Point TERCET_STORE at the primary, not a replica",
    exceptions.TimeoutError: "does not answer. Check that it is running and reachable",
    exceptions.ConnectionError: "is down or unreachable. Check that it is running",
}


class RedisConnection:
    """One thread's connection. It is used bare, so that redis-py never resends on its own."""

    def __init__(self, url: str) -> None:
        try:
            pool = ConnectionPool.from_url(
                url, protocol=2, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT
            )
            self.connection: Any = pool.make_connection()
        except (ValueError, TypeError, exceptions.RedisError):
            # The original message may quote part of the password.
            raise StoreError(
                "The store's URL cannot be read. Write it as redis://user:password@host:6379/0, "
                "with punctuation in the password percent-encoded."
            ) from None
        options = pool.connection_kwargs
        self.place = options.get("path") or f"{options.get('host')}:{options.get('port', 6379)}"
        self.database = options.get("db", 0)

    def call(self, *command: str | bytes | int) -> Any:
        self.connection.send_command(*command)
        return self.connection.read_response()

    def close(self) -> None:
        self.connection.disconnect()


class RedisStore:
    def __init__(self, url: str, namespace: str) -> None:
        self._url = url
        self._link = RedisConnection(url)
        self.place = self._link.place
        self._prefix = f"tercet:{namespace}:"
        # Channels, unlike keys, are shared by all of a server's numbered databases.
        self._channel = f"{self._prefix}events:{self._link.database}"
        self._receipt = f"{self._prefix}receipt:{secrets.token_hex(16)}"
        self._batch = 0
        self._vetted = False
        self._warned = False

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        found, *values = self._send("MGET", *(self._prefix + key for key in ("format", *keys)))
        check_format(int(found or FORMAT))
        return list(values)

    def write(self, writes: Sequence[Write]) -> list[tuple[int, float]]:
        self._batch += 1
        keys = [f"{self._prefix}format", self._receipt]
        arguments: list[str | bytes | int] = [FORMAT, self._batch, OVERHEAD]
        for write in writes:
            if isinstance(write, Swap):
                key, account, old, new, ttl, quota, witness = write
                names = (key, f"own:{account}", f"use:{account}", witness or "format")
                keys += [self._prefix + name for name in names]
                arguments += [
                    "delete" if new is None else "set",
                    "any" if old is ... else "absent" if old is None else "equal",
                    old if isinstance(old, bytes) else "",
                    new or "",
                    _milliseconds(ttl),
                    "" if quota is None else quota,
                ]
            elif isinstance(write, Increment):
                keys += [self._prefix + write.key] * 4
                arguments += ["increment", "", "", "", _milliseconds(write.ttl), ""]
            else:
                keys += [self._channel] * 4
                arguments += ["publish", "", "", write.event, 0, ""]
        found, *results = self._send("EVALSHA", SCRIPT_ID, len(keys), *keys, *arguments)
        check_format(found)
        return [(n, left / 1000) for n, left in zip(results[::2], results[1::2], strict=True)]

    def sweep(self) -> bool:
        return False  # every key has an expiry, which Redis enforces

    def feed(self) -> "RedisFeed":
        return RedisFeed(RedisConnection(self._url), self._channel)

    def close(self) -> None:
        self._vetted = False
        self._link.close()

    def _send(self, *command: str | bytes | int) -> Any:
        """Once a command may have arrived, resend it until the reply says what happened."""
        deadline = time.monotonic() + RETRY_FOR
        in_doubt = False
        while True:
            sent = False
            try:
                self._vet()
                sent = True
                try:
                    return self._link.call(*command)
                except exceptions.NoScriptError:
                    return self._link.call("EVAL", SCRIPT, *command[2:])
            except exceptions.RedisError as error:
                self.close()
                in_doubt = in_doubt or (sent and isinstance(error, LOST))
                if not in_doubt or time.monotonic() > deadline:
                    failure = Unconfirmed if in_doubt else StoreError
                    raise failure(_explain(error)) from error
                time.sleep(0.02)

    def _vet(self) -> None:
        """On each new connection, see whether this Redis would keep what it is given."""
        if self._vetted:
            return
        self._link.connection.connect()
        try:
            lines = self._link.call("INFO").decode().splitlines()
        except exceptions.ResponseError:
            lines = []  # some hosted services withhold the command
        info = dict(line.split(":", 1) for line in lines if ":" in line)
        policy = info.get("maxmemory_policy", "noeviction")
        if policy != "noeviction" and info.get("maxmemory") != "0":
            self.close()
            raise StoreError(
                f"The Redis store evicts keys when it is full ({policy}), and a call whose "
                "record was evicted could run twice. Set its maxmemory-policy to noeviction."
            )
        if info.get("aof_enabled") == "0" and not self._warned:
            self._warned = True
            logger.warning(
                "Redis at %s forgets recent writes when it restarts, so a retried call could run "
                'twice. Set "appendonly yes" and "appendfsync always".',
                self.place,
            )
        self._vetted = True


class RedisFeed:
    def __init__(self, link: RedisConnection, channel: str) -> None:
        self._link = link
        self._channel = channel
        self._heard = 0.0
        self._pinged = False

    def open(self) -> None:
        try:
            self._link.call("SUBSCRIBE", self._channel)
        except exceptions.RedisError as error:
            raise StoreError(_explain(error)) from error
        self._heard, self._pinged = time.monotonic(), False

    def poll(self) -> list[bytes]:
        connection = self._link.connection
        events: list[bytes] = []
        try:
            while len(events) < PAGE and connection.can_read(0 if events else 0.1):
                kind, *_, body = connection.read_response()
                self._heard, self._pinged = time.monotonic(), False
                if kind == b"message":
                    events.append(body)
            # A dropped connection looks idle, so ping it to tell the two apart.
            if time.monotonic() - self._heard > PING_INTERVAL:
                if self._pinged:
                    raise exceptions.TimeoutError
                connection.send_command("PING")
                self._heard, self._pinged = time.monotonic(), True
        except exceptions.RedisError as error:
            raise StoreError(_explain(error)) from error
        return events

    def close(self) -> None:
        self._link.close()


def _explain(error: Exception) -> str:
    causes = (cause for kind, cause in CAUSES.items() if isinstance(error, kind))
    return f"The Redis store {next(causes, f'refused a command: {str(error)[:200]}')}."


def _milliseconds(seconds: float) -> int:
    return max(1, math.ceil(seconds * 1000))
