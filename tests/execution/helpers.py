"""Helpers for the tests of execution and of the journal."""

import asyncio
import time

PATIENCE = 60


def calling(box, how):
    if how == "call":
        return box.call
    return lambda *arguments, **options: asyncio.run(box.call_async(*arguments, **options))


def verdict(result):
    assert not result.success, result
    return result.error.category, result.error.executed


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (answer := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return answer


async def cancel_when(condition, call):
    """Cancel a call once `condition` holds, and expect the cancellation to come through."""
    task = asyncio.ensure_future(call)
    await asyncio.to_thread(until, condition)
    task.cancel()
    await asyncio.wait([task], timeout=PATIENCE)
    assert task.cancelled(), task
