import re
import threading
import time

import pytest

from handrail import DefinitionError, ModelError, Reply, Usage
from handrail.batch import _pace, run_batch
from handrail.testing import Scripted
from tests.batch.helpers import SPEC, read_lines, verdicts, write_rows, written
from tests.support import wait_until


class Counter:
    """Answers {"n": n} for 15 tokens, once `before(n)` has returned."""

    def __init__(self, before=lambda n: None):
        self.before, self.asked, self.times = before, [], []

    def complete(self, request):
        n = int(re.search(r"\d+", request.messages[0].content)[0])
        self.asked.append(n)
        self.times.append(time.monotonic())
        self.before(n)
        return Reply(f'{{"n": {n}}}', usage=Usage(10, 5, 1))


@pytest.fixture
def job(source, out):
    def run(model, rows=1, **options):
        write_rows(source, ({"n": n} for n in range(1, rows + 1)))
        return run_batch(source, out, SPEC, model=model, prompt="Row {n}", **options)

    return run


def test_the_template_takes_fields_as_text_and_leaves_other_braces(source, out):
    write_rows(source, [{"full name": "{tags}", "tags": ["é", 1], "schema": SPEC}, {"tags": 1}])
    model = Scripted(['{"n": 1}'])
    user = '{full name} {tags} {{tags}} {"a": {"b": 1}} {} {0}'
    prompt = [{"role": "system", "content": "On {tags}"}, {"role": "user", "content": user}]
    run_batch(source, out, model=model, prompt=prompt)
    (request,) = model.requests
    assert [message.content for message in request.messages] == [
        'On ["é",1]',
        '{tags} ["é",1] {tags} {"a": {"b": 1}} {} {0}',
    ]
    good, bad = verdicts(out)
    assert good["success"] and bad["error"]["faults"][0]["path"] == ["full name"]


def test_a_row_is_asked_again_and_a_models_error_fails_only_its_row(job, out):
    summary = job(Scripted(["no", '{"n": 1}', KeyError("secret"), '{"n": 3}']), 3, concurrency=1)
    assert [line["meta"]["attempts"] for line in read_lines(out)] == [2, 1, 1]
    assert summary.failures == {"model_error": 1} and summary.usage.requests == 4
    assert b"secret" not in out.read_bytes()


def test_a_fallback_model_is_used(job):
    assert job([Scripted([ModelError("down")]), Counter()]).succeeded == 1


def test_concurrency_is_reached_and_not_passed(job, out):
    together, ahead = threading.Barrier(4, timeout=60), []

    def before(n):
        ahead.append(n - written(out))
        together.wait()

    assert job(Counter(before), 24, concurrency=4).succeeded == 24
    assert max(ahead) == 4


def test_a_slow_row_holds_back_no_other(job, out):
    job(Counter(lambda n: n == 1 and wait_until(lambda: written(out) == 29)), 30, concurrency=2)
    assert read_lines(out)[-1]["data"] == {"n": 1}


def test_the_timeout_does_not_count_waiting_for_a_turn(job):
    model = Scripted(['{"n": 1}'] * 3)
    assert job(model, 3, rate=(20, 1), timeout=60).succeeded == 3
    assert [request.timeout for request in model.requests] == [60] * 3


def test_a_request_can_time_out(job):
    release = threading.Event()
    assert job(Counter(lambda n: release.wait(60)), timeout=0.01).failures == {"timeout": 1}
    release.set()


def test_the_rate_counts_every_request(job):
    started = time.monotonic()
    assert job(Scripted(["no"] * 12), 4, rate=(50, 1)).usage.requests == 12
    assert time.monotonic() - started >= 11 / 50


def test_a_429_pauses_every_row_and_fails_none(job):
    def before(n):
        if len(model.asked) == 1:
            raise ModelError("slow down", kind="rate_limit", retry_after=0.4)

    model = Counter(before)
    summary = job(model, 4, concurrency=1)
    assert (summary.succeeded, summary.usage) == (4, Usage(40, 20, 5))
    assert model.times[1] - model.times[0] >= 0.4
    assert model.times[-1] - model.times[0] >= 0.4 + 3 * 0.045


def test_endless_429s_end_as_a_retryable_failure(job, out, monkeypatch):
    monkeypatch.setattr(_pace, "_LONGEST_GAP", 0.001)
    model = Scripted(ModelError("quota", kind="rate_limit", retry_after=0) for _ in range(99))
    assert job(model).usage.requests == len(model.requests) == 12
    assert read_lines(out)[0]["error"]["retryable"]


def test_the_pace_halves_once_for_a_burst_of_429s_and_recovers(monkeypatch):
    class Clock:
        now = 1.0

        def wait(self, seconds):
            self.now += seconds

        def is_set(self):
            return False

    pace = _pace.Pace(0.125)
    clock = pace.halted = Clock()
    monkeypatch.setattr(_pace, "monotonic", lambda: clock.now)

    def gap():
        return -pace.wait() + pace.wait()

    for sent in [pace.wait() for _ in range(20)]:
        pace.slow_down(sent, 8)
    refused = clock.now
    assert pace.wait() == refused + 8 and gap() == 0.25
    for _ in range(50):
        pace.speed_up(pace.wait())
    assert gap() == pytest.approx(0.125)


def test_the_budget_holds_across_runs_and_the_rest_can_be_resumed(job, out):
    model = Counter()
    summary = job(model, 40, token_budget=100, concurrency=32)
    assert (summary.finished, summary.succeeded, summary.failed) == (False, 7, 0)
    assert not job(model, 40, token_budget=100).finished and len(model.asked) == 7
    assert job(model, 40, token_budget=600).finished
    assert sorted(model.asked) == list(range(1, 41))


def test_a_budget_needs_a_model_that_counts_tokens(job, out):
    with pytest.raises(DefinitionError, match="no token usage"):
        job(lambda prompt: '{"n": 1}', 9, token_budget=100)
    assert written(out) == 1


def test_wrong_credentials_stop_the_job_and_fail_no_row(job, out):
    def before(n):
        if n > 2:
            raise ModelError("401", kind="credentials")

    model = Counter(before)
    with pytest.raises(DefinitionError, match="credentials"):
        job(model, 500, concurrency=1)
    assert (model.asked, written(out)) == ([1, 2, 3], 2)
    assert job(Counter(), 500).succeeded == 500


def test_an_interrupt_keeps_the_replies_under_way(job, out):
    interrupted = threading.Event()

    def interrupt(summary):
        if len(model.asked) == 3:
            interrupted.set()
            raise KeyboardInterrupt

    model = Counter(lambda n: interrupted.wait(60))
    with pytest.raises(KeyboardInterrupt):
        job(model, 50, concurrency=3, on_progress=interrupt)
    assert written(out) == len(model.asked) == 3


async def async_model(prompt):
    return "1"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": str}, "both or neither"),
        ({"prompt": "{n}"}, "both or neither"),
        ({"model": str.upper, "prompt": "{{n}}"}, "names no field"),
        ({"model": "gpt", "prompt": "{n}"}, "PROVIDER:NAME"),
        ({"model": [], "prompt": "{n}"}, "empty"),
        ({"model": async_model, "prompt": "{n}"}, "async"),
        ({"model": Counter(), "prompt": "{n}", "workers": 1}, "whatever key"),
        ({"model": lambda text: text, "prompt": "{n}", "workers": 1}, "whatever key"),
        ({"token_budget": 5}, "only with a model"),
        (
            {"model": "openai:m", "prompt": "{n}", "workers": 1, "model_options": {"api_key": "k"}},
            "api_key",
        ),
        ({"model": Counter(), "prompt": "{n}", "model_options": {"temperature": 0}}, "by name"),
        ({"concurrency": 0}, "concurrency"),
        ({"rate": 5}, "rate must"),
        ({"rate": (0, 1)}, "rate must"),
        ({"workers": 1, "scheduler": "127.0.0.1:1"}, "not both"),
        ({"encoding": "hex"}, "no text encoding"),
    ],
)
def test_misuse_is_refused_before_anything_is_written(source, out, options, cause):
    with pytest.raises(DefinitionError, match=cause):
        run_batch(write_rows(source, [{"n": 1}]), out, SPEC, **options)
    assert not out.exists()
