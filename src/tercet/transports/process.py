"""Runs a transport as the process's main work, and makes sure that the process ends after it."""

import asyncio
import os
import sys
import threading
from collections.abc import Coroutine
from typing import Any


def run_to_end(loop: asyncio.AbstractEventLoop, main: Coroutine[Any, Any, None]) -> None:
    """Like `asyncio.run`, except that no handler can end the loop or keep the process alive."""
    asyncio.set_event_loop(loop)
    task = loop.create_task(main)
    try:
        while not task.done():
            try:
                loop.run_until_complete(task)
            except (SystemExit, KeyboardInterrupt):
                # asyncio lets these out of any task. The handler that awaits it gets them too.
                continue
        task.result()
    finally:
        if left := asyncio.all_tasks(loop):
            for straggler in left:
                straggler.cancel()
            loop.run_until_complete(asyncio.wait(left, timeout=0.1))
        loop.run_until_complete(loop.shutdown_asyncgens())
        asyncio.set_event_loop(None)
        loop.close()
        _leave_stuck_threads()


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
