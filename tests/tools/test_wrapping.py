"""`Gate.wrap`, called as a framework calls it. tests/hosts has the real frameworks."""

import asyncio
import inspect
import logging
import pickle
import threading
import time
import typing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial, wraps
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, SecretStr, field_validator

from handrail import (
    Caller,
    Context,
    DefinitionError,
    Gate,
    Journal,
    NotRun,
    Ran,
    Toolbox,
    ToolError,
    UnwrapError,
    current_context,
)
from handrail._journal import clock
from handrail.testing import inject

EDITED = '[A reviewer changed the arguments of this call to: {"order":"A","cents":3}]'


@pytest.fixture
def journal(tmp_path):
    with Journal(tmp_path / "journal.db") as journal:
        yield journal


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(is_async, paid):
    def refund(order: str, cents: int = 5) -> str:
        """Pay an order back."""
        paid.append((order, cents, current_context().effect_id))
        return f"paid {cents}"

    @wraps(refund)
    async def awaited(*args, **named):
        return refund(*args, **named)

    return awaited if is_async else refund


def call(function, *args, **named):
    """Return the value of a call, or the `Error` of its `UnwrapError`."""
    try:
        value = function(*args, **named)
        return asyncio.run(value) if inspect.iscoroutinefunction(function) else value
    except UnwrapError as error:
        assert error.result.error.message in str(error)
        return error.result.error


def test_the_wrapper_looks_like_the_function(refund, is_async):
    safe = Gate().wrap(refund, "t")
    assert inspect.signature(safe) == inspect.signature(refund)
    assert (safe.__name__, safe.__doc__) == ("refund", "Pay an order back.")
    assert typing.get_type_hints(safe) == {"order": str, "cents": int, "return": str}
    assert inspect.iscoroutinefunction(safe) == is_async
    assert [call(safe, "A", 1), call(safe, "B", cents=2), call(safe, order="C")] == [
        "paid 1",
        "paid 2",
        "paid 5",
    ]


def test_a_context_and_bound_arguments_are_hidden_from_the_framework():
    def refund(bank: str, context: "Context", order: "str", account: str) -> "str":
        """Pay an order back."""
        return f"{bank} {account} {order} {context.caller.id} {context.conversation.id}"

    safe = Gate().wrap(partial(refund, "bank", account="ours"), "t", Caller("ana"))
    assert str(inspect.signature(safe)) == "(order: str) -> str"
    assert typing.get_type_hints(safe) == {"order": str, "return": str}
    assert (safe.__name__, safe.__doc__) == ("refund", "Pay an order back.")
    assert safe("A") == "bank ours A ana t"
    assert call(safe, "B", account="theirs").category == "input_validation"


@pytest.mark.parametrize(
    "args",
    [
        {"cents": True},
        {"cents": "5"},
        {"cents": 1.5},
        {"cents": None},
        {"cents": object()},
        {"x": 1},
    ],
)
def test_wrong_arguments_are_refused(refund, paid, args):
    error = call(Gate().wrap(refund, "t"), order="A", **args)
    assert (error.category, error.executed, paid) == ("input_validation", "no", [])


@pytest.mark.parametrize(("args", "named"), [(("A", 1, 2), {}), (("A",), {"order": "B"})])
def test_no_positional_argument_is_dropped(refund, paid, args, named):
    with pytest.raises(TypeError, match="positional"):
        call(Gate().wrap(refund, "t"), *args, **named)
    assert paid == []


class Speed(Enum):
    FAST = "fast"


class Card(BaseModel):
    number: SecretStr
    holder: str = Field(alias="name")


@dataclass
class Line:
    amount: Decimal
    days: set[date]


def test_objects_and_their_json_are_the_same_call(journal):
    got = []

    def pay(
        card: Card,
        lines: list[Line],
        speed: Speed,
        tips: dict[int, Decimal],
        note: str = None,  # noqa: RUF013
    ):
        got.append((card, lines, speed, tips, note))

    safe = Gate(journal).wrap(pay, "t")
    card, lines = Card(number="4242", name="Ana"), [Line(Decimal("1.10"), {date(2027, 1, 2)})]
    safe(card, lines, Speed.FAST, {1: Decimal(2)}, None)
    as_json = [{"amount": "1.10", "days": ["2027-01-02"]}]
    assert (
        "repeats"
        in call(safe, {"number": "4242", "name": "Ana"}, as_json, "fast", {"1": 2}).message
    )
    assert got == [(card, lines, Speed.FAST, {1: Decimal(2)}, None)]
    assert "4242" not in str(journal.calls()[0].args)


@settings(max_examples=40)
@given(st.decimals(-(10**9), 10**9, places=4), st.datetimes(), st.frozensets(st.integers()))
def test_the_function_gets_the_values_that_it_was_given(amount, moment, numbers):
    assert ECHO(amount, moment.date(), numbers) == repr(
        (amount + 0, moment.date(), sorted(numbers))
    )


def echo(amount: Decimal, day: date, numbers: frozenset[int]) -> str:
    return repr((amount + 0, day, sorted(numbers)))


ECHO = Gate(options={"echo": {"read_only": True}}).wrap(echo, "t")


class Price(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def in_cents(cls, dollars):
        return dollars * 100


def test_a_validator_is_never_applied_twice(journal, paid):
    def charge(prices: list[Price]) -> int:
        paid.append(prices[0].amount)
        return prices[0].amount

    def tip(cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]) -> None:
        paid.append(cents)

    def greet(name: Annotated[str, AfterValidator(str.strip)]) -> str:
        return name

    gate = Gate(journal, {"charge": {"resend_within": 60, "attempts": 1}})
    safe = gate.wrap(charge, "t")
    assert safe([Price(amount=5)]) == 500
    assert gate.wrap(greet, "t")(" Ana ") == "Ana"
    assert "twice" in call(safe, [{"amount": 500}]).message
    assert "twice" in call(gate.wrap(tip, "t"), 500).message
    with inject("charge", "lost_request"):
        assert call(safe, [Price(amount=7)]).executed == "unknown"
    assert gate.recover() == [] and paid == [500]


def test_a_retry_loop_pays_once(refund, paid):
    safe = Gate().wrap(refund, "t")
    with inject("refund", "lost_reply"):
        errors = [call(safe, "A") for _ in range(6)]
    assert [error.executed for error in errors] == ["unknown"] * 6 and len(paid) == 1


def test_without_a_call_id_a_repeat_is_never_confirmed(refund, paid):
    gate = Gate()
    assert call(gate.wrap(refund, "t"), "A") == "paid 5"
    for _ in range(3):
        assert "paid 5" in call(gate.wrap(refund, "t"), "A").message
    assert len(paid) == 1
    assert call(gate.wrap(refund, "another"), "A") == "paid 5"


def test_a_call_id_replays_and_only_a_new_one_confirms(refund, paid, journal):
    ids = iter("1122233")
    safe = Gate(journal).wrap(refund, lambda: "t", lambda: Caller("ana"), lambda: next(ids))
    results = [call(safe, "A") for _ in range(7)]
    assert [result == "paid 5" for result in results] == [1, 1, 0, 0, 0, 1, 1]
    assert len(paid) == 2
    assert {(each.caller, each.conversation) for each in journal.calls()} == {("ana", "t")}


def test_steps_that_may_repeat_still_run_once_each(refund, paid, journal):
    gate = Gate(journal, {"refund": {"repeats": "allow"}})
    assert [call(gate.wrap(refund, "t", call_id=id), "A") for id in "1212"] == ["paid 5"] * 4
    with inject("refund", "lost_reply"):
        errors = [call(gate.wrap(refund, "t", call_id="3"), "A") for _ in range(3)]
    assert [error.executed for error in errors] == ["unknown"] * 3 and len(paid) == 3


def test_an_approved_call_runs_once_with_the_reviewers_edit(refund, paid, journal):
    safe = Gate(journal, {"refund": {"approval": True}}).wrap(refund, "t", call_id="1")
    assert [call(safe, "A").category for _ in "12"] == ["approval_required"] * 2
    [request] = journal.approvals()
    journal.approve(request.id, by="ana", args={"order": "A", "cents": 3})
    assert [call(safe, "A") for _ in "12"] == [f"paid 3\n{EDITED}"] * 2 and len(paid) == 1


@pytest.mark.parametrize("call_id", [None, "step"])
def test_a_value_keeps_its_type_after_an_edit(journal, call_id):
    def refund(order: str, cents: int) -> list[int]:
        return [cents]

    safe = Gate(journal, {"refund": {"approval": True}}).wrap(refund, "t", call_id=call_id)
    call(safe, "A", 5)
    journal.approve(journal.approvals()[0].id, by="ana", args={"order": "A", "cents": 3})
    assert safe("A", 5) == [3]


def test_a_replay_gives_the_first_value(refund, paid, journal):
    gate = Gate(journal, {"refund": {"key": lambda args: args["order"]}})
    first, again, step = (call(gate.wrap(refund, "t", None, id), "A") for id in (None, None, "1"))
    assert first == again == step == "paid 5"
    assert len(paid) == 1


def test_a_lost_reply_is_reconciled_or_sent_again_within_the_call(refund, paid):
    def find(args, context):
        return Ran("found") if paid[0][2] == context.effect_id else NotRun()

    with inject("refund", "lost_reply"):
        assert call(Gate(None, {"*": {"reconcile": find}}).wrap(refund, "t"), "A") == "found"
    with inject("refund", "lost_reply"):
        assert call(Gate(None, {"*": {"resend_within": 9}}).wrap(refund, "t"), "B") == "paid 5"
    assert len(paid) == 3 and paid[1] == paid[2]


def test_recover_sends_a_call_again_from_another_gate(refund, paid, journal):
    options = {"refund": {"resend_within": 60, "attempts": 1}}
    with inject("refund", "lost_reply"):
        assert call(Gate(journal, options).wrap(refund, "t"), "A").executed == "unknown"
    gate = Gate(journal, options)
    gate.wrap(refund, "one"), gate.wrap(refund, "two")
    assert [(each.state, each.data) for each in gate.recover()] == [("succeeded", "paid 5")]
    assert len(paid) == 2 and paid[0] == paid[1]


def test_recover_never_sends_a_call_through_another_closure(journal, paid):
    def refund_from(account):
        def refund(order: str) -> None:
            paid.append(account)

        return refund

    gate = Gate(journal, {"refund": {"resend_within": 60, "attempts": 1}})
    ours, theirs = (gate.wrap(refund_from(name), name, call_id="1") for name in ("ours", "theirs"))
    with inject("refund", "lost_request"):
        call(ours, "A")
    assert gate.recover() == [] and paid == []
    ours("A"), theirs("A")
    assert paid == ["ours", "theirs"]


def test_a_timeout_and_retries_apply():
    tries, released = [], threading.Event()

    def flaky() -> int:
        tries.append(current_context().attempt)
        if len(tries) == 1:
            raise ToolError("Busy.", retryable=True, executed="no")
        return len(tries)

    def slow() -> None:
        released.wait(5)

    gate = Gate(options={"flaky": {"attempts": 2}, "slow": {"timeout": 0.01}})
    safe_flaky, safe_slow = gate.wrap(flaky, "t"), gate.wrap(slow, "t")
    assert (safe_flaky(), tries) == (2, [1, 2])
    error = call(safe_slow)
    released.set()
    assert (error.category, error.executed) == ("timeout", "unknown")


def test_a_long_call_keeps_its_lease(tmp_path, monkeypatch):
    def slow() -> str:
        monkeypatch.setattr(clock, "offset", 0.9)
        time.sleep(0.45)
        return journal.calls()[0].state

    with Journal(tmp_path / "journal.db", lease=1) as journal:
        assert Gate(journal).wrap(slow, "t")() == "running"


def test_an_exception_is_hidden_from_the_model_and_logged(caplog, monkeypatch):
    def refund() -> None:
        raise ConnectionError("postgres://secret")

    monkeypatch.setattr(logging.getLogger("handrail.exceptions"), "propagate", True)
    with pytest.raises(UnwrapError) as raised:
        Gate().wrap(refund, "t")()
    assert "secret" not in str(raised.value) and "secret" in caplog.text
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_mistake_stops_the_call_and_is_logged(refund, paid, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("handrail.exceptions"), "propagate", True)
    with pytest.raises(DefinitionError, match="needs a conversation"):
        Gate().wrap(refund, None)
    with pytest.raises(DefinitionError, match="needs a conversation"):
        call(Gate().wrap(refund, lambda: None), "A")
    with pytest.raises(DefinitionError, match="refnud"):
        call(Gate(options={"refnud": {"approval": True}}).wrap(refund, "t"), "A")
    assert paid == [] and "refnud" in caplog.text


def test_a_misuse_is_raised_at_once(refund):
    gate = Gate()
    for misuse in [(refund, 17), (refund, "t", "ana"), (gate.wrap(refund, "t"), "t"), (3, "t")]:
        with pytest.raises(DefinitionError):
            gate.wrap(*misuse)


def test_a_callable_object_has_the_name_of_its_class():
    class Refund:
        def __call__(self, order: str) -> str:
            return order

    safe = Gate(options={"Refund": {"approval": True}}).wrap(Refund(), "t")
    assert safe.__name__ == "Refund" and call(safe, "A").category == "approval_required"


def test_the_options_given_to_a_toolbox_follow_the_function(journal, paid):
    box = Toolbox()

    @box.tool(approval=True, rules=[lambda args, _: args["cents"] < 10 or "Too much."])
    def refund(cents: int) -> None:
        paid.append(cents)

    odd = {"refund": {"rules": [lambda args, _: args["cents"] % 2 == 1 or "Even."]}}
    for function in (refund, wraps(refund)(lambda cents: refund(cents))):
        safe = Gate(journal, odd).wrap(function, "t")
        categories = [call(safe, cents).category for cents in (1, 2, 11)]
        assert categories == ["approval_required", "permission_denied", "permission_denied"]
    with pytest.raises(DefinitionError, match="disagree on approval"):
        Gate(options={"*": {"approval": False}}).wrap(refund, "t")
    refund(2)  # The program's own direct call is as it always was.
    assert paid == [2]
