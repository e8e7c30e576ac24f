import copy
import http.server
import json
import threading
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from handrail import Contract, DefinitionError, parse
from tests.support import faults, shared

DRAFT7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


@pytest.mark.parametrize(
    ("name", "formats"), [("json_schema_suite", False), ("real_schemas", True)]
)
def test_every_label_is_matched(name, formats):
    for row in shared(f"{name}.jsonl"):
        contract = Contract.from_schema(row["schema"], formats=formats)
        for test in row["tests"]:
            text = json.dumps(test["data"])
            for result in (contract.validate(test["data"]), contract.parse(text, repair=False)):
                assert result.success == test["valid"], row["id"]
                assert result.success or result.error.faults


def test_closing_real_schemas_refuses_only_undeclared_keys():
    for row in shared("real_schemas.jsonl"):
        closed = Contract.from_schema(row["schema"], extra="forbid")
        for test in row["tests"]:
            result = closed.validate(test["data"])
            if not test["valid"]:
                assert not result.success, row["id"]
            elif not result.success:
                assert {fault.kind for fault in result.error.faults} == {"extra"}, row["id"]


def test_shorthand():
    contract = Contract({"type": "str", "n": "int", "x": "float", "ok": "bool"})
    good = {"type": "a", "n": 1, "x": 2, "ok": True}
    assert repr(contract.validate(good).data) == repr(good)
    for key, bad in (("n", 6.0), ("n", True), ("x", True), ("x", "1"), ("ok", 1), ("type", None)):
        assert faults(contract.validate(good | {key: bad})) == [((key,), "type")]
    assert faults(parse('{"n": 1e2}', {"n": "int"})) == [(("n",), "type")]


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"name": "string"},
        {"a": "int", "b": {"c": "int"}},
        {"type": "text"},
        {"$ref": "#/nope"},
        {"type": "string", "pattern": "("},
        {"const": float("nan")},
    ],
)
def test_a_doubtful_dict_raises(spec):
    with pytest.raises(DefinitionError):
        Contract(spec)


def test_from_schema_takes_any_schema():
    assert Contract.from_schema({}).validate([1]) and Contract.from_schema(True).validate(None)
    assert not Contract.from_schema(False).validate(1)
    assert not Contract.from_schema({"minimum": 3}).validate(1)


def test_formats_can_be_switched_off():
    schema = {"type": "string", "format": "email"}
    assert not Contract(schema).validate("x")
    assert Contract(schema, formats=False).validate("x")


def test_the_callers_schema_is_neither_changed_nor_shared():
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    before = copy.deepcopy(schema)
    contract = Contract(schema, extra="forbid")
    contract.schema["properties"].clear()
    assert (schema, contract.schema["properties"]) == (before, before["properties"])
    assert parse('{"a": 1}', schema)
    schema["properties"]["a"]["type"] = "string"
    assert not parse('{"a": 1}', schema) and contract.parse('{"a": 1}')


def test_no_outside_reference_is_followed(tmp_path):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    (tmp_path / "other.json").write_text("{}")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/s.json"
        try:
            for schema in (
                {"$ref": url},
                {"$schema": url},
                {"$ref": (tmp_path / "other.json").as_uri()},
            ):
                with pytest.raises(DefinitionError):
                    Contract(schema)
        finally:
            server.shutdown()
    assert asked == []


def has(*names, **nested):
    return {"properties": {name: {} for name in names} | nested}


def ref(name):
    return {"$ref": f"#/definitions/{name}"}


BASE = {"definitions": {"base": has("a")}}


@pytest.mark.parametrize("dialect", [{}, DRAFT7])
@pytest.mark.parametrize(
    ("schema", "good", "bad", "path"),
    [
        (has(p={"items": has("a")}), {"p": [{"a": 1}]}, {"p": [{"a": 1, "z": 1}]}, ("p", 0, "z")),
        ({"allOf": [has("a"), has("b")]}, {"a": 1, "b": 1}, {"a": 1, "b": 1, "z": 1}, ("z",)),
        (
            BASE | {"allOf": [ref("base"), has("b")]},
            {"a": 1, "b": 1},
            {"a": 1, "b": 1, "z": 1},
            ("z",),
        ),
        (
            BASE | has(p=ref("base"), q={"allOf": [ref("base"), has("b")]}),
            {"p": {"a": 1}, "q": {"a": 1, "b": 1}},
            {"p": {"a": 1, "b": 1}, "q": {"a": 1, "b": 1}},
            ("p", "b"),
        ),
        (
            {"allOf": [has(p=has("a")), has(p=has("b"))]},
            {"p": {"a": 1, "b": 1}},
            {"p": {"a": 1, "b": 1, "z": 1}},
            ("p", "z"),
        ),
        ({"anyOf": [has("a", "c"), has("b")]}, {"a": 1, "c": 1}, {"a": 1, "c": 1, "b": 1}, ("b",)),
        (
            has("a") | {"if": has(a={"const": 1}), "then": has("b")},
            {"a": 1, "b": 1},
            {"a": 1, "b": 1, "z": 1},
            ("z",),
        ),
        (has(p={"$ref": "#"}), {"p": {"p": {}}}, {"p": {"p": {"z": 1}}}, ("p", "p", "z")),
        (has() | {"patternProperties": {"^x": {}}}, {"x1": 1}, {"x1": 1, "z": 1}, ("z",)),
        (has("a") | {"required": ["b"]}, {"b": 1}, {"b": 1, "z": 1}, ("z",)),
        ({"additionalProperties": has("a")}, {"k": {"a": 1}}, {"k": {"a": 1, "z": 1}}, ("k", "z")),
        (has(p={"type": "object"}), {"p": {"z": 1}}, {"p": {"z": 1}, "z": 1}, ("z",)),
    ],
)
def test_extra_keys(dialect, schema, good, bad, path):
    schema = dialect | schema
    assert Contract.from_schema(schema).validate(bad).data == bad
    closed = Contract.from_schema(schema, extra="forbid")
    for contract in (closed, Contract.from_schema(closed.schema)):
        assert contract.validate(good).data == good
        assert faults(contract.validate(bad)) == [(path, "extra")]
    sent = copy.deepcopy(bad)
    assert Contract.from_schema(schema, extra="ignore").validate(sent).data == good
    assert sent == bad


def test_what_a_schema_says_about_other_keys_stands():
    assert Contract(has("a") | {"additionalProperties": True}, extra="forbid").validate({"z": 1})
    assert not Contract(has("a") | {"additionalProperties": False}, extra="ignore").validate(
        {"z": 1}
    )


def test_a_condition_is_not_closed():
    schema = has("a", "b") | {"if": has(a={"const": 1}), "then": {"required": ["c"]}}
    assert faults(Contract(schema, extra="forbid").validate({"a": 1, "b": 1})) == [
        (("c",), "missing")
    ]


class Pair(BaseModel):
    a: int
    b: str


PAIR = {
    "properties": {"a": {"type": "integer"}, "b": {"type": "string"}},
    "type": "object",
    "required": ["a", "b"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("spec", [Pair, Pair | None, {"a": "int", "b": "str"}, PAIR])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"a": True, "b": "x"}, [(("a",), "type")]),
        ({"a": 1}, [(("b",), "missing")]),
        ({"a": "1", "7": 1}, [(("7",), "extra"), (("a",), "type"), (("b",), "missing")]),
        ([], [((), "type")]),
    ],
)
def test_the_same_mistake_is_the_same_fault_under_every_spec(spec, value, expected):
    assert sorted(faults(Contract(spec).validate(value))) == expected


def test_keys_that_look_like_indexes_stay_keys():
    value = {"1": {"": "s", "01": 1, "1": "s"}, "": {"": 2}}
    result = Contract(dict[str, dict[str, str]]).validate(value)
    assert sorted(faults(result)) == [(("", ""), "type"), (("1", "01"), "type")]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str
    tricks: list[str]


class Home(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")


def test_a_union_reports_the_branch_that_was_meant():
    assert sorted(faults(parse('{"pet": {"kind": "dog", "lives": 9}}', Home))) == [
        (("pet", "lives"), "extra"),
        (("pet", "name"), "missing"),
        (("pet", "tricks"), "missing"),
    ]
    result = parse('{"pet": {"kind": "eel"}}', Home)
    assert faults(result) == [(("pet", "kind"), "constraint")]
    assert '"cat", "dog"' in result.error.message


def test_a_deep_value_under_a_recursive_union_is_refused_without_trying_every_branch():
    branch = {"type": "array", "items": {"$ref": "#"}}
    schema = {
        "anyOf": [
            branch,
            {"type": "object", "additionalProperties": {"$ref": "#"}},
            branch | {"maxItems": 0},
        ]
    }
    assert faults(parse("[" * 100 + "1" + "]" * 100, schema)) == [((), "constraint")]


def test_the_message_is_bounded_and_the_faults_are_complete():
    result = parse(json.dumps(["x" * 500] * 400), list[int])
    assert len(result.error.faults) == 400
    assert len(result.error.message) <= 2000 and "xxx" not in result.error.message
    assert len(parse(json.dumps({"k" * 9000: 1}), Pair).error.message) < 400


def test_a_misspelt_key_gets_the_nearest_one():
    assert "did you mean dryRun?" in parse('{"dry_run": true}', {"dryRun": "bool"}).error.message


def test_a_record_masks_keys_that_are_data(records):
    parse('{"a": 1, "b": "x", "sk-secret": 1}', Pair)
    (record,) = records()
    assert (record["operation"], record["name"]) == ("parse", "Pair")
    assert record["faults"] == [{"path": ["*"], "kind": "extra"}]


@pytest.mark.parametrize("spec", [list[int], list[int] | None, list[list[int]], dict[str, int]])
def test_a_flood_of_faults_is_one_limit(spec):
    flood = {
        list[list[int]]: [["x"] * 500] * 500,
        dict[str, int]: dict.fromkeys(map(str, range(250_000)), "x"),
    }.get(spec, [0] * 100_000 + ["x"] * 250_000)
    assert faults(Contract(spec).validate(flood)) == [((), "limit")]


def test_a_large_value_with_few_faults_has_them_all():
    rows = [{"n": n} for n in range(100_000)]
    rows[0], rows[-1] = {}, {"n": "x"}
    row = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    contract = Contract({"type": "array", "items": row, "minItems": len(rows)})
    assert faults(contract.validate(rows)) == [((0, "n"), "missing"), ((99_999, "n"), "type")]
