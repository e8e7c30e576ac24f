"""A value arrives as it was sent, by whichever way it comes in, or it is refused."""

import dataclasses
import enum
import functools
import json
from collections import Counter, OrderedDict
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    Field,
    Json,
    NaiveDatetime,
    RootModel,
    create_model,
)
from pydantic.json_schema import SkipJsonSchema

from handrail import Contract, DefinitionError, Invalid, Item, Toolbox, parse
from tests.support import faults


def model(config, **fields):
    return create_model("Model", __config__=config, **fields)


@pytest.mark.parametrize("extra", ["ignore", "allow"])
@pytest.mark.parametrize(
    ("config", "field", "text"),
    [
        ({"populate_by_name": True}, Field(False, alias="isAdmin"), '{"admin": %s}'),
        ({"populate_by_name": True, "alias_generator": str.upper}, False, '{"admin": %s}'),
        ({}, Field(False, validation_alias=AliasChoices("a", "b")), '{"b": %s}'),
        ({}, Field(False, validation_alias=AliasPath("a", "b")), '{"a": {"b": %s, "c": 1}}'),
        ({}, Field(False, validation_alias=AliasPath("a", -1)), '{"a": [%s]}'),
    ],
)
def test_every_name_of_a_field_is_checked(extra, config, field, text):
    spec = model(config | {"extra": extra}, admin=(bool, field))
    assert parse(text % "true", spec).data.admin is True
    assert [kind for _, kind in faults(parse(text % '"yes"', spec))] == ["type"]


def test_other_ways_into_a_field_are_checked():
    hidden = model({"extra": "ignore"}, admin=(SkipJsonSchema[bool], False))
    assert faults(parse('{"admin": "yes"}', hidden)) == [(("admin",), "type")]
    shadowed = model({"extra": "allow"}, admin=(bool, Field(False, alias="isAdmin")))
    assert faults(parse('{"admin": "yes"}', shadowed)) == [(("admin",), "type")]
    shared = model({}, names=list[str], first=(int, Field(validation_alias=AliasPath("names", 0))))
    assert parse('{"names": ["1"], "first": 2}', shared).data.first == 2
    optional = model({}, names=list[str], n=(int, Field(0, validation_alias=AliasPath("names", 0))))
    assert faults(parse('{"names": ["1"]}', optional)) == [(("names", 0), "type")]


def test_one_field_under_two_names_must_have_one_value():
    spec = model({"extra": "ignore"}, n=(int, Field(validation_alias=AliasChoices("n", "count"))))
    assert parse('{"n": 1, "count": 1}', spec).data.n == 1
    assert faults(parse('{"n": 1, "count": 2}', spec)) == [((), "ambiguous")]


def test_an_advertised_key_is_not_dropped():
    @dataclasses.dataclass
    class Place:
        city: str = dataclasses.field(default="?", init=False)

    assert Contract(Place).schema["properties"] == {}
    assert faults(parse('{"city": "Oslo"}', Place)) == [(("city",), "extra")]
    person = model({}, city=(str, Field("?", validation_alias=AliasPath("address", "city"))))
    assert parse('{"city": "Oslo"}', person).data.city == "Oslo"


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ('{"nan": 1}', dict[float, int]),
        ('{"1e999": 1}', dict[float, int]),
        ('{"9007199254740993": 1}', dict[float, int]),
        ('{"yes": 1}', dict[bool | None, int]),
        ('{"1": 1, "01": 2}', Counter[int]),
        ('{"1.0": 1, "1.00": 2}', OrderedDict[Decimal, int]),
        ('{"a": "[NaN]"}', dict[str, Json[list[float]]]),
        ('{"a": "[true]"}', dict[str, Json[list[int]]]),
        (json.dumps(['{"a": 1, "a": 2}']), list[Json]),
        ('["1.0", "1.00"]', set[Decimal]),
        ("[1, true]", frozenset[int | bool]),
        ('["a/", "a"]', set[Path]),
        ('["a", "A"]', set[Annotated[str, AfterValidator(str.lower)]]),
        ('["2031-06-05T03:04:05.1234567Z"]', list[datetime]),
        ('["PT0.0000001S"]', list[timedelta]),
    ],
)
def test_what_would_change_or_merge_is_refused(text, spec):
    for result in (parse(text, spec), Contract(spec).validate(json.loads(text))):
        assert result.error.category == "output_validation"


class Rate(enum.Enum):
    HALF = Decimal("0.5")


class Nested(BaseModel):
    inner: "Json[Nested] | None" = None
    total: Decimal = Decimal(0)


LONG = "12345678901234567.89"


@pytest.mark.parametrize(
    ("text", "spec", "value"),
    [
        ("9007199254740993", float | Decimal, Decimal(9007199254740993)),
        (LONG, Decimal | float, Decimal(LONG)),
        (LONG, float | Decimal, Decimal(LONG)),
        (LONG, Any | Decimal, Decimal(LONG)),
        (f'{{"a": {LONG}}}', dict[str, Decimal] | dict[str, Any], {"a": Decimal(LONG)}),
        ("1.5", float | Decimal, 1.5),
        ("1.10", bytes | Decimal, Decimal("1.10")),
        ('[1.10, "1.10"]', list[str | Decimal], [Decimal("1.10"), "1.10"]),
        ("1.10", Annotated[str | Decimal, BeforeValidator(lambda n: n + 1)], Decimal("2.10")),
        (f'"[{LONG}]"', Json[list[Decimal]], [Decimal(LONG)]),
        ('{"": {"a": 1.10}, "a": {"": 1.20}}', dict[str, dict[str, Decimal]], None),
        ("1e19", int, 10**19),
        ('{"1": 1, "true": 2}', dict[Literal[1, 2] | str, int], {"1": 1, "true": 2}),
        ('{"1": 1, "false": 2}', dict[bool | int, int], {1: 1, False: 2}),
        ('{"2": 1}', dict[Literal[1, 2], int], {2: 1}),
        ('{"01": 1}', dict[date | float, int], {1.0: 1}),
        ('"0.5"', Rate, Rate.HALF),
    ],
)
def test_a_value_is_built_exactly(text, spec, value):
    expected = json.loads(text, parse_float=Decimal) if value is None else value
    assert repr(parse(text, spec).unwrap()) == repr(expected)


def test_a_type_may_hold_itself_as_json():
    inner = parse(json.dumps({"inner": '{"total": 1.10}'}), Nested).data.inner
    assert repr(inner.total) == "Decimal('1.10')"


@pytest.mark.parametrize("total", ["1", "1.5", '"x"'])
def test_a_field_does_not_depend_on_its_neighbour(total):
    bill = model({}, total=Decimal | str, due=date | str)
    assert parse(f'{{"total": {total}, "due": "2031-06-05"}}', bill).data.due == date(2031, 6, 5)


@pytest.mark.parametrize(
    ("spec", "good", "bad"),
    [
        (dict[Literal[1, 2], int], '{"1": 1}', '{"3": 1}'),
        (dict[Annotated[int, Field(gt=0)], int], '{"1": 1}', '{"0": 1}'),
        (dict[Decimal | date, int], '{"2031-06-05": 1}', '{"abc": 1}'),
        (dict[float, int], '{"1.5": 1}', '{"abc": 1}'),
        (Annotated[float, Field(multiple_of=0.01)], "123456789.99", "123456789.999"),
        (int, "1e19", "1.5"),
        (Decimal, '"1E+2"', '"abc"'),
        (Annotated[Decimal, Field(ge=0)], '"5"', '"-5"'),
        (Annotated[Decimal, Field(decimal_places=2)], "1.230", "1.234"),
        (Annotated[Decimal, Field(max_digits=3)], '"12.5"', '"12.55"'),
        (timedelta, '"PT0.5S"', '"P"'),
        (timedelta, '"-P1D"', '"P1S"'),
        (time, '"03:04:05"', '"25:00:00"'),
        (NaiveDatetime, '"2031-06-05T03:04:05"', '"2031-06-05T03:04:05Z"'),
    ],
)
def test_a_type_and_its_schema_agree(spec, good, bad):
    for contract in (Contract(spec), Contract.from_schema(Contract(spec).schema)):
        assert contract.parse(good)
        assert not contract.parse(bad)


@pytest.mark.parametrize(
    "spec", [lambda row: row, list[lambda row: row], functools.partial(int), Rate.HALF, {int}]
)
def test_only_a_type_is_a_spec(spec):
    with pytest.raises(DefinitionError):
        Contract(spec)


@dataclasses.dataclass
class Row:
    a: int


class LowerCase(RootModel[list[Annotated[str, AfterValidator({"a": "a"}.__getitem__)]]]):
    model_config = {"str_to_lower": True}


PAIR = {"type": "array", "prefixItems": [{"type": "string"}], "items": {"type": "integer"}}
SPREAD = {"items": {"properties": {"a": {}}}, "allOf": [{"items": {"properties": {"b": {}}}}]}


@pytest.mark.parametrize(
    ("contract", "text"),
    [
        (Contract(PAIR | {"$schema": "http://json-schema.org/schema#"}), '["a", 1]'),
        (Contract(SPREAD, extra="forbid"), '[{"a": 1, "b": 2}]'),
        (Contract(SPREAD, extra="ignore"), '[{"a": 1, "b": 2, "c": 3}]'),
        (Contract(LowerCase), '["A"]'),
        (Contract(RootModel[list[Row]]), '[{"a": 1}]'),
    ],
)
def test_a_stream_does_not_condemn_what_the_contract_accepts(contract, text):
    reader = contract.reader()
    events = reader.feed(text)
    data = reader.finish().unwrap()
    assert not any(isinstance(event, Invalid) for event in events)
    assert [e.value for e in events if isinstance(e, Item)] in ([], getattr(data, "root", data))


def test_the_json_of_arguments_is_as_the_first_release_wrote_it():
    """Stored fingerprints are made from it."""
    spec = tuple[Decimal, Decimal | float, Decimal | str, int]
    result = parse(f"[1.10, {LONG}, 2.50, 1e18]", spec)
    assert result.to_dict()["data"] == ["1.10", float(LONG), "2.50", 1e18]


def test_a_tool_may_return_a_dict_keyed_by_an_enum_of_integers():
    level = enum.IntEnum("Level", ["LOW"])
    box = Toolbox()
    box.tool(lambda: {level.LOW: 2}, name="count", output=dict[level, int])
    assert box.call("count").to_dict()["data"] == {"1": 2}
