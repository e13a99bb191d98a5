"""Who may reach the server over HTTP: its address, and the hosts and origins that it allows."""

from urllib.parse import urlsplit

import libcst as cst

from tercet.migration.codebase import Referent
from tercet.migration.editor import Editor
from tercet.migration.rules import calls
from tercet.migration.source import arguments, is_constant, text_of
from tercet.protocol.addresses import is_loopback

LOOPBACK = (
    "Without auth=, HTTP is served only to localhost, and not through a proxy. "
    "A browser's origin must be in allowed_origins=."
)
_OPEN = "`auth=` on the server, or `auth=NoAuth()` to let anyone in: it refuses to go without"
_STILL_OPEN = (
    "As before, anyone who reaches these hosts is served, now at any port. auth=NoAuth() says so: "
    "replace it to require a token. Questions and other state then need store=."
)


def check_host(editor: Editor, given: cst.Arg | cst.Assign, server: Referent) -> None:
    hosts = [text_of(each) for each in editor.file.inside(given.value, cst.SimpleString)]
    is_literal = text_of(given.value) is not None
    is_open = "0.0.0.0" in hosts or (is_literal and not is_loopback(hosts[0] or ""))
    if is_open and not _has_auth(editor, server):
        editor.problem(given, _OPEN)


def move_security(
    editor: Editor, arg: cst.Arg, server: Referent | None, app: cst.Call | None = None
) -> bool:
    """Move `transport_security=`. True if `app`, the server's only one, now serves other hosts."""
    found = editor.resolve(arg.value)
    if not (found and found.file and found.name == "TransportSecuritySettings" and found.node):
        return False
    options = arguments(cst.ensure_type(found.node, cst.Call))
    switch = options.pop("enable_dns_rebinding_protection", None)
    lists = {}
    for name, option in options.items():
        elements = getattr(option.value, "elements", None)
        if elements is None or None in (texts := [text_of(each.value) for each in elements]):
            return False
        lists[name] = [str(text) for text in texts]
    origins = lists.get("allowed_origins", [])
    exact = ", ".join(f'"{origin}"' for origin in origins if "*" not in origin)
    named = lists.get("allowed_hosts", ())
    hosts = [urlsplit(f"//{host.removesuffix(':*')}").hostname or "" for host in named]
    is_public = not all(map(is_loopback, hosts))
    is_open = is_public and not _has_auth(editor, server)
    is_checked = switch is None or is_constant(switch.value, "True")
    if is_open and not (is_checked and app and _serve_hosts(editor, app, server, hosts)):
        editor.problem(arg, _OPEN)
        return False
    if exact and not calls.set_option(editor, server, "allowed_origins", f"[{exact}]"):
        return False
    if is_public and not is_open:
        editor.notice(arg, "The Host header is no longer checked. The token and origin are.")
    if any("*" in origin for origin in origins):
        editor.notice(arg, "An origin with * is no longer allowed. List each in allowed_origins=.")
    editor.drop(arg)
    editor.notice(arg, _STILL_OPEN if is_open else LOOPBACK)
    if found.file is editor.file:
        calls.remove_if_unused(editor, cst.ensure_type(found.node, cst.Call))
    return is_open


def _serve_hosts(editor: Editor, app: cst.Call, server: Referent | None, hosts: list[str]) -> bool:
    """Keep a server with no auth open to the hosts that it names, and to no others."""
    made = calls.constructor(editor, server)
    # Starlette would check a route's host too, and `NoAuth`'s caller would pass for a token's.
    has_more = editor.codebase.calls.keys() & {"custom_route", "get_access_token"}
    if made is None or has_more or any("*" in host or ":" in host for host in hosts):
        return False
    calls.set_option(editor, server, "auth", f"{made[0].need('NoAuth')}()")
    check = editor.need("TrustedHostMiddleware", "starlette.middleware.trustedhost")
    listed = ", ".join(f'"{host}"' for host in dict.fromkeys(hosts))
    editor.put(app, f"{check}({{}}, allowed_hosts=[{listed}], www_redirect=False)", app)
    return True


def _has_auth(editor: Editor, server: Referent | None) -> bool:
    made = calls.constructor(editor, server)
    if made is None:
        return server is not None and not server.is_foreign
    return not arguments(made[1]).keys().isdisjoint(("auth", "token_verifier"))
