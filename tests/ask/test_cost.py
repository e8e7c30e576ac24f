"""Usage by model, its stored forms, and its price."""

import json
import pickle
import subprocess
import sys
from dataclasses import astuple
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from handrail import ModelError, Reply, Toolbox, Usage, ask, load_result, run, stream
from handrail._core import prices
from handrail._core.prices import Bill, describe_cost, price_of, show_dollars
from handrail.testing import Recorder, Replayer, Scripted

USED = Usage(1000, 100, 1, cached_tokens=400, reasoning_tokens=30, cache_write_tokens=200)
THEN = datetime(2025, 11, 1, 12, tzinfo=UTC)


@pytest.fixture
def priced():
    pytest.importorskip("genai_prices")


def named(name, *replies):
    model = Scripted(replies)
    model.name = name
    return model


def streamed(model):
    with stream(model, "Go.", list[int]) as events:
        return events.result


@pytest.mark.parametrize(
    "operation",
    [
        lambda model: ask(model, "Go.", list[int]),
        lambda model: run(model, "Go.", Toolbox(), output=list[int]),
        streamed,
    ],
)
def test_usage_is_kept_for_each_model(operation):
    first = named("first", Reply("No.", usage=USED), ModelError("down", usage=Usage(7, 0, 1)))
    result = operation([first, named("second", Reply("[1]", usage=USED))])
    for meta in (
        result.meta,
        load_result(result.to_json()).meta,
        pickle.loads(pickle.dumps(result)).meta,
    ):
        assert astuple(meta.usage) == (2007, 200, 3, 800, 60, 400)
        assert {name: astuple(usage) for name, usage in meta.usage_by_model.items()} == {
            "first": (1007, 100, 2, 400, 30, 200),
            "second": astuple(USED),
        }


def test_a_recording_keeps_the_parts_of_usage(tmp_path):
    ask(Recorder(Scripted([Reply("[1]", usage=USED)]), tmp_path / "r"), "Go.", list[int])
    assert astuple(ask(Replayer(tmp_path / "r"), "Go.", list[int]).meta.usage) == astuple(USED)


def test_usage_without_parts_is_stored_as_before():
    result = ask(Scripted([Reply("[1]", usage=Usage(3, 2, 1))]), "Go.", list[int])
    stored = json.loads(result.to_json())["meta"]["usage"]
    assert stored == {"input_tokens": 3, "output_tokens": 2, "requests": 1}


@pytest.mark.parametrize(
    ("model", "millionths"),
    [
        ("gpt-4o", 600 * 2.5 + 400 * 1.25 + 100 * 10),
        ("openai:gpt-4o", 3000),
        ("gpt-4o@gateway.example.com", 3000),
        ("claude-sonnet-4-5", 400 * 3 + 400 * 0.3 + 200 * 3.75 + 100 * 15),
        ("claude-sonnet-4@20250514", 3570),
    ],
)
def test_known_prices(priced, model, millionths):
    assert price_of(model, USED, THEN) == Decimal(millionths) / 10**6


def test_open_weights_have_a_price_only_at_a_known_host(priced):
    assert price_of("openai/gpt-oss-120b@api.groq.com", USED, THEN) > 0
    for model in ("gpt-oss-120b", "mistral-small", "deepseek-r1@gpu.example.com", "scripted", ""):
        assert price_of(model, USED, THEN) is None
    assert price_of("gpt-4o", Usage(requests=1)) is None


def test_many_small_requests_do_not_get_the_rate_of_a_large_one(priced):
    bill = Bill()
    bill.add("gemini-2.5-pro", Usage(1_000_000, 0, 10), THEN)
    assert bill.total() == 1.25
    for _ in range(100):
        bill.add("gemini-2.5-pro", Usage(10_000, 0, 1), THEN)
    bill.add("gemini-2.5-pro", Usage(400_000, 0, 1), THEN)
    assert bill.total() == 1.25 + 1.25 + 0.4 * 2.5


def test_a_total_with_a_gap_is_unknown(priced):
    bill = Bill()
    bill.add("gpt-4o", USED), bill.add("unreachable", Usage(requests=3))
    assert bill.total() == 0.003
    bill.add("mine", USED)
    assert bill.total() is None
    assert bill.costs() == {"gpt-4o": 0.003, "unreachable": None, "mine": None}
    rows = [(model, bill.usage_by_model[model], cost) for model, cost in bill.costs().items()]
    assert describe_cost(rows) == "$0.0030 at list prices, not counting mine"


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr(prices, "_library", lambda: None)
    assert price_of("gpt-4o", USED) is None
    assert "extra 'prices'" in describe_cost([("gpt-4o", USED, None)])


def test_a_small_amount_never_reads_as_zero():
    assert list(map(show_dollars, (1234.5, 0.5, 0.0000012))) == ["$1,234.50", "$0.50", "$0.0000012"]


def test_pricing_is_loaded_on_demand_and_uses_no_network(priced):
    program = """
import sys, handrail
from handrail._core.prices import price_of
network = ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda event, _: event in network and print(event))
assert handrail.ask(lambda _: "[1]", "Go.", list[int]) and "genai_prices" not in sys.modules
assert price_of("gpt-4o", handrail.Usage(1, 1, 1))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
