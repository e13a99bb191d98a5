"""Notices that a backup has taken the place of a SQLite store's file.

SQLite finds a file's write-ahead log by name alone, so it would apply the old file's log to the
backup and corrupt it. A note beside the store, `<name>-id`, says which file the log belongs to.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple


class _Files(NamedTuple):
    """The inodes of the three files, with 0 for one that is absent."""

    store: int
    log: int
    note: int
    changed: int
    """When the store last changed, if it has no log and so is open nowhere. Otherwise 0."""


def inode(path: Path | str) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return 0


@contextmanager
def counting_restores(path: Path) -> Iterator[int]:
    """Remove a log that is another file's, and give the number of times that the file was replaced.

    Open the store inside this block, which keeps other workers out until the note is up to date.
    """
    path = path.resolve()  # SQLite keeps the log beside the target of a link
    with _locked_note(path) as note:
        if note is None:
            yield 0
            return
        found = _look(path)
        restores, noted = _read(note) or (0, found)
        is_overwritten = not noted.log and found.changed != noted.changed
        if found.store != noted.store or is_overwritten:
            restores += 1
        # If the folder was copied whole, every inode is new and the log still fits its file.
        if found.store != noted.store and (found.log, found.note) == (noted.log, noted.note):
            for suffix in ("-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
        try:
            yield restores
        finally:
            with suppress(OSError):  # a full disk still serves reads
                os.pwrite(note, " ".join(map(str, (restores, *_look(path)))).ljust(128).encode(), 0)


def _look(path: Path) -> _Files:
    store, log, note = (inode(f"{path}{suffix}") for suffix in ("", "-wal", "-id"))
    return _Files(store, log, note, os.stat(path).st_ctime_ns if store and not log else 0)


def _read(note: int) -> tuple[int, _Files] | None:
    try:
        restores, *files = map(int, os.read(note, 128).split())
        return restores, _Files(*files)
    except (ValueError, TypeError):  # new, or cut short by a power failure
        return None


@contextmanager
def _locked_note(path: Path) -> Iterator[int | None]:
    if sys.platform == "win32":  # where an open file cannot be replaced
        yield None
        return
    import fcntl

    try:
        note = os.open(f"{path}-id", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError:  # a store in a read-only folder still serves reads
        note = None
    if note is None:
        yield None
        return
    try:
        fcntl.flock(note, fcntl.LOCK_EX)
        yield note
    finally:
        fcntl.flock(note, fcntl.LOCK_UN)  # a child forked meanwhile would keep the lock
        os.close(note)
