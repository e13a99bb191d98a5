"""One named entry in one host's file."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tercet.audit.catalogue import list_of, object_of
from tercet.hosts.entries import STORE, TERCET, Local, Remote
from tercet.hosts.errors import SetupError
from tercet.hosts.known import Host
from tercet.hosts.secrets import HIDDEN, carries_secret, is_harmless
from tercet.hosts.settings import Json, Settings
from tercet.state.location import default_file

_KEPT_BY_HOSTS = ("HOME", "LOGNAME", "USER", "SHELL", "TERM")
_KEPT_ON_WINDOWS = ("APPDATA", "LOCALAPPDATA", "PATHEXT", "SYSTEMROOT", "TEMP", "USERPROFILE")


@dataclass(frozen=True)
class Installation:
    host: Host
    settings: Settings
    name: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]+", self.name) or self.name == "workspace":
            raise SetupError(
                f'Hosts do not take "{self.name}" as a name. Pass --name with letters, digits, '
                '"_" and "-", other than "workspace".'
            )

    @property
    def store(self) -> str:
        """The entry's own store, so that two hosts never share keys, handles or tasks."""
        return f"sqlite:///{self._own_file}"

    @property
    def lock(self) -> Path:
        if self.settings.shared:
            return self.settings.path.with_name(f"{self.name}.tercet.lock.json")
        return self._own_file.with_suffix(".lock.json")

    @property
    def _own_file(self) -> Path:
        return default_file(self.name, "\n".join([str(self.settings.path), *self.settings.keys]))

    def entry(self, server: Local | Remote) -> Json:
        if isinstance(server, Local):
            server = server.with_store(self.store)
        entry = self.host.spell(server)
        words = server.command if isinstance(server, Local) else [server.url]
        if self.settings.shared and (_secret_values(entry, server) or carries_secret(words)):
            raise SetupError(
                f"{self.settings.path} is meant for version control, and this entry would hold "
                "what may be a secret. Pass it with --env, --token or -H, which write a "
                "reference where the host has them, or choose a --scope that is not shared."
            )
        return entry

    def snippet(self, server: Local | Remote) -> str:
        return self.settings.snippet(self.name, self.shown(server))

    def shown(self, server: Local | Remote) -> Json:
        """The entry, less the variables' values that may be secrets."""
        entry = self.entry(server)
        for name in _secret_values(entry, server):
            entry["env"][name] = HIDDEN
        return entry

    def check(self, server: Local | Remote) -> Json:
        """The entry that is there already, unless that is another server's."""
        old = self.settings.section().get(self.name)
        if old is not None and identity(old) != identity(self.host.spell(server)):
            raise SetupError(
                f"{self.settings.path} was left untouched: it has a different server named "
                f'"{self.name}". Choose another with --name, or replace that one with --force.'
            )
        return object_of(old)

    def write(self, server: Local | Remote, *, force: bool) -> None:
        """Adds the entry, or updates it and keeps what the user has added to it."""
        old = {} if force else self.check(server)
        new = self.entry(server)
        env = object_of(old.get("env"))
        if object_of(new.get("env")).get(STORE) == self.store and (
            STORE in env or STORE in list_of(old.get("env_vars"))
        ):
            del new["env"][STORE]
        for name in new.get("env_vars", ()):
            env.pop(name, None)
        merged = old | new
        for key in old.keys() & new.keys() - {"args"}:
            if isinstance(new[key], dict):
                merged[key] = object_of(old[key]) | new[key]
            elif isinstance(new[key], list):
                merged[key] = new[key] + [one for one in list_of(old[key]) if one not in new[key]]
        self.settings.put(self.name, merged)


def _secret_values(entry: Json, server: Local | Remote) -> list[str]:
    known = server.known_env() if isinstance(server, Local) else {}
    return [
        name
        for name, value in object_of(entry.get("env")).items()
        if value == known.get(name) and not is_harmless(name, value)
    ]


def identity(entry: object) -> tuple[bool, list[object]]:
    """Whether an entry is guarded, and the server that it reaches, whichever Python runs it."""
    fields = object_of(entry)
    words = [fields["url"]] if "url" in fields else [fields.get("command")]
    words += list_of(fields.get("args"))
    is_guarded = words[1:5] == [*TERCET[1:], "guard"]
    if is_guarded:
        words = words[words.index("--") + 1 :] if "--" in words else words[6:7]
    return is_guarded, words[5:] if words[1:5] == [*TERCET[1:], "run"] else words


def names_of(server: Local | Remote, settings: Settings) -> list[str]:
    """What a file calls this server, guarded or not."""
    if isinstance(server, Remote):
        _, wanted = identity({"url": server.url})
    else:
        _, wanted = identity({"command": server.command[0], "args": server.command[1:]})
    return [name for name, entry in settings.section().items() if identity(entry)[1] == wanted]


def sparse_environment() -> dict[str, str]:
    """As little as any host hands to a server."""
    kept = _KEPT_ON_WINDOWS if os.name == "nt" else _KEPT_BY_HOSTS
    return {"PATH": os.defpath} | {name: os.environ[name] for name in kept if name in os.environ}
