"""The store in Redis or Valkey, shared by many machines. Writes go through `redis.lua`."""

import hashlib
import logging
import math
import secrets
import time
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any

from redis import ConnectionPool, exceptions

from tercet.state.errors import StoreError, Unconfirmed
from tercet.state.store import FORMAT, OVERHEAD, Increment, Swap, Write, check_format

logger = logging.getLogger("tercet")

TIMEOUT = 3.0
RETRY_FOR = 1.0
PING_INTERVAL = 5.0
VET_INTERVAL = 5.0
PAGE = 1000

SCRIPT = files(__package__).joinpath("redis.lua").read_bytes()
SCRIPT_ID = hashlib.sha1(SCRIPT, usedforsecurity=False).hexdigest()

CHECKED = {
    "maxmemory_policy": "whether it evicts keys",
    "aof_enabled": "whether it saves each write",
    "run_id": "when it has restarted",
}
"""The fields of INFO that safety depends on, and what each tells."""

LOST = (exceptions.ConnectionError, exceptions.TimeoutError)
CAUSES: dict[type[Exception], str] = {
    exceptions.AuthenticationError: "refused the login. Check the user and password in its URL",
    exceptions.BusyLoadingError: "is still loading its data. Try again shortly",
    exceptions.OutOfMemoryError: "is full. Raise its maxmemory, or wait for data to expire",
    exceptions.ReadOnlyError: "is read-only. Point TERCET_STORE at the primary, not a replica",
    exceptions.TimeoutError: "does not answer. Check that it is running and reachable",
    exceptions.ConnectionError: "is down or unreachable. Check that it is running",
}
WRAPPED = {" -OOM ": exceptions.OutOfMemoryError, " -READONLY ": exceptions.ReadOnlyError}

Command = Sequence[str | bytes | int]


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
        self._vet_at = 0.0
        self._warned: set[str] = set()
        self.history = ""

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        names = [self._prefix + key for key in ("format", *keys)]
        found, *values = self._send(lambda: ("MGET", *names))
        check_format(int(found or FORMAT))
        return list(values)

    def write(self, writes: Sequence[Write]) -> list[tuple[int, float]]:
        self._batch += 1
        found, *results = self._send(lambda: self._script_call(writes))
        check_format(found)
        return [(n, left / 1000) for n, left in zip(results[::2], results[1::2], strict=True)]

    def _script_call(self, writes: Sequence[Write]) -> Command:
        keys = [f"{self._prefix}format", self._receipt]
        arguments: list[str | bytes | int] = [FORMAT, self._batch, OVERHEAD]
        for write in writes:
            if isinstance(write, Swap):
                key, account, old, new, ttl, quota, witness, is_shared = write
                needed = "format"
                if witness:
                    needed = witness.key if witness.history == self.history else "never-set"
                names = (key, f"own:{account}", f"use:{account}", needed)
                keys += [self._prefix + name for name in names]
                arguments += [
                    ("delete" if new is None else "set") + (" shared" if is_shared else ""),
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
        return ("EVALSHA", SCRIPT_ID, len(keys), *keys, *arguments)

    def sweep(self) -> bool:
        return False  # every key has an expiry, which Redis enforces

    def feed(self) -> "RedisFeed":
        return RedisFeed(RedisConnection(self._url), self._channel)

    def close(self) -> None:
        self._vet_at = 0.0
        self._link.close()

    def _send(self, compose: Callable[[], Command]) -> Any:
        """Once a command may have arrived, resend it until the reply says what happened.

        It is composed for each attempt, since Redis may have restarted into another history.
        """
        deadline = time.monotonic() + RETRY_FOR
        in_doubt = False
        while True:
            sent = False
            try:
                self._vet()
                command, sent = compose(), True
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
        """See whether this Redis keeps what it is given. Its settings can change at any time."""
        if time.monotonic() < self._vet_at:
            return
        info = self._info()
        policy = info.get("maxmemory_policy", "noeviction")
        if policy != "noeviction" and info.get("maxmemory") != "0":
            raise StoreError(
                f"The Redis store evicts keys when it is full ({policy}), and a call whose "
                "record was evicted could run twice. Set its maxmemory-policy to noeviction."
            )
        if unknown := [what for field, what in CHECKED.items() if field not in info]:
            self._warn(
                f"does not say {', or '.join(unknown)}, so a retried call could run twice "
                'unnoticed. Let this user run INFO ("ACL SETUSER <user> +info"), and set '
                '"maxmemory-policy noeviction", "appendonly yes" and "appendfsync always".'
            )
        if info.get("aof_enabled") == "0":
            self._warn(
                "forgets recent writes when it restarts, so a retried call could run twice. "
                'Set "appendonly yes" and "appendfsync always".'
            )
        # Each start and each promotion has a new id. Nothing shows whether the data is the latest.
        marks = ("run_id", "master_replid", "evicted_keys")
        self.history = ".".join(info.get(mark, "")[:16] for mark in marks)
        self._vet_at = time.monotonic() + VET_INTERVAL

    def _info(self) -> dict[str, str]:
        self._link.connection.connect()
        try:
            lines = self._link.call("INFO").decode(errors="replace").splitlines()
        except exceptions.ResponseError as error:
            if str(error).startswith("BUSY"):  # with a slow script, which will pass
                raise
            return {}  # an ACL or a hosted service withholds the command
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def _warn(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            logger.warning("Redis at %s %s", self.place, problem)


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
    # Before 7.0, Redis wraps the error of a command that a script ran in a general one.
    wrapped = (kind for code, kind in WRAPPED.items() if code in str(error))
    found = next(wrapped, type(error))
    causes = (cause for kind, cause in CAUSES.items() if issubclass(found, kind))
    return f"The Redis store {next(causes, f'refused a command: {str(error)[:200]}')}."


def _milliseconds(seconds: float) -> int:
    return max(1, math.ceil(seconds * 1000))
