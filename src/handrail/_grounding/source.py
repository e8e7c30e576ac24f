"""A text that values are looked up in. Each index is built once, on first use."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property

from handrail._grounding.characters import PLAIN, Span
from handrail._grounding.dates import Day, Reading, find_dates
from handrail._grounding.numbers import index_numbers, number_key
from handrail._grounding.times import Clock, find_times
from handrail._grounding.words import Words

_MIDNIGHT = (0, 0, 0)
_SAME_LINE = re.compile(r"[^\n]{0,200}")


class Source:
    """A source text. Each `find_` method returns the span that holds a value, or `None`.

    `order` is "dmy" or "mdy" to allow only that reading of a date such as 03/04/2031.
    """

    def __init__(self, text: str) -> None:
        self._text, self._plain = text, text.translate(PLAIN)
        self._strings: dict[str, Span | None] = {}

    def find_string(self, value: str) -> Span | None:
        if value not in self._strings:
            self._strings[value] = self._words.find(value)
        return self._strings[value]

    def find_number(self, value: Decimal) -> Span | None:
        return self._numbers.get(number_key(value))

    def find_date(self, value: date, order: str | None) -> Span | None:
        return next(filter(None, map(self._days.get, _keys(value, order))), None)

    def find_time(self, value: time) -> Span | None:
        return self._clocks.get((value.hour, value.minute, value.second))

    def find_moment(self, value: datetime, order: str | None) -> Span | None:
        """Return a span that covers the date and its time. A date alone matches midnight."""
        clock = value.hour, value.minute, value.second
        spans = (self._moments.get((*key, clock)) for key in _keys(value, order))
        alone = self.find_date(value, order) if clock == _MIDNIGHT else None
        return next(filter(None, spans), alone)

    @cached_property
    def _words(self) -> Words:
        return Words(self._text, self._plain)

    @cached_property
    def _numbers(self) -> dict[str, Span]:
        return index_numbers(self._plain)

    @cached_property
    def _dates(self) -> list[Reading]:
        return find_dates(self._text, self._plain)

    @cached_property
    def _times(self) -> list[tuple[Clock, Span]]:
        return find_times(self._plain)

    @cached_property
    def _days(self) -> dict[tuple[Day, str], Span]:
        return {(day, order): span for day, span, order in reversed(self._dates)}

    @cached_property
    def _clocks(self) -> dict[Clock, Span]:
        return dict(reversed(self._times))

    @cached_property
    def _moments(self) -> dict[tuple[Day, str, Clock], Span]:
        """The span of each pair of a date and a time.

        A time is paired with the date before it, and with a closer date that follows on its line.
        """
        readings: dict[Span, list[Reading]] = {}
        for reading in self._dates:
            readings.setdefault(reading[1], []).append(reading)
        spans = list(readings)
        found: dict[tuple[Day, str, Clock], Span] = {}
        for clock, (start, end) in self._times:
            at = bisect_left(spans, (start, end))
            before, after = spans[max(0, at - 1) : at], spans[at : at + 1]
            if before and after:
                is_closer = after[0][0] - end <= start - before[0][1]
                starts_a_line = not _SAME_LINE.fullmatch(
                    self._plain, min(before[0][1], start), start
                )
                if not (
                    _SAME_LINE.fullmatch(self._plain, end, after[0][0])
                    and (is_closer or starts_a_line)
                ):
                    after = []
                elif starts_a_line:
                    before = []
            for span in before + after:
                for day, _, order in readings[span]:
                    found.setdefault((day, order, clock), (min(start, span[0]), max(end, span[1])))
        return found


def _keys(value: date, order: str | None) -> Iterator[tuple[Day, str]]:
    """Yield each way that a date may have been read, the fullest first."""
    short = [f"{value.year % 100:02}"] if 1900 <= value.year < 2100 else []
    for year in (f"{value.year:04}", *short, ""):
        for assumed in ("", order) if order else ("", "dmy", "mdy"):
            yield Day(year, value.month, value.day), assumed
