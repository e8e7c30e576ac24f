"""`handrail report` on records that handrail itself wrote, and on files in a bad state."""

import json
import logging
import math
import os
import subprocess
import sys
import tracemalloc
from collections import Counter
from io import StringIO

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from benchmarks.report import made_up_records, write_log
from handrail import Journal, JsonFormatter, Toolbox, ask
from handrail._cli.logs import records_to
from handrail._cli.main import cli
from handrail._report import reading, terminal
from handrail._report.counters import Latencies, Series, Top
from handrail._report.summary import MAX_UNKNOWN
from handrail.batch import run_batch
from handrail.testing import Scripted
from tests.report.logs import record, unknown
from tests.support import ROOT, handrail

ORDER = {
    "type": "object",
    "properties": {"items": {"type": "array", "items": {"type": "integer"}}},
    "required": ["items"],
}


def invoke(*arguments):
    return CliRunner().invoke(cli, ["report", *map(str, arguments)], catch_exceptions=False)


def summary_of(*files):
    done = invoke(*files)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def on_screen(summary):
    screen = Console(file=StringIO(), width=120)
    for line in terminal.lines(summary):
        screen.print(line)
    return screen.file.getvalue()


def logged_to(path):
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(JsonFormatter())
    return records_to(handler)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.jsonl"


def test_counts_what_handrail_logged(log):
    box = Toolbox()

    @box.tool
    def refund(amount: int) -> int:
        if amount == 13:
            raise ConnectionError
        return amount or "none"

    with logged_to(log):
        for args in ("{'amount': 1}", '{"amount": true}', '{"amount": "1"}', '{"amount": 0}'):
            box.call("refund", args)
        lost = box.call("refund", {"amount": 13})
        asked = ask(Scripted(["no idea", '{"a": 1}']), "?", {"a": "int"})
        logging.getLogger("handrail").info("someone else's line")
    summary = summary_of(log)

    assert summary["outcomes"] == {
        "succeeded": 2,
        "failed": 2,
        "failed_after_running": 1,
        "unknown": 1,
    }
    assert [(c["id"], c["name"], c["line"]) for c in summary["unknown"]] == [
        (lost.meta.id, "refund", 5)
    ]
    assert [(g["operation"], g["total"]) for g in summary["by_name"]] == [("call", 5), ("ask", 1)]
    assert summary["fields"][0] == {
        "operation": "call",
        "name": "refund",
        "category": "input_validation",
        "field": "amount",
        "total": 2,
        "kinds": {"type": 2},
        "file": str(log),
        "line": 2,
    }
    assert summary["repairs"] == {"single_quotes": 1}
    assert {"attempts": 2, "succeeded": 1, "failed": 0} in summary["attempts"]
    assert summary["usage"] == asked.to_dict()["meta"]["usage"]
    assert summary["skipped"]["foreign"] == 1
    assert on_screen(summary).startswith("! 1 call with an unknown outcome")


def test_a_tools_result_is_kept_apart_from_its_arguments_and_a_replay_is_marked(log, tmp_path):
    box = Toolbox(journal=Journal(tmp_path / "journal.db"))
    box.tool(lambda args: {"n": "1"}, name="count", input={"n": "int"}, output={"n": "int"})
    box.tool(lambda args: 1 / 0, name="pay", input={"n": "int"}, output=int)
    with logged_to(log):
        box.call("count", {"n": "1"})
        box.call("count", {"n": 1})
        for _ in range(2):
            box.call("pay", {"n": 1}, key="once")
    summary = summary_of(log)
    assert [(f["field"], f["category"], f["line"]) for f in summary["fields"]] == [
        ("n", "input_validation", 1),
        ("n", "output_validation", 2),
    ]
    assert [(c["line"], c["replayed"]) for c in summary["unknown"]] == [(4, True), (3, False)]
    assert "n (result)" in on_screen(summary) and "tool_error, replayed" in on_screen(summary)


def test_a_batch_counts_a_list_field_once_for_each_row(log, tmp_path):
    replies = ['{"items": ["a", "b", "c"]}', '{"items": [1, "b"]}', "{}", None, '{"items": [],}']
    write_log(tmp_path / "replies.jsonl", ({"reply": reply} for reply in replies))
    run_batch(tmp_path / "replies.jsonl", log, ORDER)
    summary = summary_of(*tmp_path.glob(f"{log.name}*"))
    assert [(f["field"], f["kinds"], f["line"]) for f in summary["fields"]] == [
        ("items[]", {"type": 2}, 1),
        ("items", {"missing": 1}, 3),
        ("reply", {"missing": 1}, 4),
    ]
    assert (summary["by_name"][0]["name"], summary["period"]) == ("log.jsonl", None)
    assert summary["over_rows"]["buckets"][-1] == {"start": 5, "succeeded": 1}
    assert "reply (input row)" in on_screen(summary) and not any(summary["skipped"].values())


def test_totals_match_a_plain_count_in_any_order_of_files(tmp_path):
    records = list(made_up_records(3000))
    first, second = tmp_path / "a", tmp_path / "b"
    write_log(first, records[:1000])
    write_log(second, records[1000:])
    summary = summary_of(second, first, tmp_path / "." / "a")
    assert summary["total"] == 3000
    assert summary["categories"] == Counter(r["category"] for r in records if r["category"])
    assert {g["name"]: g["total"] for g in summary["by_name"]} == Counter(
        r["name"] for r in records
    )
    assert summary["usage"]["output_tokens"] == sum(
        r["usage"]["output_tokens"] for r in records if r["usage"]
    )
    assert summary["over_time"] == summary_of(first, second)["over_time"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_last_line_torn_anywhere_is_skipped_and_counted(log, encoding):
    whole = json.dumps(record(name="返金"), ensure_ascii=False)
    data = f"{whole}\r\n\r\n{whole}".encode(encoding)
    start = len(f"{whole}\r\n\r\n{{".encode(encoding))
    for end in range(start, len(data), 2 if encoding == "utf-8" else 7):
        log.write_bytes(data[:end])
        summary = summary_of(log)
        assert (summary["total"], summary["skipped"]["torn"]) == (1, 1)
    assert "Skipped 1 torn last line." in on_screen(summary)
    log.write_bytes(data)
    assert [(g["name"], g["total"]) for g in summary_of(log)["by_name"]] == [("返金", 2)]


@pytest.mark.parametrize(
    "line",
    [
        '{"v": 1, "time": "20',
        "[" * 5000,
        "\0\0\0",
        json.dumps(record(success="yes")),
        json.dumps(record(elapsed_ms=math.nan)),
        json.dumps(record(attempts=-1)),
        json.dumps(record(time="0001-01-01T00:00:00+14:00")),
        json.dumps(record(faults=[3])),
        json.dumps({"v": 1, "success": False, "error": None, "meta": {}}),
    ],
    ids=range(9),
)
def test_a_damaged_line_is_named_and_the_rest_is_read(log, line):
    log.write_text(f"{json.dumps(record())}\n{line}\n{json.dumps(unknown())}\n")
    summary = summary_of(log)
    assert (summary["total"], summary["skipped"]["first_damaged"]) == (2, [f"{log}:2"])
    assert "Skipped 1 damaged line" in invoke(log).stderr


def test_reads_records_nested_by_another_formatter_from_stdin():
    done = handrail("report", "-", stdin=json.dumps({"level": "INFO", "handrail": unknown()}))
    assert (done.returncode, json.loads(done.stdout)["unknown"][0]["file"]) == (0, "stdin")


def test_an_empty_file_is_an_empty_report(log):
    log.touch()
    assert on_screen(summary_of(log)) == "0 outcomes in 1 file\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(record(v=2)), "format 2"),
        ("id,reply\n1,hello\n", "holds no log record"),
        ('{"reply": "hello"}\n', "holds no log record"),
        (json.dumps([record()]), "holds no log record"),
        (json.dumps(record(), indent=1), "one JSON object a line"),
        ("x" * 3000, "longer than 2,000"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_reported_on_is_refused(log, text, cause, monkeypatch):
    monkeypatch.setattr(reading, "MAX_LINE", 2000)
    log.write_text(text)
    done = invoke(log)
    assert (done.exit_code, done.stdout) == (2, "")
    assert cause in done.stderr


def test_html_never_overwrites_a_log(log, tmp_path):
    other = tmp_path / "other.html"
    write_log(log, [record()])
    write_log(other, [record()])
    assert invoke("--html", log, other).exit_code == 2
    assert invoke("--html", other, other).exit_code == 2
    assert summary_of(log, other)["total"] == 2


def test_only_the_page_needs_matplotlib(log, tmp_path):
    write_log(log, [record()])
    (tmp_path / "matplotlib.py").write_text("raise ImportError('not installed')")
    env = {"PYTHONPATH": str(tmp_path)}
    done = handrail("report", log, "--html", tmp_path / "r.html", env=env)
    assert (done.returncode, "[report]" in done.stderr) == (2, True)
    assert handrail("report", log, env=env).returncode == 0
    importing = [sys.executable, "-c", "import handrail._report.terminal"]
    assert subprocess.call(importing, env=os.environ | env) == 0


def test_a_terminal_gets_no_control_codes_or_markup_from_a_log(log):
    name = "\x1b[2J[bold]\u202e\n"
    write_log(log, [unknown(name=name, category=name, repairs=[name])])
    shown = on_screen(summary_of(log))
    assert "\x1b" not in shown and "\u202e" not in shown
    assert r"\x1b[2J[bold]\u202e\n" in shown


def test_unknown_outcomes_are_all_counted_and_listed_newest_first(log):
    times = (f"2026-01-01T00:{n // 60:02}:{n % 60:02}Z" for n in range(MAX_UNKNOWN + 5))
    write_log(log, (unknown(time=time, id=str(n)) for n, time in enumerate(times)))
    summary = summary_of(log)
    assert summary["outcomes"]["unknown"] == MAX_UNKNOWN + 5
    assert [int(call["id"]) for call in summary["unknown"]] == list(range(MAX_UNKNOWN + 4, 4, -1))


def test_memory_stops_growing_when_every_line_is_different(log, monkeypatch):
    monkeypatch.setattr("handrail._report.summary.MAX_NAMES", 50)
    monkeypatch.setattr("handrail._report.summary.MAX_FIELDS", 50)

    def peak(count):
        faults = ([{"path": [f"k{n}"], "kind": "extra"}] for n in range(count))
        write_log(log, (unknown(name=str(n), faults=f) for n, f in enumerate(faults)))
        tracemalloc.start()
        summary = summary_of(log)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (summary["total"], summary["exact"]) == (count, False)
        return most

    assert peak(7500) < 1.3 * peak(1500)


def test_the_stored_summary_is_still_what_its_log_gives(monkeypatch):
    monkeypatch.chdir(ROOT / "tests" / "formats")
    with open("report-v1.json", encoding="utf-8") as file:
        assert json.load(file).items() <= summary_of("report-v1-input.jsonl").items()


@given(st.lists(st.floats(1e-3, 1e9), min_size=1))
def test_percentiles_are_within_one_percent(times):
    latencies = Latencies()
    for time in times:
        latencies.add(time)
    exact = {f"p{p}": sorted(times)[math.ceil(len(times) * p / 100) - 1] for p in (50, 90, 99)}
    assert latencies.to_dict() == pytest.approx(exact | {"max": max(times)}, rel=0.01)


@given(st.lists(st.integers(0, 10**10), min_size=1))
def test_a_series_widens_without_moving_a_count(places):
    series = Series([1, 5, 15])
    for place in places:
        series.add(place, "n")
    assert len(series.buckets) <= Series.MAX_BUCKETS
    assert {start: counts["n"] for start, counts in series.buckets.items()} == Counter(
        place - place % series.width for place in places
    )


def test_a_common_key_that_comes_late_is_still_found():
    top = Top(100, int, int)
    for number in range(5000):
        top[number] += 1
        if number > 3000 and number % 10 == 0:
            top["late"] += 1
    assert len(top) <= 100
    assert top.ranked()[0][0] == "late"
