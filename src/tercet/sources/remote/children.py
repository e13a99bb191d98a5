"""An upstream's process, which can neither swamp the gateway nor outlive it."""

import atexit
import contextlib
import subprocess
import sys
import time
from typing import Any

from tercet.client.process import ProcessLink

_LOG_BYTES_A_SECOND = 128 * 1024
_BUSY_SECONDS = 0.002

# Each line names every process group that is running. The input ends when the gateway does.
_REAPER = """
import os, signal, sys, time
groups = []
for line in sys.stdin:
    groups = line.split()
for number in (signal.SIGTERM, signal.SIGKILL) if groups else ():
    for group in groups:
        try:
            os.killpg(int(group), number)
        except OSError:
            pass
    time.sleep(1 if number == signal.SIGTERM else 0)
"""


class _Reaper:
    """One small process that ends the children if the gateway is killed before it can."""

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._dismiss)

    def watch(self, group: int) -> None:
        self._groups.add(group)
        if self._process is None or self._process.poll() is not None:
            self._dismiss()
            self._process = subprocess.Popen(
                [sys.executable, "-ISc", _REAPER],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # or a signal to the gateway's group would end it too
            )
        self._report()

    def forget(self, group: int) -> None:
        self._groups.discard(group)
        self._report()

    def _report(self) -> None:
        if self._process and self._process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(" ".join(map(str, self._groups)).encode() + b"\n")

    def _dismiss(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.communicate()


_reaper = _Reaper()


class ChildLink(ProcessLink):
    _log_second = _log_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if sys.platform != "win32":
            _reaper.watch(transport.get_pid())

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        _reaper.forget(self._process.get_pid())

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1 and len(data) < 4096:
            return super().pipe_data_received(fd, data)
        began = time.monotonic()
        if fd == 1 or self._has_room_to_log(len(data), int(began)):
            super().pipe_data_received(fd, data)
        spent = time.monotonic() - began
        # A child that writes lines faster than they can be read gets a fifth of the loop.
        if fd == 1 and spent > _BUSY_SECONDS and data.count(b"\n") > 200:
            self._hold(fd, 4 * spent)
        elif fd == 2 and self._log_bytes > _LOG_BYTES_A_SECOND:
            self._hold(fd, _BUSY_SECONDS)
        return None

    def _has_room_to_log(self, size: int, second: int) -> bool:
        before = self._log_bytes if second == self._log_second else 0
        self._log_second, self._log_bytes = second, before + size
        if before <= _LOG_BYTES_A_SECOND < self._log_bytes:
            self._pass_on_log(b"\n[it logs too fast, so some lines are left out]\n")
        return self._log_bytes <= _LOG_BYTES_A_SECOND

    def _hold(self, fd: int, seconds: float) -> None:
        pipe: Any = self._process.get_pipe_transport(fd)
        if not pipe.is_closing():
            pipe.pause_reading()
            self._loop.call_later(seconds, lambda: pipe.is_closing() or pipe.resume_reading())
