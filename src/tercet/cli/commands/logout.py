"""`tercet logout`."""

import click

from tercet.cli.commands.login import require_url
from tercet.cli.targets import run
from tercet.cli.terminal import echo
from tercet.client.oauth.auth import OAuth


@click.command("logout")
@click.argument("url", callback=require_url)
def command(url: str) -> None:
    """Forget the login for a server, and revoke its tokens."""
    echo("Signed out." if run(OAuth().logout(url)) else "There is no login for that URL.")
