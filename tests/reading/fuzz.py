"""Fuzzes the reader with atheris, for crashes, slow inputs and disagreement between its paths.

    pip install atheris && python -m tests.reading.fuzz -max_total_time=600

Any further option is libFuzzer's.
"""

import json

import atheris

with atheris.instrument_imports(include=["handrail"]):
    from handrail import Contract, Toolbox
    from handrail._json.markup import FAMILIES
    from tests.fuzzing import decode, fuzz
    from tests.reading import agreement
    from tests.support import cases

    agreement.ANY.reader()

FIELDS = {"a": {"type": "integer"}, "b": {"items": {"enum": ["x", 1, None]}, "maxLength": 3}}
CONTRACTS = [
    agreement.ANY,
    Contract({"type": "object", "properties": FIELDS, "required": ["a"]}, extra="forbid"),
    Contract({"type": "array", "items": {"type": ["string", "number"]}}),
    Contract({"type": "string"}),
]
REPEATED_LENGTH = 900  # The scanner skips a loop only if it is over twice its margin.
MARKERS = [
    marker
    for family in FAMILIES.values()
    for markers in (family.reasoning, *family.reasoning.values(), family.calls, family.framing)
    for marker in markers
]
WORDS = ["\n```json\n", "\n```\n", '{"a": 1}', '{{"a": 1}}', '"{\\"a\\":1}"', ', "a":', "\\frac"]
SEEDS = [
    "{'a': 1, b: ['x', None,]}",
    '{"answer": {"a": 1}}',
    '{"a": 1, "b": "[1]"}',
    *(f'Draft {{"a": 2}}{marker}{{"a": 1}}' for marker in MARKERS),
    *(f'So\0{turn}\0{{"a": 1}}' for turn in ("[x] ", "{a:1}", "]", "[a[1]]", "```\n[]\n", '"[')),
]
box = Toolbox()


@box.tool
def echo(a: int, b: list[int | str | None] | None = None) -> int:
    return a


def check(data):
    setting, text = decode(data, REPEATED_LENGTH)
    contract, size = CONTRACTS[setting % len(CONTRACTS)], 1 + setting // 32 + len(text) // 200
    result = agreement.assert_both_paths_agree(text, contract)
    assert result.success or result.error.category == "output_validation"
    agreement.assert_streaming_agrees(text, size, contract, result)
    agreement.assert_streamed_prose_agrees(text, size)
    if len(text) > 32:
        agreement.assert_skipping_junk_agrees(text, contract, result)
    plain = contract.parse(text, repair=False)
    if plain.success:
        assert json.dumps(plain.data) == json.dumps(json.loads(text))
    else:
        assert plain.error.category == "output_validation"
    if contract is CONTRACTS[1]:
        called = box.call("echo", text)
        assert called.success or called.error.category == "input_validation"


if __name__ == "__main__":
    fuzz(check, [case["reply"] for case in cases("replies.jsonl")] + SEEDS, MARKERS + WORDS)
