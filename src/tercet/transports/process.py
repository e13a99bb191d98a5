"""Runs a transport as the process's main work, and makes sure that the process ends after it."""

import asyncio
import contextlib
import gc
import os
import sys
import threading
from collections.abc import Coroutine
from typing import Any


def run_to_end(loop: asyncio.AbstractEventLoop, main: Coroutine[Any, Any, None]) -> None:
    """Like `asyncio.run`, except that no handler can end the loop or keep the process alive."""
    gc.freeze()  # the catalogue and the modules stay, so no collection need walk them again
    asyncio.set_event_loop(loop)
    try:
        unstoppable(loop).run_until_complete(main)
    finally:
        if left := asyncio.all_tasks(loop):
            for straggler in left:
                straggler.cancel()
            loop.run_until_complete(asyncio.wait(left, timeout=0.1))
        loop.run_until_complete(loop.shutdown_asyncgens())
        asyncio.set_event_loop(None)
        loop.close()
        _leave_stuck_threads()


def unstoppable(loop: asyncio.AbstractEventLoop) -> asyncio.AbstractEventLoop:
    """asyncio lets `SystemExit` out of any task, even one that a handler started and awaits."""
    run = loop.run_until_complete

    def run_until_complete(work: Any) -> Any:
        task = asyncio.ensure_future(work, loop=loop)
        while not task.done():
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                run(task)
        return task.result()

    setattr(loop, run.__name__, run_until_complete)
    return loop


def exit_within(seconds: float) -> threading.Timer:
    def leave() -> None:
        sys.stderr.flush()
        os._exit(0)

    timer = threading.Timer(seconds, leave)
    timer.daemon = True
    timer.start()
    return timer


def _leave_stuck_threads() -> None:
    """Python waits for every ordinary thread at exit, such as one behind `asyncio.to_thread`."""
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(0.05)
            if thread.is_alive() and threading.current_thread() is threading.main_thread():
                exit_within(1.0)
                return
