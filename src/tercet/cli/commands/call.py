"""`tercet call`."""

from contextlib import suppress
from uuid import uuid4

import click
import msgspec

from tercet.cli.arguments import HELP, for_schema, read_arguments
from tercet.cli.blocks import block_text, indented
from tercet.cli.progress import Activity
from tercet.cli.targets import FORMS, Target, json_option, target_command
from tercet.cli.terminal import echo, plain, print_json
from tercet.client.client import ToolResult
from tercet.protocol.errors import MCPError
from tercet.protocol.portability import KEY_ARGUMENT
from tercet.protocol.untrusted import object_of


@target_command("call", epilog=f"{HELP}\n\nTARGET is {FORMS}")
@click.argument("tool")
@click.argument("words", nargs=-1, metavar="[ARGUMENTS]...")
@json_option
async def command(target: Target, tool: str, words: list[str], as_json: bool) -> int:
    """Call a tool. The exit status is 1 if the tool reports an error."""
    arguments = read_arguments(words)
    activity = Activity(tool)
    async with activity.client(target) as client:
        schema = {}
        with suppress(MCPError):  # a server that cannot list its tools may still run them
            tools = await client.list_tools(unlisted=True)
            listed = [each for each in tools if each.get("name") == tool]
            schema = object_of(listed[0].get("inputSchema")) if listed else {}
        arguments = for_schema(arguments, schema)
        if KEY_ARGUMENT not in arguments and KEY_ARGUMENT in (schema.get("required") or ()):
            arguments[KEY_ARGUMENT] = key = str(uuid4())
            echo(
                click.style(f"To retry this call safely, add {KEY_ARGUMENT}={key}", dim=True),
                err=True,
            )
        with activity:
            result = await client.call_tool(
                tool, arguments, on_progress=activity.on_progress, on_task=activity.on_task
            )
        if as_json:
            print_json(result.raw)
        else:
            _show(result)
    return 1 if result.is_error else 0


def _show(result: ToolResult) -> None:
    is_structured = result.structured_content is not None
    parts = [block_text(block, is_json=is_structured) for block in result.content]
    if is_structured and not result.text:
        parts.append(plain(indented(msgspec.json.encode(result.structured_content).decode())))
    if result.is_error:
        echo(click.style("Tool error: ", fg="red", bold=True) + "\n".join(parts), err=True)
    elif parts:
        echo("\n".join(parts))
    else:
        echo(click.style("The call succeeded, with no content.", dim=True), err=True)
