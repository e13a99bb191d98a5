"""Runs a transport as the process's main work, and makes sure that the process ends after it."""

import asyncio
import contextlib
import gc
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_to_end(loop: asyncio.AbstractEventLoop, main: Coroutine[Any, Any, None]) -> None:
    """Like `asyncio.run`, except that no handler can end the loop or keep the process alive."""
    gc.freeze()  # the catalogue and the modules stay, so no collection need walk them again
    asyncio.set_event_loop(loop)
    status = 1
    try:
        run_through_exits(loop.run_until_complete, loop.create_task(main))
        status = 0
    finally:
        if left := asyncio.all_tasks(loop):
            for straggler in left:
                straggler.cancel()
            loop.run_until_complete(asyncio.wait(left, timeout=0.1))
        loop.run_until_complete(loop.shutdown_asyncgens())
        asyncio.set_event_loop(None)
        loop.close()
        _leave_stuck_threads(status)


def run_through_exits(run: Callable[[Any], Any], task: asyncio.Future[T]) -> T:
    """asyncio lets `SystemExit` out of any task, even one that a handler started and awaits."""
    while not task.done():
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            run(task)
    return task.result()


def exit_within(seconds: float, status: int = 0) -> threading.Timer:
    def leave() -> None:
        sys.stderr.flush()
        os._exit(status)

    timer = threading.Timer(seconds, leave)
    timer.daemon = True
    timer.start()
    return timer


def _leave_stuck_threads(status: int) -> None:
    """Python waits for every ordinary thread at exit, such as one behind `asyncio.to_thread`."""
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(0.05)
            if thread.is_alive() and threading.current_thread() is threading.main_thread():
                exit_within(1.0, status)
                return
