"""A link to a server that runs as a child process."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tercet.client.errors import ClientError, Disconnected
from tercet.client.links import MAX_MESSAGE, TOO_LARGE, Lose, Receive, ServerLink
from tercet.client.text import plain
from tercet.protocol.errors import quoted
from tercet.protocol.lines import Lines, Overlong

GRACE = 2.0
"""Seconds that a child gets to leave: once after its input ends, and again after SIGTERM."""

_MAX_LOG_LINE = 2**20
_MAX_REMEMBERED_LINES = 1_000
_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


def _print_to_stderr(line: str) -> None:
    print(plain(line), file=sys.stderr)


def _advice(program: str) -> str:
    if re.search(r"\.py(:\w+)?$", program):
        return f" To run a Python file, give the command: tercet run {quoted(program)}"
    return " A URL starts with http:// or https://." if re.match(r"[\w.-]+:\d", program) else ""


class ProcessLink(ServerLink, asyncio.SubprocessProtocol):
    """Starts `command`, and on closing leaves neither it nor its children running.

    `env` is the child's whole environment. `on_stderr` gets each line that it logs.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        on_stderr: Callable[[str], object] | None = None,
    ) -> None:
        if not command:
            raise ClientError("The command is empty. Name the program that runs the server.")
        self._command = [str(part) for part in command]
        self._env = env
        self._cwd = cwd
        self._on_stderr = on_stderr or _print_to_stderr
        self._logged: list[int] = []
        self._already_shown: list[int] = []

    async def open(self, receive: Receive, lose: Lose) -> None:
        self._receive, self._lose = receive, lose
        self._output, self._log = Lines(MAX_MESSAGE), Lines(_MAX_LOG_LINE)
        self._last_logged, self._logged = "", []
        self._usable = True
        self._loop = asyncio.get_running_loop()
        self._gone = asyncio.Event()
        self._deadline: asyncio.TimerHandle | None = None
        program, *arguments = self._command
        options: dict[str, Any] = {"env": self._env, "cwd": self._cwd}
        if sys.platform == "win32":
            program = shutil.which(program) or program  # CreateProcess alone misses npx.cmd
        else:
            options["start_new_session"] = True  # a group of its own, to be stopped as one
        try:
            await self._loop.subprocess_exec(lambda: self, program, *arguments, **options)
        except OSError as error:
            if self._cwd is not None and not os.path.isdir(self._cwd):
                problem = f"its working directory, {quoted(str(self._cwd))}, is no folder"
                raise ClientError(f"Cannot start the server: {problem}. Correct cwd.") from None
            culprit = quoted(str(error.filename or program))
            problem = f"Cannot start the server: {culprit}: {error.strerror}."
            raise ClientError(problem + _advice(program)) from None

    def send(self, message: bytes) -> None:
        if self._input.get_write_buffer_size() > MAX_MESSAGE:
            self._fail(ClientError("The server has stopped reading its input."))
        elif not self._input.is_closing():
            self._input.write(message + b"\n")

    async def close(self) -> None:
        if not hasattr(self, "_process"):  # it could not be started
            return
        try:
            self._input.close()
            if not await self._leaves():
                self.signal(signal.SIGTERM)
                await self._leaves()
        finally:
            if not self._gone.is_set():
                self._finish()
                await self._leaves()

    def expect_repeats(self) -> None:
        """Call before a restart, to hide the log lines that only repeat this run's."""
        self._already_shown = self._logged[::-1]

    def signal(self, number: int) -> None:
        """Signal the child and its own children. On Windows every signal ends them."""
        if self._gone.is_set():  # its id may be another process's by now
            return
        pid = self._process.get_pid()
        if sys.platform == "win32":
            if self._process.get_returncode() is None:
                subprocess.run(["taskkill", "/T", "/F", "/PID", str(pid)], capture_output=True)
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, number)

    def connection_made(self, transport: Any) -> None:
        self._process: asyncio.SubprocessTransport = transport
        self._input: asyncio.WriteTransport = transport.get_pipe_transport(0)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._pass_on_log(data)
        elif self._usable:
            for line in self._output.feed(data):
                if isinstance(line, Overlong):
                    self._fail(ClientError(TOO_LARGE))
                elif line and not line.isspace():
                    self._receive(line)
            if self._output.size > MAX_MESSAGE:  # do not wait for the end of such a line
                self._fail(ClientError(TOO_LARGE))

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 2 and self._log.size:
            self._pass_on_log(b"\n")
        elif fd == 1:
            self.pipe_data_received(1, b"\n")
            self._finish_soon()

    def process_exited(self) -> None:
        self._finish_soon()  # a child of its own may be holding the pipes open

    def connection_lost(self, exc: Exception | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._finish()
        self._gone.set()
        if self._usable:
            status = self._process.get_returncode() or 0
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            logged = self._last_logged and quoted(self._last_logged)
            self._lose(None, Disconnected(f"The server {how}.", logged))

    def _pass_on_log(self, data: bytes) -> None:
        for line in self._log.feed(data):
            if isinstance(line, Overlong):
                line = b"[a line too long to show]"
            text = line.decode(errors="replace").rstrip()
            self._last_logged = text or self._last_logged
            if not self._is_repeat(text):
                self._on_stderr(text)

    def _is_repeat(self, text: str) -> bool:
        if len(self._logged) >= _MAX_REMEMBERED_LINES:
            return False
        mark = hash(re.sub(r"\d+", "", text))  # times and process ids differ between runs
        self._logged.append(mark)
        if self._already_shown and self._already_shown.pop() == mark:
            return True
        self._already_shown.clear()
        return False

    def _fail(self, error: ClientError) -> None:
        self._usable = False
        self._lose(None, error)
        self._finish()

    async def _leaves(self) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(GRACE):
                await self._gone.wait()
        return self._gone.is_set()

    def _finish_soon(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        if not self._gone.is_set():
            self._deadline = self._loop.call_later(GRACE, self._finish)

    def _finish(self) -> None:
        self.signal(_KILL)
        if self._input.get_write_buffer_size():
            self._input.abort()
        if self._process.get_returncode() is not None:  # closing sooner races asyncio to reap it
            self._process.close()
