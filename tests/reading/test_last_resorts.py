"""The repairs that are tried only on what is refused without them."""

import json
from decimal import Decimal
from typing import Any
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, RootModel

import handrail
from handrail import Contract, Item, Toolbox, parse
from handrail.testing import Scripted
from tests.reading.agreement import ANY, assert_streaming_agrees
from tests.strategies import WRAPPINGS, documents, junk
from tests.support import faults

LAST_RESORTS = {"doubled_braces", "wrapper", "encoded_argument"}


class House(BaseModel):
    floors: int
    rooms: list[dict[str, Any]] = []
    note: Any = None


def read(text, spec=House):
    contract = Contract(spec)
    result = contract.parse(text)
    plain = Contract(contract.schema)
    for size in (1, 5):
        assert_streaming_agrees(text, size, plain, plain.parse(text))
    assert not contract.parse(text, repair=False)
    return result


@pytest.mark.parametrize(
    ("text", "repairs"),
    [
        ('{{"floors": 4}}', ("doubled_braces",)),
        (
            '```json\n{{\n "floors": 4, "rooms": [{{"a": {{}}}}]\n}}\n```',
            ("fence", "doubled_braces"),
        ),
        ('So: {{floors: 4, "note": "a {b}"}}', ("prose", "doubled_braces", "bare_keys")),
        ('{"properties": {"floors": 4}}', ("wrapper",)),
        ("<think>x</think>{'House': {'floors': 4}}", ("reasoning", "single_quotes", "wrapper")),
        ('{{"House": {{"floors": 4}}}}', ("doubled_braces", "wrapper")),
    ],
)
def test_each_is_named(text, repairs):
    result = read(text)
    assert (result.data.floors, result.meta.repairs) == (4, repairs)
    with handrail.stream(Scripted([text]), "Go.", House) as events:
        assert events.result.data == result.data


@pytest.mark.parametrize(
    "text",
    [
        '{{"floors": 4, "note": {"a": 1}}}',
        '{"floors": 4, "note": {{"a": 1}}}',
        '{{"floors": 4}, {"floors": 5}}',
        '{{{"floors": 4}}}',
        '{{"floors": "4"}}',
        '{{"floors": 4}} {{"floors": 5}}',
        '{"result": {"floors": 4}}',
        '{"house": {"floors": 4}}',
        '{"properties": {"floors": 4}, "type": "object"}',
        '{"properties": {"properties": {"floors": 4}}}',
        '{"properties": {"floors": "4"}}',
        '{"properties": {"floors": 4}} or {"House": {"floors": 5}}',
        '{"floors": 4, "rooms": "[]"}',
    ],
)
def test_anything_else_is_still_refused(text):
    assert not read(text)


def test_doubled_braces_in_a_string_too_are_ambiguous():
    assert faults(read('{{"floors": 4, "note": "Hi {{name}}"}}')) == [(("note",), "ambiguous")]
    assert parse('{"floors": 4, "note": "{{name}}"}', House).data.note == "{{name}}"


def test_no_part_of_the_schema_is_an_answer():
    class Doc(BaseModel):
        title: Any = None
        type: Any = None

    schema = Contract(Doc).schema
    parts = [schema["properties"], {"title": {"type": "string"}}, {}, {"type": "object"}, schema]
    for part in parts:
        for key in ("properties", "Doc"):
            assert not parse(json.dumps({key: part}), Doc), (key, part)
    assert parse('{"properties": {"title": "Ferns"}}', Doc).data.title == "Ferns"


def test_the_name_of_a_type_in_a_wrapper_is_an_echo_and_no_answer():
    assert not parse('{"properties": {"note": "string"}}', {"note": "str"})
    assert parse('{"properties": {"note": "twine"}}', {"note": "str"}).data == {"note": "twine"}


def test_a_declared_key_is_no_wrapper():
    schema = {"properties": {"name": {}, "properties": {}}, "required": ["name"]}
    assert faults(parse('{"properties": {"name": "A"}}', schema)) == [(("name",), "missing")]


def test_a_wrapped_list_streams_its_items():
    class Sizes(RootModel[list[int]]):
        pass

    reader = Contract(Sizes).reader()
    assert [e for e in reader.feed('{"Sizes": [1, 2]}') if isinstance(e, Item)] == [
        Item(0, 1),
        Item(1, 2),
    ]
    assert reader.finish().data.root == [1, 2]


def label_box(**options):
    box = Toolbox(**options)

    @box.tool
    def label(
        tags: list[str] | None = None,
        house: House | None = None,
        either: list[str] | str = "",
        prices: list[Decimal] | None = None,
        count: int = 0,
    ) -> str:
        return repr((tags, house and house.floors, either, prices))

    return box


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_a_list_or_object_argument_in_a_string(form):
    arguments = {"tags": '["a"]', "house": ' {"floors": 4}', "either": "[]", "prices": "[1.10]"}
    sent = form(arguments)
    result = label_box().call("label", sent)
    assert result.data == "(['a'], 4, '[]', [Decimal('1.10')])"
    assert result.meta.repairs == ("encoded_argument",)
    assert sent == form(arguments) and arguments["tags"] == '["a"]'
    assert not label_box(repair=False).call("label", sent)


@pytest.mark.parametrize("form", [dict, json.dumps])
@pytest.mark.parametrize(
    "arguments",
    [
        *({"tags": text} for text in ('["a"', "['a']", '["a",]', "[1]", '["a"] x', "null", '"[]"')),
        *({"house": text} for text in ('{"floors": "4"}', '{"floors": 4, "floors": 5}')),
        {"house": {"floors": 4, "rooms": "[]"}},
        {"house": '{"floors": 4, "note": %s}' % ("[" * 127 + "]" * 127)},
        {"count": "1"},
        {"properties": {"count": 1}},
        {"label": {"count": 1}},
    ],
)
def test_other_arguments_are_still_refused(form, arguments):
    assert label_box().call("label", form(arguments)).error.category == "input_validation"


def doubled(value):
    if isinstance(value, dict):
        return "{{" + ", ".join(f"{json.dumps(k)}: {doubled(v)}" for k, v in value.items()) + "}}"
    return f"[{', '.join(map(doubled, value))}]" if isinstance(value, list) else json.dumps(value)


HOLDER = Contract(
    {"type": "object", "properties": {"a": {}}, "required": ["a"], "title": "T"}, extra="forbid"
)


def repairable(value):
    answer = {"a": [value]}
    return [doubled(answer), json.dumps({"properties": answer}), json.dumps({"T": answer})]


@settings(max_examples=25)
@given(documents)
def test_none_accepts_cut_off_text(value):
    for text in repairable(value):
        whole = HOLDER.parse(text)
        assert whole.data == {"a": [value]} or faults(whole)[0][1] == "ambiguous"
        for cut in filter(None, (HOLDER.parse(text[:end]) for end in range(len(text)))):
            # Text that is no JSON until a closing tag is a draft, with or without these repairs.
            assert "reasoning" in cut.meta.repairs and LAST_RESORTS.isdisjoint(cut.meta.repairs)
    box, inner = Toolbox(), json.dumps([value])
    box.tool(lambda args: args, name="f", input={"properties": {"a": {"type": "array"}}})
    text = json.dumps({"a": inner})
    assert box.call("f", text).data == {"a": [value]}
    assert not any(box.call("f", text[:end]) for end in range(1, len(text)))
    assert not any(box.call("f", {"a": inner[:end]}) for end in range(len(inner)))


@settings(max_examples=200)
@given(documents, st.sampled_from(WRAPPINGS), junk, st.data())
def test_none_changes_a_reply_that_was_valid(value, wrapping, noise, data):
    parts = st.sampled_from(
        [*repairable(value), json.dumps({"a": 1}), json.dumps(value), noise[:4]]
    )
    text = wrapping.format(" ".join(data.draw(st.lists(parts, min_size=1, max_size=3))))
    for contract in (HOLDER, ANY):
        result = contract.parse(text)
        with patch("handrail._contract.read._read_again", return_value=None):
            without = contract.parse(text)
        if without:
            assert (result, result.meta.repairs) == (without, without.meta.repairs)
        elif result:
            assert LAST_RESORTS & set(result.meta.repairs)
