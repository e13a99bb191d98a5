"""What the commands print. Control sequences in a server's text are escaped."""

import json
import os
import sys
from typing import Any

import click
import msgspec

from tercet.client.text import plain as plain


def one_line(text: object) -> str:
    """`plain`, for a place where a line break could pass for output of our own."""
    return plain(text).replace("\n", "\\n").replace("\t", "\\t")


def echo(text: str = "", *, err: bool = False, newline: bool = True) -> None:
    """Print a line. Styles from `click.style` are dropped where there is no terminal."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    click.echo(text, err=err, nl=newline, color=False if os.environ.get("NO_COLOR") else None)


def print_json(value: Any) -> None:
    """Print a value as JSON. It is all ASCII, so no terminal or code page can misread it."""
    click.echo(msgspec.json.format(json.dumps(value, default=msgspec.to_builtins), indent=2))


def show_log(line: str) -> None:
    """Pass on a line of a server's stderr."""
    echo(click.style(plain(line), dim=True), err=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
