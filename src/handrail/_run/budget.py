"""What one call of `run` may spend, and has spent. Resuming starts afresh."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf
from time import perf_counter

from handrail._ask.exchange import check_timeout
from handrail._core.errors import DefinitionError
from handrail._core.results import Failure, Usage, failed


@dataclass(slots=True)
class Budget:
    max_steps: int
    max_calls: int
    token_budget: int | None
    timeout: float | None

    steps: int = 0
    calls: int = 0
    usage: Usage = field(default_factory=Usage)
    started: float = field(default_factory=perf_counter)

    def __post_init__(self) -> None:
        _check("max_steps", self.max_steps, 1)
        _check("max_calls", self.max_calls, 0)
        if self.token_budget is not None:
            _check("token_budget", self.token_budget, 1)
        check_timeout(self.timeout)

    def time_left(self) -> float | None:
        return None if self.timeout is None else self.timeout - (perf_counter() - self.started)

    def lateness(self) -> Failure | None:
        left = self.time_left()
        if left is None or left > 0:
            return None
        return failed("timeout", "The run did not finish in time.", self.started, retryable=True)

    def bar_to_asking(self) -> Failure | None:
        if (late := self.lateness()) is not None:
            return late
        if self.steps == self.max_steps:
            return self._exceeded("max_steps")
        return self._exceeded("token_budget") if self._tokens_left() <= 0 else None

    def bar_to_calling(self, count: int) -> Failure | None:
        """A reply's calls are refused together: half of a plan may be worse than none of it."""
        if self.calls + count > self.max_calls:
            return self._exceeded("max_calls")
        return self._exceeded("token_budget") if self._tokens_left() < 0 else None

    def _tokens_left(self) -> float:
        return (self.token_budget or inf) - self.usage.input_tokens - self.usage.output_tokens

    def _exceeded(self, limit: str) -> Failure:
        message = f"The run stopped at its limit, {limit}={getattr(self, limit)}."
        return failed("limit_exceeded", message, self.started)


def _check(name: str, limit: object, least: int) -> None:
    if type(limit) is not int or limit < least:
        raise DefinitionError(f"{name} must be an integer, {least} or more")
