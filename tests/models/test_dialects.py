"""Exporting schemas. The providers' rules are restated here from their documentation."""

import copy
import json
import re
from typing import Annotated, Any, Literal, NotRequired

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from handrail import Contract, Toolbox, ToolSpec
from handrail._dialects.export import export
from handrail._dialects.names import ToolNames
from handrail._dialects.outline import outline
from handrail._dialects.providers import ANTHROPIC, GEMINI, OPENAI, OPENAI_FINE_TUNED
from handrail._dialects.request import RequestSchemas
from handrail._schema.graph import SchemaGraph
from handrail.models import answer_calls, tool_definitions
from tests.models.providers import Mock
from tests.support import faults, shared

DIALECTS = {"openai": OPENAI, "anthropic": ANTHROPIC, "gemini": GEMINI}
SHAPE = "type properties required additionalProperties items anyOf enum $ref $defs description"
ALLOWED = {
    "openai": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf "
    "pattern format minItems maxItems",
    "anthropic": "pattern format minItems",
    "gemini": "minimum maximum minItems maxItems prefixItems format",
}
FORMATS = ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"]


def below(node):
    yield from node.get("properties", {}).values()
    yield from (*node.get("anyOf", ()), *node.get("prefixItems", ()))
    yield from (node[k] for k in ("items", "additionalProperties") if isinstance(node.get(k), dict))


def definition(root, node):
    return root["$defs"][node["$ref"].removeprefix("#/$defs/")] if "$ref" in node else node


def walk(root, node, depth=0, within=(), optional=False):
    """Each node and its depth, through references. A recursive one comes with no depth."""
    if "$ref" in node:
        assert node.keys() == {"$ref"}
        if node["$ref"] in within:
            yield {"optional": optional}, None
            return
        node, within = definition(root, node), (*within, node["$ref"])
    depth += node.get("type") in ("object", "array")
    yield node, depth
    required = [id(node["properties"][key]) for key in node.get("required", ())]
    for child in below(node):
        may_be_absent = id(child) not in required if "properties" in node else optional
        yield from walk(root, child, depth, within, may_be_absent)


def check_rules(provider, root, tool):
    found = list(walk(root, root))
    nodes = [node for node, depth in found if depth is not None]
    cycles = [node["optional"] for node, depth in found if depth is None]
    objects = [node for node in nodes if node.get("type") == "object"]
    enums = [value for node in nodes for value in node.get("enum", ())]
    assert root.get("type") == "object" or (provider == "gemini" and not tool)
    for node in nodes:
        assert node.keys() <= set(f"{SHAPE} {ALLOWED[provider]}".split())
        assert set(node.get("required", ())) <= node.get("properties", {}).keys()
        assert "anyOf" not in node or node.keys() <= {"anyOf", "description", "$defs"}
    assert all(isinstance(value, str | int | float) for value in enums)
    if provider == "gemini":
        assert all(cycles) and not any(isinstance(value, bool) for value in enums)
        return
    assert all(node["additionalProperties"] is False for node in objects)
    for node in nodes:
        assert "type" in node or "anyOf" in node
        assert node.get("type") != "array" or "items" in node
        assert node.get("format", "date") in [*FORMATS, provider == "anthropic" and "uri"]
        assert not re.search(r"\(\?<?[=!]|\\[b1-9]", node.get("pattern", ""))
    if provider == "openai":
        assert all(node["required"] == list(node["properties"]) for node in objects)
        assert max(depth or 0 for _, depth in found) <= 10
        assert sum(len(node["properties"]) for node in objects) <= 5000 and len(enums) <= 1000
    else:
        assert not cycles and all(node.get("minItems", 0) <= 1 for node in nodes)
        assert sum(len(node["properties"]) - len(node["required"]) for node in objects) <= 24
        assert sum("anyOf" in node for node in nodes) <= 16


def ways_to_write(root, node, value):
    """A value as a model held to `node` would write it, best first: each choice of branches."""
    node = definition(root, node)
    if "anyOf" in node:
        ways = [way for branch in node["anyOf"] for way in ways_to_write(root, branch, value)]
        return sorted(ways, key=lambda way: -len(json.dumps(way).replace("null", "")))
    if isinstance(value, dict) and node.get("type") == "object":
        others = node["additionalProperties"]
        kept = {key: held for key, held in value.items() if others or key in node["properties"]}
        value = dict.fromkeys(node["required"]) | kept
        schemas = {key: node["properties"].get(key, others) for key in value}
    elif isinstance(value, list) and node.get("type") == "array":
        first, value = node.get("prefixItems", []), list(value)
        schemas = {
            at: first[at] if at < len(first) else node.get("items") for at in range(len(value))
        }
    else:
        schemas = {}
    for key, schema in schemas.items():
        if isinstance(schema, dict):
            if not (ways := ways_to_write(root, schema, value[key])):
                return []
            value[key] = ways[0]
    own = {
        key: held
        for key, held in node.items()
        if key not in ("properties", "items", "prefixItems", "additionalProperties", "$defs")
    }
    return [value] if jsonschema_rs.is_valid(own, value, validate_formats=True) else []


def differences(original, restored, null_by_default):
    """The keys that were lost. Nothing else may differ, but for a default of null written out."""
    if isinstance(original, dict):
        for key in restored.keys() - original.keys():
            assert restored[key] is None and key in null_by_default
        yield from original.keys() - restored.keys()
        for key in original.keys() & restored.keys():
            yield from differences(original[key], restored[key], null_by_default)
    elif isinstance(original, list):
        for a, b in zip(original, restored, strict=True):
            yield from differences(a, b, null_by_default)
    else:
        assert original == restored


def check_expressible(contract, exported, value):
    root, key = exported.schema, exported.undo.wrapper
    wrapped = {key: value} if key else value
    ways = ways_to_write(root, root, wrapped) if exported.strict else [wrapped]
    assert ways
    sent = jsonschema_rs.Draft202012Validator(root, validate_formats=True, offline=True)
    assert sent.is_valid(ways[0]) or not (exported.strict or key or isinstance(value, dict))
    result = contract.parse(exported.undo.restore(json.dumps(ways[0])))
    assert result, result
    if result.data == value:
        return
    null_by_default = {
        key
        for node in SchemaGraph(contract.schema).nodes
        for key, held in node.get("properties", {}).items()
        if isinstance(held, dict) and held.get("default", ...) is None
    }
    if list(differences(value, result.data, null_by_default)):
        assert not Contract(contract, extra="forbid").validate(value), "a declared key was lost"


@pytest.mark.parametrize("provider", DIALECTS)
@pytest.mark.parametrize("file", ["real_schemas.jsonl", "bench_schemas.jsonl"])
def test_real_schemas(provider, file):
    strict = 0
    for row in shared(file):
        try:
            as_tool = len(row["id"]) % 2 == 0
            exported = export(row["schema"], DIALECTS[provider], tool=as_tool)
            strict += exported.strict
            jsonschema_rs.Draft202012Validator(exported.schema, offline=True)
            if exported.strict:
                check_rules(provider, exported.schema, as_tool)
            valid = [test["data"] for test in row.get("tests", ()) if test["valid"]]
            contract = valid and Contract.from_schema(row["schema"])
            for value in valid:
                if isinstance(value, dict) or not as_tool:
                    check_expressible(contract, exported, value)
        except Exception as error:
            error.add_note(row["id"])
            raise
    assert strict > 0.5 * len(shared(file))


def test_every_real_schema_has_a_shorter_outline():
    for row in (*shared("real_schemas.jsonl"), *shared("bench_schemas.jsonl")):
        assert len(outline(row["schema"])) < 40 + len(json.dumps(row["schema"])), row["id"]


class Tree(BaseModel):
    label: str = "leaf"
    children: list["Tree"] = []


class Address(BaseModel):
    """A place."""

    zip: Annotated[str, Field(min_length=5, pattern="^[0-9]+$")]


class Customer(BaseModel):
    home: Address = Field(description="Where they live.")
    codes: list[Annotated[int, Field(gt=0)] | Annotated[str, Field(max_length=3)]]
    nickname: str | None = None


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: int | None


class Patch(TypedDict):
    note: NotRequired[str | None]


def exported(spec, dialect=OPENAI):
    return export(Contract(spec).schema, dialect)


@pytest.mark.parametrize("provider", DIALECTS)
def test_a_reference_with_siblings_keeps_its_meaning(provider):
    found = exported(Customer, DIALECTS[provider])
    check_rules(provider, found.schema, tool=False)
    home = found.schema["properties"]["home"]
    assert "Where they live." in home["description"]
    assert "at least 5 characters" in home["properties"]["zip"]["description"]
    assert ("home.zip", "minLength") in found.unenforced


def test_recursion_is_strict_only_where_the_provider_has_it():
    assert exported(Tree, ANTHROPIC).why_not_strict == "the root is recursive"
    for provider in ("openai", "gemini"):
        found = exported(Tree, DIALECTS[provider])
        assert found.strict
        check_rules(provider, found.schema, tool=False)
        check_expressible(
            Contract.from_schema(Contract(Tree).schema), found, {"children": [{"children": [{}]}]}
        )


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (list[dict[str, int]], "[] may have keys that are not listed"),
        (list[Any], "[] may be of any type"),
        (Patch, "note may be null or absent"),
        (Cat | Dog, "lives may be null or absent"),
    ],
)
def test_strict_mode_is_given_up_where_the_meaning_would_change(spec, reason):
    assert exported(spec).why_not_strict == reason
    assert exported(spec, GEMINI).strict


def test_a_map_is_asked_for_without_being_emptied(provider):
    mock = Mock(provider, ['{"a": "x"}', '{"a": 1}'])
    assert mock.ask("Count.", dict[str, int]).data == {"a": 1}
    assert "integer" in json.dumps(mock.sent[0])


def test_keywords_are_removed_from_the_copy_only_and_still_enforced():
    schema = Contract(Customer).schema
    before = copy.deepcopy(schema)
    reply = '{"home": {"zip": "12345"}, "codes": [0, "long"]}'
    mock = Mock("anthropic", [reply])
    result = mock.ask("Who?", schema, attempts=1)
    assert faults(result) == [(("codes", 0), "constraint"), (("codes", 1), "constraint")]
    assert schema == before
    assert not re.search("exclusiveMinimum|maxLength", json.dumps(mock.sent))


@pytest.mark.parametrize("dialect", DIALECTS.values())
@pytest.mark.parametrize("reason", [None, "loose"])
def test_properties_named_like_keywords_survive(dialect, reason):
    names = ["title", "type", "default", "properties", "id", "$ref", "description", "value"]
    schema = Contract(dict.fromkeys(names, "str")).schema
    sent = export(schema, dialect, why_not_strict=reason).schema
    assert list(sent["properties"]) == sent["required"] == names


def test_fine_tuned_models_are_sent_no_bounds():
    assert ("codes[]", "exclusiveMinimum") in exported(Customer, OPENAI_FINE_TUNED).unenforced
    assert ("codes[]", "exclusiveMinimum") not in exported(Customer).unenforced


def test_a_schema_that_doubles_at_each_level_is_exported_in_linear_size():
    levels = {
        f"d{n}": {
            "type": "object",
            "properties": {key: {"$ref": f"#/$defs/d{n + 1}"} for key in "ab"},
        }
        for n in range(35)
    }
    schema = {"$ref": "#/$defs/d0", "$defs": levels | {"d35": {"type": "string"}}}
    for dialect in DIALECTS.values():
        assert len(json.dumps(export(schema, dialect).schema)) < 50_000
    assert len(outline(schema)) < 5000


def test_anthropic_limits_hold_for_the_request_as_a_whole():
    def strict_tools(schema):
        specs = [ToolSpec(f"t{n}", "", Contract(schema).schema) for n in range(30)]
        return sum(tool.arguments.strict for tool in RequestSchemas(ANTHROPIC, None, specs).tools)

    assert strict_tools({"a": "int"}) == 20
    assert (
        strict_tools({"type": "object", "properties": {key: {"type": "string"} for key in "abc"}})
        == 8
    )


NAMES = {
    "openai": r"[A-Za-z0-9_-]{1,64}",
    "anthropic": r"[A-Za-z0-9_-]{1,64}",
    "gemini": r"[A-Za-z_][\w.:-]{0,127}",
}


@given(
    st.lists(
        st.text("a._/é1", min_size=1, max_size=3).flatmap(
            lambda s: st.sampled_from([s, "x" * 130 + s])
        ),
        unique=True,
    ),
    st.sampled_from(list(NAMES)),
)
def test_tool_names_are_allowed_distinct_and_independent_of_order(names, provider):
    forwards, backwards = (ToolNames(n, DIALECTS[provider].names) for n in (names, names[::-1]))
    mapped = {name: forwards.sent(name) for name in names}
    assert len(set(mapped.values())) == len(names)
    assert mapped == {name: backwards.sent(name) for name in names}
    assert list(map(forwards.original, mapped.values())) == names
    for name, sent in mapped.items():
        assert re.fullmatch(NAMES[provider], sent, re.ASCII)
        assert sent == name or not re.fullmatch(NAMES[provider], name, re.ASCII)


def with_properties(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.mark.parametrize("text", ['24"', "two\nlines", "back\\slash"])
def test_openai_is_sent_no_strict_schema_with_a_literal_that_json_escapes(text):
    for properties in ({"a": {"enum": [text]}}, {"a": {"const": text}}, {text: {"type": "null"}}):
        exported = export(with_properties(**properties), OPENAI, tool=True)
        assert not exported.strict and exported.schema["properties"] == properties


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": ["array", "null"], "items": True}, {"type": ["array", "null"], "items": {}}),
        (
            {"type": "array", "prefixItems": [{}], "items": False},
            {"type": "array", "prefixItems": [{}], "items": {}, "maxItems": 1},
        ),
        (True, {}),
        ({"pattern": r"^\p{L}+$"}, {"description": r"matching ^\p{L}+$"}),
    ],
)
def test_a_loose_schema_avoids_spellings_that_servers_refuse(written, sent):
    schema = with_properties(a={"anyOf": [with_properties(b=written)]})
    loose = export(schema, OPENAI, tool=True, why_not_strict="it is turned off").schema
    assert loose["properties"]["a"]["anyOf"][0]["properties"]["b"] == sent


@pytest.mark.parametrize("strict", [True, False])
def test_anthropic_is_sent_no_parameter_name_that_it_refuses(strict):
    box = Toolbox()
    box.tool(
        lambda args: args, name="find", input=with_properties(**{"filter[id]": {"type": "integer"}})
    )
    [tool] = tool_definitions(box, "anthropic", strict=strict)
    assert list(tool["input_schema"]["properties"]) == ["value"]
    use = {"type": "tool_use", "id": "t", "name": "find", "input": {"value": {"filter[id]": 7}}}
    answers = answer_calls(
        box, "anthropic", {"content": [use], "stop_reason": "tool_use"}, strict=strict
    )
    assert answers.results[0].data == {"filter[id]": 7}
