import json

import pytest

from handrail import Contract, DefinitionError
from tests.support import shared

pytestmark = pytest.mark.outside


def relaxed(schema):
    from handrail.models._local.relaxing import relax

    return json.loads(relax(json.dumps(Contract.from_schema(schema).schema)))


def matcher(schema):
    from llguidance import LLMatcher, LLTokenizer

    made = LLMatcher(LLTokenizer("byte"), "start: %json " + json.dumps(schema), log_level=0)
    assert not made.is_error(), made.get_error()
    return made


def writable(schema, value):
    text, made = list(json.dumps(value).encode()), matcher(relaxed(schema))
    return made.try_consume_tokens(text) == len(text) and made.is_accepting()


INTEGER, STRING = {"type": "integer"}, {"type": "string"}
INTEGERS = {"type": "array", "items": INTEGER}
RECORD = {"type": "object", "properties": {"a": INTEGER}}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


@pytest.mark.parametrize(
    ("schema", "valid", "still_refused"),
    [
        ({**INTEGERS, "uniqueItems": True, "contains": {"const": 1}}, [1], ["a"]),
        ({**INTEGERS, "unevaluatedItems": False, "maxItems": 1.0}, [1], [1, 2]),
        ({**RECORD, "propertyNames": {"maxLength": 1}}, {"a": 1}, {"a": "x"}),
        ({**RECORD, "dependentRequired": {"a": ["a"]}}, {"a": 1}, {"b": 1}),
        ({**RECORD, "dependentSchemas": {"a": {"required": ["b"]}}}, {"a": 1, "b": 2}, {"c": 1}),
        ({"allOf": [RECORD], "unevaluatedProperties": False}, {"a": 1}, {"a": 1, "b": 2}),
        ({**RECORD, "if": {}, "then": {"properties": {"b": {}}}}, {"a": 1, "b": 2}, {"a": "x"}),
        ({**INTEGER, "not": {"const": 1}}, 2, "x"),
        ({"oneOf": [INTEGER, {"type": "number", "minimum": 2}]}, 1, "x"),
        ({**STRING, "format": "colour", "maxLength": 3}, "red", "green"),
        ({**STRING, "pattern": "^(?!x)", "maxLength": 3}, "red", "green"),
        ({**STRING, "pattern": "^(a)\\1$", "maxLength": 3}, "aa", "green"),
        ({**STRING, "pattern": "\\bred", "maxLength": 3}, "red", "green"),
        ({**INTEGER, "minimum": -(2**63), "maximum": 2**63 - 1}, -1, 0.5),
        ({**DRAFT_4, **INTEGER, "minimum": 1, "exclusiveMinimum": True}, 2, 0),
        ({**DRAFT_4, "type": "array", "items": [STRING], "additionalItems": False}, ["a"], [1]),
        ({**RECORD, "patternProperties": {"b": {}, "bb": {}}}, {"a": 1, "bb": 2}, {"a": "x"}),
        ({"type": "object", "properties": {"not": INTEGER}}, {"not": 1}, {"not": "x"}),
        ({"type": "array", "items": {"$ref": "#", "maxItems": 1}}, [[[]]], [1]),
        ({**INTEGER, "x-guidance": {"whitespace_flexible": True}}, 1, "x"),
    ],
)
def test_a_refused_keyword_is_left_out_and_the_rest_is_kept(schema, valid, still_refused):
    assert writable(schema, valid)
    assert not writable(schema, still_refused)


def test_one_refused_pattern_does_not_cost_the_others():
    properties = {"a": {**STRING, "pattern": "^(?!x)"}, "b": {**STRING, "pattern": "^y$"}}
    assert writable({"properties": properties}, {"a": "x", "b": "y"})
    assert not writable({"properties": properties}, {"a": "y", "b": "x"})


@pytest.mark.parametrize("name", ["real_schemas.jsonl", "json_schema_suite.jsonl"])
def test_public_schemas_compile_and_keep_their_valid_instances(name):
    checked = 0
    for row in shared(name):
        try:
            loose = relaxed(row["schema"])
        except DefinitionError:
            continue
        matcher(loose)
        closed = Contract.from_schema(row["schema"], extra="forbid")
        grammar = Contract.from_schema(loose, formats=False)
        for test in row["tests"]:
            if test["valid"] and closed.validate(test["data"]):
                assert grammar.validate(test["data"]), (row["id"], test["data"])
                checked += 1
    assert checked > 500
