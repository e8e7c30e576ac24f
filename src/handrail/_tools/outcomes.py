"""How a tool, or a stage of the pipeline, reports that it has ended."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

from handrail._core.errors import Executed
from handrail._core.faults import Fault
from handrail._core.results import Category

# The exceptions that fail a call. A tool that calls `sys.exit`, as argparse does on bad input, has
# failed and must not end the program. Any other BaseException is an interruption, and propagates.
CRASHES = (Exception, SystemExit)

# An outcome is the pair (returned value, raised exception). The exception is passed as a value so
# that a tool's own TimeoutError or StopIteration is never mistaken for one from a future or a
# coroutine.
Outcome = tuple[Any, BaseException | None]


class CallStopped(Exception):
    """Raised by a stage to end the call with a failure.

    The failure's message is the tool's name followed by `reason`, as in "refund did not run,
    because ...". If `executed` is `None`, the failure reports what the attempts have done so far.
    The exception's `__cause__` becomes `result.exception`.
    """

    def __init__(
        self,
        category: Category,
        reason: str,
        *,
        executed: Executed | None = None,
        retryable: bool = False,
        faults: tuple[Fault, ...] = (),
    ) -> None:
        self.category = category
        self.reason = reason
        self.executed = executed
        self.retryable = retryable
        self.faults = faults


async def awaited_outcome_of(awaitable: Awaitable[Any]) -> Outcome:
    try:
        return await awaitable, None
    except CRASHES as error:
        return None, error
