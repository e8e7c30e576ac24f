"""The HTML report: as a document, and in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess
import threading
from base64 import b64decode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from benchmarks.report import made_up_records, write_log
from handrail import parse
from handrail._cli.main import cli
from tests.report.logs import record, unknown

TOOL = "<img src=/tool onerror=top.hit=1>"
FIELD = "</td><script>top.hit=1</script>"
AWKWARD = "_$\\frac{$ &amp; ]]> 返金 مرحبا \x00\ufffe\u202e"
CHARTS = [
    "Outcomes over time",
    "Outcomes over batch rows",
    "Outcomes by tool or model",
    "Fields that fail most",
    "Failures",
    "Repairs",
    "Attempts",
    "Latency",
    "Tokens",
]
HEADINGS = [*CHARTS[:2], "Cost by model", *CHARTS[2:]]  # That one is a table, with no chart.
INSPECTOR = """<iframe src="report.html" width="1200" onload="
  const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  document.querySelector('pre').textContent = JSON.stringify({
    hit: !!window.hit,
    scripts: page.scripts.length,
    headings: all('h2').map(heading => heading.textContent),
    cells: all('td').map(cell => cell.textContent),
    drawn: all('img').map(image => image.naturalWidth > 0),
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  })"></iframe><pre></pre>"""


def page_for(records, folder):
    log, page = folder / "log.jsonl", folder / "report.html"
    write_log(log, records)
    done = CliRunner().invoke(
        cli, ["report", str(log), "--html", str(page)], catch_exceptions=False
    )
    assert done.exit_code == 0, done.output
    return page.read_text(encoding="utf-8")


def chart_labels(page):
    """The text in each chart. Parsing it also shows that the SVG is well formed."""
    images = (ElementTree.fromstring(b64decode(d)) for d in re.findall(r'base64,([^"]+)', page))
    return [[text.text for text in image.iterfind(".//{*}text")] for image in images]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    hostile = [
        unknown(name=TOOL, caller=FIELD, id=TOOL, run_id="x" * 5000, category=AWKWARD),
        unknown(name=AWKWARD, repairs=[FIELD], faults=[{"path": [AWKWARD], "kind": AWKWARD}]),
        record(name="t", success=False, category=TOOL, faults=[{"path": [FIELD], "kind": TOOL}]),
    ]
    row = parse("{}", {"a": "int"}).to_dict() | {"id": 1, "v": 1}
    records = [*made_up_records(100), *hostile * 30, row]
    return page_for(records, tmp_path_factory.mktemp("report"))


def test_unknown_outcomes_come_first_and_then_every_chart(page):
    assert re.findall("<h2>(.*?)</h2>", page) == ["60 calls with an unknown outcome", *HEADINGS]
    assert len(chart_labels(page)) == len(CHARTS)


def test_text_from_a_log_stays_text_in_tables_and_charts(page):
    assert TOOL not in page and FIELD not in page and "\x00" not in page
    assert html.escape(TOOL) in page
    labels = [label for chart in chart_labels(page) for label in chart]
    assert "<img src=/to…error=top.hit=1> (call)" in labels
    assert any(label.startswith('"</td><scrip') and "</script>" in label for label in labels)
    assert any(label.startswith("_$\\frac{$ &a…") for label in labels)


def test_long_paths_can_be_told_apart_in_a_chart(tmp_path):
    faults = [{"path": ["a_long_list" * 5, 0, key], "kind": "type"} for key in ("price", "name")]
    page = page_for([record(success=False, category="c", executed="no", faults=faults)], tmp_path)
    ends = [label.rpartition("[].")[2] for chart in chart_labels(page) for label in chart]
    assert {"price", "name"} <= set(ends)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("records", "charts"),
    [
        ([], 0),
        ([record(elapsed_ms=0, name=None, attempts=0)], 4),
        ([record(time="1970-01-01T00:00:00Z"), record(time="2999-12-31T00:00:00Z")], 4),
        ([record(name="返" * 300, attempts=99, elapsed_ms=1e11)], 4),
    ],
)
def test_sparse_and_extreme_logs_are_drawn(records, charts, tmp_path):
    assert len(chart_labels(page_for(records, tmp_path))) == charts


@pytest.mark.outside
@pytest.mark.parametrize("policy", ["as written", "without its security policy"])
def test_in_chromium_markup_is_shown_and_nothing_is_loaded(page, policy, tmp_path):
    if policy != "as written":  # So that the escaping is tested, and not only the second defence.
        page, removed = re.subn('<meta http-equiv="Content-Security-Policy"[^>]*>', "", page)
        assert removed == 1
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    (tmp_path / "index.html").write_text(INSPECTOR)
    requested = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            dom = chromium(f"http://127.0.0.1:{server.server_port}/", tmp_path / "profile")
        finally:
            server.shutdown()
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", dom)[1]))

    assert set(requested) - {"/favicon.ico"} == {"/", "/report.html"}  # The icon is for "/".
    assert not re.search(r"https?:|url\(|@import", page)
    assert (seen["hit"], seen["scripts"], seen["overflows"]) == (False, 0, False)
    assert seen["headings"] == ["60 calls with an unknown outcome", *HEADINGS]
    assert seen["drawn"] == [True] * len(CHARTS)
    assert {f"{TOOL} (call)", f'"{FIELD}"'} <= set(seen["cells"])


def chromium(url, profile):
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH; run scripts/outside/chromium.sh"
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={profile}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [program, *flags, "--dump-dom", url]
    return subprocess.run(command, capture_output=True, check=True, timeout=100).stdout.decode()
