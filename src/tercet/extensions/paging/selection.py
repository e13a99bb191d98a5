"""Runs a JMESPath query in a process of its own.

A query of a few dozen characters can double its value at each step, in code that nothing
interrupts. Only a process can be given a limit on its memory, and be stopped.
"""

import asyncio
import contextlib
import sys
from asyncio.subprocess import PIPE

from tercet.extensions.paging.evaluation import ADVICE, REFUSED
from tercet.protocol import wire
from tercet.protocol.errors import ToolError
from tercet.server.core.logs import logger

SECONDS = 10

# A bundle may have added to its path. That goes last, so that no file there hides a library.
_PROGRAM = """
import sys
sys.path += sys.argv[2:]
from tercet.extensions.paging.evaluation import main
main(int(sys.argv[1]))
"""


async def select(query: str, whole: bytes) -> bytes:
    """The answer as JSON. Raises `ToolError`."""
    command = [sys.executable, "-P", "-c", _PROGRAM, str(SECONDS), *map(str, sys.path)]
    try:
        child = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    except (OSError, NotImplementedError) as error:  # the second, from one of Windows' loops
        raise _cannot_run(repr(error)) from None
    try:
        async with asyncio.timeout(SECONDS):
            answer, errors = await child.communicate(b"%b\n%b" % (wire.encode(query), whole))
    except TimeoutError:
        raise ToolError(f"select: it took over {SECONDS} seconds. {ADVICE}") from None
    finally:
        if child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.communicate()
    if child.returncode == 0:
        return answer
    if child.returncode == REFUSED:
        raise ToolError(f"select: {answer.decode()}")
    if child.returncode == 1:  # an exception, where any other status is a crash
        raise _cannot_run(errors.decode(errors="replace"))
    raise ToolError(f"select: its process ended, as it does when out of memory. {ADVICE}")


def _cannot_run(cause: str) -> ToolError:
    logger.error("The process for a JMESPath query could not run: %s", cause)
    return ToolError("select: this server cannot run it, and its log says why. Read the pages.")
