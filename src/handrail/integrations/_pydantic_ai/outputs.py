"""Turns a tool's output into what the gate checks, and an outcome into what the model is given."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import ToolReturn

from handrail._tools.external import Returned
from handrail._tools.gate_results import CallOutcome


def as_returned(output: Any) -> Returned:
    if isinstance(output, ToolReturn):
        return Returned(output, output.return_value, True, partial(_dump, output))
    if _has_content(output):
        return Returned(output, output, True, partial(_dump, ToolReturn(output)))
    return Returned(output, output)


def output_of(outcome: CallOutcome) -> Any:
    output, value, *_ = outcome.returned
    if not isinstance(outcome.result.data, Returned):
        output = value if output is None else _tool_returns().validate_python(output)
    if outcome.text is None:
        return output
    if isinstance(output, ToolReturn) and not _has_content(output.return_value):
        return replace(output, return_value=outcome.text)
    if note := outcome.note:
        return _with_note(output, note) if _has_content(output) else outcome.text
    return output if _has_content(output) else outcome.text


def _with_note(output: Any, note: str) -> Any:
    if isinstance(output, ToolReturn):
        return replace(output, return_value=_with_note(output.return_value, note))
    return [*(output if isinstance(output, list) else [output]), note]


def _has_content(output: Any) -> bool:
    """Return whether an output holds the framework's own content, such as an image."""
    parts = output if isinstance(output, list) else [output]
    return any(type(part).__module__.startswith("pydantic_ai.") for part in parts)


@cache
def _tool_returns() -> TypeAdapter[ToolReturn[Any]]:
    return TypeAdapter(ToolReturn)


def _dump(output: ToolReturn[Any]) -> Any:
    return _tool_returns().dump_python(output, mode="json")
