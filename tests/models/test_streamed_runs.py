"""A streamed run, through each provider's real SDK."""

import pytest

from handrail import Delta
from tests.asking import run_stream
from tests.models.providers import Mock, Says, events, sse
from tests.run.bank import bank
from tests.run.test_streaming import shown

CALLS = [("c1", "pay", '{"amount": 5}'), ("c2", "balance", "{}")]


def test_text_and_calls(provider, is_async):
    mock = Mock(provider, [Says("One moment.", CALLS), "It is paid."], is_async)
    seen, running = run_stream(is_async, mock.model, "Pay.", bank([]))
    assert shown(seen) == ["One moment.", "pay", "paid 5", "balance", 995, "It is paid."]
    assert seen[0] == Delta((), "One") and "paid 5" in str(mock.history())
    assert running.result.meta.usage_by_model["some-model"].output_tokens == 10


def test_a_typed_answer(provider, is_async):
    mock = Mock(provider, [Says(calls=CALLS), '{"left": 995}'], is_async)
    seen, running = run_stream(is_async, mock.model, "Pay.", bank([]), output={"left": "int"})
    assert seen[-1].value == running.result.data == {"left": 995}


@pytest.mark.parametrize("finish", [None, "length", "refusal"])
def test_no_call_runs_before_its_reply_is_whole(provider, is_async, finish):
    broken = sse(b"".join(events(provider, ["Paying."], finish, CALLS)))
    mock = Mock(provider, [broken, "No."], is_async)
    _, running = run_stream(is_async, mock.model, "Pay.", bank(paid := []))
    assert paid == [] and bool(running.result) == (finish != "refusal")
