"""What `run_stream` and `run_stream_async` return: the loop of `run`, paused at each event."""

from __future__ import annotations

from typing import Any, TypeVar

from handrail._ask.iterators import AsyncEvents, Events
from handrail._core.errors import DefinitionError
from handrail._core.results import Result
from handrail._run.events import RunEvent
from handrail._run.loop import Loop
from handrail._run.transcript import Transcript
from handrail._runtime.pausing import Pausable

T = TypeVar("T")


class _Source:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._replies = loop, loop.stream_replies()
        self._steps: Pausable | None = None

    @property
    def result(self) -> Result[Any] | None:
        return self._loop.result

    async def read(self) -> list[RunEvent]:
        steps = self._steps = self._steps or Pausable(self._loop.run())
        if steps.is_running:
            raise DefinitionError("a stream has one reader at a time")
        if events := await steps.resume():
            return list(events)
        self._loop.cancel()  # If an earlier read raised, the loop has no result yet.
        return []

    async def close(self) -> None:
        self._loop.state.is_abandoned = True
        # If a read is in progress, that read sees `is_abandoned` and ends the run.
        if not (self._steps and self._steps.is_running):
            await self.read()

    def snapshot(self) -> Any:
        return self._replies.snapshot()


class _WithTranscript:
    _loop: Loop

    @property
    def transcript(self) -> Transcript:
        """The run so far. It can be saved at any time, and resumed after a cancellation."""
        return self._loop.state.transcript


class RunStream(Events[RunEvent, T], _WithTranscript):
    """What `run_stream` returns. Iterate over it inside a `with` block to get its events."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(_Source(loop))
        self._loop = loop


class AsyncRunStream(AsyncEvents[RunEvent, T], _WithTranscript):
    """What `run_stream_async` returns. Iterate over it inside an `async with` block."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(_Source(loop))
        self._loop = loop
