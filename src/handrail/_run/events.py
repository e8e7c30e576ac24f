"""The events that a streamed run emits for tool calls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from handrail._core.messages import Call
from handrail._core.results import Result
from handrail._streaming.events import Event


@dataclass(frozen=True, slots=True)
class CallStarted:
    """A call is about to be checked and made. If you leave the stream now, it does not run.

    Attributes:
        call: The call as the model wrote it. Its name and arguments have not been checked.
    """

    call: Call


@dataclass(frozen=True, slots=True)
class CallFinished:
    """A call has ended, or waits for a person.

    Attributes:
        call: The call of its `CallStarted`.
        result: The call's own result. If it is `approval_required`, the run pauses.
    """

    call: Call
    result: Result[Any]


RunEvent: TypeAlias = Event | CallStarted | CallFinished
"""Any event of a streamed run. Later releases may add kinds of event."""
