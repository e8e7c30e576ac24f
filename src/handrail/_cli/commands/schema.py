from __future__ import annotations

from dataclasses import asdict

import click

from handrail._cli.inputs import contract_for, load_spec
from handrail._cli.output import print_json
from handrail._tools.toolbox import Toolbox


@click.command("schema")
@click.argument("target", metavar="MODULE:TYPE_OR_BOX")
def command(target: str) -> None:
    """Print the JSON Schema of a type, or of each tool in a toolbox."""
    found = load_spec(target)
    if isinstance(found, Toolbox):
        print_json([asdict(spec) for spec in found.describe()])
    else:
        print_json(contract_for(found, target).schema)
