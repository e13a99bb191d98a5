"""`tercet run`."""

import os
import re
import shlex
import shutil
from typing import Any

import click
from click.core import ParameterSource

from tercet.cli import launch
from tercet.cli.descriptions import is_description
from tercet.cli.filters import Filters
from tercet.cli.options import (
    COMMAND,
    TargetCommand,
    base_url_option,
    credential_options,
    env_option,
)
from tercet.protocol.errors import quoted

_FILE = click.Path(exists=True, dir_okay=False)


def _split(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """At commas, apart from those inside a URI template's braces."""
    patterns = [part.strip() for text in given for part in re.split(r",(?![^{]*})", text)]
    if "" in patterns:  # as from an unset variable, which must not turn the filter off
        raise click.BadParameter("a pattern is empty.")
    return patterns


_PATTERNS: dict[str, Any] = {"multiple": True, "metavar": "PATTERN,...", "callback": _split}


@click.command("run", cls=TargetCommand)
@click.argument("target")
@click.option("--http", is_flag=True, help="Serve Streamable HTTP at /mcp, in place of stdio.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    default=8000,
    show_default=True,
    type=click.IntRange(0, 65535),
    help="0 picks a free one.",
)
@click.option(
    "--workers",
    default=1,
    show_default=True,
    type=click.IntRange(1),
    help="How many processes to run.",
)
@click.option("--dev", is_flag=True, help="Loopback only, with no tokens and every scope.")
@click.option("--no-auth", is_flag=True, help="Serve anyone who can reach the address.")
@click.option("--public-url", metavar="URL", help="The endpoint's URL as clients see it.")
@click.option("--store", metavar="URL", help="The store, unless the server names its own.")
@click.option("--tls-cert", type=_FILE, help="A PEM certificate chain, to serve HTTPS.")
@click.option("--tls-key", type=_FILE, help="The certificate's PEM private key.")
@click.option("--read-only", is_flag=True, help="Hide every tool that is not marked read-only.")
@click.option("--include", **_PATTERNS, help="Serve only these: names, globs or tags.")
@click.option("--exclude", **_PATTERNS, help="Hide these: names, globs or tags.")
@click.option("--search", is_flag=True, help="List a search in place of the tools.")
@click.option("--lock", type=_FILE, help="Withhold what differs from this file of `tercet lock`.")
@click.option("--list-only", is_flag=True, hidden=True)  # for the commands that call nothing
@base_url_option
@env_option
@credential_options
@click.pass_context
def command(
    context: click.Context,
    /,
    http: bool,
    store: str | None,
    public_url: str | None,
    **options: Any,
) -> None:
    """Serve TARGET: file.py[:name], module:name, an OpenAPI file, or as a gateway to other servers.

    For a gateway it is a URL, a host's configuration file such as .mcp.json, or -- COMMAND...
    """
    given = options.pop("target", None) or context.meta.get(COMMAND, "")
    api = {name: options.pop(name) for name in ("base_url", "list_only")}
    target = _served(given, api, *map(options.pop, ("lock", "variables", "token", "headers")))
    filters = Filters(*map(options.pop, Filters._fields))
    for name in options:
        if not http and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} is for HTTP. Add --http.")
    if options["dev"] and options["no_auth"]:
        raise click.UsageError(
            "--dev serves loopback only and --no-auth serves anyone. Choose one."
        )
    if options["tls_key"] and not options["tls_cert"]:
        raise click.UsageError("--tls-key needs --tls-cert.")
    # Through the environment, so that the author's code and every worker see them too.
    for variable, value in {"TERCET_STORE": store, "TERCET_PUBLIC_URL": public_url}.items():
        if value:
            os.environ[variable] = value
    if http:
        launch.over_http(target, filters, **options)
    else:
        launch.over_stdio(target, filters)


def _served(
    given: str | list[str],
    api: dict[str, Any],
    lock: str | None,
    variables: tuple[str, ...],
    token: str | None,
    headers: dict[str, str],
) -> str | launch.Gateway:
    if isinstance(given, str) and is_description(given):
        if lock or variables:
            raise click.UsageError(f"--lock and --env are for a command: -- tercet run {given}")
        return launch.Gateway(given, None, api | {"token": token, "headers": headers})
    if api["base_url"] is not None:
        raise click.UsageError("--base-url is for an OpenAPI description, in JSON or YAML.")
    is_source = isinstance(given, str) and launch.is_source(given)
    is_url = isinstance(given, str) and bool(re.match("(?i)https?://", given))
    if isinstance(given, str) and not (is_source or is_url or launch.is_configuration(given)):
        if not shutil.which(given.split()[0]):
            raise click.UsageError(f"There is no file {quoted(given)}. Put a command after --.")
        given = shlex.split(given, posix=os.name != "nt")
    if (token or headers) and not is_url:
        raise click.UsageError("--token and -H are for a URL or an OpenAPI file.")
    if variables and isinstance(given, str):
        raise click.UsageError("--env is for a command, which goes after --.")
    if isinstance(given, str) and is_source:
        if lock:
            raise click.UsageError(f"--lock is for another's server. Try: -- tercet run {given}")
        return given
    env = {}
    for name, equals, value in (each.partition("=") for each in variables):
        if not equals and name not in os.environ:
            raise click.UsageError(f"--env: the variable {name} is not set.")
        env[name] = value if equals else os.environ[name]
    options = {"env": env, "token": token, "headers": headers}
    return launch.Gateway(given, lock, {name: each for name, each in options.items() if each})
