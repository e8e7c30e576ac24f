import json
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, BeforeValidator, Field, field_validator, model_validator

from handrail import Contract, DefinitionError, Delta, Invalid, Item, Limits, Restart, Value
from tests.reading.agreement import ANY, assert_streaming_agrees
from tests.strategies import WRAPPINGS, documents, dress, junk
from tests.support import cases, faults, shared


class Address(BaseModel):
    city: str
    zip: int | None = None


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str]


class Person(BaseModel):
    name: str = Field(max_length=5)
    age: int = Field(0, ge=0, strict=True)
    queue: Literal["billing", "shipping"] = "billing"
    home: Address | None = None
    pet: Cat | Dog | None = None
    tags: list[str] = Field([], max_length=1)


def feed(contract, text, size=1):
    reader = contract.reader()
    events = [e for at in range(0, len(text), size) for e in reader.feed(text[at : at + size])]
    return reader, events


def only(kind, events):
    return [event for event in events if isinstance(event, kind)]


def since_restart(events):
    restarts = [at for at, event in enumerate(events) if isinstance(event, Restart)]
    return events[restarts[-1] + 1 :] if restarts else events


def test_events_in_order():
    reader = Contract(Person).reader()
    assert reader.snapshot() is None
    assert reader.feed('```json\n{"name": "A') == [Delta(("name",), "A")]
    assert reader.snapshot() == {"name": "A"}
    assert reader.feed('da", "age": 3') == [Delta(("name",), "da"), Value(("name",), "Ada")]
    assert reader.snapshot() == {"name": "Ada"}
    assert reader.feed("6}") == [Value(("age",), 36), Value((), {"name": "Ada", "age": 36})]
    assert reader.finish().data == Person(name="Ada", age=36)
    with pytest.raises(DefinitionError):
        reader.feed("x")


@pytest.mark.parametrize(
    ("text", "path", "kind"),
    [
        ('{"age": "', ("age",), "type"),
        ('{"age": 6.0,', ("age",), "type"),
        ('{"age": -1,', ("age",), "constraint"),
        ('{"name": [', ("name",), "type"),
        ('{"nmae"', ("nmae",), "extra"),
        ('{"name": "abcdef', ("name",), "constraint"),
        ('{"queue": "bix', ("queue",), "constraint"),
        ('{"queue": "bill"', ("queue",), "constraint"),
        ('{"home": {}', ("home", "city"), "missing"),
        ('{"home": {"zip": true ', ("home", "zip"), "type"),
        ('{"home": {"street"', ("home", "street"), "extra"),
        ('{"pet": {"kind": "cat", "tricks"', ("pet", "tricks"), "extra"),
        ('{"tags": ["a", "', ("tags",), "constraint"),
        ('{"age": 1, "age": 2,', ("age",), "ambiguous"),
        ('{"age": 1 + ', (), "syntax"),
        ("[1,", (), "type"),
    ],
)
def test_invalid_comes_with_the_first_character_that_makes_it_certain(text, path, kind):
    reader, events = feed(Contract(Person), text[:-1])
    assert not only(Invalid, events)
    (invalid,) = only(Invalid, reader.feed(text[-1]))
    assert [(fault.path, fault.kind) for fault in invalid.faults] == [(path, kind)]
    assert invalid.leading


@pytest.mark.parametrize(
    ("before", "leading"),
    [("", True), ("Sure:\n```json\n", True), ("<think>…</think>\n", True), ("Such as ", False)],
)
@pytest.mark.parametrize("size", [1, 1000])
def test_invalid_says_whether_its_document_leads(before, leading, size):
    _, events = feed(Contract(Person), before + '{"age": "x', size)
    assert [invalid.leading for invalid in only(Invalid, events)] == [leading]


def test_brackets_in_prose_draw_no_event():
    _, events = feed(Contract(Person), '[Note] By [2] and {x}: {"name": "A"} See [3].')
    assert events == [Delta(("name",), "A"), Value(("name",), "A"), Value((), {"name": "A"})]


def test_a_draft_is_never_shown_or_is_voided():
    reader, events = feed(Contract(Person), '<think>{"name": 1} {"name": "B"')
    assert (events, reader.snapshot()) == ([], None)
    reader, events = feed(Contract(Person), '{"name": "B"}</think>')
    assert (events[-1], reader.snapshot()) == (Restart(), None)
    assert reader.feed('{"name": "A') == [Delta(("name",), "A")]


def test_partials_are_not_validated_and_the_final_value_is():
    class Span(BaseModel):
        queue: Literal["billing"]
        low: int
        high: int

        @model_validator(mode="after")
        def ordered(self):
            assert self.low <= self.high
            return self

    reader, events = feed(Contract(Span), '{"queue": "billing", "low": 2, "high": 1}')
    assert not only(Invalid, events)
    assert faults(reader.finish()) == [((), "constraint")]


def test_a_partial_is_never_promoted():
    reader, _ = feed(Contract(Person), '{"name": "Ada", "age": 3')
    assert faults(reader.finish()) == [((), "truncated")]


def test_limits_stop_the_reader():
    for limits, text in ((Limits(max_bytes=9), "[" + " " * 20), (Limits(max_depth=2), "[[[[")):
        reader, events = feed(Contract.from_schema(True, limits=limits), text)
        assert [i.faults[0].kind for i in only(Invalid, events)] == ["limit"]
        assert faults(reader.finish()) == [((), "limit")]


def test_a_string_contract_streams_its_string():
    _, events = feed(Contract(str), '"a [1]"', 3)
    assert events == [Delta((), "a "), Delta((), "[1]"), Value((), "a [1]")]


class Line(BaseModel):
    day: date
    price: Decimal

    @field_validator("price")
    @classmethod
    def positive(cls, price):
        assert price > 0
        return price


def test_items_come_typed_as_they_close():
    reader = Contract(Annotated[list[Line], Field(min_length=2)]).reader()
    (item,) = only(Item, reader.feed('[{"day": "2030-01-02", "price": 1.10}'))
    assert (item.index, item.value.day, str(item.value.price)) == (0, date(2030, 1, 2), "1.10")
    events = reader.feed(', {"day": "2030-01-02", "price": 0}')
    assert not only(Item, events)
    assert only(Invalid, events)[0].faults[0].path == (1, "price")


@pytest.mark.parametrize("dialect", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_items_of_a_json_schema_follow_references(dialect):
    row = {"properties": {"n": {"type": "integer"}}, "not": {"required": ["bad"]}}
    schema = {"items": {"$ref": "#/definitions/row"}, "definitions": {"row": row}, "minItems": 9}
    _, events = feed(Contract(dialect | schema, extra="ignore"), '[{"n": 1, "x": 2}, {"bad": 1}')
    assert only(Item, events) == [Item(0, {"n": 1})]
    assert len(only(Invalid, events)) == 1


def test_a_crash_in_an_items_validator_is_left_to_the_result():
    reader, events = feed(
        Contract(list[Annotated[int, BeforeValidator(lambda n: 1 // n)]]), "[0, 1]"
    )
    assert not only(Item, events) + only(Invalid, events)
    assert reader.finish().error.category == "internal"


def test_half_a_surrogate_pair_stops_the_reader():
    _, events = feed(ANY, '["\ud800", "\ud800"]')
    assert [invalid.faults[0].kind for invalid in only(Invalid, events)] == ["syntax"]


def test_no_items_where_a_validator_may_rewrite_the_list():
    spec = Annotated[list[Line], BeforeValidator(lambda rows: rows[1:])]
    reader, events = feed(Contract(spec), '[{"day": "2030-01-02", "price": 0}]')
    assert not only(Item, events) + only(Invalid, events)
    assert reader.finish().data == []


def assert_streams_like_parse(contract, text, size):
    reader, events = feed(contract, text, size)
    result, expected = reader.finish(), contract.parse(text)
    assert (result, result.meta.repairs) == (expected, expected.meta.repairs)
    if result.success and not {"encoded_twice", "other_documents"} & set(result.meta.repairs):
        events = since_restart(events)
        assert not only(Invalid, events)
        assert json.dumps(reader.snapshot()) == json.dumps(result.data)
        strings = {}
        for delta in only(Delta, events):
            strings[delta.path] = strings.get(delta.path, "") + delta.text
        if "repeated_key" not in result.meta.repairs:
            assert strings == {
                v.path: v.value for v in only(Value, events) if v.value and isinstance(v.value, str)
            }


@pytest.mark.parametrize("size", [1, 3, 17, 10_000])
def test_reply_cases_in_chunks(size):
    for case in cases("replies.jsonl"):
        assert_streams_like_parse(Contract(case["schema"]), case["reply"], size)


@pytest.mark.parametrize("size", [4, 29, 10_000])
def test_real_replies_in_chunks(size):
    contracts = {}
    for row in shared("model_replies.jsonl"):
        key = json.dumps(row["schema"])
        contracts[key] = contracts.get(key) or Contract(row["schema"])
        assert_streams_like_parse(contracts[key], row["reply"], size)


def test_a_cut_at_any_offset_changes_nothing():
    text = "<think>[`</think>```json\n"
    text += '{"a": "`\\u00e9\\ud83c\\udf75 \\"x\\"\\n\\tb</think>", b: [1.50]}\n```'
    for at in range(len(text)):
        reader = ANY.reader()
        events = reader.feed(text[:at]) + reader.feed(text[at:])
        assert events[-1] == Value((), {"a": '`é🍵 "x"\n\tb</think>', "b": [1.5]})
        assert "".join(delta.text for delta in only(Delta, events)) == reader.finish().data["a"]


@given(documents, st.sampled_from(WRAPPINGS), st.randoms(use_true_random=True), st.integers(1, 9))
def test_any_document_in_any_chunks(value, wrapping, random, size):
    assert_streams_like_parse(ANY, wrapping.format(dress(value, random)), size)


@given(junk, st.integers(1, 5))
def test_the_finished_values_do_not_depend_on_the_chunks(text, size):
    whole, cut = feed(ANY, text, 1000)[1], feed(ANY, text, size)[1]
    assert only(Value, cut) == only(Value, whole)


@pytest.mark.parametrize(
    ("name", "formats"), [("json_schema_suite", False), ("real_schemas", True)]
)
def test_no_valid_instance_draws_an_invalid(name, formats):
    caught = 0
    for row in shared(f"{name}.jsonl"):
        contract = Contract.from_schema(row["schema"], formats=formats)
        for test in row["tests"]:
            invalid = only(Invalid, feed(contract, json.dumps(test["data"]), 7)[1])
            assert not (invalid and test["valid"]), (row["id"], invalid)
            caught += bool(invalid)
    assert caught > 200


@pytest.mark.parametrize("size", [1, 4, 99])
@pytest.mark.parametrize(
    "text", ['"Sure," it said: {"a": 1}', '"Here is {"a": 1}', "Is '{a:1}'", "1 < 2: {a:1}"]
)
def test_a_quote_or_a_sign_in_prose_does_not_hold_the_answer_back(text, size):
    result = ANY.parse(text)
    assert result.data == {"a": 1}
    assert_streaming_agrees(text, size, ANY, result)


@pytest.mark.parametrize("spec", [str, str | dict])
@pytest.mark.parametrize(
    "text", ["'a {\"b\" c} d'", '```json\n"write ``` {b: c d} ```"\n```', f"'{'[' * 200}'"]
)
def test_brackets_in_a_string_that_is_the_answer_draw_no_invalid(spec, text):
    contract = Contract(spec)
    result = contract.parse(text)
    assert isinstance(result.data, str)
    assert_streaming_agrees(text, 1, contract, result)
