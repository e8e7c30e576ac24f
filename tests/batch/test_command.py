import json
import socket
import sys
import threading

import pytest
from click.testing import CliRunner

from handrail._cli.main import cli
from tests.batch.helpers import (
    ChatServer,
    driver,
    replies,
    verdicts,
    write_rows,
    written,
)
from tests.support import on_terminal, wait_until


@pytest.fixture
def batch(source, out, schema, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key")

    def run(*options):
        arguments = ("batch", source, "--schema", schema, "--output", out, *options)
        return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)

    return run


def model(server):
    return "--model", "m", "--base-url", server.url, "--prompt", "<row {n}>"


@pytest.mark.parametrize(("rows", "status"), [(4, 0), (5, 1)])
def test_the_summary_is_json_when_piped(batch, source, rows, status):
    write_rows(source, replies(rows))
    done = batch()
    summary = json.loads(done.stdout)
    assert (done.exit_code, done.stderr) == (status, "")
    assert (summary["total"], summary["succeeded"], summary["failed"]) == (rows, 4, status)


def test_a_terminal_gets_a_progress_bar_and_a_summary(source, out, schema):
    job = ("batch", write_rows(source, replies(5)), "--schema", schema, "-o", out)
    shown = on_terminal(*job, env={"TERM": "xterm"})
    for words in ("5/5", "rows/s", "0:00:00 left", "1 failed", "4 accepted", "1 output_validation"):
        assert words in shown


def test_a_killed_job_pays_again_only_for_rows_under_way(batch, source, out, schema):
    write_rows(source, ({"n": n} for n in range(30)))
    killed = threading.Event()
    with ChatServer(
        lambda n: (n in (3, 9, 15, 20) and killed.wait(120) and None) or None
    ) as server:
        with driver(source, "--schema", schema, "-o", out, *model(server), "--concurrency", 4):
            wait_until(lambda: written(out) == 17 and len(server.asked) == 21)
        killed.set()
        assert batch(*model(server)).exit_code == 0
    assert sorted(server.asked) == sorted([*range(30), 3, 9, 15, 20])
    assert [line["data"]["n"] for line in verdicts(out)] == list(range(30))


def test_a_servers_429_slows_the_job_and_its_401_stops_it(batch, source, out):
    write_rows(source, ({"n": n} for n in range(99)))
    answers = iter([(429, {"Retry-After": 1}), None, (401, {})])
    with ChatServer(lambda n: next(answers)) as server:
        done = batch(*model(server), "--concurrency", 1)
    assert done.exit_code == 2 and "credentials" in done.stderr and "a-key" not in done.stderr
    assert server.asked == [0, 0, 1] and server.times[1] - server.times[0] >= 1
    assert written(out) == 1


def test_a_second_model_is_a_fallback(batch, source, out):
    answers = iter([(404, {}), None])
    write_rows(source, [{"n": 1}])
    with ChatServer(lambda n: next(answers)) as server:
        assert batch(*model(server), "--model", "other").exit_code == 0
    job = json.loads(out.with_name(f"{out.name}.job").read_text())["job"]
    assert (job["model"], server.asked) == ("openai-chat:m, openai-chat:other", [1, 1])


def test_a_prompt_file_a_rate_and_a_budget(batch, source, tmp_path):
    write_rows(source, ({"n": n} for n in range(99)))
    (tmp_path / "prompt").write_bytes("Read:\r\n<row {n}>".encode("utf-16"))
    with ChatServer() as server:
        limits = ("--rate", "600/min", "--token-budget", 60)
        done = batch(*model(server)[:4], "--prompt-file", tmp_path / "prompt", *limits)
    assert done.exit_code == 1 and "--token-budget" in done.stderr
    assert len(server.asked) == 4 and json.loads(done.stdout)["seconds"] >= 0.3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--rate", "fast"), "600/min"),
        (("--rate", "0/s"), "600/min"),
        (("--prompt", "{id}"), "both or neither"),
        (("--prompt", "{id}", "--prompt-file", __file__), "not both"),
        (("--base-url", "http://127.0.0.1:1"), "only with a model"),
        (("--base-url", "http://127.0.0.1:1", "--model", "m", "--model", "local:m"), "embedded"),
        (("--output", "-"), "only from files"),
        (("--workers", 0), "--workers"),
    ],
)
def test_misuse(batch, source, options, cause):
    write_rows(source, replies(1))
    done = batch(*options)
    assert done.exit_code == 2 and cause in done.stderr


def test_a_log_is_never_mixed_into_the_input_or_the_output(batch, source, out):
    rows = write_rows(source, replies(2)).read_bytes()
    for file in (source, out):
        done = batch("--log", file)
        assert done.exit_code == 2 and "a file of its own" in done.stderr
    assert (source.read_bytes(), written(out)) == (rows, 0)


def test_a_missing_key_stops_the_job_before_any_request(batch, source, out, monkeypatch):
    write_rows(source, ({"n": n} for n in range(99)))
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setattr("openai.OpenAI", None)  # No client may be made.
    done = batch("--model", "openai:m", "--prompt", "<row {n}>")
    assert done.exit_code == 2 and "OPENAI_API_KEY" in done.stderr
    assert written(out) == 0


def test_a_missing_extra_says_how_to_install_it(batch, source, monkeypatch):
    write_rows(source, replies(1))
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert ".[dask]" in batch("--workers", 2).stderr


def test_a_scheduler_that_is_not_there(batch, source):
    import dask
    import distributed  # noqa: F401  (Its defaults must be there before one is overridden.)

    write_rows(source, replies(1))
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        done = batch("--scheduler", f"127.0.0.1:{closed.getsockname()[1]}")
    assert done.exit_code == 2 and "cannot reach" in done.stderr
