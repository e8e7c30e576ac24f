"""`Gate.call`, as a guard for any framework uses it."""

import asyncio
import time
from dataclasses import replace
from datetime import datetime
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, field_validator

import handrail.testing
from handrail import DefinitionError, ExternalTool, Gate, Journal, Origin, Ran, rules


class Refund(BaseModel):
    order: str
    cents: int = 100

    @field_validator("order")
    @classmethod
    def tidy(cls, order):
        if not order:
            raise ValueError("is empty")
        return order.strip().upper()


REFUND = ExternalTool("refund", Refund.model_json_schema())
A7 = {"order": "A7"}


def at(turn, call_id="1", **more):
    seen = [str(earlier) for earlier in range(turn)]
    return Origin(**{"run": "r", "reply": str(turn), "call_id": call_id, "seen": seen} | more)


@pytest.fixture
def journal(tmp_path):
    with Journal(tmp_path / "journal.db") as journal:
        yield journal


def test_a_repeat_gets_a_notice_and_a_resumed_call_is_replayed():
    gate, paid = Gate(), []
    outcomes = [gate.call(REFUND, A7, paid.append, at(turn)) for turn in (0, 0, 1)]
    assert [each.text is None for each in outcomes] == [True, True, False] and paid == [A7]
    assert gate.call(REFUND, A7, paid.append, at(2)).result.success and len(paid) == 2


@pytest.mark.parametrize("has_journal", [True, False])
@pytest.mark.parametrize("answer", [True, False])
def test_a_paused_call_takes_the_frameworks_answer(journal, has_journal, answer):
    gate, paid = Gate(journal if has_journal else None, {"refund": {"approval": True}}), []
    paused = gate.call(REFUND, A7, paid.append, at(0))
    assert paused.must_pause and bool(paused.request) == has_journal
    for _ in range(2):
        assert not gate.call(REFUND, A7, paid.append, at(0), answer=answer).must_pause
    assert len(paid) == answer and journal.approvals() == []


def test_rules_judge_the_values_that_the_framework_makes():
    options = {"refund": {"rules": [rules.at_most(1, per="order")]}}
    gate, paid, validate = Gate(options=options), [], Refund.model_validate_json
    results = [
        gate.call(REFUND, {"order": order}, paid.append, at(turn, thread="t"), validate=validate)
        for turn, order in enumerate([" a7", "A7", ""])
    ]
    categories = [each.result.error.category for each in results[1:]]
    assert categories == ["permission_denied", "input_validation"] and paid == [{"order": " a7"}]


def test_a_reviewer_sees_what_runs(journal):
    class Payment(BaseModel):
        iban: str = Field(exclude=True)
        pin: SecretStr
        id: UUID = Field(default_factory=uuid4)

    tool, paid = ExternalTool("pay", Payment.model_json_schema()), []
    gate, args = Gate(journal, {"pay": {"approval": True}}), {"iban": "DE1", "pin": "4821"}
    gate.call(tool, args, paid.append, at(0), validate=Payment.model_validate_json)
    [request] = journal.approvals()
    journal.approve(request.id)
    gate.call(tool, args, paid.append, at(0), validate=Payment.model_validate_json)
    assert paid == [request.args | {"pin": "4821"}] and request.args["pin"] == "**********"


def test_a_default_that_the_schema_would_refuse_does_not_void_an_approval(journal):
    class Entry(BaseModel):
        time: datetime = Field(default_factory=datetime.now)

    tool, done = ExternalTool("log", Entry.model_json_schema()), []
    gate = Gate(journal, {"log": {"approval": True}})
    for answer in (None, True):
        gate.call(tool, {}, done.append, at(0), validate=Entry.model_validate_json, answer=answer)
    assert done == [{}]


@pytest.mark.parametrize("needs_approval", [False, True])
def test_a_call_with_rules_waits_for_the_earlier_calls_of_its_reply(journal, needs_approval):
    options = {"refund": {"rules": [rules.after("check")]}, "check": {"approval": needs_approval}}
    gate, done = Gate(journal, options, conversation="c"), []

    async def check(args):
        await asyncio.sleep(0.02)
        done.append("check")

    async def refund(args):
        done.append("refund")

    async def reply():
        second = gate.call_async(REFUND, A7, refund, at(0, "2", before=["1"], run=run))
        first = gate.call_async(replace(REFUND, name="check"), A7, check, at(0, run=run))
        return [outcome.must_pause for outcome in await asyncio.gather(second, first)]

    run = uuid4().hex
    if needs_approval:
        assert asyncio.run(reply()) == [True, True]
        journal.approve(journal.approvals()[0].id)
    assert asyncio.run(reply()) == [False, False] and done == ["check", "refund"]


def test_a_deferred_call_is_running_until_it_is_settled(journal):
    def defer(args):
        raise handrail.ToolDeferred

    gate = Gate(journal)
    outcome = gate.call(REFUND, A7, defer, at(0))
    assert journal.calls()[0].state == "running"
    gate.settle(outcome.id, "paid")
    assert gate.call(REFUND, A7, defer, at(0)).result.data == "paid"


def test_a_sync_tool_that_times_out_settles_its_call_after_the_loop_has_closed(journal):
    def slow(args) -> str:
        time.sleep(0.2)
        return "paid"

    gate, tool = Gate(journal, {"refund": {"timeout": 0.05}}), replace(REFUND, function=slow)
    outcome = asyncio.run(gate.call_async(tool, A7, lambda a: asyncio.to_thread(slow, a), at(0)))
    assert outcome.result.error.category == "timeout"
    events = journal.follow("test", timeout=5)
    assert next(event for event in events if event.state == "succeeded").call.data == "paid"


def test_a_gate_that_has_met_no_tool_can_recover(journal):
    found = []
    options = {"refund": {"reconcile": lambda args, _: Ran(args["order"]) if found else None}}
    with handrail.testing.inject("refund", "lost_reply"):
        validate = Refund.model_validate_json
        Gate(journal, options).call(REFUND, {"order": "a7"}, str, at(0), validate=validate)
    found.append(True)
    assert [call.data for call in Gate(journal, options).recover()] == ["A7"]


def test_a_name_may_wait_for_its_tool_unless_it_looks_misspelt():
    Gate(options={"exec_command": {}}).check_tools([REFUND], may_grow=True)
    for name, may_grow in [("exec_command", False), ("refnd", True)]:
        with pytest.raises(DefinitionError, match="matches no tool"):
            Gate(options={name: {}}).check_tools([REFUND], may_grow=may_grow)
    Gate(options={"refunds": {}, "refund": {}}).check_tools([REFUND], may_grow=True)
