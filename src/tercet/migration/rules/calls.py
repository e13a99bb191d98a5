"""What the rules share: moving keywords by the table, and reaching a server's constructor."""

from collections.abc import Collection

import libcst as cst

from tercet.migration import Place, layout
from tercet.migration.codebase import Referent, subscripts
from tercet.migration.editor import Editor
from tercet.migration.source import (
    PythonFile,
    arguments,
    is_constant,
    last_name,
    parameters,
    text_of,
)
from tercet.migration.table import DROP, POSITIONS, row_for

DEBUG = "A client now gets debug messages only if it asks for that level."
_UNPACKED = "Keywords that are unpacked here were not checked. One that Tercet lacks is refused."


def named(editor: Editor, call: cst.Call, peer: str, method: str, same: int) -> dict[str, cst.Arg]:
    """A call's arguments by name. Positional ones after the first `same` become keywords."""
    positions = POSITIONS.get((peer, method)) or POSITIONS.get((peer.rstrip("12"), method), "")
    found = arguments(call, positions)
    if (positions or method == "server") and "*" in found:
        editor.problem(found["*"], "each argument by its keyword: their order is not the same")
        return found
    for name, arg in list(found.items())[same:]:
        if not arg.keyword and name.isidentifier():
            editor.name_argument(arg, name)
    if "**" in found and peer != "tercet":
        editor.notice(found["**"], _UNPACKED)
    return found


def move_keywords(
    editor: Editor, found: dict[str, cst.Arg], place: Place, but: Collection[str] = ()
) -> None:
    """Rename, drop or report each keyword that the table has."""
    if "**" in found:
        _unpacked(editor, found["**"], place, but)
    for name, arg in found.items():
        row = row_for(place, name)
        if row is None or name in but or editor.is_gone(arg):
            continue
        if row.to.isidentifier():
            editor.name_argument(arg, row.to)
        elif is_constant(arg.value, "None"):
            editor.drop(arg)
        elif row.to == DROP:
            editor.drop(arg)
            editor.notice(arg, row.notice)
        else:
            editor.problem(arg, row.fix)


def _unpacked(editor: Editor, arg: cst.Arg, place: Place, but: Collection[str]) -> None:
    """The keys that can be seen of `**options`, where it is written and where it is filled."""
    file, places = editor.file, [arg.value]
    keys: dict[cst.CSTNode, str | None] = {}
    if isinstance(arg.value, cst.Name):
        for binding in file.lookup(arg.value.value, arg):
            places += [binding.value] if binding.value else []
            for use in file.uses(arg.value.value, binding.node):
                if isinstance(item := file.parents[use], cst.Subscript) and file.is_target(item):
                    keys[item] = text_of(subscripts(item)[0])
    for each in places:
        pairs = file.inside(each, cst.DictElement)
        keys |= {
            p: text_of(p.key) for p in pairs if file.enclosing(p, cst.DictElement) not in pairs
        }
        if isinstance(each, cst.Call) and is_constant(each.func, "dict"):
            keys |= {given: name for name, given in arguments(each).items()}
    rows = {node: row_for(place, key or "") for node, key in keys.items() if key not in but}
    is_inline = isinstance(arg.value, cst.Dict | cst.IfExp) and len(rows) == len(keys) > 0
    is_whole = not file.inside(arg, cst.StarredDictElement) and all(
        isinstance(getattr(arg.value, side, arg.value), cst.Dict) for side in ("body", "orelse")
    )
    is_dropped = is_inline and is_whole and all(row and row.to == DROP for row in rows.values())
    if is_dropped:
        editor.drop(arg)
    for node, row in rows.items():
        if row and is_dropped:
            editor.notice(node, row.notice)
        elif row:
            editor.problem(node, row.fix, f"the keyword {keys[node]}")


def constructor(editor: Editor, server: Referent | None) -> tuple[Editor, cst.Call] | None:
    """The call that made a server, if it is known and may be edited."""
    if server is None or server.node is None:
        server = editor.codebase.only_server()
    if server and server.file in editor.editors and isinstance(server.node, cst.Call):
        assert server.file
        if not (server.owner and own_init(editor, server)):
            return editor.editors[server.file], server.node
    return None


def own_init(editor: Editor, server: Referent) -> cst.FunctionDef | None:
    found = editor.codebase.member(server, "__init__") if server.owner else None
    return found.node if found and isinstance(found.node, cst.FunctionDef) else None


def set_option(editor: Editor, server: Referent | None, name: str, code: str) -> bool:
    """Give the server's constructor a keyword. False if that cannot be done."""
    if (made := constructor(editor, server)) is None:
        return False
    home, call = made
    if given := arguments(call).get(name):
        return home.file.code(given.value) == code
    if (call, name) not in home.done:
        home.done |= {(call, name), (call, name, code)}
        home.add_argument(call, f"{name}={code}")
    return (call, name, code) in home.done  # not with another value


def make_dynamic(editor: Editor, server: Referent | None, at: cst.CSTNode) -> bool:
    if server is None or server.node is None:  # of several, the one that this file makes
        own = [each for each in editor.codebase.servers() if each.file is editor.file]
        server = own[0] if len(own) == 1 else server
    if not (is_set := set_option(editor, server, "dynamic", "True")):
        editor.problem(at, "`dynamic=True` on the server, which announces each change")
    return is_set


def assignment(editor: Editor, call: cst.Call) -> tuple[cst.SimpleStatementLine, str] | None:
    """The line `name = call`, and its target."""
    statement = editor.file.parents[call]
    line = editor.file.parents[statement]
    if isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1:
        match statement:
            case (
                cst.Assign(targets=[cst.AssignTarget(target=target)]) | cst.AnnAssign(target=target)
            ):
                return line, editor.file.code(target)
    return None


def inlined(editor: Editor, node: cst.BaseExpression, kind: str) -> cst.Call | None:
    """The peer's constructor call that `node` is, or that was assigned to it in this file."""
    found = settings_of(editor, node, kind)
    return found[1] if found and found[0] is editor.file else None


def settings_of(
    editor: Editor, node: cst.BaseExpression, kind: str
) -> tuple[PythonFile, cst.Call] | None:
    """The call that made a peer's settings, if its arguments are the whole truth about them."""
    found = made_once(editor, node)
    if not (found and found.name == kind and found.file and isinstance(found.node, cst.Call)):
        return None
    for file in editor.codebase.files:
        for member in file.all(cst.Attribute):
            owner = editor.codebase.resolve(file, member.value)
            if owner and owner.node is found.node:  # which may change them
                return None
    return found.file, found.node


def made_once(editor: Editor, node: cst.BaseExpression) -> Referent | None:
    """What `node` is whichever way the program goes. `resolve` gives only the likeliest."""
    found = editor.resolve(node)
    if found is None or found.node is node:
        return found
    if not (found.file and found.node and isinstance(node, cst.Name | cst.Attribute)):
        return None
    statement, name = found.file.parents[found.node], last_name(node)
    if isinstance(node, cst.Name):
        bound = editor.file.lookup(name, node)
        if len(bound) != 1 or not (bound[0].imported or bound[0].node is statement):
            return None
        name = bound[0].imported.rpartition(".")[2] or name
    is_only = [each.value for each in found.file.lookup(name, statement)] == [found.node]
    return found if is_only and not editor.codebase.assigns(name) else None


def annotate(editor: Editor, annotation: cst.Annotation | None, name: str) -> None:
    if annotation:
        editor.put(annotation.annotation, name if name in ("dict", "None") else editor.need(name))


def params_of(
    editor: Editor, node: cst.CSTNode, kind: str, suffix: str
) -> dict[str, cst.BaseExpression]:
    """The keywords inside a message such as `ElicitRequest(params=ElicitRequestFormParams())`."""
    message = editor.peer_call(node, kind)
    params = arguments(message).get("params") if message else None
    made = editor.peer_call(params.value, kind + suffix) if params else None
    return {name: arg.value for name, arg in arguments(made).items()} if made else {}


def remove_if_unused(editor: Editor, call: cst.Call) -> None:
    """Remove `name = call` once the edits have left out every use of the name."""
    if (assigned := assignment(editor, call)) and not editor.is_gone(call):
        line, name = assigned
        uses = editor.file.uses(name, line.body[0])
        others = (f for f in editor.codebase.files if f is not editor.file)
        is_shared = any(
            b.imported.endswith(f".{name}") for f in others for b in f.lookup(name, f.module)
        )
        if uses and all(map(editor.is_gone, uses)) and not is_shared:
            editor.remove(line)


def fresh_name(editor: Editor, wanted: str) -> str:
    taken = {name for _, name in editor.file.bindings}
    while wanted in taken or ("name", wanted) in editor.done:
        wanted += "_"
    editor.done.add(("name", wanted))
    return wanted


def registration(editor: Editor, function: cst.FunctionDef) -> tuple[str, Referent] | None:
    """How a decorator registers this function, and on which server."""
    for each in function.decorators:
        member = getattr(each.decorator, "func", each.decorator)
        if isinstance(member, cst.Attribute) and member.attr.value in (
            "tool",
            "resource",
            "prompt",
        ):
            server = editor.resolve(member.value)
            if server and server.kind == "server":
                return member.attr.value, server
    return None


def server_around(editor: Editor, node: cst.CSTNode) -> Referent | None:
    """The server of the handler that holds a node."""
    for function in editor.file.ancestors(node):
        if isinstance(function, cst.FunctionDef) and (how := registration(editor, function)):
            return how[1]
    return None


def runs_only_by_hand(editor: Editor, node: cst.CSTNode) -> bool:
    """Whether a node is in a test, or in a function that only a script's own lines call."""
    file, function = editor.file, editor.file.scope(node)
    if not isinstance(function, cst.FunctionDef):
        return False
    name = function.name.value
    uses = file.uses(name, function)
    is_script = bool(uses) and all(
        file.scope(use) is file.module and file.call_of(use) for use in uses
    )
    return (name.startswith("test") or is_script) and not registration(editor, function)


def may_be(found: Referent | None, server: Referent) -> bool:
    if found is None or found.kind != "server":
        return False
    return None in (found.node, server.node) or found.node is server.node


def method_calls(
    editor: Editor, server: Referent, *names: str
) -> list[tuple[PythonFile, cst.Call]]:
    """The project's calls of these methods, on what may be this server."""
    return [
        (file, call)
        for name in names
        for file, call in editor.codebase.calls.get(name, ())
        if isinstance(call.func, cst.Attribute)
        and may_be(editor.codebase.resolve(file, call.func.value), server)
    ]


def context_name(editor: Editor, at: cst.CSTNode) -> str | None:
    """The `Context` parameter of the function around a node. A handler that lacks one gets it."""
    function = editor.file.scope(at)
    if not isinstance(function, cst.FunctionDef):
        return None
    for param in parameters(function):
        found = editor.resolve(param)
        if (found and found.kind == "context") or (param, "context") in editor.done:
            return param.name.value
    if editor.file.lookup("ctx", at) or not may_take_more(editor, function):
        return None
    add_parameter(editor, function, "ctx", editor.need("Context"))
    return "ctx"


def may_take_more(editor: Editor, function: cst.FunctionDef) -> bool:
    """Whether it is a handler that only the server calls."""
    is_called = len(function.decorators) > 1 or any(
        (callee := editor.codebase.resolve(file, call.func)) is None or callee.node is function
        for file, call in editor.codebase.calls.get(function.name.value, ())
    )
    is_open = isinstance(function.params.star_arg, cst.Param)
    return registration(editor, function) is not None and not is_called and not is_open


def add_parameter(editor: Editor, function: cst.FunctionDef, name: str, annotation: str) -> None:
    if (function, name) not in editor.done:
        editor.done.add((function, name))
        new = cst.Param(cst.Name(name), cst.Annotation(editor.expression(annotation)))
        editor.edit(function.params, lambda params: _with_parameter(params, new, function))


def _with_parameter(
    params: cst.Parameters, new: cst.Param, function: cst.FunctionDef
) -> cst.Parameters:
    if params.kwonly_params or any(each.default for each in params.params):
        return params.with_changes(kwonly_params=[*params.kwonly_params, new])
    gap = function.whitespace_before_params
    return params.with_changes(params=layout.appended(params.params, new, gap))
