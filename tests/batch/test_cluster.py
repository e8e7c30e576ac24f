"""Real `dask scheduler` and `dask worker` processes, all held to loopback."""

import json
import os
import random
import signal
import sys
import threading
import time
from contextlib import ExitStack
from datetime import timedelta

import psutil
import pytest
from pydantic import BaseModel

from handrail import DefinitionError
from handrail.batch import run_batch
from tests.batch.helpers import (
    SPEC,
    ChatServer,
    addresses_used,
    dask_scheduler,
    dask_worker,
    driver,
    loopback_only,
    process,
    replies,
    verdicts,
    wait_for_workers,
    write_folder,
    write_rows,
    write_workbook,
    written,
)
from tests.support import handrail, shared_path, wait_until

KILLS_ITSELF = """
import sys, psutil
from handrail import DefinitionError
from handrail.batch import run_batch
run_batch(*sys.argv[1:3], scheduler=sys.argv[3], on_progress=lambda _: psutil.Process().kill())
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    env = loopback_only(folder) | {"OPENAI_API_KEY": "the-workers-key"}
    with ExitStack() as stack:
        scheduler = stack.enter_context(dask_scheduler(folder, env))
        workers = [stack.enter_context(dask_worker(scheduler, env)) for _ in range(2)]

        def kill_a_worker():
            workers.pop(0).kill()
            workers.append(stack.enter_context(dask_worker(scheduler, env)))

        scheduler.kill_a_worker = kill_a_worker
        yield scheduler
    assert addresses_used(env) == {"127.0.0.1"}


@pytest.fixture
def address(cluster):
    wait_for_workers(cluster, 2)
    return cluster.address


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    source, out = shared_path("model_replies.jsonl"), tmp_path_factory.mktemp("here") / "out"
    run_batch(source, out)
    return source, verdicts(out)


@pytest.mark.outside
def test_a_cluster_gives_the_same_verdicts(address, real, out):
    source, expected = real
    assert handrail("batch", source, "-o", out, "--scheduler", address).returncode == 1
    assert verdicts(out) == expected


@pytest.mark.outside
def test_the_driver_is_killed_part_way(address, real, out):
    source, expected = real
    with process(sys.executable, "-c", KILLS_ITSELF, source, out, address) as child:
        child.wait(120)
    assert 0 < written(out) < len(expected)
    handrail("batch", source, "-o", out, "--scheduler", address)
    assert verdicts(out) == expected


@pytest.mark.outside
def test_a_worker_is_killed_part_way(cluster, address, real, out):
    def kill_once(summary):
        if not killed_at:
            killed_at.append(written(out))
            cluster.kill_a_worker()

    (source, expected), killed_at = real, []
    run_batch(source, out, scheduler=address, on_progress=kill_once)
    assert 0 < killed_at[0] < len(expected) and verdicts(out) == expected


@pytest.mark.outside
def test_a_type_that_the_workers_cannot_import_is_sent_to_them(address, source, out):
    class Number(BaseModel):
        n: int

    summary = run_batch(write_rows(source, replies(50)), out, Number, scheduler=address)
    assert (summary.succeeded, summary.failed) == (40, 10)


@pytest.mark.outside
def test_a_cluster_gets_no_row_of_an_edited_input(address, source, out):
    rows = write_rows(source, replies(20_000)).read_bytes()
    edited = rows.replace(b'"id": "r', b'"id": "x')
    with pytest.raises(DefinitionError, match="changed while"):
        run_batch(
            source, out, SPEC, scheduler=address, on_progress=lambda _: source.write_bytes(edited)
        )
    source.write_bytes(rows)
    before = random.getstate()
    assert 0 < run_batch(source, out, SPEC, scheduler=address).resumed < 20_000
    assert [line["id"] for line in verdicts(out)] == [row["id"] for row in replies(20_000)]
    assert random.getstate() == before


@pytest.fixture
def ask(address, source, out, schema):
    def run(server, numbers, *options):
        write_rows(source, ({"n": n} for n in numbers))
        model = ("--model", "m", "--base-url", server.url, "--prompt", "<row {n}>")
        job = (source, "--schema", schema, "-o", out, "--scheduler", address)
        return handrail("batch", *job, *model, *options, env={"OPENAI_API_KEY": "the-drivers"})

    return run


@pytest.mark.outside
def test_two_threads_carry_many_requests_with_the_workers_key(ask):
    together = threading.Barrier(12, timeout=60)
    with ChatServer(lambda n: together.wait() and None) as server:
        assert ask(server, [7] * 24, "--concurrency", 12).returncode == 0
    assert server.asked == [7] * 24 and server.keys == {"Bearer the-workers-key"}


@pytest.mark.outside
def test_documents_are_tried_and_finished_on_a_cluster(address, tmp_path, out):
    folder = write_folder(tmp_path / "in", {"a.html": "<p>&lt;row 1></p>", "b.png": "x"})
    with ChatServer() as server:
        job = {"model": "openai-chat:m", "model_options": {"base_url": server.url}}
        job |= {"prompt": "{text}", "scheduler": address}
        assert not run_batch(folder, out, SPEC, limit=1, **job).finished
        write_folder(folder, {"0.txt": "<row 2>"})
        assert run_batch(folder, out, SPEC, **job).failed == 1
    assert server.asked == [1, 2]
    rows = [["id", "reply"], ["a", "[1]"], ["b", "#N/A"], ["c", timedelta(hours=30)]]
    book = write_workbook(tmp_path / "in.xlsx", rows)
    summary = run_batch(book, tmp_path / "parsed", list[int], scheduler=address)
    assert (summary.succeeded, summary.failed) == (1, 2)


@pytest.mark.outside
def test_rate_and_budget_hold_for_the_whole_cluster(ask, out):
    with ChatServer() as server:
        done = ask(server, range(99), "--rate", "10/s", "--token-budget", 300)
    assert len(server.asked) == written(out) == 20
    assert json.loads(done.stdout)["seconds"] >= 1.9


@pytest.mark.outside
def test_a_workers_errors_reach_the_driver(ask, out):
    answers = iter([(429, {"Retry-After": 1}), None, (400, {}), (401, {})])
    with ChatServer(lambda n: next(answers)) as server:
        done = ask(server, range(99), "--concurrency", 1)
    assert done.returncode == 2 and "credentials" in done.stderr
    assert server.asked == [0, 0, 1, 2] and server.times[1] - server.times[0] >= 1
    assert [line["success"] for line in verdicts(out)] == [True, False]


@pytest.mark.outside
def test_a_worker_is_killed_while_it_waits_for_the_model(cluster, ask, out):
    def kill():
        cluster.kill_a_worker()
        killed.set()

    killed, together = threading.Event(), threading.Barrier(8, kill, timeout=60)
    with ChatServer(lambda n: (killed.is_set() or together.wait()) and None) as server:
        assert ask(server, range(30)).returncode == 0
    assert [line["data"]["n"] for line in verdicts(out)] == list(range(30))


@pytest.mark.outside
def test_losing_the_scheduler_fails_no_row(tmp_path, source, out):
    env = loopback_only(tmp_path)
    write_rows(source, replies(20_000))
    with dask_scheduler(tmp_path, env) as scheduler, dask_worker(scheduler, env):
        options = {"scheduler": scheduler.address, "on_progress": lambda _: scheduler.kill()}
        with pytest.raises(ConnectionError, match="Dask"):
            run_batch(source, out, SPEC, **options)
    assert run_batch(source, out, SPEC).succeeded == 16_000


@pytest.mark.outside
def test_local_workers_end_with_a_killed_driver(tmp_path, source, out, schema):
    job = (write_rows(source, replies(100_000)), "--schema", schema, "-o", out, "--workers", 1)
    with driver(*job, env=loopback_only(tmp_path)) as child:
        wait_until(lambda: written(out))
        children = psutil.Process(child.pid).children(recursive=True)

    def ended(each):
        try:
            return each.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert children
    wait_until(lambda: all(map(ended, children)))


def test_local_workers_give_the_same_verdicts_and_keep_to_loopback(tmp_path, source, out, schema):
    env = loopback_only(tmp_path)
    write_rows(source, replies(300))
    done = handrail("batch", source, "--schema", schema, "-o", out, "--workers", 2, env=env)
    run_batch(source, tmp_path / "here", SPEC)
    assert verdicts(out) == verdicts(tmp_path / "here") and done.stderr == ""
    assert addresses_used(env) == {"127.0.0.1"}


@pytest.mark.outside
@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_ctrl_c_lets_local_workers_finish_their_requests(tmp_path, source, out, schema):
    # A shell starts a background job with SIGINT ignored, which the child would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    write_rows(source, ({"n": n} for n in range(10_000)))
    with ChatServer(lambda n: time.sleep(0.2)) as server:
        job = (source, "--schema", schema, "-o", out, "--workers", 1, "--prompt", "<row {n}>")
        model = ("--model", "m", "--base-url", server.url)
        with driver(*job, *model, env=loopback_only(tmp_path), start_new_session=True) as child:
            wait_until(lambda: written(out))
            os.killpg(child.pid, signal.SIGINT)
            assert child.wait(60) == 130
    assert sorted(server.asked) == [line["data"]["n"] for line in verdicts(out)]
