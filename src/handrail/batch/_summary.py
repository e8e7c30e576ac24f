"""How far a job has come."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from handrail._core.results import Usage


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """The whole job so far, earlier runs included, of which `resumed` rows were found written.

    `total` is an estimate until the input has been read to its end. `failures` counts by
    category. A job that ends without being `finished` has spent its token budget.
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


@dataclass(slots=True)
class Tally:
    """Running counts over output lines."""

    succeeded: int = 0
    repaired: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    first_failure: str | None = None
    usage: Usage = field(default_factory=Usage)

    @property
    def rows(self) -> int:
        return self.succeeded + self.failures.total()

    def count(self, row: int, error: dict[str, Any] | None, meta: dict[str, Any]) -> None:
        if error:
            self.failures[error["category"]] += 1
            self.first_failure = self.first_failure or f"row {row}: {error['message']}"
        else:
            self.succeeded += 1
            self.repaired += bool(meta["repairs"])
        if "usage" in meta:
            self.usage += Usage(**meta["usage"])

    def add(self, other: Tally) -> None:
        self.succeeded += other.succeeded
        self.repaired += other.repaired
        self.failures += other.failures
        self.first_failure = self.first_failure or other.first_failure
        self.usage += other.usage


def tokens(usage: Usage) -> int:
    return usage.input_tokens + usage.output_tokens
