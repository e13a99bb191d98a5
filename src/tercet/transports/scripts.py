"""The module that defines a server, which may be running as a script."""

import os
import sys
from typing import Any

from tercet.protocol.errors import DefinitionError
from tercet.server.core.logs import logger

_SCRIPTS = ("__main__", "__mp_main__")


def origin(server_name: str) -> str:
    """The file whose code is making a server. A script also becomes importable by its name.

    Otherwise `from server import mcp` would run `server.py` a second time, and register tools on
    a copy that nobody serves.
    """
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_name == "__init__":  # a subclass's, too
        frame = frame.f_back
    names = frame.f_globals
    path = os.path.realpath(str(names.get("__file__", "")))
    script = getattr(sys.modules["__main__"], "__file__", None)
    module = sys.modules.get(names.get("__name__", ""))
    if module is not None and module.__name__ in _SCRIPTS and vars(module) is names:
        if name := _importable_name(names, path):
            sys.modules.setdefault(name, module)
    elif module is not None and script and os.path.realpath(script) == path:
        logger.warning(
            'Server "%s" is being made twice, since %s is both the script and the module %s. '
            "What is registered on this copy is not served by the script. Run: python -m %s",
            server_name,
            path,
            module.__name__,
            module.__name__,
        )
    return path


def _importable_name(names: dict[str, Any], path: str) -> str | None:
    if spec := names.get("__spec__"):  # run by `python -m`
        return str(spec.name)
    folder, file = os.path.split(path)
    is_found = file.endswith(".py") and folder == os.path.realpath(sys.path[0])
    stem = file.removesuffix(".py")
    return stem if is_found and stem not in sys.stdlib_module_names else None


def address_of(server: object, server_name: str) -> tuple[str, str]:
    """The module and name under which a worker, which starts afresh, will find a server."""
    for module in sorted(sys.modules, key=lambda name: name != "__main__"):
        for name, value in list(getattr(sys.modules[module], "__dict__", {}).items()):
            if value is server:
                return module, name
    raise DefinitionError(
        f'Server "{server_name}": each worker imports it afresh, so with workers= it must be '
        "a variable at the top level of a module."
    )
