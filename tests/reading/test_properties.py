import json
from random import Random
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from handrail import Contract
from handrail._json import scanner
from tests.reading.agreement import assert_both_paths_agree
from tests.strategies import WRAPPINGS, documents, dress, junk

ANY = Contract.from_schema(True)
CONTAINER = Contract({"type": ["object", "array"]})
randoms = st.randoms(use_true_random=True)


@settings(max_examples=400)
@given(documents, st.sampled_from(WRAPPINGS), randoms)
def test_a_dressed_document_parses_back_to_itself(value, wrapping, random):
    text = wrapping.format(dress(value, random))
    assert json.dumps(ANY.parse(text).unwrap()) == json.dumps(value)


@given(documents, st.sampled_from(["{}", "```json\n{}\n```", "<think>x</think>{}"]))
def test_a_document_encoded_twice_parses_back_to_itself(value, wrapping):
    assert CONTAINER.parse(wrapping.format(json.dumps(json.dumps(value)))).unwrap() == value


@given(documents, randoms)
def test_no_proper_prefix_is_accepted(value, random):
    for text in (json.dumps(value), dress(value, random)):
        for end in range(1, len(text)):
            assert ANY.parse(text[:end]).error.faults[0].kind == "truncated", text[:end]


@settings(max_examples=500)
@given(junk | st.text(st.characters()), st.booleans())
def test_arbitrary_text_never_raises(text, repair):
    result = ANY.parse(text, repair=repair)
    assert result.success or result.error.category == "output_validation"
    json.loads(result.to_json())


@settings(max_examples=400)
@given(junk, documents, junk)
def test_the_fast_path_agrees_with_the_reader(before, value, after):
    assert_both_paths_agree(before[:6] + json.dumps(value) + after[:6])


@settings(max_examples=400)
@given(documents, st.sampled_from(["{}", "```python\n{}\n```"]), randoms)
def test_respelling_agrees_with_the_reader(value, wrapping, random):
    text = repr(value)
    for _ in range(random.randrange(3)):
        at = random.choice([at for at, mark in enumerate(text) if mark in "[]{},:'"])
        text = text[:at] + random.choice([",", ",", ", ", "'", '"', "\\", "None"]) + text[at:]
    assert_both_paths_agree(wrapping.format(text))


@pytest.mark.parametrize(
    "text",
    ["[,]", "{ ,}", "[1,,]", '{"a":,}', "{True: 1}", "[Nonesuch]", """['a", "b']""", r"['\frac']"],
)
def test_respelling_adds_no_reading_of_its_own(text):
    assert_both_paths_agree(text)


PIECES = [
    *[
        "[]",
        "{}",
        "[1]",
        "[2]",
        "{a:1}",
        "{a:2}",
        "{b:1}",
        '{"a":"x"}',
        "{]",
        "[a]",
        "]",
        "}",
        ",",
        '[""]',
        ',"a":',
        "[a[1]]",
        '[""x]',
        "{a=1}",
    ],
    *("<think>[1]</think>", "</think>", '"', " ", "[a,{a:1}]", r'"{\"a\":1}"', "/*", "*/", "["),
]
SIMPLE_PARTS = [*'01,: "\\\n', "9" * 15, "true", "null", '"a"', '"a":', '"]"', '"é"', "1,", ".5"]


def test_passing_over_repeated_pieces_changes_no_verdict(monkeypatch):
    random = Random(0)
    contracts = [ANY, Contract({"a": "int"}), Contract(list[int])]
    for _ in range(1500):
        runs = (random.choices(random.sample(PIECES, 2), k=random.choice([1, 9])) for _ in range(4))
        text, contract = "[x] [x] [x] [x] " + "".join(map("".join, runs)), random.choice(contracts)
        monkeypatch.setattr(scanner, "_MANY_LANDMARKS", 8)
        skipping = contract.parse(text)
        monkeypatch.setattr(scanner, "_MANY_LANDMARKS", len(text))
        assert skipping == contract.parse(text), text


@settings(max_examples=400)
@given(st.lists(st.sampled_from(SIMPLE_PARTS), max_size=5).map("".join), st.booleans())
@example("1, true", True)
@example('"a": null', False)
def test_a_simple_document_in_prose_is_found_as_the_parser_finds_it(inside, is_array):
    text = f"See [a [{inside}] b]" if is_array else f"See {{{inside}}}."
    quickly = list(scanner.findings(text, 4))
    with patch.object(scanner, "load_simple", return_value=None):
        assert repr(quickly) == repr(list(scanner.findings(text, 4)))


def test_skipping_a_loop_changes_no_verdict(monkeypatch):
    random = Random(1)
    contracts = [ANY, Contract({"a": "int"}), Contract(list[int])]
    for _ in range(250):
        turn = "".join(random.choices([*PIECES, *'{}"', "\n```\n"], k=random.randint(1, 4)))
        text = random.choice(PIECES) + turn * (900 // len(turn)) + random.choice(PIECES)
        contract = random.choice(contracts)
        monkeypatch.setattr(scanner, "_MANY_LANDMARKS", 12)
        skipping = contract.parse(text)
        monkeypatch.setattr(scanner, "_MANY_LANDMARKS", len(text))
        assert skipping == contract.parse(text), text
