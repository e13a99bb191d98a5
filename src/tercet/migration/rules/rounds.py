"""A handler that returns `InputRequiredResult`, to be run again with the answers.

Tercet never runs a handler again, so its body becomes a loop that asks and starts over.
"""

from typing import Any, Literal

import libcst as cst

from tercet.migration.editor import Editor
from tercet.migration.rules import calls
from tercet.migration.source import arguments, last_name, parameters

_KEPT = ("input_responses", "request_state")
_BRANCHES = (cst.SimpleStatementLine, cst.IndentedBlock, cst.If, cst.Else)
_TESTS = (cst.Comparison, cst.ComparisonTarget, cst.If, cst.UnaryOperation, cst.Assert)
_MUTATORS = "add append clear discard extend insert pop remove reverse setdefault sort update"
_PAUSES = (
    "This handler now pauses for its answers, for clients of every revision, and checks them "
    "against the form. A paused call ends if its worker stops: an Ask parameter outlives it. "
    "Its arguments are not read afresh for each turn."
)


def move(editor: Editor) -> None:
    file = editor.file
    exits: dict[cst.CSTNode, list[cst.Call]] = {}
    for call in file.all(cst.Call):
        if editor.peer_name(call.func) == "InputRequiredResult":
            exits.setdefault(file.scope(call), []).append(call)
    forms = [c for c in file.all(cst.Call) if editor.peer_name(c.func) == "ElicitRequest"]
    if not exits or not all(_form(editor, each) for each in forms):
        return
    # The handlers may share questions, so all of them move or none does.
    fields: list[cst.Attribute] = []
    if not all(_is_movable(editor, function, each, fields) for function, each in exits.items()):
        return
    for function, each in exits.items():
        _loop(editor, cst.ensure_type(function, cst.FunctionDef), each)
    for field in fields:
        editor.change(field, attr=cst.Name("data"))
    for call in forms:
        editor.put(call, f"{editor.need('Elicit')}({{}}, {{}})", *_form(editor, call))
    for node in file.annotation_references():
        if editor.peer_name(node) == "ElicitRequestedSchema":
            editor.put(node, "dict")


def _form(editor: Editor, call: cst.Call) -> list[cst.BaseExpression]:
    """The message and the schema of an `ElicitRequest`."""
    found = calls.params_of(editor, call, "ElicitRequest", "FormParams")
    if found.keys() - {"mode"} != {"message", "requested_schema"}:
        return []
    return [found["message"], found["requested_schema"]]


def _reads(editor: Editor, function: cst.CSTNode) -> list[cst.Attribute]:
    return [
        node
        for node in editor.file.inside(function, cst.Attribute)
        if node.attr.value in _KEPT
        and (owner := editor.resolve(node.value))
        and owner.kind == "context"
    ]


def _is_movable(
    editor: Editor, function: cst.CSTNode, exits: list[cst.Call], fields: list[cst.Attribute]
) -> bool:
    file = editor.file
    if not isinstance(function, cst.FunctionDef) or not calls.registration(editor, function):
        return False
    reads = _reads(editor, function)
    is_taken = any(name.value in (*_KEPT, "questions") for name in file.inside(function, cst.Name))
    return (
        bool(reads)
        and not is_taken
        and not any(_is_changed(editor, function, each) for each in parameters(function))
        and all(_is_plain_exit(editor, function, each) for each in exits)
        and all(
            _follow(editor, each, "answers", fields)
            for each in reads
            if each.attr.value == "input_responses"
        )
    )


def _is_changed(editor: Editor, function: cst.FunctionDef, param: cst.Param) -> bool:
    """Each run got its arguments afresh, which a turn of the loop does not."""
    file, names = editor.file, [param.name.value]
    for name in names:  # the parameter, and each variable that holds a part of it
        for use in (each for each in file.inside(function.body, cst.Name) if each.value == name):
            part: cst.CSTNode = use
            while isinstance(above := file.parents[part], cst.Attribute | cst.Subscript):
                part = above
            is_set = file.is_target(part) and (
                part is not use or name == names[0] or isinstance(above, cst.AugAssign)
            )
            if is_set or (part is not use and last_name(part) in _MUTATORS.split()):
                return True
            if isinstance(above, cst.Assign | cst.AnnAssign | cst.For):
                target = above.targets[0].target if isinstance(above, cst.Assign) else above.target
                names += {each.value for each in file.inside(target, cst.Name)} - set(names)
    return len(file.bindings[function, names[0]]) > 1


def _is_plain_exit(editor: Editor, function: cst.FunctionDef, call: cst.Call) -> bool:
    """It returns forms, and from no loop, `with` or `try`, which the return would have ended."""
    file, found = editor.file, arguments(call)
    statement, line, *around = file.ancestors(call)
    asked = found["input_requests"].value if "input_requests" in found else None
    return (
        isinstance(statement, cst.Return)
        and len(getattr(line, "body", ())) == 1
        and all(isinstance(each, _BRANCHES) for each in (line, *around[: around.index(function)]))
        and found.keys() <= {"input_requests", "request_state"}
        and isinstance(asked, cst.Dict)
        and bool(asked.elements)
        and all(
            (form := editor.resolve(each.value))
            and form.name == "ElicitRequest"
            and form.file is file
            for each in asked.elements
        )
    )


def _follow(
    editor: Editor, node: cst.CSTNode, shape: Literal["answers", "one"], fields: list[cst.Attribute]
) -> bool:
    """Whether every use of the answers is understood. Each `.content` goes into `fields`."""
    file = editor.file
    match above := file.parents[node]:
        case cst.BooleanOperation():
            return _follow(editor, above, shape, fields)
        case cst.Assign(targets=[cst.AssignTarget(target=cst.Name(value=name))]):
            return all(_follow(editor, use, shape, fields) for use in file.uses(name, above))
        case cst.Subscript() if shape == "answers":
            return _follow(editor, above, "one", fields)
        case cst.Attribute(attr=cst.Name(value="get")) if shape == "answers":
            return _follow(editor, file.parents[above], "one", fields)
        case cst.Attribute(attr=cst.Name(value="content")):
            fields.append(above)
            return True
        case cst.Arg() if isinstance(call := file.parents[above], cst.Call):
            return editor.peer_name(call.args[-1].value) == "ElicitResult"
    return isinstance(above, _TESTS) or last_name(above) == "action"


def _loop(editor: Editor, function: cst.FunctionDef, exits: list[cst.Call]) -> None:
    file, reads = editor.file, _reads(editor, function)
    names = [name for name in _KEPT if any(each.attr.value == name for each in reads)]
    ask = f"{'await ' if function.asynchronous else ''}{file.code(reads[0].value)}.ask_all"
    for each in reads:
        editor.put(each, each.attr.value)
    for node in file.references(function.body):
        if editor.peer_name(node) == "ElicitResult":
            editor.put(node, editor.need("Answer"))
    for call in exits:
        found = arguments(call)
        state = [found["request_state"].value] if "request_state" in found else []
        asked = found["input_requests"].value
        if "request_state" in names:
            targets = "questions, request_state"
            editor.put(call, "{}, {}" if state else "{}, None", asked, *state)
        else:
            targets = "questions"
            editor.put(call, "{}", asked)
        statement = file.parents[call]
        assigned: Any = cst.parse_statement(f"{targets} = None").body[0]  # type: ignore[index]
        editor.edit(statement, lambda new, to=assigned: to.with_changes(value=new.value))  # type: ignore[misc]
        line = file.parents[statement]
        editor.insert(line, f"input_responses = dict(zip(questions, {ask}(*questions.values())))")
        editor.insert(line, "continue")
    union = function.returns.annotation if function.returns else None
    if isinstance(union, cst.BinaryOperation):
        for gone, kept in ((union.left, union.right), (union.right, union.left)):
            if editor.peer_name(gone) == "InputRequiredResult":
                editor.put(union, "{}", kept)
    start = int(function.get_docstring() is not None)
    editor.edit(function.body, lambda block: _repeated(block, start, names))
    editor.notice(function, _PAUSES)


def _repeated(block: Any, start: int, names: list[str]) -> Any:
    body = list(block.body[start:])
    last = body[-1].body[-1] if isinstance(body[-1], cst.SimpleStatementLine) else None
    if not isinstance(last, cst.Return | cst.Raise | cst.Continue):
        body.append(cst.parse_statement("return None"))
    first = cst.parse_statement(" = ".join([*names, "None"]))
    loop = cst.While(cst.Name("True"), cst.IndentedBlock(body))
    return block.with_changes(body=[*block.body[:start], first, loop])
