"""What a tool's result type means for its callers."""

import libcst as cst

from tercet.migration.editor import Editor
from tercet.migration.source import PythonFile

_NO_FORMAT = (
    "A time in this result has no format in the output schema, since one with no offset would "
    "fail it."
)
_AS_TEXT = (
    "This class has no fields, so callers get its str() as before. "
    "Make it a dataclass and return it, to send its data."
)


def check_times(editor: Editor, function: cst.FunctionDef) -> None:
    """Look for a time in the result type, and in the records that it holds."""
    places: list[tuple[PythonFile, cst.CSTNode]] = []
    places += [(editor.file, function.returns)] if function.returns else []
    for file, place in places:
        for annotation in file.inside(place, cst.Annotation):
            for node in file.references(annotation):
                found = editor.codebase.resolve(file, node)
                if found and found.name in ("datetime.datetime", "datetime.time"):
                    return editor.notice(function, _NO_FORMAT)
                if found and found.file and isinstance(found.node, cst.ClassDef):
                    record = (found.file, found.node)
                    places += [] if record in places else [record]
    return None


def move_plain_class(editor: Editor, function: cst.FunctionDef, is_sdk: bool) -> None:
    """The SDK takes a plain class as a result type, and Tercet does not."""
    file, annotation = editor.file, function.returns.annotation if function.returns else None
    declared = annotation and editor.resolve(annotation)
    node = declared.node if declared and declared.kind == "definition" else None
    if not isinstance(node, cst.ClassDef) or node.bases or node.decorators:
        return
    assert annotation and declared and declared.file
    has_fields = any(
        declared.file.scope(a) is node for a in declared.file.inside(node, cst.AnnAssign)
    )
    is_called = function.name.value in editor.codebase.calls
    if has_fields or is_called or not is_sdk:
        editor.problem(annotation, f"`@dataclass` on {node.name.value}")
        return
    for each in file.inside(function, cst.Return):
        if each.value and file.scope(each) is function:
            editor.put(each.value, f"{editor.need('json', '')}.dumps(str({{}}))", each.value)
    editor.put(annotation, "str")
    editor.notice(function, _AS_TEXT)
