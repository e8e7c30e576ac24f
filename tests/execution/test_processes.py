import asyncio
import os
import subprocess
import sys
from datetime import date

import psutil
import pytest

from handrail import Caller
from handrail._runtime.waiting import ASYNC
from handrail._tools import CallRequest, dispatcher_of
from tests.execution.helpers import PATIENCE, cancel_when, until, verdict
from tests.execution.isolated import Stay, act, book, double
from tests.support import ROOT, handrail

SCRIPT = """
import sys
from dataclasses import dataclass
import handrail

box = handrail.Toolbox()

@dataclass
class Point:
    x: int

@box.tool
def pay() -> None:
    print("paid", file=sys.stderr)

@box.tool(isolation="process")
def mirror(point: Point) -> Point:
    return Point(-point.x)

{guard}
    box.call("pay")
    result = box.call("mirror", {{"point": {{"x": 2}}}})
    print(result.data or repr(result.exception))
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def noted(note):
    text = note.read_text() if note.exists() else ""
    return text.endswith("\n") and [int(pid) for pid in text.split()]


@pytest.fixture
def note(tmp_path):
    """Where a tool writes its own process id and its child's."""
    return tmp_path / "pids"


def test_a_worker_stays_warm_through_noise_and_errors(box, call):
    box.tool(act, isolation="process")
    worker = call("act").unwrap()
    assert worker != os.getpid()
    assert call("act", {"what": "print"}).data == worker

    refused = call("act", {"what": "refuse"})
    assert verdict(refused) == ("tool_error", "no")
    assert (refused.error.message, refused.error.retryable) == ("Sold out.", True)

    crashed = call("act", {"what": "raise"})
    assert verdict(crashed) == ("tool_error", "unknown") and "secret" not in crashed.to_json()
    assert "Unpicklable: secret" in crashed.exception.__notes__[0]

    assert call("act").data == worker
    assert verdict(call("act", {"what": "lock"})) == ("output_validation", "yes")


def test_types_and_the_context_cross_over(box, call):
    box.tool(book, input=Stay, isolation="process")
    result = call("book", {"on": "2026-05-01"}, caller=Caller("ana"), deps=7)
    assert result.data == Stay(on=date(2026, 5, 1), guest="ana 7")
    assert verdict(call("book", {"on": "2026-05-01"}, deps=lambda: 7)) == ("internal", "no")


def test_a_timeout_kills_the_tool_and_its_subprocesses(box, call, note):
    box.tool(act, isolation="process", timeout=1.5)
    assert verdict(call("act", {"what": "spawn", "note": str(note)})) == ("timeout", "unknown")
    until(lambda: all(map(is_gone, noted(note))))
    assert call("act").unwrap() not in noted(note)


def test_a_cancellation_kills_them_too_and_spares_other_calls(box, note, records):
    box.tool(act, isolation="process")

    async def main():
        hung = box.call_async("act", {"what": "spawn", "note": str(note)})
        return await asyncio.gather(cancel_when(lambda: noted(note), hung), box.call_async("act"))

    bystander = asyncio.run(main())[1].unwrap()
    until(lambda: all(map(is_gone, noted(note))))
    assert box.call("act").data == bystander
    assert [record["executed"] for record in records() if not record["success"]] == ["unknown"]


def test_a_crashed_worker_is_replaced(box, call):
    box.tool(act, isolation="process", attempts=3, retry_on=Exception)
    result = call("act", {"what": "exit"})
    assert verdict(result) == ("tool_error", "unknown") and result.meta.attempts == 1
    assert call("act").success


def test_a_worker_that_died_while_idle_costs_no_call(box):
    box.tool(act, isolation="process")
    worker = box.call("act").unwrap()
    psutil.Process(worker).kill()
    until(lambda: not dispatcher_of(box).lookup("act").pool._free[-1].is_ready())
    assert box.call("act").unwrap() != worker


def test_calls_queue_for_a_worker(box, note, monkeypatch):
    monkeypatch.setattr("handrail._tools.process.pool._DEFAULT_SIZE", 1)
    box.tool(double, isolation="process")
    box.tool(act, isolation="process")

    async def main():
        results = await asyncio.gather(*(box.call_async("double", {"n": n}) for n in range(50)))
        assert [result.data for result in results] == list(range(0, 100, 2))
        hung = asyncio.ensure_future(box.call_async("act", {"what": "spawn", "note": str(note)}))
        await asyncio.to_thread(until, lambda: noted(note))
        hurried = dispatcher_of(box).dispatch(CallRequest("act", timeout=0.01), ASYNC)
        assert verdict(await hurried) == ("timeout", "no")
        waiting = asyncio.ensure_future(box.call_async("act"))
        await cancel_when(lambda: True, hung)
        assert (await waiting).success

    asyncio.run(main())


def test_workers_do_not_outlive_a_parent_that_is_killed(note):
    script = f"""
import handrail, tests.execution.isolated as tools
box = handrail.Toolbox()
box.tool(tools.act, isolation="process")
box.call("act", {{"what": "spawn", "note": {str(note)!r}}})
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as parent:
        try:
            pids = until(lambda: noted(note))
        finally:
            parent.kill()
    until(lambda: all(map(is_gone, pids)))


@pytest.mark.parametrize(
    ("guard", "said"), [('if __name__ == "__main__":', "Point(x=-2)"), ("if True:", "__main__")]
)
def test_a_main_script_never_repeats_its_calls_in_a_worker(tmp_path, guard, said):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.format(guard=guard))
    command = [sys.executable, script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True)
    assert said in done.stdout and done.stderr.split() == ["paid"]


def test_from_the_command_line(tmp_path):
    script = tmp_path / "my-tools.py"
    script.write_text(SCRIPT.format(guard="if False:"))
    done = handrail("call", f"{script}:box", "mirror", '{"point": {"x": 2}}')
    assert '"data":{"x":-2}' in done.stdout
