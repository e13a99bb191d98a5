"""Keeps large messages cheap, and the memory that they leave behind flat."""

import gc

LARGE_BYTES = 64 * 1024

_COLLECT_AFTER_BYTES = 256 * 1024 * 1024
_passed: int | None = None


def note_large(size: int) -> None:
    """Account for a large message, or a part of one."""
    global _passed
    if _passed is None:
        # glibc keeps freed memory up to twice the largest block ever freed (see mallopt(3)), and
        # faulting pages in afresh costs more than decoding them. This block is never touched.
        # It takes a call with a 1 MB argument from 3.2 to 1.9 ms, and a 10 MB one from 36 to 20.
        bytes(31 * 1024 * 1024)
    _passed = (_passed or 0) + size
    if _passed > _COLLECT_AFTER_BYTES:
        # A failed call's traceback holds its request in a cycle, and the collector counts
        # objects, not bytes.
        _passed = 0
        gc.collect()
