"""Counts of the rows that a job has done."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from typing import Any

from handrail._core.prices import Bill
from handrail._core.usage import Usage, usage_from


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """The state of a batch job. Its counts include the rows of earlier runs.

    Attributes:
        finished: Every row is in the output. A job that returns without being finished has
            reached its `limit` or spent its token budget.
        total: The rows in the input.
        succeeded: The rows that were accepted.
        failed: The rows that failed.
        repaired: The accepted rows whose reply needed a repair.
        resumed: The rows that were already in the output when this run started.
        failures: The number of failed rows in each error category, commonest first.
        first_failure: The number and message of the first failed row that was written.
        usage: The tokens and requests spent, also on failures that a retry has replaced.
        seconds: How long this run has taken.
        usage_by_model: The part of `usage` for each model.
        cost_by_model: What each model has cost, in US dollars at today's list prices. It is `None`
            for a model with no known price, and without the extra `prices`.
        cost: The sum of `cost_by_model`, or `None` if any model that used tokens has no price.
        estimated_usage: What the whole job will use, if the rest is like the rows so far.
        estimated_cost: What the whole job will then cost, or `None` if `cost` is.
    """

    finished: bool
    total: int
    succeeded: int
    failed: int
    repaired: int
    resumed: int
    failures: Mapping[str, int]
    first_failure: str | None
    usage: Usage
    seconds: float
    usage_by_model: Mapping[str, Usage] = field(default_factory=dict)
    cost_by_model: Mapping[str, float | None] = field(default_factory=dict)
    cost: float | None = None
    estimated_usage: Usage = field(default_factory=Usage)
    estimated_cost: float | None = None


@dataclass(slots=True)
class Tally:
    """Running counts over output lines."""

    succeeded: int = 0
    repaired: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    first_failure: str | None = None
    usage: Usage = field(default_factory=Usage)
    bill: Bill = field(default_factory=Bill)

    @property
    def rows(self) -> int:
        return self.succeeded + self.failures.total()

    def usage_for(self, rows: int) -> Usage:
        """Estimate the usage of `rows` more rows, from the average of the rows counted so far."""
        return Usage(*(round(count * rows / (self.rows or 1)) for count in astuple(self.usage)))

    def count(self, line: dict[str, Any]) -> None:
        if error := line["error"]:
            self.failures[error["category"]] += 1
            self.first_failure = self.first_failure or f"row {line['row']}: {error['message']}"
        else:
            self.succeeded += 1
            self.repaired += bool(line["meta"]["repairs"])
        if "usage" in line["meta"]:
            self.usage += usage_from(line["meta"]["usage"])
            self.bill.add_stored(line["meta"])

    def add(self, other: Tally) -> None:
        self.succeeded += other.succeeded
        self.repaired += other.repaired
        self.failures += other.failures
        self.first_failure = self.first_failure or other.first_failure
        self.usage += other.usage
        self.bill.merge(other.bill)


def total_tokens(usage: Usage) -> int:
    return usage.input_tokens + usage.output_tokens
