"""The shape of the source: no import cycles, few late imports, and a private `Context`."""

import ast
import graphlib
import re

from tests.support import ROOT

SOURCE = ROOT / "src"
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}
TREES = {name: ast.parse(path.read_bytes()) for name, path in FILES.items()}


def own_imports(tree):
    """Each statement under `tree` that imports our modules, with their names."""
    for node in ast.walk(tree):
        names = set()
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "Write imports in full."
            wanted = {f"{node.module}.{alias.name}" for alias in node.names}
            names = {name if name in FILES else node.module for name in wanted}
        elif isinstance(node, ast.Import):
            names = {alias.name for alias in node.names}
        if names & FILES.keys():
            yield node, names & FILES.keys()


def test_no_file_is_part_of_an_import_cycle():
    graph = {
        name: {other for _, others in own_imports(tree) for other in others}
        for name, tree in TREES.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_at_most_forty_of_our_own_imports_stand_inside_functions():
    late = {
        (name, statement.lineno)
        for name, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        for statement, _ in own_imports(node)
    }
    assert 0 < len(late) <= 40, sorted(late)


def test_only_its_own_file_reaches_inside_the_context():
    reaching = [
        name for name, path in FILES.items() if re.search(rb"ctx\._[a-z]", path.read_bytes())
    ]
    assert reaching == ["tercet.server.functions.context"]
