"""The limits of one call of `run`, and what it has spent. A resumed run starts from zero."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf
from time import perf_counter

from handrail._core.errors import DefinitionError
from handrail._core.results import Failure, failed
from handrail._core.usage import Usage
from handrail._runtime.deadline import check_timeout, deadline_after, has_passed


@dataclass(slots=True)
class Budget:
    """The limits of one run, and what the run has spent.

    Each `check_` method returns the failure that stops the run, or `None` to go on.
    """

    max_steps: int
    max_calls: int
    token_budget: int | None
    timeout: float | None

    steps: int = 0
    calls: int = 0
    usage: Usage = field(default_factory=Usage)
    started: float = field(default_factory=perf_counter)
    deadline: float | None = None

    def __post_init__(self) -> None:
        _check_limit("max_steps", self.max_steps, 1)
        _check_limit("max_calls", self.max_calls, 0)
        if self.token_budget is not None:
            _check_limit("token_budget", self.token_budget, 1)
        check_timeout(self.timeout)
        self.deadline = deadline_after(self.timeout)

    def check_deadline(self) -> Failure | None:
        if not has_passed(self.deadline):
            return None
        return failed("timeout", "The run did not finish in time.", self.started, retryable=True)

    def check_request(self) -> Failure | None:
        if (late := self.check_deadline()) is not None:
            return late
        if self.steps == self.max_steps:
            return self._exceeded("max_steps")
        return self._exceeded("token_budget") if self._tokens_left() <= 0 else None

    def check_calls(self, count: int) -> Failure | None:
        """Check a reply's calls as a group, because running half a plan may be worse than none."""
        if self.calls + count > self.max_calls:
            return self._exceeded("max_calls")
        return self._exceeded("token_budget") if self._tokens_left() < 0 else None

    def _tokens_left(self) -> float:
        return (self.token_budget or inf) - self.usage.input_tokens - self.usage.output_tokens

    def _exceeded(self, limit: str) -> Failure:
        message = f"The run stopped at its limit, {limit}={getattr(self, limit)}."
        return failed("limit_exceeded", message, self.started)


def _check_limit(name: str, limit: object, least: int) -> None:
    if type(limit) is not int or limit < least:
        raise DefinitionError(f"{name} must be an integer, {least} or more")
