"""`handrail export` writes a batch job's results as a table."""

from __future__ import annotations

import warnings

import click

from handrail._cli.inputs import Misuse
from handrail._cli.output import on_terminal, print_json, printable, silence_file_readers
from handrail.batch import export


@click.command("export")
@click.argument("output")
@click.argument("table")
@click.option("--input", metavar="INPUT", help="The job's input, to include its other columns.")
def command(output: str, table: str, input: str | None) -> None:
    """Write the OUTPUT of a batch as a TABLE: .xlsx, .csv or .parquet."""
    silence_file_readers()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            rows = export(output, table, input=input)
        except OSError as error:
            raise Misuse(printable(str(error))) from None
    notes = [str(each.message) for each in caught if each.filename == __file__]
    if on_terminal():
        click.echo(printable(f"{rows:,} rows in {table}"))
    else:
        print_json({"rows": rows, "notes": notes})
    for note in notes:
        click.echo(printable(note), err=True)
