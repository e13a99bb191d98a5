"""What tests share: outside programs, examples, waiting, ports, and real server processes."""

import asyncio
import contextlib
import inspect
import os
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "docs" / "examples"
NODE_MODULES = ROOT / "tests" / "node" / "node_modules"
PATH = os.pathsep.join(
    [
        str(ROOT / ".tools" / "node" / "bin"),
        os.environ.get("PATH", ""),
        str(ROOT / ".tools" / "reference" / "bin"),
        "/usr/sbin",
    ]
)
TERCET = [sys.executable, "-m", "tercet"]


def missing(what):
    """Skip for want of an outside program, except where `.ci/run` has installed them all."""
    (pytest.fail if os.environ.get("TERCET_NO_SKIPS") else pytest.skip)(f"{what} is not installed")


def program(name):
    """The path of an outside program."""
    return shutil.which(name, path=PATH) or missing(name)


def node_module(name):
    """The folder of an npm package, or a file in it."""
    path = NODE_MODULES / name
    return path if path.exists() else missing(f"The npm package {name}")


def output_of(*command, **options):
    """Run a program that must succeed, and return what it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def example(name):
    """The globals of a fresh run of one of the manual's examples."""
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, timeout=60):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.02)
    return value


async def until(condition, despite=()):
    """`eventually` on the event loop. `condition` may be async, and may raise `despite`."""
    async with asyncio.timeout(60):
        while True:
            with contextlib.suppress(despite):
                value = condition()
                if value := await value if inspect.isawaitable(value) else value:
                    return value
            await asyncio.sleep(0.02)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Service:
    """A process that listens on a loopback port, with its output in `log`."""

    def __init__(self, command, port, env=None, cwd=None):
        self.command = [str(part) for part in command]
        self.port = port
        self.url = f"http://127.0.0.1:{port}/mcp"
        self._options = {"env": {**os.environ, **(env or {})}, "cwd": cwd}
        descriptor, self._log = tempfile.mkstemp(suffix=".log")
        os.close(descriptor)

    @property
    def log(self):
        return Path(self._log).read_text(errors="replace")

    def start(self):
        with open(self._log, "ab") as log:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )
        eventually(lambda: is_listening(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(40)
        self.kill()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *failure):
        self.stop()
        os.unlink(self._log)


def serving(target, *options, env=None, port=None, cwd=None):
    """`with serving("server.py") as server:` runs `tercet run --http`, at `server.url`."""
    port = port or free_port()
    return Service([*TERCET, "run", target, "--http", "--port", port, *options], port, env, cwd)
