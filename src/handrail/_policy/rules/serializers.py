"""Finds out whether an argument may be dumped as another amount than the tool gets."""

from __future__ import annotations

from decimal import Decimal

from handrail._contract.pydantic.core_schema import Part, is_users, named_fields
from handrail._policy.rules.base import NamedTool


def may_be_scaled(tool: NamedTool, argument: str) -> bool:
    """Return whether a user's serializer writes the argument, other than for JSON."""
    inputs = getattr(tool, "inputs", None)  # A tool that is only listed has none.
    if not (python := inputs and inputs.python):
        return False
    parts = [python.root()]
    while "schema" in parts[-1]:  # A class and its validators stand around the fields.
        parts.append(parts[-1]["schema"])
    for name, field in named_fields(parts[-1]) if "fields" in parts[-1] else ():
        if field.get("serialization_alias", name) == argument:
            parts += python.reachable(field)
    return any(map(_may_scale, parts))


def _may_scale(part: Part) -> bool:
    serializer = part.get("serialization") or {}
    is_for_json = serializer.get("when_used", "").startswith("json")
    keeps_amount = serializer.get("function") in (str, float, Decimal)
    return is_users(serializer) and not (is_for_json or keeps_amount)
