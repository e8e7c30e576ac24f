import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail._tools import throttle
from tests.execution.helpers import PATIENCE, until, verdict

REFUSED = ("limit_exceeded", "no")


def test_concurrency(box, call, gate):
    inside = []
    box.tool(lambda: inside.append(1) or gate.wait(), name="hold", max_concurrency=3)
    with ThreadPoolExecutor(12) as pool:
        calls = [pool.submit(call, "hold") for _ in range(12)]
        until(lambda: len(inside) == 3 and sum(future.done() for future in calls) == 9)
        gate.set()
    refused = [future.result() for future in calls if not future.result()]
    assert [(*verdict(one), one.error.retryable) for one in refused] == [(*REFUSED, True)] * 9
    assert call("hold").success


def test_a_thread_that_timed_out_keeps_its_place_until_it_ends(box, call, gate):
    entered = threading.Event()
    box.tool(lambda: entered.set() or gate.wait(), name="hang", max_concurrency=1, timeout=0.3)
    assert verdict(call("hang"))[0] == "timeout" and entered.wait(PATIENCE)
    assert verdict(call("hang")) == REFUSED
    gate.set()
    until(lambda: call("hang").success)


def test_rate_is_a_sliding_window_of_calls_that_ran(box, call, monkeypatch):
    @box.tool(rate=(2, 10))
    def ping(n: int = 0) -> None: ...

    def at(now, args=None):
        monkeypatch.setattr(throttle, "monotonic", lambda: now)
        return call("ping", args)

    assert verdict(at(0, {"n": "bad"}))[0] == "input_validation"
    assert at(0) and at(6)
    assert verdict(at(9)) == REFUSED and "1.0 s" in at(9).error.message
    assert at(10) and not at(15) and at(16)


@pytest.mark.parametrize("output", [str, None, {"type": "string"}])
def test_result_size_is_in_bytes_of_json(box, call, output):
    @box.tool(max_result_bytes=10, output=output)
    def echo(text: str):
        return text

    assert call("echo", {"text": "x" * 8}).success
    assert verdict(call("echo", {"text": "x" * 9})) == ("limit_exceeded", "yes")
    assert verdict(call("echo", {"text": "é" * 5})) == ("limit_exceeded", "yes")
