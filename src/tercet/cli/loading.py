"""Finds the server in `file.py[:name]` or `module:name`."""

import ast
import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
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
        if isinstance(error, DefinitionError):
            raise LoadError(str(error)) from error
        advice = _module_form(source, name, error) if is_file else ""
        raise LoadError(f"Importing {source} failed.{advice}") from error
    return _named(module, source, name) if name else _only(module, source)


def _import_file(path: str) -> ModuleType:
    """As `python file.py` would, or `python -m` for a file that needs its package.

    Its `__main__` block does not run.
    """
    path = os.path.abspath(path)
    real = os.path.realpath(path)
    sys.argv = [path]
    # From the source each time, as Python runs a script: cached bytecode can miss a quick edit.
    with open(path, "rb") as file:
        source = file.read()
    folder, stem = os.path.dirname(real), os.path.splitext(os.path.basename(real))[0]
    is_free = "." not in stem and not _is_taken(stem)
    sys.path.insert(0, folder)
    if not (top := _top_package(real, source)):
        return _execute(path, source, stem if is_free else "__tercet_main__")

    # Last, so that a package's own types.py or redis.py does not hide the library.
    sys.path.append(sys.path.pop(0))
    package = _import_package(top, folder)
    name = f"{package.__name__}.{stem.replace('.', '_')}"
    if stem == "__init__" or name in sys.modules:  # importing the package has run it
        return sys.modules.get(name, package)
    # A sibling may still say `from server import mcp`, and must get the same server.
    aliases = [stem] if is_free and stem not in sys.modules and _is_found_at(stem, real) else []
    module = _execute(path, source, name, *aliases)
    vars(package).setdefault(stem, module)
    return module


def _execute(path: str, source: bytes, name: str, *aliases: str) -> ModuleType:
    spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, path))
    assert spec is not None
    module = module_from_spec(spec)
    sys.modules.update(dict.fromkeys([name, *aliases], module))
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def _top_package(path: str, source: bytes) -> str | None:
    """The folder of the outermost package around a file, if the file imports from that package."""
    top = os.path.dirname(path)
    if not (b"from ." in source or _is_package(top) or _is_package(os.path.dirname(top))):
        return None
    levels, imported = [int(b"__package__" in source)], set()
    for node in ast.walk(ast.parse(source, path)):
        if isinstance(node, ast.ImportFrom):
            levels.append(node.level)
            imported.add((node.module or "").partition(".")[0])
        elif isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
    for _ in range(max(levels) - 1):  # folders with no __init__.py count as far as ".." reaches
        top = os.path.dirname(top)
    while (above := os.path.dirname(top)) != top and _is_package(above):
        top = above
    name = os.path.basename(top)
    by_name = name in imported and _is_package(top) and not _is_taken(name)
    return top if max(levels) or (by_name and _is_found_at(name, top, or_nowhere=True)) else None


def _import_package(top: str, folder: str) -> ModuleType:
    root, name = os.path.split(top)
    inner = folder.removeprefix(top).split(os.sep)[1:]
    if "." not in name and not _is_taken(name):
        sys.path.insert(0, root)
        if _is_found_at(name, top):
            return import_module(".".join([name, *inner]))
        del sys.path[0]
    # A library has the folder's name, or Python cannot spell it, so it gets a name of ours.
    name, init = "__tercet_package__", os.path.join(top, "__init__.py")
    loader = SourceFileLoader(name, init) if _is_package(top) else None
    spec = ModuleSpec(name, loader, origin=init if loader else None)
    spec.submodule_search_locations, spec.has_location = [top], bool(loader)
    sys.modules[name] = module_from_spec(spec)
    if loader:
        loader.exec_module(sys.modules[name])
    return import_module(".".join([name, *inner]))


def _is_taken(name: str) -> bool:
    return name in sys.modules or name in sys.stdlib_module_names


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def _is_found_at(name: str, path: str, *, or_nowhere: bool = False) -> bool:
    """Whether `import name` would load this file or folder."""
    if (spec := find_spec(name)) is None:
        return or_nowhere
    return path in map(os.path.realpath, spec.submodule_search_locations or [spec.origin or ""])


def _module_form(path: str, name: str, error: BaseException) -> str:
    """Advice for a file that failed on an import which would work from the working directory."""
    module = os.path.splitext(os.path.abspath(path))[0].removeprefix(os.getcwd() + os.sep)
    parts = module.split(os.sep)
    if len(parts) < 2 or not all(map(str.isidentifier, parts)):
        return ""
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    is_here = missing and (os.path.isdir(missing) or os.path.isfile(f"{missing}.py"))
    if is_here or (isinstance(error, ImportError) and "relative import" in str(error)):
        return f" To import it from this folder, name it as {'.'.join(parts)}:{name or 'mcp'}."
    return ""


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
            + _api_advice({name: server})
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
        f"else, give its command: -- python {source}{_api_advice(vars(module))}"
    )


def _api_advice(values: dict[str, object]) -> str:
    for name, value in values.items():
        if callable(getattr(type(value), "openapi", None)):
            return f"\nTo serve its API as tools, make a server with mcp.mount(OpenAPI({name}))."
    return ""
