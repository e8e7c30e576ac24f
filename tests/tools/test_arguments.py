import json

import pytest

from handrail import Toolbox
from tests.support import faults, shared


@pytest.fixture
def runs(box):
    runs = []

    @box.tool
    def search(
        query: str | None = None, limit: int = 10, where: dict[str, int] | None = None
    ) -> None:
        runs.append((query, limit, where))

    @box.tool
    def delete(paths: list[str]) -> None:
        runs.append(paths)

    return runs


@pytest.mark.parametrize("args", ["", " \n", None, "null", {}])
def test_empty_arguments(call, runs, args):
    assert call("search", args)
    assert faults(call("delete", args)) == [(("paths",), "missing")]
    assert runs == [(None, 10, None)]


def test_object_or_string(call, runs):
    for args in ({"limit": 3}, '{"limit": 3}', json.dumps('{"limit": 3}')):
        assert call("search", args)
    assert runs == [(None, 3, None)] * 3


@pytest.mark.parametrize("args", ["[]", "3", '"x"', '"[]"', "false", [], 0, "please"])
def test_what_is_no_object_is_never_empty_arguments(box, call, runs, args):
    box.tool(runs.append, name="loose", input={"properties": {}})
    for name in ("search", "loose"):
        assert call(name, args).error.category == "input_validation"
    assert runs == []


def test_stringified_nested(call, runs):
    assert call("search", {"where": '{"a": 1}'}).meta.repairs == ("encoded_argument",)
    result = call("search", {"where": '{"a": 1'})
    assert faults(result) == [(("where",), "type")]
    assert "send an object, not a string" in result.error.message
    assert "send an array, not a string" in call("delete", {"paths": '["a"'}).error.message


@pytest.mark.parametrize("text", ["[1]", "null", "{}"])
def test_json_looking_string(call, runs, text):
    assert call("search", json.dumps({"query": text}))
    assert runs == [(text, 10, None)]


@pytest.mark.parametrize(
    "args", ['{"limit": 1}{"limit": 2}', '{"x": 1}{"limit": 2}', '{"limit": 2}{"x": 1}']
)
def test_concatenated_calls(call, runs, args):
    result = call("search", args)
    assert (faults(result), runs) == ([((), "ambiguous")], [])
    assert "separate calls" in result.error.message


def test_identical_calls_run_once(call, runs):
    assert call("search", '{"limit": 1}{"limit": 1}').meta.repairs[-1] == "repeated_document"
    assert len(runs) == 1


def test_cut_arguments(call, runs):
    result = call("search", '{"query": "a"')
    assert (faults(result), runs) == ([((), "truncated")], [])
    assert "cut off" in result.error.message and "missing" not in result.error.message


@pytest.mark.parametrize(
    ("args", "key"), [({"limt": 3}, "limt"), ({"arguments": {"limit": 3}}, "arguments")]
)
def test_unknown_argument(call, runs, args, key):
    result = call("search", args)
    assert (faults(result), runs) == ([((key,), "extra")], [])
    assert all(name in result.error.message for name in (key, "query", "limit", "where"))


def test_repair_can_be_switched_off():
    for repair in (True, False):
        box = Toolbox(repair=repair)
        box.tool(lambda args: args, name="echo", input={"a": "int"})
        assert box.call("echo", "{'a': 1}").success is repair


def test_real_tool_calls():
    refused = []
    for row in shared("bfcl_calls.jsonl"):
        box, runs = Toolbox(), []
        for tool in row["tools"]:
            box.tool(
                runs.append,
                name=tool["name"],
                description=tool["description"],
                input=tool["input_schema"],
            )
        for call in row["calls"]:
            name, arguments = call["name"], call["arguments"]
            misspelt = arguments | {next(iter(arguments), "key") + "_x": 1}
            assert (box.call(name, misspelt).error.category, runs) == ("input_validation", [])
            for form in (arguments, json.dumps(arguments)):
                if box.call(name, form):
                    assert json.dumps(runs.pop()) == json.dumps(arguments)
                else:
                    refused.append(row["id"])
    assert refused == ["live_multiple_862-181-3"] * 2
