"""How the steps of a call tell it that they are over."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from handrail._core.errors import Executed
from handrail._core.results import Category

# A tool that calls `sys.exit`, as argparse does on bad input, has failed: it has no say over the
# life of the program. Every other BaseException is an interruption, and propagates.
CRASHES = (Exception, SystemExit)

# What a tool returned, or what it raised. Passing the exception as a value keeps a tool's own
# TimeoutError or StopIteration from being taken for the machinery's.
Outcome = tuple[Any, BaseException | None]


class Stopped(Exception):
    """handrail itself ends the call. `predicate` is what follows the tool's name in the message.

    Without `executed`, the call reports what its attempts add up to so far.
    """

    def __init__(
        self,
        category: Category,
        predicate: str,
        *,
        executed: Executed | None = None,
        retryable: bool = False,
    ) -> None:
        self.category = category
        self.predicate = predicate
        self.executed = executed
        self.retryable = retryable


def outcome_of(function: Callable[..., Any], *arguments: Any) -> Outcome:
    try:
        return function(*arguments), None
    except CRASHES as error:
        return None, error


async def awaited_outcome_of(awaitable: Awaitable[Any]) -> Outcome:
    try:
        return await awaitable, None
    except CRASHES as error:
        return None, error
