"""The environment that a guarded server is given."""

import os
from collections.abc import Iterable

from tercet.auth.caller import CALLER_VARIABLE, CHAIN_VARIABLE

# What programs need in order to start at all. Hosts pass on everything, their own API key included.
BASIC = frozenset(
    {
        "HOME",
        "LOGNAME",
        "PATH",
        "SHELL",
        "TERM",
        "USER",
        "TMPDIR",
        "TZ",
        "LANG",
        "LC_ALL",
        "LC_CTYPE",
    }
    | {"APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROGRAMFILES"}
    | {"PROCESSOR_ARCHITECTURE", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP", "USERNAME"}
    | {"USERPROFILE", "WINDIR"}
)


def basic(named: Iterable[str] = ()) -> dict[str, str]:
    """The basic variables, and those named as `NAME` or `NAME=VALUE`, and then a gateway's."""
    environment = {}
    for entry in (*sorted(BASIC), *named, CALLER_VARIABLE, CHAIN_VARIABLE):
        name, equals, value = entry.partition("=")
        if equals or name in os.environ:
            environment[name] = value if equals else os.environ[name]
    return environment
