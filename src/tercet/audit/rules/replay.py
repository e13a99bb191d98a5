"""Work that a Tercet handler would do twice, because a question makes it run again from the top."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from tercet.audit.rules.words import WRITES, words

_QUESTIONS = frozenset({"confirm", "elicit", "elicit_url", "ask_all", "sample", "list_roots"})
_EFFECTS = WRITES | {"put", "execute", "unlink", "rmtree", "mkdir", "notify", "reserve", "extend"}
_HARMLESS = frozenset(
    {"print", "log", "logger", "logging", "warn", "warnings", "sleep", "check", "validate"}
    | {"require", "ensure", "verify", "assert", "raise", "get", "find", "load", "read"}
)
_DEFERRED = (ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_FRESH = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.Constant)


def repeated_work(function: Callable[..., Any]) -> list[tuple[int, str]]:
    """The line and the text of each step that looks like work and can precede a question."""
    try:
        function = inspect.unwrap(function)
        # Reading source is slow, and most handlers ask nothing.
        if _QUESTIONS.isdisjoint(function.__code__.co_names):
            return []
        lines, first = inspect.getsourcelines(function)
        definition = ast.parse(textwrap.dedent("".join(lines))).body[0]
    except (AttributeError, OSError, SyntaxError):
        return []  # a callable with no source to read
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        return []
    flow = _Flow(definition)
    flow.block(definition.body, set())
    return sorted((first + step.lineno - 1, ast.unparse(step)) for step in flow.repeated)


_Steps = set[ast.expr | ast.stmt]


class _Flow:
    """Follows the branches of a function, carrying the work that may have been done so far."""

    def __init__(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.repeated: _Steps = set()
        self._contexts = {"ctx"} | {
            argument.arg
            for argument in ast.walk(function.args)
            if isinstance(argument, ast.arg) and "Context" in ast.unparse(argument)
        }
        self._shared = {
            name
            for node in ast.walk(function)
            if isinstance(node, ast.Global | ast.Nonlocal)
            for name in node.names
        }
        self._scratch: set[str] = set()  # names of containers that each run makes afresh

    def block(self, statements: list[ast.stmt], done: _Steps) -> _Steps:
        for statement in statements:
            done = self._statement(statement, done)
        return done

    def _statement(self, node: ast.stmt, done: _Steps) -> _Steps:
        match node:
            case ast.If(test, body, orelse):
                done = self._evaluate(test, done)
                return self.block(body, done) | self.block(orelse, done)
            case ast.For(iter=head) | ast.AsyncFor(iter=head) | ast.While(test=head):
                for _ in range(2):  # one turn's work precedes the next turn's question
                    done = self._evaluate(head, done)
                    done = done | self.block(node.body, done)
                return self.block(node.orelse, done)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    done = self._evaluate(item.context_expr, done)
                return self.block(body, done)
            case ast.Try(body, handlers, orelse, last) | ast.TryStar(body, handlers, orelse, last):
                tried = self.block(body, done)
                caught = [self.block(handler.body, done | tried) for handler in handlers]
                return self.block(last, self.block(orelse, tried).union(*caught))
            case ast.Match(subject, cases):
                done = self._evaluate(subject, done)
                return done.union(*(self.block(case.body, done) for case in cases))
            case ast.Return() | ast.Raise():
                self._evaluate(node, done)
                return set()
        return self._evaluate(node, done)

    def _evaluate(self, node: ast.expr | ast.stmt, done: _Steps) -> _Steps:
        discarded = node.value if isinstance(node, ast.Expr) else None
        if isinstance(discarded, ast.Await):
            discarded = discarded.value
        for call in _calls(node):
            owner, *rest = ast.unparse(call.func).split(".")
            name = rest[-1] if rest else owner
            if owner in self._contexts:
                if name in _QUESTIONS:
                    self.repeated |= done
            elif owner not in self._scratch and _is_work(call, name, call is discarded):
                done = done | {call}
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete):
            for target in getattr(node, "targets", None) or [getattr(node, "target", None)]:
                if self._outlives_the_run(target):
                    done = done | {node}
                elif isinstance(target, ast.Name) and _is_fresh(getattr(node, "value", None)):
                    self._scratch.add(target.id)
        return done

    def _outlives_the_run(self, target: ast.expr | None) -> bool:
        if isinstance(target, ast.Subscript | ast.Attribute):
            return ast.unparse(target.value) not in self._scratch
        return isinstance(target, ast.Name) and target.id in self._shared


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    """In the order they run, leaving out those that are only defined here."""
    if not isinstance(node, _DEFERRED):
        for child in ast.iter_child_nodes(node):
            yield from _calls(child)
        if isinstance(node, ast.Call):
            yield node


def _is_fresh(value: ast.expr | None) -> bool:
    if isinstance(value, ast.Call):
        return ast.unparse(value.func) in ("list", "dict", "set")
    return isinstance(value, _FRESH)


def _is_work(call: ast.Call, name: str, discarded: bool) -> bool:
    verb = next(iter(words(name)), "")
    if verb == "execute" and call.args:
        return not ast.unparse(call.args[0]).lstrip("f'\"\\n ").lower().startswith("select")
    is_on_a_literal = isinstance(call.func, ast.Attribute) and _is_fresh(call.func.value)
    if is_on_a_literal or (isinstance(call.func, ast.Name) and name == "set"):
        return False
    # A call whose result is thrown away is there for its effect.
    return verb in _EFFECTS or (discarded and _HARMLESS.isdisjoint(words(ast.unparse(call.func))))
