"""Writing a file whole, or not at all."""

import errno
import os
import shutil
from pathlib import Path


def replace(path: Path, data: bytes) -> None:
    """A link stays a link, and the file keeps its permissions."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        if path.exists():
            if not os.access(path, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
