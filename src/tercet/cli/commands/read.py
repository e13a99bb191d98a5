"""`tercet read`."""

import base64
from pathlib import Path

import click

from tercet.audit.catalogue import Json, text_at
from tercet.cli.blocks import contents_text, label
from tercet.cli.progress import Activity
from tercet.cli.targets import CannotRun, Target, json_option, target_command
from tercet.cli.terminal import echo, print_json
from tercet.protocol.errors import quoted


@target_command("read")
@click.argument("uri")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the exact contents, text or binary, in a file.",
)
@json_option
async def command(target: Target, uri: str, output: Path | None, as_json: bool) -> None:
    """Read a resource."""
    activity = Activity(uri)
    async with activity.client(target) as client:
        with activity:
            parts = await client.read_resource(uri, on_progress=activity.on_progress)
        if output:
            _save(parts, output)
        if as_json:
            print_json({"contents": parts})
        elif not output:
            for contents in parts:
                if len(parts) > 1:
                    echo(label("resource", contents.get("uri")))
                echo(contents_text(contents).removesuffix("\n"))


def _save(parts: list[Json], path: Path) -> None:
    if len(parts) != 1:
        raise CannotRun(f"The resource has {len(parts)} parts, and a file holds one. Use --json.")
    [contents] = parts
    try:
        if "blob" in contents:
            path.write_bytes(base64.b64decode(text_at(contents, "blob"), validate=True))
        else:
            path.write_bytes(text_at(contents, "text").encode())
    except OSError as error:
        raise CannotRun(f"Cannot write {quoted(str(path))}: {error.strerror}.") from None
    except ValueError:
        raise CannotRun("The server sent a blob that is not base64.") from None
