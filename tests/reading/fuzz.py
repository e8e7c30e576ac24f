"""Fuzzes the reader with atheris, for crashes, slow inputs and disagreement between its paths.

    pip install atheris && python -m tests.reading.fuzz -max_total_time=600

Any further option is libFuzzer's.
"""

import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["handrail"]):
    from handrail import Contract
    from tests.reading.agreement import ANY, assert_both_paths_agree, assert_streaming_agrees
    from tests.support import cases

    ANY.reader()

FIELDS = {"a": {"type": "integer"}, "b": {"items": {"enum": ["x", 1, None]}, "maxLength": 3}}
CONTRACTS = [
    ANY,
    Contract({"type": "object", "properties": FIELDS, "required": ["a"]}, extra="forbid"),
    Contract({"type": "array", "items": {"type": ["string", "number"]}}),
    Contract({"type": "string"}),
]
CAPS = ["-max_len=400", "-timeout=10", "-rss_limit_mb=1024"]


def check(data):
    setting, text = data[0] if data else 0, data[1:].decode(errors="ignore")
    contract = CONTRACTS[setting % len(CONTRACTS)]
    result = assert_both_paths_agree(text, contract)
    assert result.success or result.error.category == "output_validation"
    assert_streaming_agrees(text, 1 + setting // 32, contract, result)
    plain = contract.parse(text, repair=False)
    if plain.success:
        assert json.dumps(plain.data) == json.dumps(json.loads(text))
    else:
        assert plain.error.category == "output_validation"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        seeds = [case["reply"] for case in cases("replies.jsonl")] + ["{'a': 1, b: ['x', None,]}"]
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(bytes([number]) + seed.encode())
        atheris.Setup([sys.argv[0], *CAPS, *sys.argv[1:], corpus], check)
        atheris.Fuzz()
