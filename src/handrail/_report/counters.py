"""Counters whose memory does not grow with the input."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Top(dict[K, V], Generic[K, V]):
    """A `defaultdict` that holds at most `size` keys, and keeps the heaviest.

    When it is full, it drops the half of its values with the lowest `weight`, and sets `pruned`.
    Until then, its counts are exact.
    """

    def __init__(self, size: int, new: Callable[[], V], weight: Callable[[V], int]) -> None:
        self._size, self._new, self._weight = size, new, weight
        self.pruned = False

    def __missing__(self, key: K) -> V:
        if len(self) >= self._size:
            self.pruned = True
            for rare, _ in self.ranked()[self._size // 2 :]:
                del self[rare]
        value = self[key] = self._new()
        return value

    def ranked(self) -> list[tuple[K, V]]:
        """Return the items, heaviest first."""
        return sorted(self.items(), key=lambda item: -self._weight(item[1]))


class Latencies:
    """Counts times in buckets 2% wide, so a percentile is right to within 1%."""

    _GROWTH = math.log(1.02)
    _SHORTEST = 1e-4

    def __init__(self) -> None:
        self._buckets: defaultdict[int, int] = defaultdict(int)
        self._min = math.inf
        self._max = 0.0

    def add(self, ms: float) -> None:
        self._buckets[round(math.log(max(ms, self._SHORTEST)) / self._GROWTH)] += 1
        self._min = min(ms, self._min)
        self._max = max(ms, self._max)

    def to_dict(self) -> dict[str, float] | None:
        if not self._buckets:
            return None
        return {f"p{p}": self._percentile(p) for p in (50, 90, 99)} | {"max": self._max}

    def _percentile(self, percent: int) -> float:
        rank = math.ceil(sum(self._buckets.values()) * percent / 100)
        for bucket in sorted(self._buckets):
            rank -= self._buckets[bucket]
            if rank <= 0:
                break
        middle = float(f"{math.exp(bucket * self._GROWTH):.5g}")
        return min(max(middle, self._min), self._max)


class Series:
    """A histogram that counts labels by position, such as "failed" by time.

    Positions may be added in any order. The buckets take the next of `widths` whenever there would
    be more than `MAX_BUCKETS`. Each width must divide the next. After the last, the width doubles.
    """

    MAX_BUCKETS = 100

    def __init__(self, widths: Iterable[int]) -> None:
        self._widths = iter(widths)
        self.width = next(self._widths)
        self.buckets: dict[int, Counter[str]] = {}

    def add(self, position: int, label: str) -> None:
        start = position - position % self.width
        if start in self.buckets:
            self.buckets[start][label] += 1
            return
        self.buckets[start] = Counter({label: 1})
        while max(self.buckets) - min(self.buckets) >= self.width * self.MAX_BUCKETS:
            self._widen()

    def _widen(self) -> None:
        self.width = next(self._widths, self.width * 2)
        narrow, self.buckets = self.buckets, {}
        for start, counts in narrow.items():
            self.buckets.setdefault(start - start % self.width, Counter()).update(counts)
