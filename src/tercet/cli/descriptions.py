"""An OpenAPI description as a TARGET. Hosts wait on this, so it imports little."""

import os
import re
from typing import Any

import tercet

_SNIFFED_BYTES = 256 * 2**20
_NOWHERE = "https://api.invalid"


def is_description(target: str) -> bool:
    if "://" in target or not target.lower().endswith((".json", ".yaml", ".yml")):
        return False
    if not target.lower().endswith(".json"):
        return " " not in target or os.path.isfile(target)  # or else it is a command's last word
    try:
        with open(target, "rb") as file:
            data = file.read(_SNIFFED_BYTES if os.path.isfile(target) else 0).replace(b"\0", b"")
    except OSError:
        return False
    return (
        bool(re.search(rb'"(openapi|swagger)"\s*:\s*"?\d', data)) and b'"lockVersion"' not in data
    )


def source_for(path: str, *, list_only: bool = False, **options: Any) -> Any:
    """With `list_only`, nothing will be called, so the API need have no address."""
    try:
        return tercet.OpenAPI(path, **options)
    except tercet.DefinitionError as error:
        if not (list_only and "--base-url" in str(error)):
            raise
    options["base_url"] = _NOWHERE
    return tercet.OpenAPI(path, **options)


def server_for(path: str, options: dict[str, Any], rules: dict[str, Any]) -> Any:
    server = tercet.MCPServer(os.path.splitext(os.path.basename(path))[0][:40] or "api")
    server._catalogue.settings.origin = os.path.realpath(path)  # for a store of its own
    server.mount(source_for(path, **options), **rules)
    return server
