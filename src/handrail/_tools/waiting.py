"""All that differs between `call` and `call_async`: how to wait.

A call is written once, as a coroutine. Given `BLOCKING`, that coroutine never suspends, so
`complete` runs it to its end with no event loop.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from handrail._errors import DefinitionError
from handrail._tools.outcomes import discard

T = TypeVar("T")
_CLOSING_SECONDS = 0.05


class Blocking:
    may_block = True

    async def wait(self, future: Any, deadline: float | None) -> bool:
        """Whether `future` is done by `deadline`. It is never cancelled from here."""
        with suppress(TimeoutError):
            future.exception(None if deadline is None else max(0, deadline - time.monotonic()))
        return bool(future.done())

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def resolve(self, awaitable: Awaitable[T], punctual: bool = False) -> T:
        return on_new_loop(awaitable, punctual)


class Yielding:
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
            with suppress(RuntimeError):  # The loop has closed since.
                loop.call_soon_threadsafe(wake)

        future.add_done_callback(notify)
        timer = None if deadline is None else loop.call_later(deadline - time.monotonic(), wake)
        try:
            await woken
        finally:
            if timer:
                timer.cancel()
        return bool(future.done())

    async def sleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    async def resolve(self, awaitable: Awaitable[T], punctual: bool = False) -> T:
        return await awaitable


Waits = Blocking | Yielding
BLOCKING, YIELDING = Blocking(), Yielding()


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking call suspended")


def expect_no_loop() -> None:
    import asyncio

    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise DefinitionError("inside an event loop, async code needs `await box.call_async(…)`")


def on_new_loop(awaitable: Awaitable[T], punctual: bool = False) -> T:
    """With `punctual`, what the awaitable leaves behind, such as a `to_thread`, delays nobody."""
    import asyncio

    async def main() -> T:
        return await awaitable

    try:
        expect_no_loop()
    except DefinitionError:
        discard(awaitable)
        raise
    # With a factory of its own, the runner leaves the thread's current loop as it found it.
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    try:
        return runner.run(main())
    finally:
        if punctual:
            from handrail._tools.threads import submit

            with suppress(TimeoutError, RuntimeError):
                submit(runner.close).result(_CLOSING_SECONDS)
        else:
            runner.close()
