"""The reference tool, in every way that it can go right and wrong."""

import pytest

from examples import multiply as example
from examples.multiply import MultiplyInput, MultiplyOutput
from tests.support import faults


@pytest.fixture
def runs(box):
    runs = []

    @box.tool(input=MultiplyInput)
    def multiply(args) -> MultiplyOutput:
        runs.append(args)
        return example.multiply(args)

    return runs


def test_six_times_seven(call, runs):
    result = call("multiply", {"a": 6, "b": 7})
    assert (result.data.value, result.to_dict()["data"], len(runs)) == (42, {"value": 42}, 1)
    assert example.box.call("multiply", '{"a": 6, "b": 7}') == result


@pytest.mark.parametrize(
    ("args", "fault"),
    [
        ({"a": "6", "b": 7}, (("a",), "type")),
        ({"a": True, "b": 7}, (("a",), "type")),
        ({"a": 6.0, "b": 7}, (("a",), "type")),
        ({"a": 6}, (("b",), "missing")),
        ({"a": 6, "b": 7, "c": 8}, (("c",), "extra")),
        ({"a": 10_001, "b": 7}, (("a",), "constraint")),
    ],
)
def test_bad_input_never_runs(call, runs, args, fault):
    result = call("multiply", args)
    assert (result.error.category, result.error.executed, runs) == ("input_validation", "no", [])
    assert faults(result) == [fault]


@pytest.mark.parametrize(
    "name", ["multipy", "os.system", "__class__", "", None, ["multiply"], "\ud800"]
)
def test_a_name_is_only_looked_up(call, runs, name):
    result = call(name, {"a": 6, "b": 7})
    assert (result.error.category, result.error.executed, runs) == ("unknown_tool", "no", [])
    assert "multiply" in result.to_json()


def mutated(value):
    output = MultiplyOutput(value=42)
    output.value = value
    return output


@pytest.mark.parametrize("value", ["42", True, 42.0, None])
@pytest.mark.parametrize(
    "make",
    [
        lambda value: {"value": value},
        lambda value: MultiplyOutput.model_construct(value=value),
        mutated,
    ],
)
def test_a_wrong_result_is_never_a_success(box, call, make, value):
    box.tool(lambda args: make(value), name="multiply", input=MultiplyInput, output=MultiplyOutput)
    result = call("multiply", {"a": 6, "b": 7})
    assert (result.error.category, result.error.executed) == ("output_validation", "yes")
    assert [kind for _, kind in faults(result)] == ["type"]


def test_a_postcondition(box, call):
    @box.tool(input=MultiplyInput, ensure=lambda args, out: out.value == args.a * args.b)
    def multiply(args) -> MultiplyOutput:
        return {"value": 41}

    result = call("multiply", {"a": 6, "b": 7})
    assert (result.error.category, result.error.executed) == ("postcondition", "yes")


def test_the_bounds_are_advertised():
    (spec,) = example.box.describe()
    assert spec.input_schema["properties"]["a"] == {
        "type": "integer",
        "minimum": -10_000,
        "maximum": 10_000,
    }
    assert spec.output_schema["required"] == ["value"]
