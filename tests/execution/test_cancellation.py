import asyncio

import pytest

from handrail import Context, Toolbox, ToolError
from handrail._runtime.backoff import Backoff
from tests.execution.helpers import PATIENCE, cancel_when, until

WAYS = [{}, {"timeout": PATIENCE}, {"attempts": 3, "retry_on": Exception, "idempotent": True}]


def outcomes(records):
    return [(record["category"], record["executed"]) for record in records()]


@pytest.mark.parametrize("options", WAYS)
def test_an_async_tool_is_cancelled_and_the_call_is_logged(box, records, options):
    steps = []

    @box.tool(**options)
    async def slow() -> None:
        try:
            steps.append("started")
            await asyncio.sleep(PATIENCE)
        finally:
            steps.append("cleaned up")

    asyncio.run(cancel_when(lambda: steps, box.call_async("slow")))
    assert steps == ["started", "cleaned up"]
    assert outcomes(records) == [("cancelled", "unknown")]


@pytest.mark.parametrize("options", WAYS)
def test_a_sync_tool_hears_of_the_cancellation(box, records, options):
    steps = []

    @box.tool(**options)
    def slow(context: Context) -> None:
        steps.append("started")
        until(lambda: context.cancelled)
        steps.append("noticed")

    asyncio.run(cancel_when(lambda: steps, box.call_async("slow")))
    until(lambda: steps == ["started", "noticed"])
    assert outcomes(records) == [("cancelled", "unknown")]


def test_cancelled_while_the_approver_thinks(records):
    asked, ran = [], []

    async def approver(request):
        asked.append(request)
        await asyncio.sleep(PATIENCE)

    box = Toolbox(approver=approver)
    box.tool(lambda: ran.append(1), name="pay", approval=True)
    asyncio.run(cancel_when(lambda: asked, box.call_async("pay")))
    assert outcomes(records) == [("cancelled", "no")] and not ran


@pytest.mark.parametrize("executed", ["no", "yes", "unknown"])
def test_cancelled_between_attempts(box, records, monkeypatch, executed):
    monkeypatch.setattr("handrail._tools.attempts.BACKOFF", Backoff(PATIENCE, PATIENCE, 0.5))
    attempts = []

    @box.tool(attempts=2, idempotent=True)
    async def flaky() -> None:
        attempts.append(1)
        raise ToolError("Busy.", retryable=True, executed=executed)

    asyncio.run(cancel_when(lambda: attempts, box.call_async("flaky")))
    assert outcomes(records) == [("cancelled", executed)] and attempts == [1]


def test_an_outer_timeout_comes_through_as_itself(box, records):
    @box.tool(timeout=PATIENCE)
    async def slow() -> None:
        await asyncio.sleep(PATIENCE)

    async def main():
        async with asyncio.timeout(0.01):
            await box.call_async("slow")

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert outcomes(records) == [("cancelled", "unknown")]


@pytest.mark.parametrize("options", WAYS)
def test_an_interrupt_is_logged_and_raised(box, records, options):
    @box.tool(**options)
    def interrupted() -> None:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        box.call("interrupted")
    assert outcomes(records) == [("cancelled", "unknown")]


def test_a_cancelled_call_gives_its_place_back(box):
    started = []

    @box.tool(max_concurrency=1)
    async def nap(seconds: float) -> None:
        started.append(1)
        await asyncio.sleep(seconds)

    asyncio.run(cancel_when(lambda: started, box.call_async("nap", {"seconds": PATIENCE})))
    assert box.call("nap", {"seconds": 0}).success
