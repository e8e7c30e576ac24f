"""Retries, fallbacks and the deadline."""

import threading

import pytest

from handrail import DefinitionError, ModelError, Reply
from handrail.testing import Scripted
from tests.asking import ask, stream


@pytest.fixture(params=["ask", "stream"])
def put(request, is_async):
    def put(model, **options):
        arguments = (is_async, model, "Count.", list[int])
        if request.param == "ask":
            return ask(*arguments, **options)
        return stream(*arguments, **options)[2]

    return put


@pytest.fixture
def pauses(monkeypatch):
    """The pauses that were asked for. None is waited out."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)

    monkeypatch.setattr("time.sleep", asked.append)
    monkeypatch.setattr("asyncio.sleep", sleep)
    return asked


def busy(seconds=None):
    return ModelError("busy", kind="rate_limit", retry_after=seconds)


def test_retry_after_is_obeyed_and_a_retry_is_no_attempt(put, pauses):
    result = put(Scripted([busy(7), busy(), "[1]"]), attempts=1)
    assert (result.data, result.meta.attempts, result.meta.usage.requests) == ([1], 1, 3)
    assert pauses[0] == 7 and 0.75 <= pauses[1] <= 1


def test_errors_are_not_retried_again_by_each_attempt(put, pauses):
    model = Scripted([busy()] * 9)
    result = put(model)
    assert (result.error.category, result.error.retryable) == ("model_error", True)
    assert (len(model.requests), len(pauses)) == (3, 2)


@pytest.mark.parametrize(
    ("seconds", "timeout", "waits"), [(90, None, False), (90, 600, True), (601, 600, False)]
)
def test_a_pause_must_fit_the_timeout(put, pauses, seconds, timeout, waits):
    assert put(Scripted([busy(seconds), "[1]"]), timeout=timeout).success == waits
    assert pauses == [seconds] * waits


def test_fallbacks_are_tried_in_order_and_the_one_that_answers_is_kept(put, pauses, records):
    models = [Scripted([ModelError("down")]), Scripted([busy()] * 3), Scripted(["no", "[1]"])]
    result = put(models)
    assert (result.data, result.meta.attempts, result.meta.usage.requests) == ([1], 2, 6)
    assert [len(model.requests) for model in models] == [1, 3, 2]


@pytest.mark.parametrize(
    ("reply", "category"), [(Reply(finish="refusal"), "refusal"), ("no", "output_validation")]
)
def test_a_model_that_answers_badly_is_not_fallen_back_from(put, reply, category):
    second = Scripted(["[1]"])
    assert put([Scripted([reply]), second], attempts=1).error.category == category
    assert not second.requests


def test_any_other_exception_is_masked_and_kept(put):
    error = RuntimeError("the password is hunter2")
    result = put(Scripted([error, "[1]"]))
    assert (result.error.category, result.exception) == ("model_error", error)
    assert "hunter2" not in result.to_json()


@pytest.mark.parametrize("returned", [None, [1], b"[1]"])
def test_a_function_that_returns_no_text(put, returned):
    result = put(lambda prompt: returned)
    assert result.error.category == "model_error"
    assert "str" in result.error.message


def test_a_blocking_model_cannot_outlast_the_timeout(put):
    released = threading.Event()
    result = put(lambda prompt: released.wait(60) and "[1]", timeout=0.05)
    released.set()
    assert (result.error.category, result.error.executed) == ("timeout", "no")


def test_each_request_is_told_the_time_left(put):
    model = Scripted(["no", "[1]"])
    assert put(model, timeout=600)
    assert 600 >= model.requests[0].timeout >= model.requests[1].timeout > 0


def test_no_request_is_made_once_the_time_has_run_out(put):
    model = Scripted(["[1]"])
    assert (put(model, timeout=1e-30).error.category, model.requests) == ("timeout", [])


def test_a_function_that_raises_stop_iteration_is_a_model_error(put):
    assert put(lambda prompt: next(iter(()))).error.category == "model_error"


@pytest.mark.parametrize("operation", [ask, stream])
def test_an_async_model_is_refused_in_sync_code(operation):
    class OnlyAsync:
        async def complete_async(self, request):
            return "[1]"

    assert ask(True, OnlyAsync(), "Count.", list[int])
    with pytest.raises(DefinitionError, match="_async form"):
        operation(False, OnlyAsync(), "Count.", list[int])
