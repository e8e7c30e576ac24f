import asyncio
import contextvars
import subprocess
import sys
import threading
import time

import pytest

from handrail import Caller, Context, DefinitionError
from handrail._runtime import threads
from handrail._tools import dispatcher_of
from tests.execution.helpers import PATIENCE, until, verdict


def test_async_timeout(box, call):
    steps = []

    @box.tool(timeout=0.05)
    async def slow(context: Context) -> None:
        try:
            await asyncio.sleep(PATIENCE)
            steps.append("finished")
        finally:
            await asyncio.sleep(0)
            steps.append(("cleaned up", context.cancelled))

    assert verdict(call("slow")) == ("timeout", "unknown")
    assert steps == [("cleaned up", True)]


def test_sync_timeout(box, call, gate, records):
    entered, seen = threading.Event(), []

    @box.tool(timeout=0.3)
    def slow(hang: bool, context: Context) -> str:
        if hang:
            entered.set()
            gate.wait()
            seen.append(context.cancelled)
        return "late" if hang else "prompt"

    result = call("slow", {"hang": True})
    assert verdict(result) == ("timeout", "unknown")
    assert "may still be running" in result.error.message
    assert not result.error.retryable
    assert entered.wait(PATIENCE) and not seen
    assert call("slow", {"hang": False}).data == "prompt"
    gate.set()
    assert until(lambda: seen) == [True]
    assert [record["category"] for record in records()] == ["timeout", None]


def test_no_repeat_of_effects(box, call, gate):
    effects = []

    @box.tool(timeout=0.3, attempts=5, retry_on=Exception)
    def pay() -> None:
        effects.append(1)
        gate.wait()

    result = call("pay")
    assert verdict(result) == ("timeout", "unknown")
    gate.set()
    until(lambda: not dispatcher_of(box).lookup("pay").attempts_left_running)
    assert effects == [1] and result.meta.attempts == 1


def test_a_tool_that_ignores_its_cancellation_is_left_behind(box, call, gate, monkeypatch, how):
    monkeypatch.setattr("handrail._tools.attempts.GRACE", 0.01)

    @box.tool(timeout=0.01)
    async def stubborn() -> None:
        while not gate.is_set():
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                continue

    async def main():
        result = await box.call_async("stubborn")
        gate.set()
        return result

    result = box.call("stubborn") if how == "call" else asyncio.run(main())
    assert verdict(result) == ("timeout", "unknown")


def test_a_thread_that_an_async_tool_started_does_not_delay_the_timeout(box, gate):
    finished = []

    @box.tool(timeout=0.05)
    async def slow() -> None:
        await asyncio.to_thread(lambda: finished.append(gate.wait(PATIENCE)))

    assert verdict(box.call("slow")) == ("timeout", "unknown")
    assert not finished


@pytest.mark.parametrize("error", [TimeoutError, StopIteration, SystemExit])
def test_a_tools_own_exception_is_not_taken_for_the_machinerys(box, call, error):
    @box.tool(timeout=PATIENCE)
    def fail() -> None:
        raise error

    result = call("fail")
    assert verdict(result) == ("tool_error", "unknown")
    assert isinstance(result.exception, error)


def test_a_timeout_before_the_tool_starts_says_so(box, call, monkeypatch, gate):
    perform, ran, passed = threads._serve_one, [], threading.Event()

    def late(*job):
        gate.wait()
        perform(*job)
        passed.set()

    class NoneIdle(dict):  # A thread of an earlier test may become idle at any time.
        def popitem(self):
            raise KeyError

    monkeypatch.setattr(threads, "_idle", NoneIdle())
    monkeypatch.setattr(threads, "_serve_one", late)
    box.tool(lambda: ran.append(1), name="pay", timeout=0.01)
    result = call("pay")
    assert verdict(result) == ("timeout", "no") and result.error.retryable
    gate.set()
    assert passed.wait(PATIENCE) and not ran


def test_the_context(box, call):
    variable, seen = contextvars.ContextVar("variable"), []

    @box.tool(timeout=PATIENCE)
    def look(context: Context[dict]) -> str:
        seen.append(context)
        return variable.get()

    variable.set("the caller's")
    result = call("look", caller=Caller("ana"), deps={"db": 1})
    [context] = seen
    assert result.data == "the caller's"
    assert (context.caller.id, context.deps, context.attempt) == ("ana", {"db": 1}, 1)
    assert context.call_id == result.meta.id and not context.cancelled
    assert 0 < context.deadline - time.monotonic() <= PATIENCE
    assert box.describe()[0].input_schema["properties"] == {}
    assert verdict(call("look", {"context": {}})) == ("input_validation", "no")


def test_abandoned_threads_are_capped_for_each_tool(box, call, gate, monkeypatch):
    monkeypatch.setattr("handrail._tools.attempts.MAX_ABANDONED", 3)
    box.tool(lambda: gate.wait(), name="hang", timeout=0.05)
    box.tool(lambda: 1, name="healthy", timeout=PATIENCE)
    verdicts = []
    until(lambda: verdicts.append(verdict(call("hang"))) or verdicts[-1][0] != "timeout")
    assert verdicts.count(("timeout", "unknown")) == 3
    assert verdicts[-1] == ("limit_exceeded", "no")
    assert call("healthy").success
    gate.set()
    until(lambda: call("hang").success)


def test_a_system_without_threads_to_spare(box, call, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    class NoneIdle(dict):  # A thread of an earlier test may become idle at any time.
        def popitem(self):
            raise KeyError

    monkeypatch.setattr(threads, "_idle", NoneIdle())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    box.tool(lambda: 1, name="one", timeout=PATIENCE)
    assert verdict(call("one")) == ("limit_exceeded", "no")


def test_a_hung_tool_does_not_keep_the_interpreter_alive():
    script = """
import asyncio, threading, handrail
box = handrail.Toolbox()
box.tool(lambda: threading.Event().wait(), name="hang", timeout=0.2)
print(box.call("hang").error.category, asyncio.run(box.call_async("hang")).error.category)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, [b"timeout"] * 2, b"")


@pytest.mark.parametrize("options", [{}, {"timeout": PATIENCE}])
def test_a_sync_tool_never_blocks_the_event_loop(box, gate, options):
    box.tool(lambda: gate.wait(PATIENCE), name="wait", **options)

    async def main():
        asyncio.get_running_loop().call_later(0.01, gate.set)
        return await box.call_async("wait")

    assert asyncio.run(main()).data is True


def test_the_sync_call_of_an_async_tool_inside_a_loop_is_misuse(box):
    @box.tool
    async def one() -> int:
        return 1

    async def main():
        box.call("one")

    with pytest.raises(DefinitionError, match="call_async"):
        asyncio.run(main())


def test_a_sync_wrapper_around_an_async_tool_is_awaited_and_timed(box, call):
    box.tool(lambda: asyncio.sleep(0, 7), name="quick")
    box.tool(lambda: asyncio.sleep(PATIENCE), name="slow", timeout=0.3)
    assert call("quick").data == 7
    assert verdict(call("slow")) == ("timeout", "unknown")
