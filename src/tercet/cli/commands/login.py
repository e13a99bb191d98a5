"""`tercet login`."""

import contextlib
import signal
from typing import Any

import click

from tercet.cli.options import read_secret
from tercet.cli.targets import CannotRun, run
from tercet.cli.terminal import echo, one_line
from tercet.client.client import Client, is_url
from tercet.client.errors import ClientError
from tercet.client.oauth.auth import OAuth
from tercet.client.oauth.callback import ANY_PORT, open_browser
from tercet.protocol.errors import quoted


def require_url(ctx: click.Context, param: click.Parameter, value: str) -> str:
    if not is_url(value):
        raise click.BadParameter("It must start with http:// or https://.")
    return value


@click.command("login")
@click.argument("url", callback=require_url)
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    metavar="SCOPE",
    help="A scope to add to the saved login.  [default: those that the server suggests]",
)
@click.option("--client-id", metavar="ID", help="A client that is registered with the issuer.")
@click.option(
    "--client-secret",
    callback=read_secret,
    metavar="SECRET",
    help="That client's secret. env:NAME reads it from the environment.",
)
@click.option("--issuer", metavar="URL", help="The only issuer to use. A secret needs it.")
@click.option("--client-metadata-url", metavar="URL", help="A client id metadata document.")
@click.option(
    "--redirect-uri",
    default=ANY_PORT,
    metavar="URL",
    help="Where the browser comes back to.  [default: /callback at 127.0.0.1, on any free port]",
)
@click.option("--no-browser", is_flag=True, help="Print the page's URL without opening it.")
@click.option("--paste", is_flag=True, help="Use a browser on another machine, as over SSH.")
def command(url: str, scopes: tuple[str, ...], no_browser: bool, paste: bool, **given: Any) -> None:
    """Sign in to a server, and save the login for the other commands."""
    try:
        auth = OAuth(
            scopes=" ".join(scopes).split(),
            browser=_print if no_browser or paste else open_browser,
            paste=_ask if paste else None,
            **given,
        )
    except ValueError as error:
        raise CannotRun(str(error)) from None
    run(_login(url, auth))


async def _login(url: str, auth: OAuth) -> None:
    await auth.login(url)
    try:
        async with Client(url, auth=OAuth(browser=None)) as client:
            echo(f"Signed in to {quoted(str(client.server_info.get('name', 'the server')))}.")
    except ClientError as error:
        raise ClientError(f"The login is saved, but connecting with it failed. {error}") from None


def _print(page: str) -> None:
    echo(f"To sign in, visit:\n  {one_line(page)}", err=True)


async def _ask() -> str:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - without it, macOS cuts a line off at 1,024 bytes
    # Nothing else is under way, so this may block, as long as a signal can still end it.
    stops = signal.SIGINT, signal.SIGTERM
    handlers = [signal.signal(number, signal.default_int_handler) for number in stops]
    try:
        echo("The browser will end on a page that does not load. Paste its address:", err=True)
        return input()
    except (KeyboardInterrupt, EOFError):
        raise ClientError("Interrupted.") from None
    finally:
        for number, handler in zip(stops, handlers, strict=True):
            signal.signal(number, handler)
