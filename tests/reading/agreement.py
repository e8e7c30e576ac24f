"""What must hold between the ways of reading, for the property tests and the fuzzer."""

import json

from handrail import Contract, Invalid, Restart
from handrail._contract.read import _read_leniently
from handrail._core.faults import Refused

ANY = Contract.from_schema(True)


def assert_both_paths_agree(text, contract=ANY):
    result = contract.parse(text)
    try:
        _, snapshot, repairs = _read_leniently(contract._checker, text, False)
    except Refused as refused:
        assert not result.success and result.error.faults == refused.faults
    else:
        assert json.dumps(result.to_dict()["data"]) == json.dumps(json.loads(snapshot))
        assert sorted(result.meta.repairs) == sorted(repairs)
    return result


def assert_streaming_agrees(text, size, contract, result):
    reader, standing = contract.reader(), []
    for start in range(0, len(text), size):
        for event in reader.feed(text[start : start + size]):
            standing = [] if isinstance(event, Restart) else [*standing, event]
        json.dumps(reader.snapshot(), allow_nan=False)
    assert reader.finish() == result
    if result.success and not {"other_documents", "encoded_twice"} & set(result.meta.repairs):
        assert not any(isinstance(event, Invalid) for event in standing)
        if isinstance(result.data, dict | list):
            assert json.dumps(reader.snapshot()) == json.dumps(result.data)
