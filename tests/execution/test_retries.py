import asyncio
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handrail import Context, Toolbox, ToolError
from handrail._runtime import waiting
from handrail._runtime.backoff import Backoff
from tests.execution.helpers import PATIENCE, calling, verdict


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """Backoff is noted rather than waited for."""
    noted = []

    async def sleep(_, seconds):
        noted.append(seconds)

    monkeypatch.setattr(waiting.BlockingWaiter, "sleep", sleep)
    monkeypatch.setattr(waiting.AsyncWaiter, "sleep", sleep)
    return noted


def scripted(box, errors, **options):
    """A tool that raises each of `errors` in turn, and then succeeds."""
    attempts = []

    @box.tool(**options)
    def flaky(context: Context) -> str:
        attempts.append(context.attempt)
        if len(attempts) <= len(errors):
            raise errors[len(attempts) - 1]
        return "done"

    return attempts


@pytest.mark.parametrize(
    ("error", "options", "retried"),
    [
        (OSError(), {"retry_on": OSError, "idempotent": True}, True),
        (ToolError("Busy.", retryable=True), {"idempotent": True}, True),
        (ToolError("Busy.", retryable=True, executed="no"), {}, True),
        (ToolError("Busy.", executed="no"), {"retry_on": ToolError}, True),
        (OSError(), {"retry_on": OSError}, False),
        (ValueError(), {"retry_on": (OSError, KeyError), "idempotent": True}, False),
        (ToolError("Busy.", retryable=True), {}, False),
        (ToolError("Busy.", retryable=True, executed="yes"), {}, False),
        (ToolError("No.", executed="no"), {"idempotent": True}, False),
    ],
)
def test_a_retry_must_be_both_worthwhile_and_safe(box, call, records, error, options, retried):
    attempts = scripted(box, [error], attempts=3, **options)
    result = call("flaky")
    assert attempts == ([1, 2] if retried else [1])
    assert (result.success, result.meta.attempts) == (retried, len(attempts))
    assert [record["attempts"] for record in records()] == [len(attempts)]


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from(["no", "yes", "unknown"])), max_size=5),
    st.booleans(),
    st.integers(1, 4),
    st.sampled_from(["call", "call_async"]),
)
def test_executed_is_the_worst_of_the_attempts(script, idempotent, most, how):
    box = Toolbox()
    errors = [ToolError("No.", retryable=again, executed=effect) for again, effect in script]
    attempts = scripted(box, errors, attempts=most, idempotent=idempotent)
    result = calling(box, how)("flaky")
    effects = [effect for _, effect in script[: len(attempts)]]
    assert len(attempts) <= most
    if not idempotent:
        assert set(effects[: len(attempts) - 1]) <= {"no"}
    if not result.success:
        assert result.error.executed == max(effects, key=["no", "yes", "unknown"].index)


@pytest.mark.parametrize(
    ("value", "category"), [("text", "output_validation"), (-1, "postcondition")]
)
def test_a_bad_result_is_never_retried(box, call, value, category):
    runs = []

    @box.tool(attempts=5, retry_on=Exception, idempotent=True, ensure=lambda _, n: n > 0)
    def count() -> int:
        runs.append(1)
        return value

    assert verdict(call("count")) == (category, "yes") and runs == [1]


def test_backoff_grows_to_a_cap_with_jitter_of_its_own(box, call, pauses):
    scripted(box, [OSError()] * 20, attempts=12, retry_on=OSError, idempotent=True)
    state = random.getstate()
    assert verdict(call("flaky")) == ("tool_error", "unknown")
    longest = [min(2, 0.05 * 2**number) for number in range(11)]
    assert all(most / 2 <= pause <= most for pause, most in zip(pauses, longest, strict=True))
    assert len(set(pauses)) == 11 and random.getstate() == state


def test_no_backoff_reaches_past_the_deadline(box, call, pauses, monkeypatch):
    long_pauses = Backoff(2 * PATIENCE, 2 * PATIENCE, 0.5)
    monkeypatch.setattr("handrail._tools.attempts.BACKOFF", long_pauses)
    busy = ToolError("Busy.", retryable=True, executed="no")
    attempts = scripted(box, [busy], attempts=9, timeout=PATIENCE)
    assert verdict(call("flaky")) == ("tool_error", "no")
    assert (attempts, pauses) == ([1], [])


def test_all_attempts_share_one_deadline_and_a_timeout_ends_them(box, call):
    deadlines = []

    @box.tool(attempts=9, timeout=1, retry_on=Exception, idempotent=True)
    async def flaky(context: Context) -> None:
        deadlines.append(context.deadline)
        if context.attempt == 1:
            raise OSError
        await asyncio.sleep(PATIENCE)

    result = call("flaky")
    assert verdict(result) == ("timeout", "unknown") and result.error.retryable
    assert deadlines == [deadlines[0]] * 2


def test_each_attempt_gets_the_arguments_as_they_were_sent(box, call):
    @box.tool(attempts=3, retry_on=OSError, idempotent=True)
    def drain(items: list[int], context: Context) -> int:
        last = items.pop()
        if context.attempt < 3:
            raise OSError
        return last

    assert call("drain", {"items": [1, 2, 3]}).data == 3
