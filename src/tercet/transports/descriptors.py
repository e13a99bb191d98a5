"""Takes the process's standard streams for the protocol. This imports nothing, to come first."""

import os
import sys

_claimed: tuple[int, int] | None = None


def claim() -> tuple[int, int]:
    """Private copies of descriptors 0 and 1, which now lead to the null device and to stderr.

    After this, nothing that a handler, a library or a child process reads or prints can touch
    the wire, and that includes text still waiting in Python's buffer.
    """
    global _claimed
    if _claimed is None:
        _claimed = os.dup(0), os.dup(1)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        os.dup2(2, 1)
        sys.stdout.flush()
        sys.stdout = sys.stderr  # which is flushed by the line, and can write any character
    return _claimed
