"""What check, lock, diff and guard share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from tercet.audit import lock
from tercet.audit.catalogue import AuditError, Catalogue, Json, fetch
from tercet.cli.targets import CannotRun, Target
from tercet.cli.terminal import one_line

_CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}, "roots": {}, "sampling": {}}
_MAX_LABEL = 200

declare_option = click.option(
    "--declare",
    "declared",
    multiple=True,
    type=click.Choice(list(_CAPABILITIES)),
    help="Claim this client capability: some servers list more for a host that has it.",
)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except AuditError as error:
        raise CannotRun(str(error)) from error


def declaring(declared: Sequence[str]) -> dict[str, Any]:
    return {"client_capabilities": {name: _CAPABILITIES[name] for name in declared}}


async def catalogue_of(target: Target, declared: Sequence[str] = ()) -> Catalogue:
    with explained():
        if target.kind == "lock":
            return lock.read(target.path)
        async with target.client(**declaring(declared)) as client:
            return await fetch(client)


def label(kind: str, name: str, path: str = "") -> str:
    """Such as `tool find_tickets input.limit`, fit for a terminal."""
    name, path = (text[:_MAX_LABEL] + "..." * (len(text) > _MAX_LABEL) for text in (name, path))
    return f"{kind} {click.style(one_line(name), bold=True)} {one_line(path)}".rstrip()
