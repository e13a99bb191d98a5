"""How the server is run: transports, addresses, and applications that mount it."""

from typing import Any

import libcst as cst

from tercet.migration.codebase import APP_MAKERS, Referent
from tercet.migration.editor import Editor
from tercet.migration.rules import calls, exposure
from tercet.migration.source import PythonFile, arguments, is_constant, last_name, text_of
from tercet.migration.table import DROP, row_for

RUNNERS = {
    "run": "",
    "run_async": "",
    "run_stdio_async": "stdio",
    "run_sse_async": "sse",
    "run_http_async": "streamable-http",
    "run_streamable_http_async": "streamable-http",
}
_ADDRESS = {"host": "host", "port": "port", "streamable_http_path": "path"}
_WRAPPED = ("transport", "middleware")
_STARLETTES = (
    "add_exception_handler add_middleware add_route host lifespan mount router routes state "
    "url_path_for"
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
        exposure.move_security(editor, found["transport_security"], server)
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
                exposure.check_host(editor, arg, server)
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
    is_open = False
    if "transport_security" in found:
        serving = _http_calls(editor, server, "streamable_http_path")
        is_open = exposure.move_security(editor, found["transport_security"], server, serving)
    if server.is_foreign and _serves_http(call):
        editor.notice(call, "" if is_open else exposure.LOOPBACK)
        editor.notice(call, _ROOT)
        path = found.get("path") or found.get("streamable_http_path")
        if endpoint := (text_of(path.value) or "" if path else "/mcp").rstrip("/"):
            exposure.check_path_guards(editor, endpoint)
    if "host" in found:
        exposure.check_host(editor, found["host"], server)
    if name in APP_MAKERS:
        editor.change(member, attr=cst.Name("asgi_app"))
        if "host" in found:
            editor.drop(found["host"])
        if "middleware" in found and not is_constant(found["middleware"].value, "None"):
            editor.drop(found["middleware"])
            _wrap(editor, call, found["middleware"].value)
        if "auth" in found:
            editor.unmoved(found["auth"], "member", "auth")
    elif "middleware" in found and not is_constant(found["middleware"].value, "None"):
        chosen = text_of(transport.value) if transport else RUNNERS[name]
        if chosen in ("http", "streamable-http"):
            _run_with_middleware(editor, call, member, found)
    calls.move_keywords(editor, found, "serving")


def _run_with_middleware(
    editor: Editor, call: cst.Call, member: cst.Attribute, found: dict[str, cst.Arg]
) -> None:
    """ASGI middleware goes in a Starlette application, which uvicorn runs."""
    rows = [row_for("serving", name) for name in found.keys() - {*_ADDRESS.values(), *_WRAPPED}]
    if not all(row and row.to == DROP for row in rows):
        return
    for row in filter(None, rows):
        editor.notice(call, row.notice)
    given = {name: arg.value for name, arg in found.items()}
    address = [name for name in ("host", "port") if name in given]
    path = [given["path"]] if "path" in given else []
    app = _mounted(editor, f"{{}}.asgi_app({'{}' * len(path)})", ", middleware={}")
    options, uvicorn = (
        app + "".join(f", {name}={{}}" for name in address),
        editor.need("uvicorn", ""),
    )
    is_sync = member.attr.value == "run"
    run = (
        f"{uvicorn}.run({options})"
        if is_sync
        else f"{uvicorn}.Server({uvicorn}.Config({options})).serve()"
    )
    editor.put(
        call, run, member.value, *path, given["middleware"], *map(given.__getitem__, address)
    )
    editor.notice(call, _LAZY)


def move_app_member(editor: Editor, member: cst.Attribute, app: Referent) -> None:
    """The peers' application is Starlette's, and Tercet's is plain ASGI."""
    name, above = member.attr.value, editor.file.parents[member]
    if not app.is_foreign and name not in _STARLETTES.split():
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
        exposure.check_host(editor, assigned, server)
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
        and calls.may_be(editor.codebase.resolve(file, node.value.value), server)
    ]


def _http_calls(editor: Editor, server: Referent, option: str) -> list[tuple[PythonFile, cst.Call]]:
    """The calls that would use one of a server's address options."""
    names = [*RUNNERS, *(APP_MAKERS if option == "streamable_http_path" else ())]
    return [each for each in calls.method_calls(editor, server, *names) if _serves_http(each[1])]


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


def _wrap(editor: Editor, call: cst.Call, middleware: cst.BaseExpression | None = None) -> None:
    """Mount the application in Starlette, which has middleware."""
    if (call, "wrapped") not in editor.done:
        editor.done.add((call, "wrapped"))
        if middleware is None:
            editor.put(call, _mounted(editor, "{}"), call)
        else:
            editor.put(call, _mounted(editor, "{}", ", middleware={}"), call, middleware)
        editor.notice(call, _LAZY)


def _mounted(editor: Editor, app: str, options: str = "") -> str:
    mount = f'{editor.need("Mount", "starlette.routing")}("", app={app})'
    return f"{editor.need('Starlette', 'starlette.applications')}(routes=[{mount}]{options})"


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
