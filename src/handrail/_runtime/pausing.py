"""Lets a coroutine yield values to its consumer from any call depth, and pause until resumed.

An async generator could do this only if every function in the call chain were a generator too. It
would also share its context variables, such as the current span, with the consumer's code.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from contextvars import copy_context
from dataclasses import dataclass
from types import coroutine
from typing import Any


@dataclass(frozen=True, slots=True)
class _Pause:
    value: Any


@coroutine
def pause_with(value: object) -> Generator[Any, None, None]:
    """Hand `value` to the `Pausable` that runs this coroutine, and pause until it is resumed.

    Do not call this from a task that the coroutine has started.
    """
    yield _Pause(value)


class Pausable:
    """Runs a coroutine in a context of its own, from one `pause_with` to the next."""

    def __init__(self, work: Coroutine[Any, Any, object]) -> None:
        self._work, self._context = work, copy_context()
        self.is_running = self.has_ended = False

    async def resume(self) -> Any:
        """Return the value of the next pause, or `None` once the coroutine has ended."""
        if self.has_ended:
            return None
        self.is_running = True
        try:
            return await self._until_pause()
        finally:
            self.is_running = False

    @coroutine
    def _until_pause(self) -> Generator[Any, Any, Any]:
        """Run the coroutine to its next `pause_with`, and return that value, or `None` at its end.

        Meanwhile, relay what the coroutine and the event loop send each other, as `await` would.
        """
        step: Callable[[Any], Any] = self._work.send
        sent = None
        while True:
            try:
                awaited = self._context.run(step, sent)
            except BaseException as ending:
                self.has_ended = True
                if isinstance(ending, StopIteration):
                    return None
                raise
            if isinstance(awaited, _Pause):
                return awaited.value
            try:
                step, sent = self._work.send, (yield awaited)
            except BaseException as error:
                step, sent = self._work.throw, error
