"""`handrail journal` lists, resolves and prunes a journal's claims."""

from __future__ import annotations

import re
from typing import Any, Literal

import click

from handrail._cli.journals import journal_option, open_journal, print_entries, print_outcome
from handrail._contract.contract import Contract, parse_unlogged

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _age(text: str) -> float:
    if not (age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", text, re.ASCII)):
        raise click.BadParameter("expected a number and a unit (s, m, h or d), such as 30d")
    return float(age[1]) * _SECONDS[age[2]]


@click.group("journal")
def command() -> None:
    """Settle the tool calls whose outcome is unknown."""


@command.command("list")
@journal_option
@click.option("--all", "everything", is_flag=True, help="Also settled claims.")
def list_claims(where: str, everything: bool) -> None:
    """Show the claims that are running, crashed or unknown, oldest first."""
    with open_journal(where) as journal:
        print_entries(journal.claims(all=everything), "No claim is unsettled.")


@command.command()
@click.argument("id")
@journal_option
@click.option(
    "--executed",
    type=click.Choice(["yes", "no"]),
    required=True,
    help="Whether the tool had its effect. After no, the key can run again.",
)
@click.option("--result", metavar="JSON", help="After yes: what a repeat of the call is given.")
def resolve(id: str, where: str, executed: Literal["yes", "no"], result: str | None) -> None:
    """Settle a claim, once you know what happened and that its tool has stopped."""
    given: dict[str, Any] = {}
    if result is not None:
        read = parse_unlogged(Contract.from_schema(True), result, repair=False)
        if not read.success:
            reason = f"not JSON ({read.error.faults[0]}); text needs its own double quotes"
            raise click.BadParameter(reason, param_hint="--result")
        given["result"] = read.data
    with open_journal(where) as journal:
        journal.resolve(id, executed=executed, **given)
    verb = "will not" if executed == "yes" else "will"
    print_outcome(f"Resolved. A repeat of the call {verb} run.", id=id, executed=executed)


@command.command()
@journal_option
@click.option("--older-than", metavar="AGE", type=_age, required=True, help="Such as 12h or 30d.")
def prune(where: str, older_than: float) -> None:
    """Drop old settled claims, whose keys can then run again, and closed requests."""
    with open_journal(where) as journal:
        count = journal.prune(older_than=older_than)
    print_outcome(f"Pruned {count:,}.", pruned=count)
