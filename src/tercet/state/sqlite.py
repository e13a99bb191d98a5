"""The store in one SQLite file, shared by the processes of one machine."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tercet.state.errors import StoreError
from tercet.state.store import FORMAT, OVERHEAD, Increment, Outcome, Swap, Write, check_format

logger = logging.getLogger("tercet")

APPLICATION_ID = int.from_bytes(b"TRCT")
LOCK_WAIT = 5.0
POLL_INTERVAL = 0.02
EVENT_TTL = 30.0
PAGE = 1000

SCHEMA = (
    """CREATE TABLE entries (key TEXT PRIMARY KEY, account TEXT NOT NULL, size INTEGER NOT NULL,
        expires REAL NOT NULL, value BLOB NOT NULL)""",
    "CREATE INDEX entries_by_expiry ON entries (expires)",
    "CREATE TABLE usage (account TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID",
    """CREATE TRIGGER added AFTER INSERT ON entries BEGIN
        INSERT INTO usage VALUES (new.account, new.size)
        ON CONFLICT (account) DO UPDATE SET size = size + new.size; END""",
    """CREATE TRIGGER changed AFTER UPDATE ON entries WHEN new.size != old.size BEGIN
        UPDATE usage SET size = size + new.size - old.size WHERE account = new.account; END""",
    """CREATE TRIGGER removed AFTER DELETE ON entries BEGIN
        UPDATE usage SET size = size - old.size WHERE account = old.account;
        DELETE FROM usage WHERE account = old.account AND size = 0; END""",
    """CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, channel TEXT NOT NULL,
        expires REAL NOT NULL, body BLOB NOT NULL)""",
    "CREATE INDEX events_by_expiry ON events (expires)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)

ELSEWHERE = "name another file in TERCET_STORE"
CAUSES = {
    sqlite3.SQLITE_FULL: f"is full. Free some disk space, or {ELSEWHERE}",
    sqlite3.SQLITE_IOERR: f"cannot be written or read. See if its disk is full, or {ELSEWHERE}",
    sqlite3.SQLITE_READONLY: f"is read-only. Make it and its folder writable, or {ELSEWHERE}",
    sqlite3.SQLITE_BUSY: "is locked by another process. Try again when that one has let go",
    sqlite3.SQLITE_NOTADB: f"is not a SQLite file. Move it away, or {ELSEWHERE}",
    sqlite3.SQLITE_CORRUPT: f"is damaged. Restore it or move it away, or {ELSEWHERE}",
}

# Closing any descriptor of a file drops all of the process's locks on it, so no thread may
# connect while another still holds the descriptor that created the file.
_creating = threading.Lock()


class Database:
    """One thread's connection to the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    @property
    def exists(self) -> bool:
        """Only a write creates the file."""
        return self.is_open or os.path.exists(self.path)

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        try:
            self._check_in_place()
            yield self._connection or self._open()
        except (sqlite3.Error, OSError) as error:
            self.close()  # rolls back; the next use sees the file afresh
            detail = error.strerror if isinstance(error, OSError) else error
            other = f"cannot be used ({detail}). Make its folder writable, or {ELSEWHERE}"
            raise StoreError(f"The SQLite store {CAUSES.get(_code(error), other)}.") from error
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _check_in_place(self) -> None:
        """SQLite would go on writing to a deleted file, which no other worker can find."""
        try:
            if self._connection is None or os.stat(self.path).st_ino == self._inode:
                return
        except FileNotFoundError:
            pass
        logger.warning("The store at %s was removed or replaced, with its records.", self.path)
        raise StoreError("The SQLite store was removed or replaced while in use. Try again.")

    def _open(self) -> sqlite3.Connection:
        with _creating:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            self._inode = os.stat(self.path).st_ino
            db = self._connection = sqlite3.connect(
                self.path, timeout=LOCK_WAIT, isolation_level=None
            )
        deadline = time.monotonic() + LOCK_WAIT
        while True:
            try:
                self._prepare(db)
                return db
            except sqlite3.OperationalError as error:
                # SQLite ignores the busy timeout when several processes switch to WAL at once.
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                db.rollback()
                time.sleep(0.01)

    def _prepare(self, db: sqlite3.Connection) -> None:
        if self._is_blank(db):
            if (mode := self.path.stat().st_mode) & 0o077:
                self.path.chmod(mode & 0o700)
            # Entries are small, and a commit copies each page that it touches to the log.
            db.execute("PRAGMA page_size = 1024")
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.execute("BEGIN IMMEDIATE")
            if self._is_blank(db):
                if db.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
                    # A deleted store leaves its log's index behind, perhaps still in use.
                    Path(f"{self.path}-shm").unlink(missing_ok=True)
                for statement in SCHEMA:
                    db.execute(statement)
            db.execute("COMMIT")
        db.execute("PRAGMA journal_mode = WAL")
        # In WAL mode a commit has then reached the operating system, and survives a killed process.
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA wal_autocheckpoint = 4000")

    def _is_blank(self, db: sqlite3.Connection) -> bool:
        tables, application, version = db.execute(
            "SELECT (SELECT count(*) FROM sqlite_master), * "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not tables:
            return True
        if application != APPLICATION_ID:
            raise StoreError(f"The SQLite store is another program's database. Please {ELSEWHERE}.")
        check_format(version)
        return False


class SQLiteStore:
    def __init__(self, path: Path, channel: str) -> None:
        self.place = str(path)
        self._database = Database(path)
        self._channel = channel
        self._published = threading.Event()

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        if not self._database.exists:
            return [None] * len(keys)
        marks = ",".join("?" * len(keys))
        query = f"SELECT key, value FROM entries WHERE expires > ? AND key IN ({marks})"
        with self._database.use() as db:
            found = dict(db.execute(query, (time.time(), *keys)))
        return [found.get(key) for key in keys]

    def write(self, writes: Sequence[Write]) -> list[tuple[int, float]]:
        results: list[tuple[int, float]] = []
        published = False
        with self._database.use() as db:
            db.execute("BEGIN IMMEDIATE")
            _check_format(db)  # a newer process may have joined since the last write
            now = time.time()
            for write in writes:
                if isinstance(write, Swap):
                    results.append((_swap(db, write, now), 0))
                elif isinstance(write, Increment):
                    results.append(_increment(db, write, now))
                else:
                    row = (self._channel, now + EVENT_TTL, write.event)
                    db.execute("INSERT INTO events VALUES (NULL, ?, ?, ?)", row)
                    results.append((Outcome.DONE, 0))
                    published = True
            db.execute("COMMIT")
        if published:
            self._published.set()
        return results

    def sweep(self) -> bool:
        if not self._database.is_open:
            return False
        with self._database.use() as db:
            _check_format(db)
            removed = max(_purge(db, table, time.time()) for table in ("entries", "events"))
            if removed:
                db.executescript(f"PRAGMA incremental_vacuum({PAGE * 40})")
            if 0 < removed < PAGE:
                # The log still holds copies. Empty it, unless that means waiting for a reader.
                db.execute("PRAGMA busy_timeout = 0")
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                db.execute(f"PRAGMA busy_timeout = {LOCK_WAIT * 1000:.0f}")
        return removed == PAGE

    def feed(self) -> "SQLiteFeed":
        return SQLiteFeed(Database(self._database.path), self._channel, self._published)

    def close(self) -> None:
        self._database.close()


class SQLiteFeed:
    """Follows the events table. Ids have no holes, so a missing one is a missed event."""

    def __init__(self, database: Database, channel: str, published: threading.Event) -> None:
        self._database = database
        self._channel = channel
        self._published = published
        self._seen = 0

    def open(self) -> None:
        self._seen = self._latest()

    def poll(self) -> list[bytes]:
        if self._published.wait(POLL_INTERVAL):
            self._published.clear()
        latest = self._latest()
        if latest == self._seen:
            return []
        if latest > self._seen + PAGE:
            latest = self._seen + PAGE
            self._published.set()  # come straight back for the rest
        query = "SELECT channel, body FROM events WHERE id > ? AND id <= ? ORDER BY id"
        with self._database.use() as db:
            rows = db.execute(query, (self._seen, latest)).fetchall()
        if len(rows) != latest - self._seen:
            raise StoreError("Events expired before this process could read them.")
        self._seen = latest
        return [body for channel, body in rows if channel == self._channel]

    def close(self) -> None:
        self._database.close()

    def _latest(self) -> int:
        if not self._database.exists:
            return 0
        with self._database.use() as db:
            rows = db.execute("SELECT seq FROM sqlite_sequence").fetchall()
        return rows[0][0] if rows else 0


def _check_format(db: sqlite3.Connection) -> None:
    check_format(db.execute("PRAGMA user_version").fetchone()[0])


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _swap(db: sqlite3.Connection, swap: Swap, now: float) -> Outcome:
    key, account, old, new, ttl, quota, witness = swap
    exists = "SELECT 1 FROM entries WHERE key = ? AND expires > ?"
    if witness and not db.execute(exists, (witness, now)).fetchall():
        return Outcome.NO_WITNESS
    if old is not ... or quota is not None:
        held, matches, used = db.execute(
            "SELECT coalesce(size, 0), value IS ?, "
            "coalesce((SELECT size FROM usage WHERE account = ?), 0) "
            "FROM (SELECT 1) LEFT JOIN entries ON key = ? AND expires > ?",
            (None if old is ... else old, account, key, now),
        ).fetchone()
        if old is not ... and not matches:
            return Outcome.CONFLICT
        growth = 0 if new is None else len(new) + OVERHEAD - held
        if quota is not None and growth > 0 and used + growth > quota:
            expired = "DELETE FROM entries WHERE expires <= ? AND account = ?"
            if db.execute(expired, (now, account)).rowcount:
                return _swap(db, swap, now)
            return Outcome.OVER_QUOTA
    if new is None:
        db.execute("DELETE FROM entries WHERE key = ?", (key,))
    else:
        _set(db, key, account, new, now + ttl)
    return Outcome.DONE


def _increment(db: sqlite3.Connection, increment: Increment, now: float) -> tuple[int, float]:
    query = "SELECT value, expires FROM entries WHERE key = ? AND expires > ?"
    value, expires = db.execute(query, (increment.key, now)).fetchone() or (0, now + increment.ttl)
    count = int(value) + 1
    _set(db, increment.key, "", b"%d" % count, expires)
    return count, expires - now


def _set(db: sqlite3.Connection, key: str, account: str, value: bytes, expires: float) -> None:
    db.execute(
        "INSERT INTO entries VALUES (?1, ?2, ?3, ?4, ?5) "
        "ON CONFLICT (key) DO UPDATE SET size = ?3, expires = ?4, value = ?5",
        (key, account, len(value) + OVERHEAD, expires, value),
    )


def _purge(db: sqlite3.Connection, table: str, now: float) -> int:
    expired = f"SELECT rowid FROM {table} WHERE expires <= ? LIMIT ?"
    if not db.execute(expired, (now, 1)).fetchall():
        return 0  # without taking the write lock
    return db.execute(f"DELETE FROM {table} WHERE rowid IN ({expired})", (now, PAGE)).rowcount
