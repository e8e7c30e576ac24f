"""`handrail approvals` lists, approves and denies the calls that wait for a person."""

from __future__ import annotations

import click

from handrail._cli.journals import journal_option, open_journal, print_entries, print_outcome


@click.group("approvals")
def command() -> None:
    """Answer the tool calls that wait for a person."""


@command.command("list")
@journal_option
@click.option("--all", "everything", is_flag=True, help="Also answered and expired requests.")
def list_requests(where: str, everything: bool) -> None:
    """Show the requests that await an answer, oldest first."""
    with open_journal(where) as journal:
        print_entries(journal.approvals(all=everything), "No request awaits an answer.")


@command.command()
@click.argument("id")
@journal_option
def approve(id: str, where: str) -> None:
    """Let the call run once, when it is repeated."""
    with open_journal(where) as journal:
        journal.approve(id)
    print_outcome("Approved. The call runs when it is repeated.", id=id, state="approved")


@command.command()
@click.argument("id")
@journal_option
def deny(id: str, where: str) -> None:
    """Refuse the call, or revoke an approval that is not yet spent."""
    with open_journal(where) as journal:
        journal.deny(id)
    print_outcome("Denied.", id=id, state="denied")
