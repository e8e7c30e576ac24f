"""A full guard needs only the public API."""

import ast
import json
from decimal import Decimal
from functools import partial
from pathlib import Path

import pytest

import handrail
from handrail import ExternalTool, Gate, Origin, Returned, ToolDeferred

TOOL = ExternalTool("draw", {"type": "object", "properties": {"size": {"type": "number"}}})
ORIGIN = Origin(run="run", reply="reply", call_id="call", thread="thread")


@pytest.mark.parametrize("guard", ["_adk", "_strands.guard"])
def test_a_guard_and_its_helpers_import_only_public_names(guard):
    modules = [f"handrail.integrations.{guard}"]
    for module in modules:
        file = Path(handrail.__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            source = getattr(node, "module", None) or ""
            if source == "handrail":
                assert {alias.name for alias in node.names} <= set(handrail.__all__)
            elif source.startswith("handrail."):
                assert source.startswith("handrail.integrations."), f"{module} imports {source}"
                modules.append(source)
            elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
                assert not ast.unparse(node.value).endswith(("gate", "outcome", "result"))


def test_a_replay_has_the_extra_content_and_a_note(journal):
    gate, blocks = Gate(journal, {"draw": {"key": lambda _: "one"}}), [{"image": "dots"}]
    returned = Returned(object(), 1, extra=lambda: blocks)
    first = gate.call(TOOL, {}, lambda _: returned, ORIGIN)
    again = gate.call(TOOL, {}, lambda _: 2, Origin(run="other"))
    assert first.returned is returned and first.amended(blocks) == blocks
    assert again.returned[:2] == (blocks, 1) and "Nothing new" in again.note
    assert again.amended(blocks) == [*blocks, {"type": "text", "text": again.note}]


def test_decode_makes_the_arguments():
    decode = partial(json.loads, parse_float=Decimal)
    outcome = Gate().call(TOOL, '{"size": 0.1}', repr, ORIGIN, decode=decode)
    assert outcome.returned.value == "{'size': Decimal('0.1')}"


def test_another_gate_settles_a_deferred_call_once(journal):
    def defer(args):
        raise ToolDeferred

    other = Gate(journal)
    assert other.settle_deferred("draw", ORIGIN, "early") is None
    id = Gate(journal).call(TOOL, {}, defer, ORIGIN).id
    outcome = other.settle_deferred("draw", ORIGIN, "drawn")
    assert (outcome.id, outcome.result.data, outcome.text) == (id, "drawn", None)
    assert other.settle_deferred("draw", ORIGIN, "late") is None
    again = other.settle_deferred("draw", ORIGIN, "late", recheck=True)
    assert again.result.data == "late" and [call.data for call in journal.calls()] == ["late"]
