"""`handrail schema` prints a schema, as it is or as a provider is sent it."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from handrail._cli.inputs import contract_for, load_spec
from handrail._cli.output import print_json
from handrail._tools import Toolbox

if TYPE_CHECKING:
    from handrail._dialects.export import Export


@click.command("schema")
@click.option(
    "--for",
    "provider",
    type=click.Choice(["openai", "openai-chat", "anthropic", "gemini"], case_sensitive=False),
    help="Print what this provider is sent, and what only handrail enforces.",
)
@click.argument("target", metavar="MODULE:TYPE_OR_BOX")
def command(provider: str | None, target: str) -> None:
    """Print the JSON Schema of a type or a schema file, or of each tool in a toolbox."""
    found = load_spec(target)
    if isinstance(found, Toolbox):
        plain = provider is None
        print_json(
            [asdict(spec) for spec in found.describe()]
            if plain
            else _exported_tools(found, provider)
        )
    else:
        schema = contract_for(found, target).schema
        print_json(schema if provider is None else _exported_answer(schema, provider))


def _exported_answer(schema: dict[str, Any], provider: str) -> dict[str, Any]:
    from handrail._dialects.export import export
    from handrail._dialects.outline import outline
    from handrail.models._wire.providers import wire_of

    dialect = wire_of(provider).dialect
    exported = export(schema, dialect)
    if exported.strict or dialect.loose_answers:
        return {"schema": exported.schema, **_enforcement(exported)}
    return {"schema": None, "outline": outline(schema), **_enforcement(exported)}


def _exported_tools(box: Toolbox, provider: Any) -> list[dict[str, Any]]:
    from handrail._dialects.request import RequestSchemas
    from handrail.models._wire.providers import wire_of

    return [
        {"name": tool.spec.name, "sent_as": tool.name, "schema": tool.arguments.schema}
        | _enforcement(tool.arguments)
        for tool in RequestSchemas(wire_of(provider).dialect, None, box.describe()).tools
    ]


def _enforcement(exported: Export) -> dict[str, Any]:
    """Return whether the provider enforces the schema, and what it leaves to handrail."""
    left = [f"{path or 'the root'}: {keyword}" for path, keyword in exported.unenforced]
    everything = [f"everything, because {exported.why_not_strict}"]
    return {
        "strict": exported.strict,
        "only_handrail_enforces": left if exported.strict else everything,
    }
