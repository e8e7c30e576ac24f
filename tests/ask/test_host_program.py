"""Asking leaves the program's random numbers and event loop alone, and survives forks and exit."""

import asyncio
import json
import os
import random
import subprocess
import sys
import threading
from typing import Annotated

import httpx2
import pytest
from pydantic import AfterValidator

import handrail
from handrail import Toolbox
from handrail._runtime.backoff import Backoff
from handrail.models import answer_calls_async
from handrail.testing import Scripted
from tests.asking import ask, run, stream
from tests.models.loopback import serving
from tests.models.providers import PROVIDERS, Mock, Says, body
from tests.support import ROOT

LARGE = json.dumps({"text": "x" * 100_000})
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_retries_leave_the_programs_random_numbers_alone(provider, is_async, monkeypatch):
    monkeypatch.setattr("handrail._ask.model_client._BACKOFF", Backoff(0.001, 0.001, 0.5))
    model = Mock(provider, [httpx2.Response(503, json={}), '{"a": 1}'], is_async).model
    state = random.getstate()
    assert ask(is_async, model, "One.", {"a": "int"}).meta.usage.requests == 2
    assert random.getstate() == state


@pytest.mark.parametrize("operation", ["ask", "stream", "run"])
@pytest.mark.parametrize("reply", [LARGE, '{"text": "x"}'], ids=["large", "small"])
def test_only_a_large_reply_is_checked_off_the_event_loop(operation, reply):
    threads = set()
    note = AfterValidator(lambda text: threads.add(threading.current_thread()) or text)
    model, spec = Scripted([reply], chunk_size=10**6), dict[str, Annotated[str, note]]
    if operation == "run":
        assert run(True, model, "Go.", Toolbox(), output=spec)
    elif operation == "ask":
        assert ask(True, model, "Go.", spec)
    else:
        assert stream(True, model, "Go.", spec)[2]
    assert (threading.main_thread() in threads) == (reply != LARGE)


def turns_of_other_tasks(work):
    """Return how often another task ran while `work()` was awaited."""

    async def main():
        task, turns = asyncio.create_task(work()), -1
        while not task.done():
            turns += 1
            await asyncio.sleep(0)
        assert task.result()
        return turns

    return asyncio.run(main())


@pytest.mark.parametrize("chunk_size", [16, 16_000])
def test_a_stream_that_is_always_ready_lets_other_tasks_run(chunk_size):
    model = Scripted([json.dumps({"rows": [1] * 20_000})], chunk_size=chunk_size)

    async def read():
        async with handrail.stream_async(model, "Go.", dict[str, list[int]]) as events:
            async for event in events:
                if event == handrail.Value(("rows", 19_999), 1):
                    return True
        return False

    assert turns_of_other_tasks(read) >= 10


def test_a_large_response_is_read_off_the_event_loop():
    response = body("openai-chat", Says(LARGE))

    async def answer():
        return await answer_calls_async(Toolbox(), "openai-chat", response) == []

    assert turns_of_other_tasks(answer) > 0


@needs_fork
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_fork_does_not_share_its_parents_connection(provider):
    with serving(provider, ["[1]", "[2]", "[3]"]) as server:
        assert handrail.ask(server.model, "Go.", list[int], timeout=30).data == [1]
        if not (child := os.fork()):
            os._exit(handrail.ask(server.model, "Go.", list[int], timeout=30).data != [2])
        assert os.waitpid(child, 0)[1] == 0
        assert handrail.ask(server.model, "Go.", list[int]).data == [3]
    first, forked, last = server.peers
    assert first == last != forked


AFTER_THE_MAIN_THREAD = """
import threading
from handrail.testing import Scripted
from tests.asking import ask, run, stream
from tests.run.bank import BALANCE, bank, calling

class SyncOnly(Scripted):
    complete_async = stream_async = None

def serve():
    threading.main_thread().join()
    for is_async in (False, True):
        print(ask(is_async, SyncOnly(["[1]"]), "Go.", list[int], timeout=30).data)
        print(stream(is_async, SyncOnly(["[1]"]), "Go.", list[int], timeout=30)[2].data)
        model = SyncOnly([calling(BALANCE, BALANCE), "[1]"])
        print(run(is_async, model, "Go.", bank([]), timeout=30).data)

threading.Thread(target=serve).start()
"""


@pytest.mark.skipif(
    (3, 12) <= sys.version_info < (3, 12, 3),
    reason="these Pythons start no thread once the main thread has returned",
)
def test_asking_works_after_the_main_thread_has_returned():
    command = [sys.executable, "-c", AFTER_THE_MAIN_THREAD]
    assert subprocess.check_output(command, text=True, cwd=ROOT).split() == ["[1]"] * 6
