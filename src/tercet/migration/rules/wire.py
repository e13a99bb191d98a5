"""The protocol's objects that a handler builds by hand: notifications, capabilities and errors."""

import libcst as cst

from tercet.migration.editor import Editor
from tercet.migration.rules import calls
from tercet.migration.source import arguments, last_name
from tercet.protocol.errors import MISSING_CAPABILITY

_LISTS = [f"{kind}ListChangedNotification" for kind in ("Tool", "Resource", "Prompt")]
_UNASKED = "A client of 2026-07-28 now gets this log message only if it asks for a level."
_LOWERED = "A client from before 2026-07-28 that lacks the extension now gets a tool error."


def move(editor: Editor) -> None:
    checks = []
    for call in editor.file.all(cst.Call):
        name, ctx = last_name(call.func), _context_of(editor, call)
        if ctx and name == "send_notification" and call.args:
            _notification(editor, call, ctx)
        elif ctx and name == "check_client_capability" and len(call.args) == 1:
            checks.append((call, ctx))
        elif editor.peer_name(call.func) == "require_client_extension":
            _require_extension(editor, call)
    if checks:
        _capabilities(editor, checks)


def _context_of(editor: Editor, call: cst.Call) -> cst.BaseExpression | None:
    """The `ctx` of `ctx.f()`, `ctx.session.f()` or `ctx.request_context.session.f()`."""
    node = call.func
    while isinstance(node, cst.Attribute):
        node = node.value
        if last_name(node) not in ("session", "request_context"):
            found = editor.resolve(node)
            return node if found and found.kind == "context" else None
    return None


def _notification(editor: Editor, call: cst.Call, ctx: cst.BaseExpression) -> None:
    sent, line = call.args[0].value, editor.statement_of(call)
    if (outer := editor.peer_call(sent, "ServerNotification")) and outer.args:
        sent = outer.args[0].value
    if line and editor.peer_call(sent, *_LISTS):
        if calls.make_dynamic(editor, calls.server_around(editor, call), call):
            editor.remove(line)
        return
    fields = calls.params_of(editor, sent, "LoggingMessageNotification", "Params")
    if {"level", "data"} <= fields.keys() <= {"level", "data", "logger"}:
        named = ", logger_name={}" if "logger" in fields else ""
        parts = [fields[key] for key in ("level", "data", "logger") if key in fields]
        editor.put(call, f"{{}}.log({{}}, {{}}{named})", ctx, *parts)
        editor.notice(call, calls.DEBUG)
        editor.notice(call, _UNASKED)


def _capabilities(editor: Editor, checks: list[tuple[cst.Call, cst.BaseExpression]]) -> None:
    """Capabilities with no settings become a set of their names."""
    file = editor.file
    places = {file.module, *(file.scope(call) for call, _ in checks)}
    made = editor.codebase.calls.get("ClientCapabilities", [])
    if not made or not all(
        home is file
        and file.scope(call) in places
        and call.args
        and all(a.keyword and isinstance(a.value, cst.Call) and not a.value.args for a in call.args)
        for home, call in made
    ):
        return
    for _, call in made:
        quote = file.free_quote(call)
        editor.put(call, "{" + ", ".join(quote + name + quote for name in arguments(call)) + "}")
    for call, ctx in checks:
        editor.put(call, "{}.issubset({}.client_capabilities)", call.args[0].value, ctx)


def _require_extension(editor: Editor, call: cst.Call) -> None:
    found, line = arguments(call, "ctx identifier"), editor.statement_of(call)
    if line is None or found.keys() != {"ctx", "identifier"}:
        return
    ctx, name = (editor.file.code(found[key].value) for key in ("ctx", "identifier"))
    indent = editor.file.module.default_indent
    editor.insert(
        line,
        f"if {name} not in {ctx.removesuffix('.request_context')}.client_capabilities"
        f'.get("extensions", ()):\n'
        f"{indent}raise {editor.need('MCPError')}(\n"
        f"{indent * 2}{MISSING_CAPABILITY},\n"
        f'{indent * 2}"Client did not declare required extension " + repr({name}),\n'
        f'{indent * 2}{{"requiredCapabilities": {{"extensions": {{{name}: {{}}}}}}}},\n'
        f"{indent})",
    )
    editor.notice(call, _LOWERED)
    editor.remove(line)
