"""Large and deep values: valid ones are accepted, and bad ones get faults that fit in memory."""

import json
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from handrail import Contract, Limits, Toolbox, parse
from tests.support import faults


class Num(BaseModel):
    value: Decimal


class Add(BaseModel):
    add: list["Num | Add | Mul"]


class Mul(BaseModel):
    mul: list["Num | Add | Mul"]


class Left(BaseModel):
    kids: list["Left | Right"]


class Right(Left):
    pass


@pytest.mark.parametrize("depth", [4, 99])
@pytest.mark.parametrize(
    ("leaf", "extra"), [('{"value": 1.50}', None), ('{"value": 1.50, "note": "x"}', "ignore")]
)
def test_a_valid_tree_is_accepted(depth, leaf, extra):
    contract = Contract(Add, extra=extra, limits=Limits(max_depth=200))
    node = contract.parse('{"add": [' * depth + leaf + "]}" * depth).unwrap()
    for _ in range(depth):
        (node,) = node.add
    assert repr(node.value) == "Decimal('1.50')"


def test_a_tree_that_fits_several_branches_at_each_level_is_accepted():
    assert parse('{"kids": [' * 60 + "]}" * 60, Left)


def test_many_decimals_are_no_faults():
    assert parse(json.dumps([1.25] * 160_000), list[Decimal]).data == [Decimal("1.25")] * 160_000


def test_many_dropped_keys_are_no_faults():
    contract = Contract({"items": {"properties": {"a": {}}}}, extra="ignore")
    row = dict.fromkeys("abcdefghi", 1)
    assert contract.parse(json.dumps([row] * 20_000)).data == [{"a": 1}] * 20_000


ROW = {"properties": {"a": {}}}
FULL, KEPT = {"a": 1, "b": 2}, {"a": 1}


@pytest.mark.parametrize(
    ("schema", "sent", "kept"),
    [
        ({"patternProperties": {"^r": ROW}}, {"r": FULL, "s": FULL}, {"r": KEPT, "s": FULL}),
        ({"unevaluatedProperties": ROW}, {"": FULL}, {"": KEPT}),
        ({"prefixItems": [{}], "unevaluatedItems": ROW}, [FULL, FULL], [FULL, KEPT]),
        ({"if": {"type": "array"}, "then": {"items": ROW}}, [FULL], [KEPT]),
        ({"dependentSchemas": {"r": {"properties": {"r": ROW}}}}, {"r": FULL}, {"r": KEPT}),
        ({"anyOf": [ROW, {"properties": {"a": {}, "b": {}}}]}, FULL | {"c": 3}, FULL),
    ],
)
def test_unknown_keys_are_found_under_every_keyword(schema, sent, kept):
    assert Contract.from_schema(schema, extra="ignore").validate(sent).unwrap() == kept


@pytest.mark.parametrize("count", [3, 20_000])
def test_every_bad_key_has_its_fault(count):
    result = parse(json.dumps({f"k{n}": 1 for n in range(count)}), dict[int, int])
    assert faults(result) == [((f"k{n}",), "constraint") for n in range(count)]
    assert result.error.faults[0].message.startswith("this key is not allowed: must match")


def test_a_set_of_long_ids_is_checked():
    ids = [89014103211118510720 + n for n in range(30_000)]
    assert parse(json.dumps(ids), set[int]).data == set(ids)
    assert parse(json.dumps([*ids, ids[0]]), set[int]).error.faults[0].message == (
        "must not repeat an item"
    )


@pytest.mark.parametrize(
    ("text", "is_unique"),
    [
        ("[1, 1.0]", False),
        ("[1, true, 0, false, null]", True),
        ('[{"a": 1, "b": [0.5]}, {"b": [0.50], "a": 1}]', False),
        ('[1, "1", [1], {"1": 1}, [], {}]', True),
    ],
)
def test_items_are_equal_as_the_standard_says(text, is_unique):
    assert bool(Contract.from_schema({"uniqueItems": True}).parse(text)) == is_unique


@pytest.mark.parametrize("bad", ["x", "-1"])
def test_faults_under_a_huge_key_become_one(bad):
    contract = Contract(dict[str, list[Annotated[Decimal, Field(ge=0)]]])
    assert faults(contract.validate({"k" * 50_000: [bad] * 10_000})) == [((), "limit")]
    assert contract.validate({"k" * 50_000: ["1"] * 10_000})


def test_faults_far_down_a_large_recursive_value_become_one():
    contract = Contract({"type": "array", "items": {"$ref": "#"}})
    assert faults(contract.parse("[" * 100 + "1," * 20_000 + "1" + "]" * 100)) == [
        ((), "constraint")
    ]


class Plain(BaseModel):
    name: str = ""
    count: int = 0
    rows: list[list[int]] = []


@pytest.mark.parametrize(
    ("fields", "limits"),
    [
        ({"name": "x" * 1000}, Limits(max_bytes=100)),
        ({"rows": [[1]]}, Limits(max_depth=2)),
        ({"count": 10**5000}, Limits()),
        ({"name": "x" * 199, "count": 2**14_000}, Limits()),
        ({"name": "caf\udce9.txt"}, Limits()),
    ],
)
def test_limits_and_encoding_hold_for_an_instance_as_for_a_dict(fields, limits):
    contract = Contract(Plain, limits=limits)
    result = contract.validate(Plain(**fields))
    assert result.error.faults == contract.validate(fields).error.faults


@pytest.mark.parametrize("value", [Plain(name="caf\udce9"), {"caf\udce9": float("nan")}])
def test_a_result_that_cannot_be_encoded_is_a_failure_that_can(value):
    box = Toolbox()
    box.tool(lambda: value, name="ls", output=type(value))
    error = json.loads(box.call("ls").to_json())["error"]
    assert (error["category"], error["executed"]) == ("output_validation", "yes")
