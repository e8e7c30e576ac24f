"""Money in a report, and in a batch's summary."""

from handrail import Reply, Usage, ask
from handrail.batch import run_batch
from tests.ask.test_cost import USED, named
from tests.report.logs import record
from tests.report.test_page import TOOL, page_for
from tests.report.test_summary import logged_to, on_screen, summary_of

MILLION = {"input_tokens": 1_000_000, "output_tokens": 0, "requests": 1000}


def test_a_log_is_priced_by_model(tmp_path):
    with logged_to(log := tmp_path / "log"):
        ask(named("gpt-4o", Reply("[1]", usage=USED)), "Go.", list[int])
    summary = summary_of(log)
    assert summary["cost"] == 0.003 and summary["usage"]["cached_tokens"] == 400
    assert "gpt-4o 1 1,000 400 100 30 $0.0030" in " ".join(on_screen(summary).split())


def test_an_unknown_price_is_not_zero(tmp_path):
    page = page_for([record(name=name, usage=MILLION) for name in ("gpt-4o", TOOL)], tmp_path)
    summary = summary_of(tmp_path / "log.jsonl")
    assert summary["cost"] is None and [row["cost"] for row in summary["by_model"]] == [2.5, None]
    for shown in (page, on_screen(summary)):
        assert "$2.50 at list prices, not counting" in shown and "$0" not in shown
    assert TOOL not in page


def test_a_record_has_the_prices_of_its_day(tmp_path):
    days = ("2025-05-01T00:00:00+00:00", "2025-07-01T00:00:00+00:00")
    page_for([record(name="o3", usage=MILLION, time=day) for day in days], tmp_path)
    assert summary_of(tmp_path / "log.jsonl")["cost"] == 10 + 2


def test_a_batch_counts_retried_and_earlier_rows(tmp_path):
    (rows := tmp_path / "rows.csv").write_text("text\na\nb\n")

    def run(*texts, **options):
        model = named("gpt-4o", *(Reply(text, usage=USED) for text in texts))
        options |= {"prompt": "{text}", "attempts": 1, "concurrency": 1}
        return run_batch(rows, tmp_path / "out", list[int], model=model, **options)

    assert run("[1]", "no").cost == 0.006
    assert run("no", retry_failed=True).cost == 0.009
    for summary in (run("[2]", retry_failed=True), run()):
        assert (summary.cost, summary.cost_by_model) == (0.012, {"gpt-4o": 0.012})
        assert summary.usage_by_model == {"gpt-4o": Usage(4000, 400, 4)}
        assert summary.usage.cached_tokens == 1600
    assert summary_of(tmp_path / "out")["cost"] == 0.006
