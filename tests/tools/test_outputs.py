import json
import logging
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field
from typing_extensions import TypedDict

from handrail import ToolError, load_result, run_scope
from tests.support import faults

NAN, INF = float("nan"), float("inf")


class Reading(BaseModel):
    value: float = 0
    count: int = Field(0, ge=0)
    level: Literal[1] = 1
    day: date | None = None
    anything: Any = None


class Flat(BaseModel):
    value: float = Field(alias="Value")


class Wider(Flat):
    password: str = "x"


class Stamped(TypedDict):
    day: date


@dataclass
class Timing:
    start: datetime
    length: timedelta
    cost: Decimal


class Square(BaseModel):
    side: int

    @computed_field
    def area(self) -> int:
        return self.side**2


@pytest.fixture
def returning(box, call):
    def returning(value, output):
        box.tool(lambda: value, name="tool", output=output)
        return call("tool", {})

    return returning


@pytest.mark.parametrize(
    ("value", "output", "dump"),
    [
        (Wider(Value=1.5), Flat, {"Value": 1.5}),
        ({"Value": 1.5}, Flat, {"Value": 1.5}),
        ({"day": date(2030, 1, 2)}, Stamped, {"day": "2030-01-02"}),
        ({"day": "2030-01-02"}, Stamped, {"day": "2030-01-02"}),
        (
            Timing(datetime(2030, 1, 2), timedelta(seconds=1.5), Decimal("1.10")),
            Timing,
            {"start": "2030-01-02T00:00:00", "length": "PT1.5S", "cost": "1.10"},
        ),
        (Square(side=2), Square, {"side": 2, "area": 4}),
        ({"side": 2, "area": 4}, Square, {"side": 2, "area": 4}),
        ({1: "a"}, dict[int, str], {"1": "a"}),
        ((1, "a"), tuple[int, str], [1, "a"]),
        ([Flat(Value=1.5), {date(2030, 1, 2)}], None, [{"Value": 1.5}, ["2030-01-02"]]),
        ({"a": 1}, {"a": "int"}, {"a": 1}),
    ],
)
def test_an_instance_or_its_json_form(returning, value, output, dump):
    result = returning(value, output)
    assert result.to_dict()["data"] == dump
    assert load_result(result.to_dict(), output or Any).to_dict() == result.to_dict()


@pytest.mark.parametrize(
    ("value", "output", "path"),
    [
        (NAN, None, ()),
        ({"a": [1, -INF]}, None, ("a", 1)),
        ({"a": [NAN]}, {"type": "object"}, ("a", 0)),
        ([Reading(anything={"a": (NAN,)})], None, (0, "anything", "a", 0)),
        (Reading(value=INF), Reading, ("value",)),
        (Reading(anything=[NAN]), Reading, ("anything", 0)),
        (Flat(Value=NAN), Flat, ("Value",)),
        ([Decimal("NaN")], None, (0,)),
        (Reading.model_construct(count=True), Reading, ("count",)),
        (Reading.model_construct(value=False), Reading, ("value",)),
        (Reading.model_construct(count=-1), Reading, ("count",)),
        (Reading.model_construct(level=True), Reading, ("level",)),
        (Reading.model_construct(day="soon"), Reading, ("day",)),
        (Flat.model_construct(), Flat, ("Value",)),
        ({"day": date(2030, 1, 2), "x": 1}, Stamped, ("x",)),
        ({"side": 2, "area": 5}, Square, ("area",)),
        ({1: "a", "1": "b"}, None, ()),
        (object(), None, ()),
        ("\ud800", str, ()),
        (Flat.model_construct(Value="\ud800"), Flat, ()),
        (date(2030, 1, 2), str, ()),
        (1, type(None), ()),
    ],
)
def test_a_bad_output_is_refused_with_its_path(returning, value, output, path):
    result = returning(value, output)
    assert (result.error.category, result.error.executed) == ("output_validation", "yes")
    assert [found for found, _ in faults(result)] == [path]
    json.loads(result.to_json(), parse_constant=pytest.fail)


def test_the_snapshot_is_what_was_checked(returning):
    class Bag(BaseModel):
        items: list[int]

    bag = Bag(items=[1])
    result = returning(bag, Bag)
    bag.items.append("x")
    assert result.to_dict()["data"] == {"items": [1]}


def test_masking_keeps_argument_errors(box, call):
    @box.tool
    def pay(amount: int = Field(gt=0), politely: bool = False) -> None:
        if politely:
            raise ToolError("The card was declined.", executed="no")
        raise RuntimeError("db password is hunter2")

    assert "amount: must be greater than 0" in call("pay", {"amount": 0}).error.message
    crashed = call("pay", {"amount": 1})
    assert (crashed.error.category, crashed.error.executed) == ("tool_error", "unknown")
    assert "hunter2" not in crashed.to_json() + repr(crashed)
    assert "hunter2" in str(crashed.exception)
    declined = call("pay", {"amount": 1, "politely": True}).error
    assert (declined.message, declined.executed) == ("The card was declined.", "no")


def test_no_secrets_in_logs(box, call, caplog):
    caplog.set_level(logging.DEBUG)

    @box.tool
    def login(key: SecretStr = Field(max_length=3), ids: dict[str, int] = Field({})) -> None: ...  # noqa: B008

    for args in ({"key": "sk-dummy"}, '{"key": sk-dummy}', {"key": "a", "ids": {"a": "sk-dummy"}}):
        result = call("login", args)
        assert result.exception is None and "sk-dummy" not in result.to_json()
    call("login", {"key": "a", "sk-dummy": 1, "ids": {"sk-dummy": None}})
    logged = [vars(record) for record in caplog.records if record.name == "handrail"]
    assert len(logged) == 4 and "sk-dummy" not in repr(logged)


def test_one_record_for_each_outcome(box, call, records):
    box.tool(lambda args: args, name="echo", input={"a": "int"})
    with run_scope("run-1"):
        results = [call("echo", "{a: 1}"), call("echo", {}), call("nope", {})]
    assert [(r["id"], r["run_id"], r["category"], r["executed"]) for r in records()] == [
        (results[0].meta.id, "run-1", None, "yes"),
        (results[1].meta.id, "run-1", "input_validation", "no"),
        (results[2].meta.id, "run-1", "unknown_tool", "no"),
    ]
    assert (records()[0]["v"], records()[0]["repairs"]) == (1, ["bare_keys"])
    assert records()[0]["elapsed_ms"] == results[0].meta.elapsed_ms > 0


@pytest.mark.parametrize(
    ("verdict", "ending"),
    [
        ((True, "fine"), None),
        ((1,), None),
        ((False, "too many"), "postcondition: too many"),
        (((False, "inner"), "outer"), "postcondition: inner"),
        ((None, 3), "postcondition."),
        ((), "postcondition."),
    ],
)
def test_the_first_item_of_a_tuple_is_the_verdict_of_ensure(box, verdict, ending):
    box.tool(lambda: 1, name="one", ensure=lambda args, value: verdict)
    error = box.call("one").error
    assert error is None if ending is None else error.message.endswith(ending)
