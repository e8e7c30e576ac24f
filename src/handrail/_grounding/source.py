"""A text that values are looked up in. Each index is built once, on first use."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from functools import cached_property

from handrail._grounding.characters import Span
from handrail._grounding.dates import Day, Reading, find_dates, order_of
from handrail._grounding.numbers import Numbers
from handrail._grounding.pages import without_margins
from handrail._grounding.text import Text
from handrail._grounding.times import Clock, find_times, offsets_at
from handrail._grounding.words import Words

_MIDNIGHT = (0, 0, 0)
_SAME_LINE = re.compile(r"[^\n]{0,200}")


class Source:
    """A source text. Each `find_` method returns the spans that hold a value, in order.

    `order` is "dmy" or "mdy" to allow only that reading of a date such as 03/04/2031. With `None`,
    the text's other dates decide, if they can.
    """

    def __init__(self, text: str) -> None:
        self.text = text

    def find_string(self, value: str) -> list[Span]:
        spans = self._words.find(value)
        if not spans and self._body:
            return self._body.find(value)
        return spans

    def find_number(self, value: Decimal) -> list[Span]:
        return self._numbers.find(value)

    def find_date(self, value: date, order: str | None) -> list[Span]:
        """Return the mentions with the date's year, or else those with no year."""
        for keys in _keys(value, order or self._order):
            if spans := {span for key in keys for span in self._days.get(key, ())}:
                return sorted(spans)
        return []

    def find_time(self, value: time) -> list[Span]:
        return self._in_zone(value, self._clocks.get((value.hour, value.minute, value.second), []))

    def find_moment(self, value: datetime, order: str | None) -> list[Span]:
        """Return spans that cover the date and its time. A date alone matches midnight."""
        clock = value.hour, value.minute, value.second
        for keys in _keys(value, order or self._order):
            if spans := {span for key in keys for span in self._moments.get((*key, clock), ())}:
                return self._in_zone(value, sorted(spans))
        return self.find_date(value, order) if clock == _MIDNIGHT else []

    def _in_zone(self, value: datetime | time, spans: list[Span]) -> list[Span]:
        """Return `spans` without those that state another UTC offset than `value` has."""
        if (offset := value.utcoffset()) is None:
            return spans
        stated = {span: offsets_at(self._text, span, value.hour, value.minute) for span in spans}
        return [span for span in spans if offset in stated[span] or not stated[span]]

    @cached_property
    def _text(self) -> Text:
        return Text(self.text)

    @cached_property
    def _words(self) -> Words:
        return Words(self._text)

    @cached_property
    def _body(self) -> Words | None:
        """The words without page numbers and running headers, if the text has any."""
        body = without_margins(self.text)
        return None if body == self.text else Words(Text(body))

    @cached_property
    def _numbers(self) -> Numbers:
        return Numbers(self._text, self._is_in_date)

    def _is_in_date(self, at: int) -> bool:
        index = bisect_right(self._sure_dates, at, key=lambda span: span[0])
        return any(at < end for _, end in self._sure_dates[max(0, index - 2) : index])

    @cached_property
    def _dates(self) -> list[Reading]:
        return find_dates(self._text)

    @cached_property
    def _sure_dates(self) -> list[Span]:
        return sorted({each.span for each in self._dates if each.is_sure})

    @cached_property
    def _order(self) -> str | None:
        return order_of(self._text, self._dates)

    @cached_property
    def _times(self) -> list[tuple[Clock, Span]]:
        return find_times(self._text)

    @cached_property
    def _days(self) -> dict[tuple[Day, str], list[Span]]:
        days = defaultdict(list)
        for each in self._dates:
            days[each.day, each.order].append(each.span)
        return days

    @cached_property
    def _clocks(self) -> dict[Clock, list[Span]]:
        clocks = defaultdict(list)
        for clock, span in self._times:
            clocks[clock].append(span)
        return clocks

    @cached_property
    def _moments(self) -> dict[tuple[Day, str, Clock], list[Span]]:
        """The spans of each pair of a date and a time.

        A time is paired with the date before it, and with a closer date that follows on its line.
        """
        readings: dict[Span, list[Reading]] = {}
        for reading in self._dates:
            readings.setdefault(reading.span, []).append(reading)
        spans = list(readings)
        found: dict[tuple[Day, str, Clock], list[Span]] = defaultdict(list)
        for clock, (start, end) in self._times:
            at = bisect_left(spans, (start, end))
            before, after = spans[max(0, at - 1) : at], spans[at : at + 1]
            if before and after:
                is_closer = after[0][0] - end <= start - before[0][1]
                starts_a_line = not _SAME_LINE.fullmatch(
                    self._text.plain, min(before[0][1], start), start
                )
                if not (
                    _SAME_LINE.fullmatch(self._text.plain, end, after[0][0])
                    and (is_closer or starts_a_line)
                ):
                    after = []
                elif starts_a_line:
                    before = []
            for span in before + after:
                for _, day, order, _ in readings[span]:
                    found[day, order, clock].append((min(start, span[0]), max(end, span[1])))
        return found


def _keys(value: date, order: str | None) -> Iterator[list[tuple[Day, str]]]:
    """Yield the ways that a date may have been read: with its year, and then without."""
    short = [f"{value.year % 100:02}"] if 1900 <= value.year < 2100 else []
    orders = ("", order) if order else ("", "dmy", "mdy")
    for years in ([f"{value.year:04}", *short], [""]):
        yield [(Day(year, value.month, value.day), each) for year in years for each in orders]
