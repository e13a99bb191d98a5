"""A request as a command to paste, or as a test. Neither holds a token or a header's value."""

import json
import re
import shlex
from pprint import pformat
from textwrap import indent

import msgspec

from tercet.audit.catalogue import Item
from tercet.audit.changes import shown
from tercet.client.client import ToolResult
from tercet.protocol.untrusted import object_of
from tercet.workbench.runs import Invocation, Run
from tercet.workbench.subject import Subject

_VERBS = {"tool": "call", "prompt": "prompt", "resource": "read", "template": "read"}


def command(subject: Subject, era: str, ask: Invocation) -> str:
    verb = _VERBS[ask.kind]
    words = [ask.uri]
    if words[0].startswith("-") or not words[0].isprintable():
        raise ValueError("This name is not safe to paste into a terminal. Copy it as a test.")
    if verb != "read" and (values := ask.values):
        words.append("".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in shown(values)))
    words += ["--era", era] * (era != "auto")
    words += ["--token", "env:TERCET_TOKEN"] * bool(subject.token)
    words += [word for name in subject.headers for word in ("-H", f"{name}: ...")]
    if subject.kind == "command":
        return shlex.join(["tercet", verb, *words, "--", *subject.command])
    words += [word for word in subject.command if word.startswith("--base-url=")]
    return shlex.join(["tercet", verb, subject.text, *words])


def test(subject: Subject, era: str, ask: Invocation, item: Item, last: Run | None) -> str:
    """It expects what the last run gave, if that had the same arguments."""
    last = last if last and last.values == ask.values else None
    options = [f"era={era!r}"] * (era != "auto")
    has_login = subject.has_login
    options += ["auth=OAuth(browser=None)"] * has_login
    if subject.kind == "url":
        modules, fixture, lines = ["os"] * bool(subject.token), "", [f"target = {subject.text!r}"]
        options += ["token=os.environ['TERCET_TOKEN']"] * bool(subject.token)
        options += [f"headers={dict.fromkeys(subject.headers, '...')}"] * bool(subject.headers)
    else:
        is_source = subject.kind == "source"
        target = f"[sys.executable, '-m', 'tercet', 'run', {subject.text!r}]"
        modules, fixture = ["sys"] * is_source, "tmp_path"
        lines = [f"target = {target if is_source else subject.command}"]
        lines.append("env = {'TERCET_STORE': f'sqlite:///{tmp_path}/store.db'}")
        options.append("env=env")
    if last and last.answers:
        lines.append(f"answers = {_literal(last.answers)}")
        options.append("on_question=lambda *_: answers.pop(0)")
    lines.append(f"async with Client({', '.join(['target', *options])}) as client:")
    call = {
        "call": f"call_tool({ask.name!r}, {_literal(ask.values)})",
        "prompt": f"get_prompt({ask.name!r}, {_literal(ask.values)})",
        "read": f"read_resource({ask.uri!r})",
    }[_VERBS[ask.kind]]
    if error := last and last.error:
        refused = f"with pytest.raises(MCPError) as refusal:\n    await client.{call}"
        lines += [indent(refused, "    "), f"assert refusal.value.code == {error.code}"]
    else:
        lines += [indent(f"result = await client.{call}", "    "), *_expectations(ask, item, last)]
    imports = "".join(f"import {module}\n\n" for module in modules)
    exact = "from msgspec import Raw\n" * any("Raw(b'" in line for line in lines)
    name = re.sub(r"[^a-z0-9]+", "_", ask.uri.lower()).strip("_")[:60] or ask.kind
    return (
        f"{imports}import pytest\n{exact}\n"
        f"from tercet import Client{', MCPError' if error else ''}{', OAuth' * has_login}\n\n\n"
        f"@pytest.mark.asyncio\nasync def test_{name}({fixture}):\n"
        + indent("\n".join(lines), "    ")
        + "\n"
    )


def _expectations(ask: Invocation, item: Item, last: Run | None) -> list[str]:
    result = last and last.result
    if ask.kind != "tool":
        field, value = ("messages", "result['messages']")
        if ask.kind != "prompt":
            field, value = "contents", "result"
        return [f"assert {value} == {_literal(result[field])}" if result else f"assert {value}"]
    if not result:
        return ["assert not result.is_error"]
    lines = ["assert result.is_error" if result.get("isError") else "assert not result.is_error"]
    structured = result.get("structuredContent")
    is_read_only = object_of(item.definition.get("annotations")).get("readOnlyHint")
    if isinstance(structured, dict) and not is_read_only:  # a write makes new ids and times
        return [*lines, f"assert sorted(result.structured_content) == {sorted(structured)}"]
    if structured is not None:
        return [*lines, f"assert result.structured_content == {_literal(structured)}"]
    text = ToolResult(result.get("content", [])).text
    return [*lines, f"assert result.text == {_literal(text)}"]


class _Digits(bytes):
    def __repr__(self) -> str:
        return f"Raw({bytes(self)!r})"


def _printable(value: object) -> object:
    if isinstance(value, dict):
        return {key: _printable(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_printable, value))
    return _Digits(value) if isinstance(value, msgspec.Raw) else value


def _literal(value: object) -> str:
    text = pformat(_printable(value), width=88, sort_dicts=False)
    return f"{text[0]}\n{indent(' ' + text[1:-1], '   ')}\n{text[-1]}" if "\n" in text else text
