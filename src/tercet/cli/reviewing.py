"""What the commands that work on a server's catalogue share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from tercet.audit import lock
from tercet.audit.catalogue import KINDS, AuditError, Catalogue, fetch
from tercet.audit.findings import CAVEAT, Finding
from tercet.cli.targets import CannotRun, Target
from tercet.cli.terminal import counted, echo, one_line
from tercet.client.client import EVERY_QUESTION

_MAX_LABEL = 200

declare_option = click.option(
    "--declare",
    "declared",
    multiple=True,
    type=click.Choice(sorted(EVERY_QUESTION)),
    help="Claim this client capability: some servers list more for a host that has it.",
)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except AuditError as error:
        raise CannotRun(str(error)) from error


def declaring(declared: Sequence[str]) -> dict[str, Any]:
    return {"client_capabilities": {name: EVERY_QUESTION[name] for name in declared}}


async def catalogue_of(target: Target, declared: Sequence[str] = (), **options: Any) -> Catalogue:
    """From a lock, or from the running server. `options` are `Client`'s."""
    with explained():
        if target.kind == "lock":
            return lock.read(target.path)
        async with target.client(**declaring(declared), **options) as client:
            return await fetch(client)


def show_pinned(catalogue: Catalogue, path: Path) -> None:
    """For consent: every word that a lock would pin, and what has moved since the one at `path`."""
    echo(lock.dumps(catalogue).decode())
    with suppress(AuditError):  # there may be none yet
        if drift := lock.drift(lock.read(path), catalogue):
            echo(f"Changed since {one_line(path)} was written:")
            show_drift(drift)


def show_drift(drift: Sequence[lock.Drift]) -> None:
    echo("".join(f"{label(*each[:3])}: {one_line(each.message)}\n" for each in drift))


def show_findings(findings: Sequence[Finding], ignored: int = 0) -> None:
    lines = []
    for finding in findings:
        colour = "red" if finding.severity == "error" else "yellow"
        rule = click.style(f"{finding.severity}[{finding.rule}]", fg=colour, bold=True)
        lines += [
            f"{_place(finding)}{rule} {label(finding.kind, finding.name, finding.path)}",
            f"  {one_line(finding.reason)}",
            f"  {click.style('Fix:', fg='cyan')} {one_line(finding.fix)}\n",
        ]
    errors = sum(finding.severity == "error" for finding in findings)
    counts = f"{counted(errors, 'error')}, {counted(len(findings) - errors, 'warning')}"
    echo("\n".join([*lines, counts + (f", {ignored:,} ignored." if ignored else "."), CAVEAT]))


def _place(finding: Finding) -> str:
    if not finding.file:
        return ""
    path = Path(finding.file)
    with suppress(ValueError):
        path = path.relative_to(Path.cwd())
    return f"{one_line(path)}:{finding.line}: "


def tally(catalogue: Catalogue) -> str:
    return ", ".join(counted(len(catalogue.of(kind)), kind.name) for kind in KINDS)


def label(kind: str, name: str, path: str = "") -> str:
    """Such as `tool find_tickets input.limit`, fit for a terminal."""
    name, path = (text[:_MAX_LABEL] + "..." * (len(text) > _MAX_LABEL) for text in (name, path))
    return f"{kind} {click.style(one_line(name), bold=True)} {one_line(path)}".rstrip()
