"""What only a real terminal or a real signal shows."""

import contextlib
import os
import signal
import subprocess

import psutil
import pytest

from tests.commands.running import KITCHEN, unruly
from tests.support import TERCET

pty = pytest.importorskip("pty", exc_type=ImportError)


class Terminal:
    def __init__(self, *words):
        self._screen, line = pty.openpty()
        env = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
        self.process = subprocess.Popen(
            [*TERCET, *words], stdin=line, stdout=line, stderr=line, env=env
        )
        os.close(line)
        self.seen = b""

    def expect(self, text):
        start = len(self.seen)
        while text.encode() not in self.seen[start:]:
            chunk = os.read(self._screen, 1)
            assert chunk, self.seen
            self.seen += chunk

    def type(self, text):
        os.write(self._screen, text.encode())

    def wait(self):
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(self._screen, 4096):
                self.seen += chunk
        os.close(self._screen)
        return self.process.wait()


def test_a_long_call_shows_a_bar_until_it_is_interrupted():
    terminal = Terminal("call", KITCHEN, "simmer", "steps=4", "pause=120")
    terminal.expect("stir 1")
    terminal.expect("25%")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.wait() == 2
    assert b"Interrupted" in terminal.seen and b"Traceback" not in terminal.seen


def test_a_wrong_answer_is_asked_again_and_the_form_can_be_declined():
    terminal = Terminal("call", KITCHEN, "take_order")
    terminal.expect("soup, pie]: ")
    terminal.type("cake\npie\n2\ny\n\n")
    terminal.expect("Choose from soup, pie.")
    terminal.expect("Send this? [y/N] ")
    terminal.type("\n")
    assert terminal.wait() == 0 and b"decline" in terminal.seen


def test_an_interrupt_cancels_a_question():
    terminal = Terminal("call", KITCHEN, "discard", "dish=soup")
    terminal.expect("[y/N] ")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.wait() == 1 and b"discarded" not in terminal.seen


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_ends_the_command_and_its_server(name):
    terminal = Terminal("call", "hang", *unruly())
    terminal.expect("hanging")
    [server] = psutil.Process(terminal.process.pid).children()
    terminal.process.send_signal(getattr(signal, name))
    assert terminal.wait() == 2 and not server.is_running()
