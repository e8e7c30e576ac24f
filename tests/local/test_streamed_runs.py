"""With tools, `Local` writes its answer as a call. Its text must still arrive as it is written."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from handrail import Delta, Request
from tests.asking import run_stream
from tests.run.bank import bank
from tests.run.test_streaming import shown

pytestmark = pytest.mark.outside


@given(st.text(), st.booleans(), st.booleans(), st.integers(1, 7))
def test_the_pieces_add_up_to_the_answer(text, is_typed, is_ascii, size):
    from handrail.models._local.grammar import AnswerSoFar, write_call

    arguments = json.dumps({"text": text}, ensure_ascii=is_ascii)
    written = write_call("answer", arguments)
    answer = AnswerSoFar(Request((), {} if is_typed else None))
    pieces = [answer.feed(written[at : at + size]) for at in range(0, len(written), size)]
    assert "".join(pieces) == (arguments if is_typed else text)


def test_an_answer_is_streamed_and_a_call_is_not(babbler, is_async):
    from handrail.models._local.grammar import write_call

    model = babbler(wants=write_call("answer", '{"text": "It is\\npaid."}'))
    seen, running = run_stream(is_async, model, "Pay.", bank([]))
    assert shown(seen) == [running.result.data] == ["It is\npaid."] and seen[0] == Delta((), "I")

    model = babbler(wants=write_call("pay", '{"amount": 5}'))
    assert shown(run_stream(is_async, model, "Pay.", bank([]), max_steps=1)[0]) == ["pay", "paid 5"]
