"""The edits of `jsonc`, for TOML."""

import re
import tomllib
from collections.abc import Sequence
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Table

Invalid = tomllib.TOMLDecodeError

_BOM = "\ufeff"
_TABLE = re.compile(r"^(?P<header>[ \t]*\[.*\n?)(?:(?![ \t]*\[).*\n?)*+", re.MULTILINE)


def loads(text: str) -> Any:
    return tomllib.loads(text.removeprefix(_BOM))


def dumps(keys: Sequence[str], value: dict[str, Any]) -> str:
    section, name = keys
    # Inner tables are written inline, so that an entry is one block to add, paste or remove.
    entry = {key: _inline(item) if isinstance(item, dict) else item for key, item in value.items()}
    tables = tomlkit.table(is_super_table=True)
    tables[name] = tomlkit.table()
    tables[name].update(entry)
    return tomlkit.dumps({section: tables})


def put(text: str, keys: Sequence[str], value: dict[str, Any]) -> str:
    section, name = keys
    newline = "\r\n" if "\r\n" in text else "\n"
    if (old := loads(text).get(section, {}).get(name)) is not None:
        is_crlf = text.count("\n") == text.count("\r\n") > 0
        mark, document = _parse(text)
        is_faithful = mark + tomlkit.dumps(document) == text  # it regroups some arrays of tables
        if is_faithful and isinstance(old, dict) and old.keys() <= value.keys():
            _update(document[section][name], old, value)
            text = mark + tomlkit.dumps(document)
            return re.sub(r"\r?\n", newline, text) if is_crlf else text
        text = remove(text, keys)
    mark, document = _parse(text)
    if isinstance(document.get(section), InlineTable):
        document[section][name] = _inline(value)
        return mark + tomlkit.dumps(document)
    return text + (newline if text != mark else "") + dumps(keys, value).replace("\n", newline)


def remove(text: str, keys: Sequence[str]) -> str:
    section, name = keys
    body = text.removeprefix(_BOM)
    # tomlkit would take the comments above the next table too, so tables are cut out as text.
    for table in reversed(list(_TABLE.finditer(body))):
        is_ours = name in (_valid(table["header"]) or {}).get(section, {})
        if is_ours and _valid(body[: table.start()]) is not None:  # else it is inside a string
            lines = table[0].splitlines(keepends=True)
            while lines[-1].strip()[:1] in ("", "#"):
                lines.pop()
            before, after = body[: table.start()], body[table.start() + len("".join(lines)) :]
            if not after or before.endswith(("\n\n", "\n\r\n")):
                before = before.removesuffix("\n").removesuffix("\r")
            body = before + after
    if name in loads(body).get(section, {}):  # written inline, or with dotted keys
        _, document = _parse(body)
        del document[section][name]
        body = tomlkit.dumps(document)
    return (_BOM if text.startswith(_BOM) else "") + body


def _update(table: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
    """Changes only what differs, which keeps the table's place and its comments."""
    body = table.value.body if isinstance(table, Table) else []
    last = []  # the comments above the next table, which new keys go before
    while body and body[-1][0] is None:
        last.append(body.pop())
    for key in old.keys() - new.keys():
        del table[key]
    for key, value in new.items():
        if isinstance(old.get(key), dict) and isinstance(value, dict):
            _update(table[key], old[key], value)
        elif old.get(key) != value:
            table[key] = _inline(value) if isinstance(value, dict) else value
    body.extend(reversed(last))


def _valid(text: str) -> Any:
    try:
        return tomllib.loads(text)
    except Invalid:
        return None


def _parse(text: str) -> tuple[str, Any]:
    body = text.removeprefix(_BOM)
    return text[: len(text) - len(body)], tomlkit.parse(body)


def _inline(value: dict[str, Any]) -> InlineTable:
    table = tomlkit.inline_table()
    table.update(value)
    return table
