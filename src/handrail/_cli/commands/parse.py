"""`handrail parse` checks one reply against a schema."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import BinaryIO

import click

from handrail._cli.inputs import load_contract, read_source, read_text, schema_option
from handrail._cli.logs import log_option
from handrail._cli.output import finish


@click.command("parse")
@schema_option
@click.option("--no-repair", is_flag=True, help="Accept only one plain JSON document.")
@click.option("--source", metavar="FILE", help="The text that grounded values must be in.")
@click.argument("reply", type=click.File("rb"), default="-")
@log_option
def command(schema: str, no_repair: bool, source: str | None, reply: BinaryIO) -> None:
    """Check a model's reply, from a file or stdin."""
    contract = load_contract(schema)
    text = read_source(source, contract)
    with redirect_stdout(sys.stderr):
        result = contract.parse(read_text(reply), repair=not no_repair, source=text)
    finish(result)
