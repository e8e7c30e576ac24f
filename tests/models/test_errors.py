"""What providers' errors and endings mean. The bodies follow public bug reports and API docs."""

import json
import pickle

import httpx2
import pytest

import handrail
from handrail import DefinitionError, ModelError, Restart, Toolbox, Usage
from handrail.batch import run_batch
from handrail.testing import Recorder, Replayer, Scripted
from tests.asking import run
from tests.models.providers import PROVIDERS, Mock, Says, _event, body, events, sse
from tests.run.bank import bank
from tests.support import json_lines

COUNT, FOUR = {"count": "int"}, '{"count": 4}'
TPM = "on tokens per min (TPM): Limit 30000, "
GEMINI_QUOTA = "You exceeded your current quota, please check your plan and billing details."


def error(status, message="No.", /, **details):
    return httpx2.Response(status, json={"error": {"message": message, **details}})


def chat(finish, content=None, usage=None, **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"content": content, **message}}
    return httpx2.Response(200, json={"choices": [choice], "usage": usage})


def quota(id):
    return [{"violations": [{"quotaId": id}]}, {"retryDelay": "7s"}]


FLAGGED = error(403, code=403, metadata={"reasons": ["violence"], "flagged_input": "two"})
EMPTY = error(429, type="insufficient_quota", code="credit_balance_exhausted")
TOO_LARGE = error(429, f"Request too large {TPM}Requested 41000.", code="rate_limit_exceeded")
MEANINGS = {
    ("other", "no_credit"): [
        EMPTY,
        error(402, "Insufficient Balance"),
        error(400, code="billing_hard_limit_reached"),
        error(400, type="billing_error"),
        error(400, "Your credit balance is too low to access the Anthropic API."),
        error(400, "You have reached your specified API usage limits."),
        error(400, code="Arrearage"),
        error(403, "Your team has used all available credits or reached its spending limit."),
        error(429, type="exceeded_current_quota_error"),
        error(429, "Your prepayment credits are depleted.", status="RESOURCE_EXHAUSTED"),
        error(429, GEMINI_QUOTA, details=quota("GenerateRequestsPerDayPerProjectPerModel")),
    ],
    ("other", "too_large"): [
        TOO_LARGE,
        error(413, code="rate_limit_exceeded"),
        error(429, f"Rate limit reached {TPM}Used 0, Requested 30001."),
        error(400, code="context_length_exceeded"),
        error(400, "prompt is too long: 213462 tokens > 200000 maximum"),
        error(500, "the request exceeds the available context size"),
    ],
    ("transient", "bad_generation"): [
        error(400, code="tool_use_failed"),
        error(400, code="json_validate_failed"),
        error(400, failed_generation="<function=stock{"),
        error(500, "error parsing tool call: raw='{'"),
    ],
    ("rate_limit", None): [
        error(429, f"Rate limit reached {TPM}Used 29000, Requested 2000. Visit /account/billing."),
        error(429, GEMINI_QUOTA, details=quota("GenerateRequestsPerMinutePerProjectPerModel")),
    ],
    ("credentials", None): [error(403, "This key may not use the model."), error(401)],
    ("transient", None): [error(498), error(529, type="overloaded_error")],
    ("other", None): [
        error(400, "Invalid value: 'My card was declined for insufficient funds'."),
        error(400, code="invalid_prompt", details=7, metadata="odd", innererror=[]),
    ],
}
FILTERED = [
    FLAGGED,
    error(400, code="content_filter", param="prompt"),
    error(400, innererror={"code": "ResponsibleAIPolicyViolation"}),
    error(400, code="content_policy_violation"),
    error(400, "Invalid prompt: your prompt was flagged.", code="invalid_prompt"),
    error(400, "Output blocked by content filtering policy"),
    error(400, "Content Exists Risk"),
    error(400, code="data_inspection_failed"),
    error(400, "Provider returned error", metadata={"raw": "the content management policy"}),
]


@pytest.mark.parametrize(("kind", "reason"), MEANINGS)
def test_an_error_has_the_meaning_that_its_provider_gives_it(provider, kind, reason):
    for response in MEANINGS[kind, reason]:
        result = Mock(provider, [response], max_retries=0).ask("How many?", COUNT)
        copy = pickle.loads(pickle.dumps(result.exception))
        assert (copy.kind, copy.reason) == (kind, reason), response.text
        assert result.error.retryable == (kind in ("rate_limit", "transient"))


def test_a_filtered_input_is_a_refusal_and_goes_to_no_fallback(provider):
    for response in FILTERED:
        mock, fallback = Mock(provider, [response] * 2), Scripted([])
        result = handrail.ask([mock.model, fallback], "How many?", COUNT)
        assert (result.error.category, fallback.requests) == ("refusal", []), response.text
        assert mock.stream("How many?", COUNT)[2].error.category == "refusal"


def test_a_filtered_input_is_recorded_and_replayed(tmp_path):
    path = tmp_path / "replies.jsonl"
    live = handrail.ask(Recorder(Mock("openai", [FLAGGED]).model, path), "How many?", COUNT)
    assert handrail.ask(Replayer(path), "How many?", COUNT) == live


@pytest.mark.parametrize("reason", ["content_filter: PROHIBITED_CONTENT", "SAFETY", "sensitive"])
def test_a_filter_that_names_its_reason_is_a_refusal(reason):
    bare = httpx2.Response(200, json={"choices": [{"index": 0, "finish_reason": reason}]})
    for response in (chat(reason, FOUR), bare):
        result = Mock("openai-chat", [response]).ask("How many?", COUNT)
        assert (result.error.category, result.meta.attempts) == ("refusal", 1)


@pytest.mark.parametrize(
    "reason",
    ["error", "insufficient_system_resource", "function_call_filter: MALFORMED_FUNCTION_CALL"],
)
def test_a_reply_that_the_server_broke_off_is_retried_and_not_called_too_long(reason):
    result = Mock("openai-chat", [chat(reason, FOUR)], max_retries=0).ask("How many?", COUNT)
    assert (result.error.category, result.error.retryable) == ("model_error", True)


@pytest.mark.parametrize(
    ("details", "kind"),
    [
        ({"type": "service_unavailable_error", "code": "server_is_overloaded"}, "transient"),
        ({"code": "slow_down"}, "transient"),
        ({"code": "502"}, "transient"),
        ({"type": "internal_server_error"}, "transient"),
        ({"message": "The engine is currently overloaded."}, "transient"),
        ({"code": "too_many_requests"}, "rate_limit"),
        ({"code": "tool_use_failed", "status_code": 400}, "transient"),
        ({"code": "insufficient_quota"}, "other"),
        ({"code": "rate_limit_exceeded", "message": "Request too large for m."}, "other"),
    ],
    ids=str,
)
@pytest.mark.parametrize("provider", PROVIDERS[:3])  # Gemini always gives the status as its code.
def test_an_error_inside_a_stream_is_read_from_its_code(provider, details, kind):
    event = {"type": "error", "error": {"message": "No.", **details}}
    event = event if provider != "openai-chat" else {"error": event["error"]}
    response = sse(b"".join([*events(provider, ["{"], None), _event(event)]))
    result = Mock(provider, [response], max_retries=0).stream("How many?", COUNT)[2]
    assert result.exception.kind == kind


def test_a_discarded_generation_is_tried_again_with_sampling():
    mock = Mock("openai-chat", [error(400, code="tool_use_failed"), "Done."], temperature=0)
    assert handrail.run(mock.model, "Go.", bank([])).data == "Done."
    assert [sent["temperature"] for sent in mock.sent] == [0, 0.7]


@pytest.mark.parametrize("text", ["", "Let me look."])
@pytest.mark.parametrize(
    ("provider", "finish"), [("openai-chat", "tool_calls"), ("anthropic", "tool_use")]
)
def test_a_stop_for_calls_that_never_came_is_no_answer(provider, finish, text):
    mock = Mock(provider, [Says(text, finish=finish), "Done.", Says(FOUR, finish=finish)])
    assert handrail.run(mock.model, "Go.", bank([])).data == "Done."
    assert mock.ask("How many?", COUNT)  # Some proxies say this of an answer, with no tools.


@pytest.mark.parametrize(
    ("counts", "written"),
    [
        ({"total_tokens": 925, "completion_tokens_details": {"reasoning_tokens": 900}}, 905),
        ({"total_tokens": 925}, 905),
        ({"completion_tokens_details": {"reasoning_tokens": 900}}, 905),
        ({"total_tokens": 25, "completion_tokens_details": {"reasoning_tokens": 3}}, 5),
        ({"total_tokens": None, "completion_tokens_details": {"reasoning_tokens": 3}}, 5),
    ],
)
def test_hidden_reasoning_is_counted_once(counts, written):
    response = chat("stop", FOUR, {"prompt_tokens": 20, "completion_tokens": 5, **counts})
    result = Mock("openai-chat", [response]).ask("How many?", COUNT)
    assert result.meta.usage == Usage(20, written, 1)


def test_hidden_reasoning_counts_towards_a_budget():
    paid, response = [], json.loads(body("openai", Says(calls=[("c", "pay", '{"amount": 5}')])))
    response["usage"]["total_tokens"] = 900
    mock = Mock("openai", [httpx2.Response(200, json=response)])
    result = handrail.run(mock.model, "Go.", bank(paid), token_budget=100)
    assert (result.error.category, paid) == ("limit_exceeded", [])


SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "A"}}
PAUSED = [{"type": "text", "text": "Looking."}, SEARCH]


def paused(reason="pause_turn"):
    return httpx2.Response(200, json={"content": PAUSED, "stop_reason": reason})


def test_a_paused_turn_is_sent_back_and_uses_no_attempt(is_async):
    mock = Mock("anthropic", [paused(), paused(), FOUR], is_async)
    result = mock.ask("How many?", COUNT, attempts=1)
    assert (result.data, result.meta.attempts, result.meta.usage.requests) == ({"count": 4}, 1, 3)
    assert mock.history()[1:] == [{"role": "assistant", "content": PAUSED}] * 2


def test_a_paused_stream_starts_again(is_async):
    mock = Mock("anthropic", [Says("Looking.", finish="pause_turn"), FOUR], is_async)
    seen, _, result = mock.stream("How many?", COUNT, attempts=1)
    assert result and Restart(()) in seen and mock.history()[-1]["role"] == "assistant"


def test_endless_pauses_end(is_async):
    mock = Mock("anthropic", [paused()] * 99, is_async)
    assert not mock.ask("How many?", COUNT) and len(mock.sent) == 13
    stopped = run(is_async, mock.model, "Go.", Toolbox(), max_steps=3)
    assert (stopped.error.category, len(mock.sent)) == ("limit_exceeded", 16)
    mock.replies[:] = ["Done."]
    saved = handrail.Transcript.from_json(stopped.transcript.to_json())
    assert run(is_async, mock.model, saved, Toolbox()).data == "Done."
    assert [message["role"] for message in mock.history()] == ["user", *["assistant"] * 3]


def test_a_fallback_is_not_asked_to_continue_a_paused_turn():
    first, second = Mock("anthropic", [paused(), error(400)]), Mock("gemini", [FOUR])
    assert handrail.ask([first.model, second.model], "How many?", COUNT)
    assert [message["role"] for message in second.history()] == ["user"]


def test_a_search_that_was_cut_off_is_not_sent_back():
    mock = Mock("anthropic", [paused("max_tokens"), FOUR])
    assert mock.ask("How many?", COUNT) and "server_tool_use" not in json.dumps(mock.history())


@pytest.mark.parametrize(("timeout", "deadline"), [(0.5, "10"), (9, "10"), (30, "30")])
def test_gemini_is_sent_no_deadline_under_ten_seconds(timeout, deadline):
    mock = Mock("gemini", [FOUR])
    request = handrail.Request((handrail.Message("user", "Go."),), timeout=timeout)
    mock.model.complete(request)
    [sent] = mock.requests
    assert (sent.headers["x-server-timeout"], sent.extensions["timeout"]["read"]) == (
        deadline,
        timeout,
    )


def three_rows(folder, *models):
    rows, out = folder / "rows.csv", folder / "out.jsonl"
    rows.write_text("id,text\n1,one\n2,two\n3,three\n")
    return run_batch(rows, out, COUNT, model=models, prompt="{text}", concurrency=1)


@pytest.mark.parametrize(
    ("response", "category"), [(FLAGGED, "refusal"), (TOO_LARGE, "model_error")]
)
def test_a_row_that_is_flagged_or_too_large_fails_alone(tmp_path, response, category):
    summary = three_rows(tmp_path, Mock("openai-chat", [FOUR, response, FOUR]).model)
    assert (summary.finished, summary.succeeded, summary.failed) == (True, 2, 1)
    assert json_lines(tmp_path / "out.jsonl")[1]["error"]["category"] == category


def test_an_empty_account_stops_a_batch_and_fails_no_row(tmp_path):
    mock = Mock("openai-chat", [FOUR, EMPTY, FOUR, FOUR])
    with pytest.raises(DefinitionError, match="no credit"):
        three_rows(tmp_path, mock.model)
    assert len(mock.sent) == 2
    summary = three_rows(tmp_path, mock.model)
    assert (summary.succeeded, summary.failed, len(mock.sent)) == (3, 0, 4)


def test_a_batch_goes_on_with_a_fallback_whose_account_is_not_empty(tmp_path):
    empty = Scripted([ModelError("Empty.", reason="no_credit")] * 3)
    assert three_rows(tmp_path, empty, Scripted([FOUR] * 3)).succeeded == 3


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_with_no_events_is_the_servers_failure(provider, is_async):
    result = Mock(provider, [sse(b"")], is_async, max_retries=0).stream("?", COUNT)[2]
    assert (result.error.category, result.exception.kind) == ("model_error", "transient")


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "anthropic"])
def test_a_body_is_utf_8_whatever_its_label(provider):
    def ask(letter):
        content = body(provider, Says('{"name": "Zo@"}')).encode().replace(b"@", letter)
        headers = {"content-type": "application/json; charset=iso-8859-1"}
        response = httpx2.Response(200, content=content, headers=headers)
        return Mock(provider, [response]).ask("?", {"name": "str"})

    assert ask("ë".encode()).data == {"name": "Zoë"}
    assert ask(b"\xeb").error.category == "model_error"


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "anthropic"])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("size", [1, 2, 4096])
def test_a_stream_may_start_with_a_byte_order_mark(provider, is_async, size):
    content = "\ufeff".encode() + b"".join(events(provider, [FOUR[:3], FOUR[3:]]))
    chunks = [content[at : at + size] for at in range(0, len(content), size)]

    async def arriving():
        for chunk in chunks:
            yield chunk

    mock = Mock(provider, [sse(arriving() if is_async else iter(chunks))], is_async)
    plain = Mock(provider, [sse(content[3:])], is_async).stream("?", COUNT)[2]
    result = mock.stream("?", COUNT)[2]
    assert (result.data, result.meta.usage) == (json.loads(FOUR), plain.meta.usage)
