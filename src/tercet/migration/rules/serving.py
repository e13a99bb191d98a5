"""How the server is run: transports, addresses, and applications that mount it."""

from typing import Any
from urllib.parse import urlsplit

import libcst as cst

from tercet.migration.codebase import APP_MAKERS, Referent
from tercet.migration.editor import Editor
from tercet.migration.rules import calls
from tercet.migration.source import PythonFile, arguments, is_constant, last_name, text_of
from tercet.migration.table import DROP, row_for
from tercet.protocol.addresses import is_loopback

RUNNERS = {
    "run": "",
    "run_async": "",
    "run_stdio_async": "stdio",
    "run_sse_async": "sse",
    "run_http_async": "streamable-http",
    "run_streamable_http_async": "streamable-http",
}
_ADDRESS = {"host": "host", "port": "port", "streamable_http_path": "path"}
_OPEN = "`auth=` on the server, or `auth=NoAuth()` to let anyone in: it refuses to go without"
_LOOPBACK = (
    "Without auth=, HTTP is served only to localhost, and not through a proxy. "
    "A browser's origin must be in allowed_origins=."
)
_ROOT = (
    "The endpoint also answers at the application's root, and with a trailing slash. "
    "A guard in front of it must cover those paths."
)
_LAZY = "Mounted in another application, the server starts its lifespan at its first request."
_NO_SSE = '`"streamable-http"`, and point clients at `/mcp`: HTTP+SSE is not served'


def move_options(editor: Editor, call: cst.Call, found: dict[str, cst.Arg]) -> None:
    """The constructor's host, port and path go to each call that serves HTTP."""
    server = editor.resolve(call)
    if "transport_security" in found:
        _security(editor, found["transport_security"], server)
    for name in [name for name in found if name in _ADDRESS]:
        arg = found[name]
        users = [] if server is None else _http_calls(editor, server, name)
        is_read = server and _settings(editor, server, name)
        if server and not is_read and all(_means_same(editor, arg.value, *u) for u in users):
            editor.drop(arg)
            for file, user in users:
                if _ADDRESS[name] not in arguments(user):
                    code = f"{_ADDRESS[name]}={editor.file.code(arg.value)}"
                    editor.editors[file].add_argument(user, code)
            if users and name == "host":
                _check_host(editor, arg, server)
            if not users:
                editor.notice(arg, f"{name}= is gone: nothing here uses it. Pass it when serving.")
        else:
            editor.unmoved(arg, "option", name)
    for name in found.keys() & _ADDRESS.keys():
        del found[name]


def move_call(editor: Editor, call: cst.Call, member: cst.Attribute, server: Referent) -> None:
    name = member.attr.value
    found = calls.named(editor, call, server.peer, name, 0 if RUNNERS.get(name) else 1)
    transport = found.get("transport") or (found.get("#0") if name in RUNNERS else None)
    if transport and text_of(transport.value) == "sse":
        editor.problem(transport, _NO_SSE)
    elif transport and name in APP_MAKERS:
        editor.drop(transport)
    elif transport and is_constant(transport.value, "None"):
        editor.put(transport.value, '"stdio"')
    elif transport and server.is_foreign and text_of(transport.value) is None:
        editor.notice(transport, 'The transport "sse" is refused. Use "streamable-http".')
    if name == "run_sse_async":
        editor.problems.append((call, name, _NO_SSE))
    if RUNNERS.get(name):
        editor.change(member, attr=cst.Name("run_async"))
        if name != "run_stdio_async" and transport is None:
            editor.add_argument(call, f'transport="{RUNNERS[name]}"')
    if server.is_foreign and _serves_http(call):
        editor.notice(call, _LOOPBACK)
        editor.notice(call, _ROOT)
    if "host" in found:
        _check_host(editor, found["host"], server)
    if "transport_security" in found:
        _security(editor, found["transport_security"], server)
    if name in APP_MAKERS:
        editor.change(member, attr=cst.Name("asgi_app"))
        if "host" in found:
            editor.drop(found["host"])
        if "middleware" in found and not is_constant(found["middleware"].value, "None"):
            editor.drop(found["middleware"])
            _wrap(editor, call, found["middleware"].value)
        if "auth" in found:
            editor.unmoved(found["auth"], "member", "auth")
    calls.move_keywords(editor, found, "serving")


def move_app_member(editor: Editor, member: cst.Attribute, app: Referent) -> None:
    """The peers' application is Starlette's, and Tercet's is plain ASGI."""
    name, above = member.attr.value, editor.file.parents[member]
    if not app.is_foreign:
        return
    if name == "lifespan" and isinstance(above, cst.Arg) and is_constant(above.keyword, "lifespan"):
        editor.drop(above)
        editor.notice(member, _LAZY)
    elif name == "add_middleware" and app.file in editor.editors:
        assert app.file and isinstance(app.node, cst.Call)
        _wrap(editor.editors[app.file], app.node)
    elif name == "lifespan" and (call := editor.file.call_of(member)) and _unenter(editor, call):
        pass
    else:
        editor.problem(member, "`mcp.route`, or a Starlette application that mounts `asgi_app()`")


def move_member(editor: Editor, member: cst.Attribute, server: Referent) -> None:
    inner = editor.file.attribute_of(member)
    call = inner and editor.file.call_of(inner)
    if member.attr.value == "settings" and inner and _setting(editor, inner, server):
        return
    if not (inner and call and inner.attr.value == "run" and _unenter(editor, call)):
        editor.unmoved(inner or member, "member", member.attr.value)


def _setting(editor: Editor, setting: cst.Attribute, server: Referent) -> bool:
    """`mcp.settings.port = x` becomes a variable, if every run comes after it."""
    file, name = editor.file, setting.attr.value
    if name not in _ADDRESS:
        line = file.enclosing(setting, cst.SimpleStatementLine)
        row = row_for("option", name)
        if line and len(line.body) == 1 and file.is_target(setting) and row and row.to == DROP:
            editor.remove(line)
            editor.notice(setting, row.notice)
            return True
        return False
    here = [node for other, node in _settings(editor, server, name) if other is file]
    users = _http_calls(editor, server, name)
    variable, made = f"http_{_ADDRESS[name]}", calls.constructor(editor, server)
    if not users or any(other is not file for other, _ in users):
        return False
    writes = [node for node in here if isinstance(file.parents[node], cst.AssignTarget)]
    reads = [node for node in (*here, *(call for _, call in users)) if node not in writes]
    if not all(any(_precedes(file, write, read) for write in writes) for read in reads):
        return False
    is_spread = len({file.scope(node) for node in writes}) > 1
    if is_spread or file.lookup(variable, setting) or (made and name in arguments(made[1])):
        return False
    editor.put(setting, variable)
    if setting is writes[0]:
        for _, user in users:
            editor.add_argument(user, f"{_ADDRESS[name]}={variable}")
    if name == "host" and setting in writes and (assigned := file.enclosing(setting, cst.Assign)):
        _check_host(editor, assigned, server)
    return True


def _precedes(file: PythonFile, write: cst.CSTNode, read: cst.CSTNode) -> bool:
    """Whether every way to `read` passes `write`."""
    line = file.enclosing(write, cst.SimpleStatementLine)
    is_after = file.scope(read) is file.scope(write) and file.order[read] > file.order[write]
    return line is not None and is_after and file.parents[line] in file.ancestors(read)


def _settings(
    editor: Editor, server: Referent, name: str
) -> list[tuple[PythonFile, cst.Attribute]]:
    return [
        (file, node)
        for file in editor.codebase.files
        for node in file.all(cst.Attribute)
        if node.attr.value == name
        and isinstance(node.value, cst.Attribute)
        and node.value.attr.value == "settings"
        and _may_be(editor.codebase.resolve(file, node.value.value), server)
    ]


def _may_be(found: Referent | None, server: Referent) -> bool:
    if found is None or found.kind != "server":
        return False
    return None in (found.node, server.node) or found.node is server.node


def _http_calls(editor: Editor, server: Referent, option: str) -> list[tuple[PythonFile, cst.Call]]:
    """The calls that would use one of a server's address options."""
    names = [*RUNNERS, *(APP_MAKERS if option == "streamable_http_path" else ())]
    return [
        (file, call)
        for name in names
        for file, call in editor.codebase.calls.get(name, ())
        if isinstance(call.func, cst.Attribute)
        and _may_be(editor.codebase.resolve(file, call.func.value), server)
        and _serves_http(call)
    ]


def _serves_http(call: cst.Call) -> bool:
    name, found = last_name(call.func), arguments(call, "transport")
    if name in ("run", "run_async"):
        return "**" in found or (
            "transport" in found and text_of(found["transport"].value) != "stdio"
        )
    return name != "run_stdio_async"


def _means_same(editor: Editor, value: cst.CSTNode, file: PythonFile, at: cst.CSTNode) -> bool:
    """Whether an expression could be written at another place, with each name as it was."""
    for name in editor.file.inside(value, cst.Name):
        here, there = editor.file.lookup(name.value, name), file.lookup(name.value, at)
        is_same_import = [b.imported or b for b in here] == [b.imported or b for b in there]
        if len(here) > 1 or not is_same_import or name.value == "self":
            return False
    return True


def _check_host(editor: Editor, given: cst.Arg | cst.Assign, server: Referent) -> None:
    hosts = [text_of(each) for each in editor.file.inside(given.value, cst.SimpleString)]
    is_literal = text_of(given.value) is not None
    is_open = "0.0.0.0" in hosts or (is_literal and not is_loopback(hosts[0] or ""))
    if is_open and not _has_auth(editor, server):
        editor.problem(given, _OPEN)


def _has_auth(editor: Editor, server: Referent | None) -> bool:
    made = calls.constructor(editor, server)
    if made is None:
        return server is not None and not server.is_foreign
    return not arguments(made[1]).keys().isdisjoint(("auth", "token_verifier"))


def _security(editor: Editor, arg: cst.Arg, server: Referent | None) -> None:
    found = editor.resolve(arg.value)
    if not (found and found.file and found.name == "TransportSecuritySettings" and found.node):
        return
    options = arguments(cst.ensure_type(found.node, cst.Call))
    lists = {}
    for name in options.keys() - {"enable_dns_rebinding_protection"}:
        elements = getattr(options[name].value, "elements", None)
        if elements is None or None in (texts := [text_of(each.value) for each in elements]):
            return
        lists[name] = [str(text) for text in texts]
    origins = lists.get("allowed_origins", [])
    exact = ", ".join(f'"{origin}"' for origin in origins if "*" not in origin)
    if exact and not calls.set_option(editor, server, "allowed_origins", f"[{exact}]"):
        return
    hosts = (
        urlsplit(f"//{host.removesuffix(':*')}").hostname for host in lists.get("allowed_hosts", ())
    )
    if not all(is_loopback(host or "") for host in hosts):
        if _has_auth(editor, server):
            editor.notice(arg, "The Host header is no longer checked. The token and origin are.")
        else:
            editor.problem(arg, _OPEN)
    if any("*" in origin for origin in origins):
        editor.notice(arg, "An origin with * is no longer allowed. List each in allowed_origins=.")
    editor.drop(arg)
    editor.notice(arg, _LOOPBACK)
    if found.file is editor.file:
        calls.remove_if_unused(editor, cst.ensure_type(found.node, cst.Call))


def _wrap(editor: Editor, call: cst.Call, middleware: cst.BaseExpression | None = None) -> None:
    """Mount the application in Starlette, which has middleware."""
    if (call, "wrapped") not in editor.done:
        editor.done.add((call, "wrapped"))
        app = editor.need("Starlette", "starlette.applications")
        routes = f'routes=[{editor.need("Mount", "starlette.routing")}("", app={{}})]'
        if middleware is None:
            editor.put(call, f"{app}({routes})", call)
        else:
            editor.put(call, f"{app}({routes}, middleware={{}})", call, middleware)
        editor.notice(call, _LAZY)


def _unenter(editor: Editor, call: cst.Call) -> bool:
    """Take out `async with call:` or `await stack.enter_async_context(call)`."""
    file = editor.file
    above = file.parents[call]
    outer = file.parents[above]
    if isinstance(outer, cst.Call) and last_name(outer.func) == "enter_async_context":
        if line := editor.statement_of(outer):
            editor.remove(line)
            editor.notice(call, _LAZY)
        return line is not None
    if not (isinstance(above, cst.WithItem) and isinstance(outer, cst.With)) or above.asname:
        return False
    if not isinstance(outer.body, cst.IndentedBlock):
        return False
    editor.forget(above)
    editor.notice(call, _LAZY)
    if (outer, "unentered") not in editor.done:
        editor.done.add((outer, "unentered"))
        editor.splice(
            outer, lambda new: _without_items(new, list(map(editor.is_gone, outer.items)))
        )
    return True


def _without_items(statement: Any, are_gone: list[bool]) -> list[Any]:
    items = [item for item, gone in zip(statement.items, are_gone, strict=True) if not gone]
    if items:
        items[-1] = items[-1].with_changes(comma=statement.items[-1].comma)
        return [statement.with_changes(items=items)]
    first, *rest = statement.body.body
    comment = statement.body.header.comment
    above = [*statement.leading_lines, *([cst.EmptyLine(comment=comment)] if comment else [])]
    return [first.with_changes(leading_lines=[*above, *first.leading_lines]), *rest]
