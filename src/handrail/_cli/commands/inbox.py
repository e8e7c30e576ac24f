"""`handrail inbox` serves the inbox on the loopback interface."""

from __future__ import annotations

import getpass

import click

from handrail._cli.inputs import Misuse
from handrail._cli.journals import journal_option, open_journal
from handrail._cli.logs import log_option
from handrail._journal.journal import Journal

port_option = click.option(
    "--port", type=click.IntRange(0, 65_535), default=0, help="The port. By default, a free one."
)


@click.command("inbox")
@journal_option
@port_option
@click.option("--by", metavar="NAME", help="Who decides, for the history. By default, your login.")
@log_option
def command(where: str, port: int, by: str | None) -> None:
    """Answer requests and settle unknown outcomes in a browser.

    It prints a link that works only on this machine. Whoever has the link can decide.
    """
    with open_journal(where) as journal:
        serve(journal, _login() if by is None else by, port)


def serve(journal: Journal, name: str, port: int) -> None:
    """Print the inbox's link, and serve it until the process is interrupted."""
    # This import needs the inbox's extra, which `--help` must run without.
    from handrail.inbox._local import LocalServer

    with LocalServer(journal, name, port) as server:
        click.echo("The inbox is open at this link, until you press Ctrl+C:", err=True)
        click.echo(server.inbox.link)
        server.run()


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):
        # The exception depends on the operating system and on the version of Python.
        raise Misuse("this user has no login name; say who decides with --by NAME") from None
