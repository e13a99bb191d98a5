"""The `tercet` command's entry point."""

import sys


def main() -> None:
    match sys.argv[1:]:
        # Hosts run these two forms each time they open, so they skip loading the option parser.
        case ["run", target] if not target.startswith("-"):
            _run(target, None)
        case ["run", target, "--store", store] if not target.startswith("-"):
            _run(target, store)
        case _:
            from tercet.cli.commands import tercet

            tercet(prog_name="tercet")


def _run(target: str, store: str | None) -> None:
    from tercet.cli.launch import launch

    launch(target, store=store)
