"""`stream` on every adapter: through a mock transport, and over a real connection."""

import asyncio
import gc
import json

import pytest
from pydantic import BaseModel

import handrail
from handrail import Invalid, Item, Message, Request, Restart, Usage, Value
from handrail._runtime.backoff import Backoff
from tests.asking import ask, stream
from tests.models.loopback import PATIENCE, Drops, Stalls, serving
from tests.models.providers import Mock, Says, _event, events, sse
from tests.support import faults


class Person(BaseModel):
    name: str
    age: int = 30


ADA = '{"name": "Ada", "age": 36}'


@pytest.fixture(autouse=True)
def no_collector():
    """A connection must be closed by handrail, not by a later collection of garbage."""
    gc.disable()
    yield
    gc.enable()


def test_events_and_snapshots_are_in_the_contracts_own_form(provider, is_async):
    absent = ', "age": null' if provider.startswith("openai") else ""
    people = f'[{{"name": "Bo"{absent}}}, {ADA}]'
    mock = Mock(provider, [people if provider == "gemini" else f'{{"value": {people}}}'], is_async)
    seen, snapshots, result = mock.stream("Who?", list[Person])
    assert [event.value for event in seen if isinstance(event, Item)] == result.data
    assert result.data == [Person(name="Bo"), Person(name="Ada", age=36)]
    assert Value((1, "age"), 36) in seen
    assert all(
        isinstance(snapshot, list) and "null" not in json.dumps(snapshot) for snapshot in snapshots
    )
    assert result.meta.usage == Usage(10, 5, 1)


@pytest.mark.parametrize("finish", [None, "length"])
def test_a_stream_that_ends_early_is_truncated_however_whole_its_text(provider, is_async, finish):
    result = Mock(provider, [Says(ADA, finish=finish)], is_async).stream(
        "Who?", Person, attempts=1
    )[2]
    assert faults(result) == [((), "truncated")]


def test_a_filtered_stream_is_a_refusal(provider):
    result = Mock(provider, [Says('{"name": "A', finish="refusal")]).stream("Who?", Person)[2]
    assert result.error.category == "refusal"


def test_an_error_inside_a_stream(provider):
    error = {
        "openai": {"type": "error", "code": "server_error", "message": "Overloaded."},
        "anthropic": {
            "type": "error",
            "error": {"type": "overloaded_error", "message": "Overloaded."},
        },
    }.get(provider, {"error": {"code": 503, "message": "Overloaded."}})
    response = sse(b"".join([*events(provider, [ADA], None), _event(error)]))
    result = Mock(provider, [response], max_retries=0).stream("Who?", Person)[2]
    assert (result.error.category, result.error.retryable) == ("model_error", True)
    assert "Overloaded." in result.error.message


def test_streamed_thinking_and_arguments_are_kept_as_written():
    thinking, use = (
        {"type": "thinking", "thinking": ""},
        {"type": "tool_use", "id": "c", "name": "f", "input": {}},
    )
    sent = [
        {"type": "content_block_start", "index": 0, "content_block": thinking},
        *(
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": f"{key}_delta", key: text},
            }
            for key, text in [("thinking", "H"), ("thinking", "m."), ("signature", "sig")]
        ),
        {"type": "content_block_start", "index": 1, "content_block": use},
        *(
            {
                "type": "content_block_delta",
                "index": 1,
                "delta": {"type": "input_json_delta", "partial_json": text},
            }
            for text in ('{"a": 1.', "10}")
        ),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"output_tokens": 1},
        },
    ]
    mock = Mock("anthropic", [sse(b"".join(map(_event, sent)))])
    *_, reply = mock.model.stream(Request((Message("user", "Go."),)))
    assert reply.calls[0].arguments == '{"a": 1.10}'
    assert reply.turn["messages"][0]["content"][0] == thinking | {
        "thinking": "Hm.",
        "signature": "sig",
    }


def test_the_server_sees_the_hang_up_on_an_invalid_reply(provider, is_async):
    with serving(provider, [Stalls('{"name": 7, "age": 36,'), ADA]) as server:
        seen, _, result = stream(is_async, server.model, "Who?", Person)
        assert server.hung_up.wait(PATIENCE)
    assert [type(event) for event in seen if isinstance(event, Invalid | Restart)] == [
        Invalid,
        Restart,
    ]
    assert (result.data.age, result.meta.attempts, result.meta.usage.requests) == (36, 2, 2)


@pytest.mark.parametrize("timeout", [None, 600])
def test_leaving_the_block_closes_the_connection(provider, is_async, timeout):
    async def leave(server):
        async with handrail.stream_async(server.model, "Who?", Person, timeout=timeout) as running:
            await anext(running)
        assert server.hung_up.wait(PATIENCE)  # It blocks the loop, so no later clean-up can help.
        return running

    with serving(provider, [Stalls('{"name": "A')]) as server:
        if is_async:
            running = asyncio.run(leave(server))
        else:
            with handrail.stream(server.model, "Who?", Person, timeout=timeout) as running:
                next(running)
            assert server.hung_up.wait(PATIENCE)
    assert running.result.error.category == "cancelled"


@pytest.mark.parametrize("how", ["ask", "stream"])
def test_a_stall_ends_at_the_deadline(is_async, how):
    with serving("openai-chat", [Stalls(ADA)]) as server:
        arguments = (is_async, server.model, "Who?", Person)
        result = (
            ask(*arguments, timeout=0.3) if how == "ask" else stream(*arguments, timeout=0.3)[2]
        )
    assert result.error.category == "timeout"


def test_endless_whitespace_is_hung_up_on_even_while_a_null_is_awaited():
    with serving("openai", [Stalls('{"name": "Ada",' + " " * 6000)]) as server:
        result = stream(False, server.model, "Who?", Person, attempts=1)[2]
        assert server.hung_up.wait(PATIENCE)
    assert faults(result) == [((), "truncated")]


def test_a_broken_connection_is_retried_after_a_restart(provider, monkeypatch):
    monkeypatch.setattr("handrail._ask.model_client._BACKOFF", Backoff(0, 0, 0))
    with serving(provider, [Drops('{"name": "Bo"'), ADA]) as server:
        seen, _, result = stream(False, server.model, "Who?", Person)
    assert Restart(()) in seen
    assert (result.data.name, result.meta.attempts, result.meta.usage.requests) == ("Ada", 1, 2)


def test_one_adapter_serves_several_event_loops(provider):
    with serving(provider, [ADA, ADA]) as server:
        for _ in range(2):
            assert ask(True, server.model, "Who?", Person).meta.usage.requests == 1
