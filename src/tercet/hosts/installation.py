"""One named entry in one host's file."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from tercet.audit.catalogue import Json, list_of, object_of
from tercet.hosts.entries import SOURCE_FILE, STORE, TERCET, LocalServer, RemoteServer, Server
from tercet.hosts.errors import SetupError
from tercet.hosts.known import Host
from tercet.hosts.secrets import HIDDEN, is_harmless, without_secrets
from tercet.hosts.settings import SettingsFile
from tercet.state.location import default_file

_KEPT_BY_HOSTS = ("HOME", "LOGNAME", "USER", "SHELL", "TERM")
_KEPT_ON_WINDOWS = ("APPDATA", "LOCALAPPDATA", "PATHEXT", "SYSTEMROOT", "TEMP", "USERPROFILE")


@dataclass(frozen=True)
class Installation:
    host: Host
    settings: SettingsFile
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

    def entry(self, server: Server) -> Json:
        if isinstance(server, LocalServer):
            server = server.with_store(self.store)
        entry = self.host.spell(server)
        if self.settings.shared and (shown := _shown(entry, server)) != entry:
            raise SetupError(
                f"{self.settings.path.resolve()} is meant for version control, and this entry "
                f"would hold what may be a secret, shown as {HIDDEN}. Pass it with --env, --token "
                "or -H, which write a reference in every host but Claude Desktop, or use a file "
                f"that is in no repository (see --scope).\n\n"
                + self.settings.snippet(self.name, shown)
            )
        return entry

    def snippet(self, server: Server) -> str:
        return self.settings.snippet(self.name, self.shown(server))

    def shown(self, server: Server) -> Json:
        return _shown(self.entry(server), server)

    def check(self, server: Server) -> Json:
        """The entry that is there already, unless that is another server's."""
        old = self.settings.section().get(self.name)
        if old is None:
            return {}
        (was_guarded, reached), (is_guarded, wanted) = identity(old), _identity_of(server)
        if reached != wanted:
            raise SetupError(
                f"{self.settings.path} was left untouched: it has a different server named "
                f'"{self.name}". Choose another with --name, or replace that one with --force.'
            )
        if was_guarded != is_guarded:
            raise SetupError(
                f'{self.settings.path} was left untouched: it has "{self.name}" '
                f"{'behind' if was_guarded else 'without'} the guard. --force replaces that "
                "entry whole, so pass its variables again."
            )
        return object_of(old)

    def write(self, server: Server, *, force: bool) -> None:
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
        if passed := list_of(old.get("env_vars")):
            old["env_vars"] = [name for name in passed if name not in list(new.get("env", ()))]
        merged = old | new
        for key in old.keys() & new.keys() - {"args"}:
            if isinstance(new[key], dict):
                merged[key] = object_of(old[key]) | new[key]
            elif isinstance(new[key], list):
                merged[key] = new[key] + [one for one in list_of(old[key]) if one not in new[key]]
        self.settings.put(self.name, merged)


def _shown(entry: Json, server: Server) -> Json:
    """The entry, less whatever may be a secret."""
    if isinstance(server, RemoteServer):
        return entry | {"url": without_secrets([server.url])[0]}
    shown: Json = entry | {"args": without_secrets(entry["args"])}
    for name, value in server.known_env().items():
        if object_of(entry.get("env")).get(name) == value and not is_harmless(name, value):
            shown["env"] = shown["env"] | {name: HIDDEN}
    return shown


def identity(entry: object) -> tuple[bool, list[object]]:
    """Whether an entry is guarded, and the server that it reaches, whichever Python runs it."""
    fields = object_of(entry)
    words = [fields["url"]] if "url" in fields else [fields.get("command")]
    words += list_of(fields.get("args"))
    is_guarded = words[1:5] == [*TERCET[1:], "guard"]
    if is_guarded:
        words = words[words.index("--") + 1 :] if "--" in words else words[6:7]
    if words[1:5] != [*TERCET[1:], "run"]:
        return is_guarded, words
    if not any(SOURCE_FILE.fullmatch(str(word)) for word in words[5:]):
        # Many projects have a `server:mcp`, and the folder tells them apart.
        folders = str(object_of(fields.get("env")).get("PYTHONPATH", ""))
        words.append("" if "${" in folders else folders)
    return is_guarded, words[5:]


def _identity_of(server: Server) -> tuple[bool, list[object]]:
    if isinstance(server, RemoteServer):
        return identity({"url": server.url})
    env = {name: value for name, value in server.env.items() if isinstance(value, str)}
    return identity({"command": server.command[0], "args": server.command[1:], "env": env})


def entries_of(server: Server, settings: SettingsFile) -> Json:
    """A file's entries for this server, guarded or not, by name."""
    _, wanted = _identity_of(server)
    return {name: each for name, each in settings.section().items() if identity(each)[1] == wanted}


def sparse_environment() -> dict[str, str]:
    """As little as any host hands to a server."""
    kept = _KEPT_ON_WINDOWS if os.name == "nt" else _KEPT_BY_HOSTS
    return {"PATH": os.defpath} | {name: os.environ[name] for name in kept if name in os.environ}
