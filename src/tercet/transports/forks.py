"""Keeps the server's signal handlers and descriptors out of a process that a handler forks."""

import contextlib
import os
import signal
import sys

_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def release_in_forks(*descriptors: int) -> None:
    """Call this before serving sets its own handlers. A child then gets the present ones."""
    if sys.platform == "win32":
        return
    handlers = {number: signal.getsignal(number) or signal.SIG_DFL for number in _SIGNALS}
    identities = {descriptor: os.fstat(descriptor) for descriptor in descriptors}
    mask: set[int] = set()

    def block() -> None:
        # Or a terminate() straight after the fork would reach our handler, and be lost.
        nonlocal mask
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def release() -> None:
        signal.set_wakeup_fd(-1)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        # A child that kept these would hold the host's pipe or the port open after we have gone.
        with open(os.devnull, "r+b") as null:
            for descriptor, identity in identities.items():
                with contextlib.suppress(OSError):
                    if os.path.samestat(os.fstat(descriptor), identity):
                        os.dup2(null.fileno(), descriptor, inheritable=False)
        handlers.clear()  # the child's own children keep whatever it sets
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=release)
