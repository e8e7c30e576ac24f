"""The spans of model requests and of runs."""

import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import handrail
from handrail import ModelError, Reply, Usage, otel
from handrail.testing import Scripted
from tests.asking import ask, run_stream, stream
from tests.run.bank import bank, calling, pay


@pytest.fixture
def spans():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel.enable(tracer_provider=provider, capture_content=True)
    yield exporter.get_finished_spans
    otel.disable()


@pytest.mark.parametrize("operation", [ask, stream])
def test_each_try_has_a_span(spans, is_async, operation):
    busy = ModelError("busy", kind="transient", status=503, retry_after=0)
    operation(is_async, Scripted([busy, Reply("[1]", usage=Usage(7, 2, 1))]), "Go.", list[int])
    first, second = spans()
    assert (first.name, first.attributes["error.type"]) == ("chat scripted", "503")
    assert "error.type" not in second.attributes and second.parent is None
    assert second.attributes["gen_ai.usage.input_tokens"] == 7
    [said] = json.loads(second.attributes["gen_ai.output.messages"])
    assert said == {"role": "assistant", "parts": [{"type": "text", "content": "[1]"}]}


def test_the_span_of_a_stream_is_not_current_between_events_and_ends_with_the_block(spans):
    with handrail.stream(Scripted(["[1, 2, 3]"]), "Go.", list[int]) as events:
        next(events)
        assert not trace.get_current_span().is_recording() and not spans()
    [span] = spans()
    assert "error.type" not in span.attributes


def test_a_run_is_the_parent_of_its_requests_and_calls(spans):
    handrail.run(Scripted([calling(pay(5)), Reply(finish="refusal")]), "Go.", bank([]))
    *children, parent = spans()
    assert [span.name.split()[0] for span in children] == ["chat", "execute_tool", "chat"]
    assert {span.parent.span_id for span in children} == {parent.context.span_id}
    assert (parent.name, parent.attributes["error.type"]) == ("invoke_agent", "refusal")
    history = json.loads(children[-1].attributes["gen_ai.input.messages"])
    kinds = [message["parts"][0]["type"] for message in history]
    assert kinds == ["text", "tool_call", "tool_call_response"]


def test_a_streamed_run_is_their_parent_too_but_not_of_its_reader(spans, is_async):
    current, model = [], Scripted([calling(pay(5)), "Done."])
    run_stream(
        is_async, model, "Go.", bank([]), until=lambda *_: current.append(trace.get_current_span())
    )
    *children, parent = spans()
    assert [span.parent.span_id for span in children] == [parent.context.span_id] * 3
    assert set(current) == {trace.INVALID_SPAN}
