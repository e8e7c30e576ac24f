"""What the parts of one run share: its transcript, and the events for its reader."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from handrail._core.messages import Message
from handrail._core.results import (
    Failure,
    failed,
)
from handrail._journal.calls import Row
from handrail._run.events import RunEvent
from handrail._run.transcript import Transcript
from handrail._runtime.pausing import pause_with


@dataclass(slots=True)
class RunState:
    """The state of one call of `run` or `run_stream`.

    Attributes:
        transcript: The run so far. It is replaced after each change.
        started: The `perf_counter()` reading at the start.
        approvals: An ordered set of the ids of the approval requests that the run waits for or has
            used.
        news: The calls whose late outcomes the model is told of in the next request.
        unsent: Events that go out with the next `emit`.
        is_streamed: Whether a `Pausable` drives the run, for a reader of its events.
        is_abandoned: Whether that reader has left, so that the run must end.
    """

    transcript: Transcript
    started: float
    approvals: dict[str, None] = field(default_factory=dict)
    news: list[Row] = field(default_factory=list)
    unsent: list[RunEvent] = field(default_factory=list)
    is_streamed: bool = False
    is_abandoned: bool = False

    def update(self, **changes: Any) -> None:
        self.transcript = replace(self.transcript, **changes)

    def append(self, *messages: Message, **changes: Any) -> None:
        self.update(messages=self.transcript.messages + messages, **changes)

    async def emit(self, *events: RunEvent) -> None:
        """Hand the unsent events and `events` to the reader, and wait until it asks for more."""
        ready, self.unsent = [*self.unsent, *events], []
        if ready and self.is_streamed and not self.is_abandoned:
            await pause_with(ready)

    def cancelled(self) -> Failure:
        return failed("cancelled", "The run was cancelled.", self.started)
