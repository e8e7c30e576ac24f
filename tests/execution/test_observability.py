import asyncio
import io
import json
import logging
from datetime import UTC, datetime

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from pydantic import SecretStr

from handrail import Caller, DefinitionError, JsonFormatter, otel, parse, run_scope
from handrail._runtime.waiting import ASYNC
from handrail._tools import CallRequest, dispatcher_of
from tests.execution.helpers import PATIENCE, cancel_when
from tests.support import ROOT, json_lines

SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LOGIN = {"user": "private name", "password": "hunter2"}


@pytest.fixture(autouse=True)
def login(box):
    @box.tool
    def login(user: str, password: SecretStr) -> str:
        """Log in."""
        if user == "crash":
            raise ValueError("private reason")
        return "private token"


@pytest.fixture
def lines(caplog):
    """Call it for the JSON that a handler with the formatter has written."""
    caplog.set_level(logging.INFO, logger="handrail")
    handler = logging.StreamHandler(stream := io.StringIO())
    handler.setFormatter(JsonFormatter())
    logging.getLogger().addHandler(handler)
    yield lambda: [json.loads(line) for line in stream.getvalue().splitlines()]
    logging.getLogger().removeHandler(handler)


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.delenv(SWITCH, raising=False)
    yield TracerProvider()
    otel.disable()


@pytest.fixture
def spans(provider):
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    otel.enable(tracer_provider=provider)
    return exporter.get_finished_spans


def test_a_record_is_one_line_of_json_in_the_stored_format(call, lines):
    with run_scope("ticket 7"):
        result = call("login", "{'user': 1, 'private key': 2}", caller=Caller("ana"))
    [line], [stored] = lines(), json_lines(ROOT / "tests" / "formats" / "record-v1.jsonl")
    assert (line["id"], line["elapsed_ms"]) == (result.meta.id, result.meta.elapsed_ms)
    assert abs(datetime.now(UTC) - datetime.fromisoformat(line["time"])).seconds < PATIENCE
    assert line | {name: stored[name] for name in ("id", "time", "elapsed_ms")} == stored


def test_the_formatter_takes_other_records_and_any_text(call, lines):
    try:
        raise ValueError("why")
    except ValueError:
        logging.getLogger("app").exception("two\nlines \udcff")
    with run_scope("from a file name \udcff"):
        call("a\nb\u2028\ud800")
    other, own = lines()
    assert (other["logger"], other["level"]) == ("app", "ERROR")
    assert other["message"].startswith("two\nlines") and "ValueError: why" in other["message"]
    assert own["category"] == "unknown_tool"


def test_run_scope_nests_and_covers_every_operation(box, call, records):
    box.tool(lambda: parse("1", int).data, name="nested", timeout=PATIENCE)
    with run_scope() as outer:
        call("nested")
        with run_scope("inner"):
            call("missing")
        call("login")
    alone = call("login")
    assert [record["run_id"] for record in records()] == [
        outer,
        outer,
        "inner",
        outer,
        alone.meta.id,
    ]
    with pytest.raises(DefinitionError), run_scope(""):
        pass


def test_a_span_follows_the_conventions_and_holds_no_content(call, spans):
    with run_scope("ticket 7"):
        result = call("login", LOGIN)
    [span] = spans()
    assert (span.name, span.kind) == ("execute_tool login", SpanKind.INTERNAL)
    assert span.status.status_code == StatusCode.UNSET
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "login",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.description": "Log in.",
        "handrail.run_id": "ticket 7",
        "handrail.id": result.meta.id,
        "handrail.executed": "yes",
        "handrail.attempts": 1,
        "handrail.replayed": False,
    }


@pytest.mark.parametrize(
    ("name", "args", "category", "executed"),
    [
        ("login", LOGIN | {"user": "crash"}, "tool_error", "unknown"),
        ("login", {"user": "private"}, "input_validation", "no"),
        ("logout", {}, "unknown_tool", "no"),
    ],
)
def test_a_failed_span(call, spans, name, args, category, executed):
    call(name, args)
    [span] = spans()
    assert span.status.status_code == StatusCode.ERROR and "private" not in span.to_json()
    assert span.attributes["error.type"] == category
    assert span.attributes["handrail.executed"] == executed


def test_a_cancelled_span_says_whether_the_tool_ran(box, spans):
    started = []

    @box.tool
    async def slow() -> None:
        started.append(1)
        await asyncio.sleep(PATIENCE)

    call = dispatcher_of(box).dispatch(CallRequest("slow", call_id="call_1"), ASYNC)
    asyncio.run(cancel_when(lambda: started, call))
    [attributes] = [span.attributes for span in spans()]
    assert (attributes["error.type"], attributes["handrail.executed"]) == ("cancelled", "unknown")
    assert attributes["gen_ai.tool.call.id"] == "call_1"


def test_spans_nest_across_the_tools_thread(box, call, provider, spans):
    tracer = provider.get_tracer("app")
    box.tool(lambda: tracer.start_span("query").end(), name="read", timeout=PATIENCE)
    with tracer.start_as_current_span("request"):
        call("read")
    query, tool, request = spans()
    assert (query.parent, tool.parent) == (tool.context, request.context)


@pytest.mark.parametrize(
    ("switch", "option", "captured"),
    [
        ("", True, True),
        ("true", None, True),
        ("SPAN_AND_EVENT", None, True),
        ("NO_CONTENT", None, False),
        ("true", False, False),
    ],
)
def test_content_is_opt_in(call, provider, spans, monkeypatch, switch, option, captured):
    monkeypatch.setenv(SWITCH, switch)
    otel.enable(tracer_provider=provider, capture_content=option)
    call("login", LOGIN)
    [span] = spans()
    assert ("private" in span.to_json()) == captured and "hunter2" not in span.to_json()
    if captured:
        assert json.loads(span.attributes["gen_ai.tool.call.arguments"])["user"] == "private name"
        assert span.attributes["gen_ai.tool.call.result"] == '"private token"'


def test_nothing_is_traced_once_disabled(call, spans):
    otel.disable()
    assert call("login", LOGIN).success and not spans()
