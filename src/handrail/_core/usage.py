"""Counts the tokens and requests that an operation used, and converts the counts for storage."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True, repr=False)
class Usage:
    """The tokens and model requests used, summed over every attempt. `+` adds two usages.

    `cached_tokens`, `reasoning_tokens` and `cache_write_tokens` are already included in the input
    and output totals, and are left out of comparisons.

    Attributes:
        input_tokens: The tokens of the requests.
        output_tokens: The tokens of the replies, hidden reasoning included.
        requests: How many requests were sent, failed ones included.
        cached_tokens: The input tokens that were read from the provider's cache.
        reasoning_tokens: The output tokens that were reasoning, where the provider says so.
        cache_write_tokens: The input tokens that were written to that cache.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    requests: int = 0
    cached_tokens: int = field(default=0, compare=False)
    reasoning_tokens: int = field(default=0, compare=False)
    cache_write_tokens: int = field(default=0, compare=False)

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.requests + other.requests,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )

    def __repr__(self) -> str:
        return f"Usage({', '.join(f'{name}={n}' for name, n in usage_dict(self).items())})"


USAGE_TOTALS = ("input_tokens", "output_tokens", "requests")
USAGE_PARTS = ("cached_tokens", "reasoning_tokens", "cache_write_tokens")


def usage_dict(usage: Usage) -> dict[str, int]:
    """Return the stored form of `usage`, without the `USAGE_PARTS` counts that are zero."""
    totals = {name: getattr(usage, name) for name in USAGE_TOTALS}
    return totals | {name: count for name in USAGE_PARTS if (count := getattr(usage, name))}


def usage_from(stored: Mapping[str, Any]) -> Usage:
    """Return the `Usage` for a stored dict, ignoring any counts that a later release adds."""
    return Usage(*(stored.get(name, 0) for name in USAGE_TOTALS + USAGE_PARTS))
