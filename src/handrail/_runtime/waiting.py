"""How sync and async code share one implementation.

An operation is written once, as a coroutine that does all its waiting through a `Waiter`. Async
code awaits that coroutine with the waiter `ASYNC`. Sync code gives it `BLOCKING`, whose methods
block and never suspend, so `run_blocking` can finish the coroutine without an event loop.

`asyncio` is imported only where it is used, because sync programs should not pay for loading it.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Collection, Coroutine
from contextlib import suppress
from inspect import iscoroutine
from typing import Any, TypeVar

from handrail._core.errors import DefinitionError
from handrail._runtime.deadline import time_left

T = TypeVar("T")
_CLOSING_SECONDS = 0.05


class BlockingWaiter:
    """Waits by blocking the thread."""

    may_block = True

    async def wait(self, future: Any, deadline: float | None) -> bool:
        """Return whether `future` is done by `deadline`. The future is never cancelled."""
        with suppress(TimeoutError):
            future.exception(time_left(deadline))
        return bool(future.done())

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def resolve(self, awaitable: Awaitable[T], *, close_in_background: bool = False) -> T:
        """Return the result of the user's `awaitable`. See `on_new_loop` for the option."""
        return on_new_loop(awaitable, close_in_background=close_in_background)

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        """Start a coroutine that uses this waiter on another thread, and return its future."""
        from handrail._runtime.threads import submit

        return submit(run_blocking, coroutine)

    async def wait_for_any(self, futures: Collection[Any], deadline: float | None) -> set[Any]:
        """Return the started futures that are done, once one is or `deadline` has passed."""
        from concurrent.futures import wait

        return wait(futures, time_left(deadline), "FIRST_COMPLETED").done

    async def cancel(self, futures: Collection[Any]) -> None:
        """Do nothing, because a thread cannot be stopped. `AsyncWaiter` cancels its tasks."""


class AsyncWaiter:
    """Has the methods of `BlockingWaiter`, and waits by yielding to the event loop."""

    may_block = False

    async def wait(self, future: Any, deadline: float | None) -> bool:
        import asyncio

        if future.done():
            return True
        loop = asyncio.get_running_loop()
        woken = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        def notify(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed in the meantime.
                loop.call_soon_threadsafe(wake)

        future.add_done_callback(notify)
        seconds = time_left(deadline)
        timer = None if seconds is None else loop.call_later(seconds, wake)
        try:
            await woken
        finally:
            if timer:
                timer.cancel()
        return bool(future.done())

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    async def resolve(self, awaitable: Awaitable[T], *, close_in_background: bool = False) -> T:
        return await awaitable

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        import asyncio

        return asyncio.create_task(coroutine)

    async def wait_for_any(self, futures: Collection[Any], deadline: float | None) -> set[Any]:
        import asyncio

        timeout = time_left(deadline)
        return (await asyncio.wait(futures, timeout=timeout, return_when="FIRST_COMPLETED"))[0]

    async def cancel(self, futures: Collection[Any]) -> None:
        import asyncio

        for future in futures:
            future.cancel()
        await asyncio.gather(*futures, return_exceptions=True)


Waiter = BlockingWaiter | AsyncWaiter
BLOCKING, ASYNC = BlockingWaiter(), AsyncWaiter()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Return the result of a coroutine that was given `BLOCKING`, and so never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking operation suspended")


def check_no_running_loop() -> None:
    """Raise `DefinitionError` if this thread runs an event loop, where no second one can start."""
    import asyncio

    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise DefinitionError("inside an event loop, async code needs `await box.call_async(…)`")


def on_new_loop(awaitable: Awaitable[T], *, close_in_background: bool = False) -> T:
    """Run `awaitable` on a new event loop.

    With `close_in_background`, return without waiting for threads that it started.
    """
    import asyncio

    async def main() -> T:
        return await awaitable

    try:
        check_no_running_loop()
    except DefinitionError:
        discard(awaitable)
        raise
    # Given a loop factory, the runner does not replace the thread's current event loop.
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    try:
        return runner.run(main())
    finally:
        if close_in_background:
            from handrail._runtime.threads import submit

            with suppress(TimeoutError, RuntimeError):
                submit(runner.close).result(_CLOSING_SECONDS)
        else:
            runner.close()


def discard(value: object) -> None:
    """Close `value` if it is a coroutine, so that Python does not warn that it was not awaited."""
    if iscoroutine(value):
        value.close()
