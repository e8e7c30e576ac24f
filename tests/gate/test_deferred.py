"""The result of a deferred call is matched, checked and recorded, in any process."""

import json
import time
from dataclasses import replace

import pytest
from pydantic import BaseModel, SecretStr

from handrail import Caller, ExternalTool, Gate, Origin, Returned, ToolDeferred, ToolError

MASK = "**********"
PIN = {"type": "string", "format": "password"}
ORIGIN = Origin(run="run", reply="reply", call_id="call", thread="thread")


class Card(BaseModel):
    number: SecretStr
    code: SecretStr | None = None


def issue() -> Card: ...


PAY = ExternalTool("pay", {"type": "object", "properties": {"n": {"type": "integer"}, "pin": PIN}})
ISSUE = ExternalTool("issue", {"type": "object"}, function=issue)


def defer(args):
    raise ToolDeferred


def states(journal):
    return [(call.state, call.data) for call in journal.calls()]


@pytest.mark.parametrize(("is_same", "stored"), [(True, f"with {MASK}"), (False, MASK)])
def test_an_echo_of_a_secret_argument_is_masked(journal, is_same, stored):
    (gate := Gate(journal)).call(PAY, {"pin": "hunter22"}, defer, ORIGIN)
    gate = gate if is_same else Gate(journal)
    gate.settle_deferred("pay", ORIGIN, error=ToolError("with hunter22"))
    assert journal.calls()[0].error.message == stored
    outcome = gate.settle_deferred("pay", ORIGIN, "with hunter22", recheck=True)
    assert outcome.result.data == "with hunter22" and states(journal) == [("succeeded", stored)]


def test_another_process_keeps_what_cannot_be_a_secret_argument(journal):
    output = {"type": "object", "properties": {"count": {}, "paid": {}, "with": {}}}
    Gate(journal, {"pay": {"output": output}}).call(PAY, {"pin": "7391"}, defer, ORIGIN)
    result = {"count": 2, "paid": True, "with": 7391, "7391": None}
    assert Gate(journal).settle_deferred("pay", ORIGIN, result).result.data == result
    assert states(journal) == [("succeeded", {"count": 2, "paid": True, "with": MASK, MASK: None})]


def test_masking_loses_no_other_value(journal):
    Gate(journal).call(PAY, {"pin": "7391"}, defer, ORIGIN)
    result = {"paid": True, "count": 2}
    Gate(journal).settle_deferred("pay", ORIGIN, Returned(result, result, extra=list))
    assert states(journal) == [("succeeded", {MASK: True, f"{MASK}1": 2})]


def test_a_duplicate_that_another_process_must_mask_leaves_the_record_alone(journal):
    (gate := Gate(journal)).call(PAY, {"pin": "7391"}, defer, ORIGIN)
    result = {"receipt": "R-881", "cents": 2500}
    for each in (gate, Gate(journal)):
        assert each.settle_deferred("pay", ORIGIN, result, recheck=True).result.data == result
        assert states(journal) == [("succeeded", result)]
    Gate(journal).settle_deferred("pay", ORIGIN, "Reversed.", recheck=True)
    assert states(journal) == [("succeeded", MASK)]


def test_a_repeat_with_the_same_id_does_not_hide_a_job(journal):
    gate = Gate(journal)
    for run in "ab":
        gate.call(PAY, {}, defer, replace(ORIGIN, run=run))
    gate.settle_deferred("pay", ORIGIN, "Paid.", recheck=True)
    assert states(journal) == [("succeeded", "Paid."), ("refused", None)]


@pytest.mark.parametrize("by_a_person", [False, True])
def test_a_refused_result_corrects_a_person_but_not_a_valid_result(journal, by_a_person):
    gate = Gate(journal, {"pay": {"output": int}})
    id = gate.call(PAY, {}, defer, ORIGIN).id
    if by_a_person:
        journal.resolve(id, executed="yes", result=881, force=True)
    else:
        gate.settle_deferred("pay", ORIGIN, 881)
    outcome = gate.settle_deferred("pay", ORIGIN, None, recheck=True)
    assert states(journal) == [("failed", None) if by_a_person else ("succeeded", 881)]
    assert outcome.result.data == (None if by_a_person else 881)


@pytest.mark.parametrize("options", [{}, {"idempotent": True}])
def test_another_process_knows_the_results_secrets_after_a_person_has_spoken(journal, options):
    id = Gate(journal, {"issue": options}).call(ISSUE, {}, defer, ORIGIN).id
    if not options:
        journal.resolve(id, executed="no", force=True)
    Gate(journal).settle_deferred("issue", ORIGIN, {"number": "4111", "code": None})
    assert states(journal) == [("succeeded", {"number": MASK, "code": None})]


def test_an_error_that_holds_a_result_is_stored_without_its_secrets(journal):
    def response(number, code):
        return {"error": f"{number} is taken", "card": {"number": number, "code": code}}

    def fail(args):
        raise ToolError(json.dumps(response("4111", "12")))

    Gate(journal).call(ISSUE, {}, fail, ORIGIN)
    assert json.loads(journal.calls()[0].error.message) == response(MASK, MASK)


def test_an_error_that_cannot_correct_the_record_is_answered_from_it(journal):
    (gate := Gate(journal)).call(PAY, {}, defer, ORIGIN)

    def deliver(value=None, error=None):
        return gate.settle_deferred("pay", ORIGIN, value, error=error, recheck=True)

    deliver(error=ToolError("Busy."))
    assert deliver(error=ToolError("Closed.")).result.error.message == "Busy."
    assert deliver("Paid.").text is None
    assert deliver(error=ToolError("Closed.")).text.startswith("Paid.\n[This is the result")
    assert states(journal) == [("succeeded", "Paid.")]


def test_an_error_after_a_persons_no_says_that_the_call_did_not_run(journal):
    id = (gate := Gate(journal)).call(PAY, {}, defer, ORIGIN).id
    journal.resolve(id, executed="no", force=True)
    outcome = gate.settle_deferred("pay", ORIGIN, error=ToolError("Busy."))
    assert outcome.result.error.executed == "no" and states(journal) == [("not_run", None)]


def test_another_caller_needs_the_whole_origin(journal):
    gate = Gate(journal, caller=Caller)
    gate.call(PAY, {}, defer, replace(ORIGIN, deps="ana"))
    rewritten = replace(ORIGIN, reply="other", deps="bob")
    assert gate.settle_deferred("pay", rewritten, "Guessed.", recheck=True) is None
    gate.settle_deferred("pay", replace(ORIGIN, deps="worker"), "Paid.")
    assert states(journal) == [("succeeded", "Paid.")]


def test_an_id_that_two_open_calls_share_settles_neither(journal, caplog):
    gate = Gate(journal)
    for n in (1, 2):
        gate.call(PAY, {"n": n}, defer, replace(ORIGIN, run=str(n)))
    assert gate.settle_deferred("pay", ORIGIN, "Paid.", recheck=True) is None
    assert states(journal) == [("running", None)] * 2 and "cannot be matched" in caplog.text


def test_a_later_calls_result_in_a_history_is_not_taken_for_the_jobs(journal):
    gate = Gate(journal)
    gate.call(PAY, {"n": 1}, defer, replace(ORIGIN, run="1", reply="1"))
    gate.call(PAY, {"n": 2}, lambda _: "Paid.", replace(ORIGIN, run="2", reply="2"))
    assert gate.settle_deferred("pay", ORIGIN, "Paid.") is None
    assert states(journal) == [("running", None), ("succeeded", "Paid.")]


@pytest.mark.parametrize("ending", ["here", "elsewhere", "overdue"])
def test_a_job_keeps_its_slot(journal, ending):
    options = {"pay": {"max_concurrency": 1, "timeout": 1 if ending == "overdue" else 60}}
    (gate := Gate(journal, options)).call(PAY, {}, defer, ORIGIN)
    refused = gate.call(PAY, {}, lambda _: "Paid.", Origin(run="second", thread="second"))
    assert refused.result.error.category == "limit_exceeded"
    if ending == "overdue":
        time.sleep(1.1)
    else:
        (gate if ending == "here" else Gate(journal)).settle_deferred("pay", ORIGIN, "Paid.")
    third = gate.call(PAY, {}, lambda _: "Paid.", Origin(run="third", thread="third"))
    assert third.result.data == "Paid."


def test_another_process_applies_the_policy_file(journal, tmp_path):
    (policy := tmp_path / "policy.toml").write_text("[tools.pay]\nmax_shown_chars = 100\n")
    Gate(journal, policy=policy).call(PAY, {}, defer, ORIGIN)
    outcome = Gate(journal, policy=policy).settle_deferred("pay", ORIGIN, "x" * 5000)
    assert 100 < len(outcome.text) < 200 and states(journal) == [("succeeded", "x" * 5000)]
