"""Servers' schemas and results as people write them, and the schemas of served results."""

import json
from datetime import date, datetime, time, timedelta
from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import Client
from pydantic import AnyUrl, BaseModel

from handrail import Contract, DefinitionError, Toolbox
from handrail._schema.normalize import NormalSchema
from handrail.mcp import mount, server
from tests.mcp.helpers import EDIT, SDK_SERVER, outcome, plain_client, sdk_client, text_of, tool
from tests.support import shared

pytestmark = pytest.mark.anyio
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
POINT = {"type": "object", "properties": {"x": INTEGER}}


def draft(number):
    return {"$schema": f"http://json-schema.org/draft-0{number}/schema#"}


def holding(schema, **root):
    return {"type": "object", "properties": {"a": schema}, **root}


def contract(schema):
    return Contract.from_schema(NormalSchema(schema).schema, extra="forbid")


@pytest.mark.parametrize(
    ("schema", "root", "good", "bad"),
    [
        (INTEGER | {"minimum": 0, "exclusiveMinimum": True}, {}, [1], [0]),
        (INTEGER | {"maximum": 5, "exclusiveMaximum": False}, draft(7), [5], [6]),
        (INTEGER | {"minimum": 0, "exclusiveMinimum": True}, draft(4), [1], [0]),
        (INTEGER | {"minimum": 0, "exclusiveMinimum": 2}, draft(4), [3], [2]),
        (INTEGER | {"maximum": 1, "exclusiveMaximum": 2}, draft(4), [1], [2]),
        ({"items": [INTEGER], "additionalItems": False}, {}, [[1]], [["a"], [1, 2]]),
        (
            {"items": [POINT], "additionalItems": {"$ref": "#/properties/a/items/0"}},
            {},
            [[{"x": 1}, {"x": 2}]],
            [[{"x": 1}, {"x": "2"}], [{"y": 1}]],
        ),
        ({"properties": {"x": {"required": True}}, "required": False}, {}, [{"x": 1}], [{}]),
        ({"type": "any", "divisibleBy": 2, "disallow": "string"}, draft(3), [2, []], [3, "a"]),
        ({"extends": POINT, "properties": {"y": {}}}, draft(3), [{"x": 1, "y": 1}], [{"x": "1"}]),
        ({"dependencies": {"x": "y"}}, {}, [{"x": 1, "y": 1}], [{"x": 1}]),
        ({"$id": "#/properties/a", **STRING, "examples": "b"}, {}, ["b"], [1]),
        ({"$ref": "#p"}, {"definitions": {"p": POINT | {"$id": "#p"}}}, [{}], [{"x": "1"}]),
        ({"$recursiveRef": "#"}, {"$recursiveAnchor": True}, [{"a": {}}], [{"a": 1}]),
        (POINT | {"required": None, "description": None}, {"required": []} | draft(4), [{}], [1]),
        (STRING | {"nullable": True}, {}, [None, "b"], [1]),
        (STRING | {"nullable": False}, {}, ["b"], [None]),
        (STRING | {"nullable": True, "enum": ["b"]}, {}, [None, "b"], ["c"]),
        (
            {"nullable": True, "allOf": [{"$ref": "#/components/p"}]},
            {"components": {"p": POINT}},
            [None, {"x": 1}],
            [{"y": 1}],
        ),
        ({"items": INTEGER | {"nullable": True}}, {}, [[1, None]], [["b"]]),
        (STRING | {"default": None}, {}, [None, "b"], [1]),
        (STRING | {"default": "b"}, {}, ["b"], [None]),
        ({"const": 1, "default": None}, {}, [None, 1], [2]),
        ({"$ref": "#/$defs/p", "default": None}, {"$defs": {"p": POINT}} | draft(7), [None], [1]),
        ({"type": "object", "properties": {}}, {}, [{"any": 1}], [1]),
        ({"type": "object", "properties": []}, {}, [{"any": 1}], [1]),
        ({"items": {"properties": {}, "required": ["x"]}}, {}, [[{"x": 1, "y": 1}]], [[{}]]),
        ({"properties": {}, "additionalProperties": False}, {}, [{}], [{"any": 1}]),
        ({"allOf": [POINT, {"properties": {}}]}, {}, [{"x": 1}], [{"y": 1}]),
    ],
)
def test_a_schema_means_what_its_author_meant(schema, root, good, bad):
    enforced = contract(holding(schema, **root))
    for checker in (enforced, Contract(enforced.schema)):
        verdicts = [checker.validate({"a": value}).success for value in good + bad]
        assert verdicts == [True] * len(good) + [False] * len(bad)
        assert not checker.validate({"b": 1})


@pytest.mark.parametrize(
    "root", [{"properties": {}}, {"$ref": "#/$defs/a", "$defs": {"a": {"properties": {}}}}]
)
def test_a_top_level_that_lists_no_properties_stays_closed(root):
    assert not contract(root).validate({"a": 1})


def test_a_reference_into_a_node_that_became_nullable_still_holds():
    first = {"allOf": [POINT], "nullable": True}
    second = {"$ref": "#/properties/a/allOf/0/properties/x"}
    enforced = contract({"properties": {"a": first, "b": second}})
    assert enforced.validate({"a": None, "b": 1}) and not enforced.validate({"b": None})


def test_words_that_are_data_or_names_are_left_alone():
    data = {"nullable": True, "required": True, "items": [1], "type": None, "properties": {}}
    names = {key: {"const": data, "default": data} for key in (*data, "default", "extends")}
    assert NormalSchema({"properties": names}).schema == {"properties": names}


def test_real_schemas_keep_every_valid_instance():
    for row in shared("real_schemas.jsonl"):
        enforced = Contract.from_schema(NormalSchema(row["schema"]).schema)
        for case in row["tests"]:
            if case["valid"] or "null" not in json.dumps(case["data"]):
                assert enforced.validate(case["data"]).success == case["valid"], row["id"]


_WORDS = st.sampled_from(
    [
        *("type", "properties", "items", "additionalItems", "required", "default", "nullable"),
        *("$ref", "$id", "$schema", "enum", "allOf", "oneOf", "not", "dependencies", "extends"),
        *("minimum", "exclusiveMinimum", "a"),
    ]
)
_JUNK = st.recursive(
    st.sampled_from([None, True, False, 1, "a", "object", "#", "#/items/0", "http://["]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(_JUNK)
def test_any_schema_is_usable_or_refused_and_normal_after_one_pass(junk):
    try:
        normal = NormalSchema(holding(junk))
        Contract.from_schema(normal.schema, extra="forbid")
    except DefinitionError:
        return
    assert NormalSchema(normal.schema).schema == normal.schema


def test_only_a_null_that_stands_for_a_default_is_left_out():
    unset = STRING | {"default": None}
    fields = {"unset": unset, "needed": unset, "own": {"type": ["string", "null"], "default": None}}
    fields |= {"nullable": unset | {"nullable": True}, "rows": {"items": {"$ref": "#"}}}
    normal = NormalSchema({"properties": fields, "required": ["needed"]})
    kept = {"needed": None, "own": None, "nullable": None}
    sent = {"unset": None, **kept, "rows": [{"unset": None, **kept}, {"unset": "a"}]}
    assert normal.omit_null_defaults(sent) == {**kept, "rows": [kept, {"unset": "a"}]}


async def test_null_reaches_a_real_server_as_its_default():
    async with mount(box := Toolbox(), SDK_SERVER), sdk_client(SDK_SERVER) as client:
        assert (await box.call_async("greet", {"title": None})).data == {"result": "Hello"}
        assert text_of(await client.call_tool("greet", {"title": None})) == "Hello"
        [listed] = [t for t in (await client.list_tools()).tools if t.name == "greet"]
    assert listed.input_schema["properties"]["title"]["type"] == ["string", "null"]


async def test_null_is_no_way_around_a_key_that_the_policy_requires(fake):
    fake.lists([tool("edit", {"path": STRING | {"default": None}})])
    policy = fake.file("[tools.edit.schema]\nrequired = ['path']\nproperties.path.pattern = '^a'")
    async with plain_client(fake.command, policy=policy) as client:
        assert outcome(await client.call("edit", {"path": None})) == ("input_validation", "no")


def test_a_header_parameter_keeps_its_one_type():
    schema = holding(STRING | {"default": None, "x-mcp-header": "A"})
    assert NormalSchema(schema).schema == schema


async def test_a_nullable_result_passes_the_proxy_and_its_client(fake):
    fake.lists([tool("typed", outputSchema=holding(STRING | {"nullable": True}))])
    arguments = {"result": json.dumps({"content": [], "structuredContent": {"a": None}})}
    async with sdk_client(fake.command) as client, mount(box := Toolbox(), fake.command):
        assert (await client.call_tool("typed", arguments)).structured_content == {"a": None}
        assert (await box.call_async("typed", arguments)).data == {"a": None}


UNUSABLE = [
    tool("dangling", {"a": {"$ref": "#/$defs/Shape"}}),
    tool("output", outputSchema={"type": "strnig"}),
    tool("two words"),
    {"name": "bare"},
    {"name": "array", "inputSchema": {"type": "array"}},
    {"name": "text", "inputSchema": "{}"},
    {"name": "address", "inputSchema": {"$id": "http://[", "$schema": 1}},
]


async def test_unusable_tools_are_withheld_with_a_notice_and_cost_no_other(fake, caplog):
    policy = fake.file("[tools.dangling.schema]\nrequired = ['a']")
    fake.lists([*UNUSABLE, {"inputSchema": {}}, None, EDIT])
    async with mount(Toolbox(), fake.command, policy=policy) as names:
        assert names == ("edit",)
    fake.lists([*UNUSABLE, None, tool("hints", annotations="none"), EDIT])
    async with sdk_client(fake.command, policy=policy) as client:
        assert [listed.name for listed in (await client.list_tools()).tools] == ["edit"]
    for unusable in UNUSABLE:
        assert caplog.text.count(f"{unusable['name']!r} is withheld") == 2
    assert "it has no name" in caplog.text


async def test_an_output_schema_that_an_older_client_cannot_read_costs_no_tool(fake):
    fake.lists([tool("rows", outputSchema={"type": "array"}), EDIT])
    async with sdk_client(fake.command) as client:
        assert [listed.name for listed in (await client.list_tools()).tools] == ["rows", "edit"]


def test_content_is_not_lost_beside_empty_structured_content(fake):
    done, image = [{"type": "text", "text": "done"}], [{"type": "image", "data": "AAAA"}]
    for output, cases in [
        (
            {},
            [
                *((empty, done, "done") for empty in (None, {}, [], "")),
                *((value, done, value) for value in (0, False, {"a": None})),
                ({}, image, image),
                ({}, [], {}),
                ([], [{"type": "text", "text": "[]"}], []),
            ],
        ),
        ({"outputSchema": {"type": "object"}}, [({}, done, "done"), ("a", done, None)]),
        ({"outputSchema": POINT}, [({}, done, {}), (None, done, None)]),
    ]:
        fake.lists([tool("typed", **output)])
        with mount(box := Toolbox(), fake.command):
            for structured, content, data in cases:
                sent = json.dumps({"content": content, "structuredContent": structured})
                result = box.call("typed", {"result": sent})
                assert (result.data if result else None) == data


class Entry(BaseModel):
    day: date = date(2031, 6, 5)
    changed: datetime = datetime(2031, 6, 5, 9, 30)
    opens: time = time(9, 30)
    lasts: timedelta = timedelta(seconds=-1.5)
    link: AnyUrl = AnyUrl("https://example.com/a|b")
    host: IPv6Address = IPv6Address("fe80::1%eth0")


@pytest.mark.parametrize(
    ("output", "value"),
    [
        (Entry, Entry()),
        (list[Entry], [Entry()]),
        (datetime | None, Entry().changed),
        (Contract(holding({"format": "email"}), formats=False), {"a": "nobody"}),
    ],
)
async def test_a_served_result_meets_its_own_schema(output, value):
    box = Toolbox()
    box.tool(lambda: value, name="stat", output=output)
    async with Client(server(box)) as client:
        [listed], result = (await client.list_tools()).tools, await client.call_tool("stat")
    assert Contract(listed.output_schema).validate(result.structured_content)
    assert "Format: " in json.dumps(listed.output_schema)
