"""The `tercet` command's entry point."""

import sys

from tercet.cli.launch import is_source, over_stdio


def main() -> None:
    match sys.argv[1:]:
        # Hosts run this form each time they open, so it does not wait for the option parser.
        case ["run", target] if not target.startswith("-") and is_source(target):
            over_stdio(target)
        case _:
            from tercet.cli.commands import tercet

            tercet(prog_name="tercet")
