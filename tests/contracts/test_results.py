import copy
import json
import pickle
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from handrail import (
    Contract,
    Error,
    Failure,
    Meta,
    Success,
    UnwrapError,
    Usage,
    load_result,
    parse,
)


class Bill(BaseModel):
    due: date
    total: Decimal
    notes: list[str]


BILL = '{"due": "2030-01-02", "total": 1.10, "notes": ["é"]}'


def test_the_envelope_of_a_success():
    envelope = parse(BILL, Bill).to_dict()
    assert list(envelope) == ["success", "data", "error", "meta"]
    assert envelope["data"] == {"due": "2030-01-02", "total": "1.10", "notes": ["é"]}
    assert list(envelope["meta"]) == ["id", "attempts", "elapsed_ms", "repairs"]
    assert "é" in parse(BILL, Bill).to_json()


def test_the_envelope_of_a_failure_holds_no_reply():
    result = parse('{"a": "hunter2"}', {"a": "int"})
    assert result.raw == '{"a": "hunter2"}'
    assert "hunter2" not in result.to_json() + repr(result)
    error = result.to_dict()["error"]
    assert list(error) == ["category", "message", "executed", "retryable", "faults"]
    assert error["faults"] == [
        {"path": ["a"], "kind": "type", "message": "expected integer, got string"}
    ]


@pytest.mark.parametrize("spec", [Bill, {"type": "object"}])
def test_the_snapshot_outlives_changes(spec):
    result = parse(BILL, spec)
    (result.data.notes if spec is Bill else result.data["notes"]).append(1)
    result.to_dict()["data"]["notes"].append(2)
    assert result.to_dict()["data"]["notes"] == ["é"]


def test_truth_equality_matching_and_unwrapping():
    good, bad = parse("1", int), parse("x", int)
    assert good and not bad
    assert good == parse(" 1", int) == Success(1) and good.meta.id != parse("1", int).meta.id
    assert bad == parse("y", int) and bad != good
    match good, bad:
        case Success(1), Failure(Error(category="output_validation")):
            assert good.unwrap() == 1
        case _:
            pytest.fail("no match")
    with pytest.raises(UnwrapError, match="no JSON") as raised:
        bad.unwrap()
    assert raised.value.result is bad


@pytest.mark.parametrize("name", ["success", "data", "error", "meta", "anything"])
def test_results_are_frozen(name):
    for result in (parse("1", int), parse("x", int)):
        with pytest.raises(AttributeError):
            setattr(result, name, None)


def test_results_and_contracts_pickle():
    for result in (parse(BILL, Bill), parse("x", Bill)):
        for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
            assert twin.to_dict() == result.to_dict()
    for contract in (
        Contract(Bill),
        Contract.from_schema({}),
        Contract({"a": "int"}, extra="ignore"),
    ):
        twin = pickle.loads(pickle.dumps(contract))
        assert (twin.schema, twin.parse(BILL)) == (contract.schema, contract.parse(BILL))


def test_a_result_loads_back():
    counted = Success([1], meta=Meta(attempts=2, usage=Usage(1, 2, 3), replayed=True))
    for result, spec in (
        (parse(BILL, Bill), Bill),
        (parse("[]", Bill), Bill),
        (counted, list[int]),
    ):
        for saved in (result.to_dict(), result.to_json()):
            loaded = load_result(saved, spec)
            assert (loaded, loaded.meta, loaded.to_dict()) == (
                result,
                result.meta,
                result.to_dict(),
            )


ERROR = parse("x", int).to_dict()["error"]


@pytest.mark.parametrize(
    "envelope",
    [
        {"success": True, "data": 1, "error": ERROR},
        {"success": False, "data": 1, "error": ERROR},
        {"success": False, "data": None, "error": None},
        {"success": 1, "data": 1, "error": None},
        {"success": True, "data": "1", "error": None},
        {"success": True, "data": float("nan"), "error": None},
        {"success": False, "data": None, "error": ERROR | {"category": "oops"}},
        {"success": False, "data": None, "error": ERROR | {"executed": "maybe"}},
        {"success": True, "data": 1, "error": None, "meta": {"attempts": "1"}},
        {},
        None,
    ],
)
def test_an_impossible_result_cannot_be_loaded(envelope):
    for saved in (envelope, json.dumps(envelope)):
        with pytest.raises(ValueError):
            load_result(saved, int)


def test_an_impossible_result_cannot_be_built():
    with pytest.raises(TypeError):
        Success(1, error=Error("internal", "x"))
    with pytest.raises(ValueError, match="needs an Error"):
        Failure(None)
