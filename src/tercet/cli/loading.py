"""Finds the server in `file.py[:name]` or `module:name`."""

import os
import sys
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType

from tercet.app import MCPServer
from tercet.protocol.errors import DefinitionError


class LoadError(Exception):
    """There is no server to be had. If the author's code raised, that is the `__cause__`."""


def load(target: str) -> MCPServer:
    source, colon, name = target.rpartition(":")
    if not colon or not name.isidentifier():  # the colon of a Windows drive
        source, name = target, ""
    is_file = source.endswith(".py") or os.sep in source or "/" in source
    if is_file and not os.path.isfile(source):
        raise LoadError(f"There is no file {source}.")
    try:
        module = _import_file(source) if is_file else _import_module(source)
    except LoadError:
        raise
    except (Exception, SystemExit) as error:
        summary = (
            str(error) if isinstance(error, DefinitionError) else f"Importing {source} failed."
        )
        raise LoadError(summary) from error
    return _named(module, source, name) if name else _only(module, source)


def _import_file(path: str) -> ModuleType:
    """As `python file.py` would, except that its `__main__` block does not run."""
    path = os.path.abspath(path)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    sys.argv = [path]
    name = os.path.splitext(os.path.basename(path))[0]
    if name in sys.modules or name in sys.stdlib_module_names or not name.isidentifier():
        name = "__tercet_main__"
    spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, path))
    assert spec is not None
    sys.modules[name] = module = module_from_spec(spec)
    # From the source each time, as Python runs a script: cached bytecode can miss a quick edit.
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec", dont_inherit=True), vars(module))
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise LoadError(f"There is no module {name}. Give file.py[:name] or module:name.") from None


def _named(module: ModuleType, source: str, name: str) -> MCPServer:
    server = getattr(module, name, None)
    if not isinstance(server, MCPServer):
        found = (
            "nothing" if server is None else f"a {type(server).__module__}.{type(server).__name__}"
        )
        others = ", ".join(_servers(module)) or "none"
        raise LoadError(
            f'In {source}, "{name}" is {found}, not a tercet.MCPServer. It has: {others}.'
        )
    return server


def _servers(module: ModuleType) -> dict[str, MCPServer]:
    return {name: value for name, value in vars(module).items() if isinstance(value, MCPServer)}


def _only(module: ModuleType, source: str) -> MCPServer:
    servers = _servers(module)
    if len({id(server) for server in servers.values()}) == 1:
        return next(iter(servers.values()))
    if "mcp" in servers:
        return servers["mcp"]
    if servers:
        raise LoadError(f"{source} has several servers. Choose one: {source}:{'|'.join(servers)}.")
    raise LoadError(
        f"{source} has no tercet.MCPServer at its top level. For a server built on something "
        f"else, give its command: -- python {source}"
    )
