"""Start one example, on whichever framework it imports: host.py stdio|program MODULE"""

import asyncio
import contextlib
import importlib
import importlib.util
import inspect
import random
import re
import runpy
import sys
from pathlib import Path


def is_server(value):
    return any(kind.__name__ in ("MCPServer", "FastMCP") for kind in type(value).__mro__)


def server_of(module):
    """The last server that the module names, or else the one that its factory makes."""
    if named := [value for value in vars(module).values() if is_server(value)]:
        return named[-1]
    for name, factory in vars(module).items():
        if re.fullmatch(r"(build|create|make)_\w*(server|app)", name):
            return next(filter(is_server, made_by(factory)))
    sys.exit("It has no server that can be made without arguments.")


def made_by(factory):
    """A factory's result and its variables, since an application does not show its server."""
    made = []

    def watch(frame, event, result):
        if event == "return" and frame.f_code is factory.__code__:
            made.extend([result, *frame.f_locals.values()])

    sys.setprofile(watch)
    factory()
    sys.setprofile(None)
    return made


def stdio(name):
    with contextlib.redirect_stdout(sys.stderr):
        server = server_of(importlib.import_module(name))
    server.run()


def program(name):
    """Run it as its author would: as a script, by its `main`, or as an ASGI application."""
    if "__main__" in Path(importlib.util.find_spec(name).origin).read_text():
        runpy.run_module(name, run_name="__main__", alter_sys=True)
        return
    module = importlib.import_module(name)
    if inspect.iscoroutinefunction(getattr(module, "main", None)):
        asyncio.run(module.main())
    elif hasattr(module, "app") and not is_server(module.app):
        import uvicorn

        uvicorn.run(module.app)


if __name__ == "__main__":
    _, mode, name = sys.argv
    sys.argv, sys.path[0] = [name], str(Path.cwd())
    random.seed(0)
    {"stdio": stdio, "program": program}[mode](name)
