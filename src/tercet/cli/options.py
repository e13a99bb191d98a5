"""The options for reaching a server. `tercet run` shares them, so this imports little."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

COMMAND = "tercet.command"
"""Where `click`'s context keeps the words after `--`."""

env_option = click.option(
    "-e",
    "--env",
    "variables",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Hand the command this variable, besides the basic ones such as PATH and HOME.",
)

base_url_option = click.option(
    "--base-url", metavar="URL", help="Where the API is, for an OpenAPI description."
)


def credential_options(function: F) -> F:
    for option in (
        click.option(
            "-H",
            "--header",
            "headers",
            multiple=True,
            callback=_read_headers,
            metavar="'NAME: VALUE'",
            help="Another HTTP header, for a URL or an API. The value may be env:NAME.",
        ),
        click.option(
            "--token",
            callback=read_secret,
            metavar="TOKEN",
            help="A bearer token, for a URL or an API. env:NAME reads it from the environment.",
        ),
    ):
        function = option(function)
    return function


class TargetCommand(click.Command):
    """The words after `--` are the server's command, and take the place of TARGET."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            at = args.index("--")
            args, ctx.meta[COMMAND] = args[:at], args[at + 1 :]
            if not ctx.meta[COMMAND]:
                raise click.UsageError("Put the server's command after --.", ctx)
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        params = super().get_params(ctx)
        return [p for p in params if p.name != "target" or COMMAND not in ctx.meta]

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [*pieces, "-- COMMAND..."] if COMMAND in ctx.meta else pieces


def read_secret(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    if value is None or not value.startswith("env:"):
        return value
    if not (token := os.environ.get(value.removeprefix("env:"))):
        raise click.BadParameter("That environment variable is not set.")
    return token


def _read_headers(ctx: click.Context, param: click.Parameter, lines: list[str]) -> dict[str, str]:
    parts = [line.partition(":") for line in lines]
    if not all(colon for _, colon, _ in parts):
        raise click.BadParameter("Write a header as 'Name: value'.")
    return {name.strip(): read_secret(ctx, param, value.strip()) or "" for name, _, value in parts}
