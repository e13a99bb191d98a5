"""The edits of `jsonc`, for TOML."""

import re
import tomllib
from collections.abc import Sequence
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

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
    if name in loads(text).get(section, {}):
        text = remove(text, keys)
    mark, document = _parse(text)
    if isinstance(document.get(section), InlineTable):
        document[section][name] = _inline(value)
        return mark + tomlkit.dumps(document)
    newline = "\r\n" if "\r\n" in text else "\n"
    return text + (newline if text != mark else "") + dumps(keys, value).replace("\n", newline)


def remove(text: str, keys: Sequence[str]) -> str:
    section, name = keys
    body = text.removeprefix(_BOM)
    # tomlkit would take the comments above the next table too, so tables are cut out as text.
    for table in reversed(list(_TABLE.finditer(body))):
        if name in _opened_by(table["header"]).get(section, {}):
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


def _opened_by(header: str) -> Any:
    try:
        return tomllib.loads(header)
    except Invalid:  # a line of an array or a string
        return {}


def _parse(text: str) -> tuple[str, Any]:
    body = text.removeprefix(_BOM)
    return text[: len(text) - len(body)], tomlkit.parse(body)


def _inline(value: dict[str, Any]) -> InlineTable:
    table = tomlkit.inline_table()
    table.update(value)
    return table
