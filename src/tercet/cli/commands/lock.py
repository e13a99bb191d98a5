"""`tercet lock`: pin a catalogue in a file, or check that it has not moved."""

from pathlib import Path

import click

from tercet.audit import lock
from tercet.cli.reviewing import catalogue_of, declare_option, explained, show_drift, tally
from tercet.cli.targets import Target, json_option, target_command
from tercet.cli.terminal import counted, echo, print_json
from tercet.protocol.kinds import KINDS


@target_command("lock")
@click.option(
    "-o",
    "--output",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    default=lock.DEFAULT_PATH,
    show_default=True,
    help="The lock file, or - to write to stdout.",
)
@click.option("--check", is_flag=True, help="Write nothing, and fail on any difference.")
@declare_option
@json_option
async def command(
    target: Target, path: Path, check: bool, declared: tuple[str, ...], as_json: bool
) -> int:
    """Write a server's instructions, tools, resources and prompts as stable, reviewable JSON."""
    with explained():
        locked = lock.read(path) if check else None
        live = await catalogue_of(target, declared)
        if locked is not None:
            return _report(lock.drift(locked, live), path, as_json)
        if str(path) == "-":
            click.echo(lock.dumps(live), nl=False)
            return 0
        lock.write(path, live)
    if as_json:
        print_json({"lock": str(path)} | {kind.plural: len(live.of(kind)) for kind in KINDS})
    else:
        echo(f"Locked {tally(live)} in {path}.")
    return 0


def _report(drift: list[lock.Drift], path: Path, as_json: bool) -> int:
    if as_json:
        changes = [each._asdict() for each in drift]
        print_json({"lock": str(path), "matches": not drift, "changes": changes})
    elif drift:
        show_drift(drift)
        echo(f"{counted(len(drift), 'difference')} from {path}. To accept, run without --check.")
    else:
        echo(f"The server matches {path}.")
    return 1 if drift else 0
