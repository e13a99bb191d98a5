"""What the person sees while a call runs: its progress, and its questions."""

import asyncio
import sys
import time
from typing import TYPE_CHECKING, Self

from tercet.cli import asking, terminal
from tercet.cli.targets import Target
from tercet.client.client import Client
from tercet.client.jsonrpc import Json

if TYPE_CHECKING:
    from rich.progress import Progress

_QUICK_SECONDS = 0.4  # a call that ends sooner shows no bar, and never loads rich


class Activity:
    """A bar on a terminal, and a line a second at most anywhere else. Both go to stderr."""

    def __init__(self, label: str) -> None:
        self._label = self._description = terminal.one_line(label)
        self._done: float = 0
        self._total: float | None = None
        self._bar: Progress | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._next_line = 0.0

    def client(self, target: Target) -> Client:
        return target.client(on_question=self._ask, client_capabilities=asking.CAPABILITIES)

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._timer = asyncio.get_running_loop().call_later(_QUICK_SECONDS, self._show)
        return self

    def __exit__(self, *failure: object) -> None:
        if self._timer:
            self._timer.cancel()
        if self._bar:
            self._bar.stop()
        self._bar = self._timer = None

    def on_progress(self, done: float, total: float | None, message: str | None) -> None:
        done = round(done, 9)  # a heartbeat repeats the last figure, a hair higher
        self._done, self._total = done, total
        self._update(message, f"{done:g}/{total:g}" if total else f"{done:g}")

    def on_task(self, task: Json) -> None:
        self._update(task.get("statusMessage"), f"task {task['status']}")

    def _update(self, message: str | None, step: str) -> None:
        self._description = terminal.one_line(message[:200]) if message else self._label
        if self._bar:
            self._draw(self._bar)
        elif not sys.stderr.isatty() and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + 1
            terminal.echo(f"[{terminal.one_line(step)}] {self._description}", err=True)

    def _show(self) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True, markup=False, emoji=False, highlight=False),
            transient=True,
            redirect_stdout=False,
        )
        self._bar.add_task("", total=None)
        self._draw(self._bar)
        self._bar.start()

    def _draw(self, bar: "Progress") -> None:
        [task] = bar.task_ids
        bar.update(task, description=self._description, completed=self._done, total=self._total)

    def _ask(self, method: str, params: Json) -> Json:
        was_showing = self._timer is not None
        self.__exit__()
        answer = asking.ask(method, params)
        if was_showing:
            self.__enter__()
        return answer
