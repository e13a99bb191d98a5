"""A server's questions, put to the person at the terminal. Silence is never a yes."""

import math
import signal
import sys
from typing import Any

import click

from tercet.audit.catalogue import Json, text_at
from tercet.cli.terminal import echo, one_line, plain
from tercet.client.client import EVERY_QUESTION
from tercet.protocol.errors import METHOD_NOT_FOUND, MCPError
from tercet.protocol.untrusted import list_of, object_of

CAPABILITIES: Json = {"elicitation": EVERY_QUESTION["elicitation"]}

_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def ask(method: str, params: Json) -> Json:
    """Answers from standard input. Its end, or Ctrl-C, cancels the question."""
    if method != "elicitation/create":
        raise MCPError(METHOD_NOT_FOUND, f"The server needs {method}, which a terminal lacks.")
    echo(f"{click.style('The server asks:', fg='cyan')} {plain(params.get('message'))}", err=True)
    # The loop's own handler would only act once the line had been read.
    loop_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if params.get("mode") == "url":
            echo(f"  {one_line(params.get('url'))}", err=True)
            return {"action": "accept" if _agrees("Will you open that address?") else "decline"}
        return _fill_in(object_of(params.get("requestedSchema")))
    except (EOFError, KeyboardInterrupt):
        echo("\nNo answer was given, so the question is cancelled.", err=True)
        return {"action": "cancel"}
    finally:
        signal.signal(signal.SIGINT, loop_handler)


def _fill_in(form: Json) -> Json:
    fields = {name: object_of(field) for name, field in object_of(form.get("properties")).items()}
    if not fields or [(n, f.get("type")) for n, f in fields.items()] == [("confirm", "boolean")]:
        if not _agrees("Go ahead?"):
            return {"action": "decline"}
        return {"action": "accept", "content": dict.fromkeys(fields, True)}
    required = list_of(form.get("required"))
    answers = {name: _ask_for(name, field, name in required) for name, field in fields.items()}
    if sys.stdin.isatty() and not _agrees("Send this?"):
        return {"action": "decline"}
    return {"action": "accept", "content": {n: a for n, a in answers.items() if a is not None}}


def _agrees(question: str) -> bool:
    return _YES_OR_NO.get(_read(f"{question} [y/N] ").strip().lower(), False)


def _ask_for(name: str, field: Json, required: bool) -> Any:
    kind, choices = field.get("type"), _choices(field)
    # A default of true is not offered: a stray Enter would agree to something.
    default = None if field.get("default") is True else field.get("default")
    required = (required or field.get("default") is True) and default is None
    hints = [
        "y/n" if kind == "boolean" else text_at(field, "format"),
        str(kind) if kind in ("integer", "number") else "",
        ("any of " if kind == "array" else "") + ", ".join(choices.values()),
        "" if required else "optional" if default is None else f"default {default}",
    ]
    hint = "; ".join(filter(None, hints))
    prompt = one_line((text_at(field, "title") or name) + (f" [{hint}]: " if hint else ": "))
    if description := text_at(field, "description"):
        echo(click.style(f"  {one_line(description)}", dim=True), err=True)
    while True:
        text = _read(prompt)
        if not text and not required:
            return default
        try:
            return _parse(text, field, choices)
        except ValueError as problem:
            echo(click.style(f"  {one_line(problem)}", fg="red"), err=True)
            if not sys.stdin.isatty():  # the next line was meant for another question
                raise EOFError from None


def _choices(field: Json) -> dict[str, str]:
    """Each value that may be chosen, with how to show it."""
    field = object_of(field.get("items")) or field
    titled = list_of(field.get("oneOf") or field.get("anyOf"))
    titles = {text_at(each, "const"): text_at(each, "title") for each in titled}
    titles |= dict.fromkeys(map(str, list_of(field.get("enum"))), "")
    return {value: f"{value} ({title})" if title else value for value, title in titles.items()}


def _parse(text: str, field: Json, choices: dict[str, str]) -> Any:
    kind = field.get("type")
    if not text:
        raise ValueError("This needs an answer.")
    if kind == "boolean":
        if (answer := _YES_OR_NO.get(text.strip().lower())) is None:
            raise ValueError("Answer y or n.")
        return answer
    if kind in ("integer", "number"):
        return _number(text, field)
    chosen = [part.strip() for part in text.split(",")] if kind == "array" else [text]
    if choices and not choices.keys() >= set(chosen):
        raise ValueError(f"Choose from {', '.join(choices)}.")
    return chosen if kind == "array" else text


def _number(text: str, field: Json) -> float:
    is_whole = field["type"] == "integer"
    try:
        number = int(text) if is_whole else float(text)
    except ValueError:
        number = math.nan
    if not -math.inf < number < math.inf:
        raise ValueError(f"Answer with a {'whole ' if is_whole else ''}number.")
    if isinstance(least := field.get("minimum"), int | float) and number < least:
        raise ValueError(f"The least allowed is {least}.")
    if isinstance(most := field.get("maximum"), int | float) and number > most:
        raise ValueError(f"The most allowed is {most}.")
    return number


def _read(prompt: str) -> str:
    echo(f"  {prompt}", err=True, newline=False)
    if not (line := sys.stdin.readline()):
        raise EOFError
    if not sys.stdin.isatty():
        echo(err=True)
    return line.rstrip("\r\n")
