import enum
import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    StrictInt,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from handrail import Contract, DefinitionError, parse
from tests.support import faults

ID = "12345678-1234-5678-1234-567812345678"


class Answer(enum.Enum):
    YES = "yes"


class Point(BaseModel):
    x: int


@dataclass
class PointData:
    x: int


class PointDict(TypedDict):
    x: int
    y: NotRequired[int]


class Tree(BaseModel):
    kids: list["Tree"] = []


def both_ways(spec, text):
    contract = Contract(spec)
    return contract.parse(text), contract.validate(json.loads(text))


@pytest.mark.parametrize(
    ("spec", "text", "value"),
    [
        (int, "6.0", 6),
        (float, "6", 6.0),
        (date, '"2030-01-02"', date(2030, 1, 2)),
        (datetime, '"2030-01-02T03:04:05"', datetime(2030, 1, 2, 3, 4, 5)),
        (AwareDatetime, '"2030-01-02T03:04:05Z"', datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)),
        (time, '"03:04:05"', time(3, 4, 5)),
        (timedelta, '"PT1.5S"', timedelta(seconds=1.5)),
        (UUID, f'"{ID}"', UUID(ID)),
        (Decimal, '"1.10"', Decimal("1.10")),
        (Answer, '"yes"', Answer.YES),
        (bool | Answer, '"yes"', Answer.YES),
        (int | Decimal, '"6"', Decimal(6)),
        (int | str, '"6"', "6"),
        (StrictInt | float, "6.0", 6.0),
        (list[int] | tuple[str, ...], '["1"]', ("1",)),
        (set[int], "[1]", {1}),
        (dict[int, str], '{"-1": "a"}', {-1: "a"}),
        (dict[Answer, int], '{"yes": 1}', {Answer.YES: 1}),
        (PointData, '{"x": 1}', PointData(1)),
        (PointDict, '{"x": 1}', {"x": 1}),
        (Tree, '{"kids": [{}]}', Tree(kids=[Tree()])),
        (RootModel[list[int]], "[1]", RootModel[list[int]]([1])),
        (None, "null", None),
    ],
)
def test_values_arrive_in_their_json_form(spec, text, value):
    for result in both_ways(spec, text):
        assert (result.unwrap(), type(result.data)) == (value, type(value))


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        (int, '"6"'),
        (int, "true"),
        (int, "6.5"),
        (StrictInt, "6.0"),
        (float, "true"),
        (float, '"1"'),
        (bool, "1"),
        (bool, '"true"'),
        (str, "1"),
        (Literal[1], "true"),
        (Literal[True], "1"),
        (date, "0"),
        (date, '"2030-01-02T00:00:00"'),
        (date, '"2030-02-30"'),
        (datetime, '"1700000000"'),
        (datetime, '"2030-01-02"'),
        (AwareDatetime, '"2030-01-02T03:04:05"'),
        (timedelta, "5"),
        (Decimal, '"NaN"'),
        (Decimal, '"1_0"'),
        (Decimal, "true"),
        (float, "9007199254740993"),
        (float, "1" + "0" * 400),
        (Any, "[NaN]"),
        (Any, "1e400"),
        (set[int], "[1, 1]"),
        (tuple[int, int], "[1]"),
        (dict[int, int], '{"1": 1, "01": 2}'),
        (dict[float, int], '{"1.0": 1, "1.00": 2}'),
        (dict[UUID, int], json.dumps({ID: 1, ID.replace("-", ""): 2})),
        (dict[Annotated[str, AfterValidator(str.lower)], int], '{"a": 1, "A": 2}'),
        (dict[Annotated[str, Field(pattern="^a")], int], '{"b": "1"}'),
        (Tree, '{"kids": [{"kid": []}]}'),
    ],
)
def test_nothing_is_coerced(spec, text):
    for result in both_ways(spec, text):
        assert result.error.category == "output_validation"
        assert result.error.faults


@pytest.mark.parametrize(
    "number", ["9007199254740993.0", "1.0000000000000000001", "1e23", "1e-400"]
)
@pytest.mark.parametrize("spec", [list[int], {"items": {"type": "integer"}}])
@pytest.mark.parametrize("form", ["[{}]", "[{},]"])
def test_a_number_that_would_change_is_no_integer(number, spec, form):
    assert faults(parse(form.format(number), spec)) == [((0,), "type")]
    (value,) = parse(form.format(number), list[float]).data
    assert (value, type(value)) == (float(number), float)


@pytest.mark.parametrize("digits", ["1.10", "100.0", "0.1234567890123456789012345678901234", "7"])
@pytest.mark.parametrize(
    "holder", [Decimal, Decimal | None, str | Decimal, Annotated[Decimal, Field(gt=0)]]
)
def test_a_decimal_keeps_every_digit(digits, holder):
    spec = tuple[holder, Any, float]
    for text in (f"[{digits}, 2.50, 2.50]", f"```\n[{digits}, 2.50, 2.50,]\n```"):
        assert repr(parse(text, spec).unwrap()) == repr((Decimal(digits), 2.5, 2.5))


def test_a_strict_model_takes_dates_even_behind_a_before_validator():
    class Event(BaseModel, strict=True):
        day: date
        count: int
        inner: Point

        @model_validator(mode="before")
        @classmethod
        def same(cls, data):
            return data

    for result in both_ways(Event, '{"day": "2030-01-02", "count": 6, "inner": {"x": 1.0}}'):
        assert result.unwrap().day == date(2030, 1, 2)
    for result in both_ways(Event, '{"day": "2030-01-02", "count": 6.0, "inner": {"x": 1}}'):
        assert faults(result) == [(("count",), "type")]


@pytest.mark.parametrize("spec", [Point, PointData, PointDict])
def test_objects_are_closed(spec):
    assert faults(parse('{"x": 1, "z": 2}', spec)) == [(("z",), "extra")]
    assert Contract(spec).schema["additionalProperties"] is False
    dropped = Contract(spec, extra="ignore").parse('{"x": 1, "z": 2}')
    assert (dropped.to_dict()["data"], dropped.meta.repairs) == ({"x": 1}, ("extra_keys_dropped",))


@pytest.mark.parametrize(("extra", "kept"), [("allow", {"x": 1, "z": 2}), ("ignore", {"x": 1})])
def test_unless_the_type_says_otherwise(extra, kept):
    class Open(Point):
        model_config = ConfigDict(extra=extra)

    assert parse('{"x": 1, "z": 2}', Open).data.model_dump() == kept


def test_a_constraint_is_advertised_and_enforced():
    class Order(BaseModel):
        qty: Annotated[int, AfterValidator(abs), Field(le=9)]
        sku: str = Field(alias="SKU", pattern="^[A-Z]+$")

    properties = Contract(Order).schema["properties"]
    assert (properties["qty"]["maximum"], properties["SKU"]["pattern"]) == (9, "^[A-Z]+$")
    assert sorted(faults(parse('{"qty": 10, "SKU": "a"}', Order))) == [
        (("SKU",), "constraint"),
        (("qty",), "constraint"),
    ]


def test_the_users_validators_run_once_and_cannot_echo_the_value():
    seen = []

    class Login(BaseModel):
        key: str

        @field_validator("key")
        @classmethod
        def known(cls, key):
            seen.append(key)
            raise ValueError(f"{key!r} is not a known key")

    for text in ('[{"key": "sk-secret"}]', "Here: [{'key': 'sk-secret'}]"):
        result = parse(text, list[Point | Login])
        assert result.error.faults == parse(text, list[Login]).error.faults
        assert faults(result) == [((0, "key"), "constraint")]
        assert "is not a known key" in result.error.message
        assert "sk-secret" not in result.to_json()
    assert len(seen) == 4


def refuse(value):
    raise ValueError("never")


class Place(Point):
    y: Annotated[int, AfterValidator(refuse)]


class Holder(BaseModel):
    flag: bool | Answer
    more: list["Holder | int"] = []


@pytest.mark.parametrize(
    ("spec", "text", "value"),
    [
        (bool | int, "1.0", 1),
        (Annotated[int | str, Field(union_mode="left_to_right")], '"6"', "6"),
        (date | enum.IntEnum("Zero", {"ZERO": 0}), "0", 0),
        (datetime | date, '"2030-01-02"', date(2030, 1, 2)),
        (date | str, '"2030-01-02"', date(2030, 1, 2)),
        (
            Holder,
            '{"flag": true, "more": [{"flag": "yes"}]}',
            Holder(flag=True, more=[Holder(flag=Answer.YES)]),
        ),
        (Annotated[Point | bool, BeforeValidator(lambda _: Point(x=1))], "true", Point(x=1)),
        (Annotated[date | bool, BeforeValidator(lambda _: "yes")], "false", True),
    ],
)
def test_a_union_builds_the_branch_that_fits(spec, text, value):
    for result in both_ways(spec, text):
        assert result.unwrap() == value
        assert isinstance(result.data, type(value))
        assert isinstance(result.data, bool) == isinstance(value, bool)


@pytest.mark.parametrize(
    ("spec", "text", "path"),
    [
        (Point | Place, '{"x": 1, "y": 2}', ("y",)),
        (int | Annotated[str, AfterValidator(refuse)], '"6"', ()),
        (list[bool] | list[Annotated[int, AfterValidator(refuse)]], "[1]", (0,)),
    ],
)
def test_a_refused_branch_does_not_fall_to_another(spec, text, path):
    for result in both_ways(spec, text):
        assert faults(result) == [(path, "constraint")]


def test_a_crashing_validator_is_an_internal_failure():
    result = parse("1", Annotated[int, AfterValidator(lambda n: {}[n])])
    assert (result.error.category, type(result.exception)) == ("internal", KeyError)


def test_validate_looks_inside_an_instance():
    point = Point(x=1)
    assert Contract(Point).validate(point).data == point
    point.x = True
    assert faults(Contract(Point).validate(point)) == [(("x",), "type")]
    assert faults(Contract(str).validate(b"x")) == [((), "type")]
    assert faults(Contract({"a": "str"}).validate({"a": date.today()})) == [(("a",), "type")]


class Opaque:
    pass


class Dangling(BaseModel):
    x: "Nowhere"  # noqa: F821


@pytest.mark.parametrize(
    "spec", [Opaque, Dangling, "int", 3, [int], True, Point(x=1), {"a": int}, len]
)
def test_a_bad_spec_raises(spec):
    with pytest.raises(DefinitionError):
        Contract(spec)


@pytest.mark.parametrize(
    ("spec", "layout"),
    [(date, "YYYY-MM-DD"), (datetime, "YYYY-MM-DDTHH:MM:SS"), (Decimal, "with no unit")],
)
def test_a_model_is_told_the_layout_in_words(spec, layout):
    message = Contract(spec).validate("5 June").error.message
    assert layout in message and "^" not in message
