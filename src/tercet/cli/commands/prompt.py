"""`tercet prompt`."""

import click

from tercet.cli.arguments import for_schema, read_arguments
from tercet.cli.blocks import block_text
from tercet.cli.progress import Activity
from tercet.cli.targets import Target, json_option, target_command
from tercet.cli.terminal import echo, one_line, print_json
from tercet.protocol.untrusted import object_of
from tercet.protocol.wire import as_text


@target_command("prompt")
@click.argument("name")
@click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
@json_option
async def command(target: Target, name: str, words: list[str], as_json: bool) -> None:
    """Expand a prompt, and show its messages."""
    # The protocol carries a prompt's arguments as text, whatever they mean.
    arguments = {
        key: as_text(value) for key, value in for_schema(read_arguments(words), {}).items()
    }
    activity = Activity(name)
    async with activity.client(target) as client:
        with activity:
            result = await client.get_prompt(name, arguments, on_progress=activity.on_progress)
        if as_json:
            print_json(result)
            return
        for number, message in enumerate(result["messages"]):
            role = click.style(one_line(message.get("role")), bold=True)
            text = block_text(object_of(message.get("content"))).replace("\n", "\n  ")
            echo(f"\n{role}\n  {text}" if number else f"{role}\n  {text}")
