"""Undoing a dialect must never let through what the reader would refuse."""

import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from handrail import Contract
from handrail._dialects.export import export
from handrail._dialects.providers import OPENAI


class Line(BaseModel):
    note: str = "none"
    amount: Decimal = Decimal(0)
    owner: str | None = None
    parts: list["Line"] = []


def undo(spec):
    return export(Contract(spec).schema, OPENAI).undo


def read(spec, text):
    return Contract(spec).parse(undo(spec).restore(text))


@pytest.mark.parametrize(
    ("spec", "text", "value", "repairs"),
    [
        (Line, '{"note": null, "amount": null, "owner": null, "parts": null}', {"owner": None}, 0),
        (Line, '{"parts": [{"n\\u006fte": null, "amount": 1}]}', {"parts": [{"amount": 1}]}, 0),
        (Line, '{"note": "\\"note\\": null,"}', {"note": '"note": null,'}, 0),
        (Line, "Here: {'note': null, 'amount': 2,}", {"amount": 2}, 3),
        (Line, '<think>{"note": 1</think>{"note": null}', {}, 1),
        (list[Line], '```json\n{"value": [{"note": null}]}\n```', [{}], 1),
        (list[int], "[1, 2]", [1, 2], 0),
        (list[int], 'See [1]: {"value": []}', None, None),
        (int, '```json\n{"value": 7}\n```', 7, 1),
        (str, '{"value": "[1]"}', "[1]", 0),
        (int | None, '{"value": null}', None, 0),
    ],
)
def test_what_is_undone(spec, text, value, repairs):
    result = read(spec, text)
    if repairs is None:
        assert result.error.faults[0].kind == "ambiguous"
    else:
        assert (result.to_dict()["data"], len(result.meta.repairs)) == (value, repairs)


def test_digits_are_kept():
    result = read(list[Line], '{"value": [{"note": null, "amount": 1.00000000000000000000001}]}')
    assert result.data[0].amount == Decimal("1.00000000000000000000001")


@pytest.mark.parametrize(
    ("spec", "text", "kind"),
    [
        (Line, '{"note": null, "note": "x"}', "ambiguous"),
        (Line, '{"note": "x", "note": null}', "ambiguous"),
        (Line, '{"note": null, "owner": "\\frac{1}{2}"}', "ambiguous"),
        (Line, '{"note": null} {"note": "x"}', "ambiguous"),
        (Line, '{"amount": 1, "note": null', "truncated"),
        (Line, '{"amount": 1, "nose": null}', "extra"),
        (Line, '{"amount": 1, "note": None}', "type"),  # Its repair would go unreported.
        (list[int], '{"value": [1, 2]', "truncated"),
        (list[int], '{"value": [1], "value": [2]}', "ambiguous"),
        (list[int], '{"value": [1], "more": [2]}', "type"),
        (list[int], '{"value": [1]} or {"value": ["x"]}', "type"),
        (int, '{"value": 12', "truncated"),
        (int, '{"value": 1}{"value": 2}', "type"),
        (int, '1{"value": 2}', "type"),
    ],
)
def test_what_stays_refused(spec, text, kind):
    assert read(spec, text).error.faults[0].kind == kind


TEXT = st.text("null\"\\{}[],:'é \n", max_size=8)
LINES = st.recursive(
    st.just([]),
    lambda parts: st.lists(
        st.fixed_dictionaries(
            {"owner": st.none() | TEXT},
            optional={"note": TEXT, "amount": st.integers(), "parts": parts},
        ),
        max_size=3,
    ),
)


def with_nulls(lines, random):
    for line in lines:
        members = list((dict.fromkeys(Line.model_fields) | line).items())
        random.shuffle(members)
        yield {k: list(with_nulls(v, random)) if isinstance(v, list) else v for k, v in members}


@given(LINES, st.randoms(), st.sampled_from([None, 2]), st.integers(1, 9))
def test_any_value_comes_back_whole_or_in_pieces(lines, random, indent, size):
    text = json.dumps({"value": list(with_nulls(lines, random))}, indent=indent)
    way_back = undo(list[Line])
    assert json.loads(way_back.restore(text)) == lines
    editor = way_back.editor()
    pieces = [editor.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(pieces) == way_back.restore(text)
    assert not read(list[Line], text[: random.randrange(len(text))])


@given(
    st.lists(
        st.sampled_from([*"{}[],:\"'\\ ", "null", '"note"', '"value"', "```", "</think>", "1"])
    )
)
def test_no_text_raises_or_turns_from_broken_to_valid(tokens):
    text = "".join(tokens)
    for spec in (Line, list[Line]):
        editor = undo(spec).editor()
        for token in tokens:
            editor.feed(token)
        if read(spec, text) and not Contract(spec).parse(text):
            assert Contract.from_schema({"type": "object"}).parse(text)
