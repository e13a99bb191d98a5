"""What a migration found."""

from pathlib import Path
from typing import NamedTuple


class Problem(NamedTuple):
    """Something that a person must move."""

    file: str
    line: int
    found: str
    fix: str


class Notice(NamedTuple):
    """Something that was moved, and that callers will notice."""

    file: str
    line: int
    text: str


class FileChange(NamedTuple):
    path: Path
    before: bytes
    after: bytes
    encoding: str


class MigrationReport(NamedTuple):
    changes: list[FileChange]
    problems: list[Problem]
    notices: list[Notice]
