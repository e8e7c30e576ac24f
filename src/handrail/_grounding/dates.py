"""Finds the dates of a text, with every reading that each one has."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from handrail._grounding.characters import Span
from handrail._grounding.numbers import NUMBER_START, ORDINAL, whole_number

# English, German, French, Spanish, Italian, Portuguese and Dutch, without accents.
_MONTH_NAMES = (
    "january januar janner janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz maerz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_MONTHS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, 5, None)
    if name[:length] != "jui"  # It starts both juin and juillet.
}
_ALSO_WORDS = ("out", "set", "ago", "gen")  # These are months only between a day and a year.
_NAMES = "|".join(sorted(_MONTHS, key=len, reverse=True))

_GAP = r"(?:\s{0,20}+[-/.,_|\\]{0,2}+\s{0,20}+)"
# Digits after a colon belong to a time in "10:05", but not in "Date:05".
_NOT_IN_TIME = r"(?<!\d)(?<!\d:)"
_DAY = rf"(?:{_NOT_IN_TIME}\d\d?(?!\d|:\d| ?[ap]\.?m\b)|\b{ORDINAL})"
_SUFFIX = r"(?: ?(?:st|nd|rd|th|er|o)\b|[°º])?"
_MONTH = rf"(?<![a-z])(?P<month>{_NAMES})(?![a-z])"
_UNTIL = r"\s?(?:-|&|to|and|until)\s?"
_REST_OF_AMOUNT = r"[.,]\d{2,3}(?!\d)"
# Two digits are no year in "5 June 25,00", or in "5 June, 12 July".
_SHORT_YEAR = rf"\d\d(?!{_REST_OF_AMOUNT}|[-. ]{{0,2}}(?:{_NAMES})(?![a-z]))"
_YEAR = (
    rf"(?:{_GAP}(?:(?:of|del?|in)\s+)?'?(?P<year>(?:1[5-9]|2[01])\d\d|{_SHORT_YEAR})"
    r"(?!\d|[:.]\d\d(?!\d)|st|nd|rd|th| ?[ap]\.?m\b))?"
)
_DAY_FIRST = re.compile(
    rf"(?P<day>{_DAY}){_SUFFIX}(?:\.?{_UNTIL}(?P<other>{_DAY}){_SUFFIX})?"
    rf"{_GAP}(?:(?:day\s+of|of|de)\s+)?{_MONTH}{_YEAR}"
)
_MONTH_FIRST = re.compile(
    rf"{_MONTH}(?P<gap>{_GAP})(?:the\s+)?(?!(?<=\s)\d\d?{_REST_OF_AMOUNT})"
    rf"(?P<day>{_DAY}){_SUFFIX}"
    rf"(?:(?!(?P=gap)\d\d(?!\d)){_UNTIL}(?P<other>{_DAY}){_SUFFIX})?"
    rf"(?: \d\d:\d\d:\d\d(?: [a-z]{{3,4}})?(?= \d{{4}}))?{_YEAR}"
)
_YEAR_FIRST = re.compile(rf"(?<!\d)(?P<year>[12]\d{{3}}){_GAP}{_MONTH}{_GAP}(?P<day>{_DAY})")
# Matches three numbers with the same separator between them. The lookahead lets matches overlap, as
# in "2 03 04 2031".
_NUMERIC = re.compile(
    _NOT_IN_TIME + r"(?=((\d{4}|\d\d?)(?:\s{0,3}([^\w\s:]|_)\s{0,20}(\d\d?)\s{0,3}\3\s{0,20}"
    r"|\s{1,2}(\d\d?)\s{1,2})'?(\d{4}|\d\d?))(?!\d|[:.]\d\d(?![\d.:])))"
)
_COMPACT = re.compile(NUMBER_START + r"\d{8}(?![.,]?\d)")
_WITHOUT_YEAR = re.compile(
    r"(?<![\d/])(?<!\d[.:])(?<!/\s)"
    r"(\d\d?)(?:/(\d\d?)(?!\d|\s{0,3}/|[-.,]\d)"
    r"|\.(\d\d?)\.(?!\d|\s{1,20}(?:\d\d){1,2}(?![.,]?\d)))"
)
# With a dash, two numbers are more often a range. These start a line, or one has a leading zero.
_DASHED_WITHOUT_YEAR = re.compile(
    r"(?<![\w/-])(?<!\d[.,:])(?:^|(?=0|\d\d-0))(\d\d)-(\d\d)(?!\w|\s{0,3}[-/]|[.,:]\d)",
    re.MULTILINE,
)
_EAST_ASIAN = re.compile(
    r"(?<!\d)(?:(\d{4}|\d\d)\s?[年년]\s?)?(\d\d?)\s?[月월]\s?(\d\d?)\s?[日일号]"
)
_NEXT_WORD = re.compile(r" [a-z]{3}|[A-Za-z]{2}")
_MONTH_BEFORE = re.compile(rf"(?<![a-z])(?:{_NAMES})[-. ]{{0,2}}\Z")
_CENTS = re.compile(r"(?<=\d[.,])\d\d\s")


class Day(NamedTuple):
    """A date as it was read. `year` has four digits, two or none."""

    year: str
    month: int
    day: int


# A reading is a date, its span, and the order that it assumes: "dmy", "mdy", or "" if the text is
# unambiguous.
Reading = tuple[Day, Span, str]


def find_dates(text: str, plain: str) -> list[Reading]:
    """Return the readings of each date in `text`, whose `PLAIN` form is `plain`, in order."""
    found = [*_with_names(text, plain), *_in_digits(plain)]
    real = [(d, span, order) for d, span, order in found if 0 < d.month < 13 and 0 < d.day < 32]
    return sorted(real, key=lambda reading: reading[1])


def _with_names(text: str, plain: str) -> Iterator[Reading]:
    # A month's name may have a number on both sides, and so match several patterns. Only the
    # matches with the longest year count.
    by_month: dict[int, list[re.Match[str]]] = {}
    for pattern in (_DAY_FIRST, _MONTH_FIRST, _YEAR_FIRST):
        for match in pattern.finditer(plain):
            if match["month"] not in _ALSO_WORDS or (pattern is _DAY_FIRST and match["year"]):
                by_month.setdefault(match.start("month"), []).append(match)
    for matches in by_month.values():
        best = max(map(_fullness, matches))
        for match in matches:
            if _fullness(match) == best:
                year = match["year"] or ""
                # In "5 June, 12 guests" or "5 June, 1500 guests", the number may be a count and not
                # a year.
                may_count = year[:2] not in ("19", "20") or len(year) == 2
                is_unsure = match["month"] not in _ALSO_WORDS and (
                    _has_stray_year(match) or (may_count and _NEXT_WORD.match(text, match.end()))
                )
                for day in filter(None, (match["day"], match.groupdict().get("other"))):
                    for written in {year, ""} if is_unsure else {year}:
                        date = Day(written, _MONTHS[match["month"]], whole_number(day))
                        yield date, match.span(), ""


def _fullness(match: re.Match[str]) -> tuple[int, bool, bool]:
    """Return a reading's rank.

    A longer year wins, then a day that belongs to no other entry, then no comma before the month.
    """
    return (
        0 if _has_stray_year(match) else len(match["year"] or ""),
        not _has_stray_day(match),
        "," not in match.string[match.start() : match.start("month")],
    )


def _has_stray_day(match: re.Match[str]) -> bool:
    """Return whether the day is on another line than its month, or is the cents of an amount."""
    start, end = sorted((match.start("day"), match.start("month")))
    return "\n" in match.string[start:end] or bool(_CENTS.match(match.string, match.start("day")))


def _has_stray_year(match: re.Match[str]) -> bool:
    """Return whether a year of two digits may be something else, as in a bank statement.

    It may start the next line, or be the real day, as 18 is in "4.12 Jun 18" and "Jun 17 Jun 18".
    """
    plain, start = match.string, match.start()
    return len(match["year"] or "") == 2 and bool(
        "\n" in match[0]
        or _has_stray_day(match)
        or _MONTH_BEFORE.search(plain, max(0, start - 12), start)
    )


def _in_digits(plain: str) -> Iterator[Reading]:
    for match in _NUMERIC.finditer(plain):
        first, mark, middle, last = match[2], match[3], match[4] or match[5], match[6]
        start, end = match.span(1)
        around = plain[max(0, start - 2) : start], plain[end : end + 2][::-1]
        if mark and any(side[1:] == mark and side[0].isdecimal() for side in around):
            continue  # The match is part of a longer code, such as an IP address.
        if len(last) < 4 and (len(first) == 4 or int(first) > 31):
            yield Day(first, int(middle), int(last)), (start, end), ""
        elif len(last) > 1:
            yield from _both_orders(first, middle, last, (start, end))
    for match in _COMPACT.finditer(plain):
        digits = match[0]
        yield Day(digits[:4], int(digits[4:6]), int(digits[6:])), match.span(), ""
        yield from _both_orders(digits[:2], digits[2:4], digits[4:], match.span())
    for match in _WITHOUT_YEAR.finditer(plain):
        yield from _both_orders(match[1], match[2] or match[3], "", match.span())
    for match in _DASHED_WITHOUT_YEAR.finditer(plain):
        yield from _both_orders(match[1], match[2], "", match.span())
    for match in _EAST_ASIAN.finditer(plain):
        yield Day(match[1] or "", int(match[2]), int(match[3])), match.span(), ""


def _both_orders(first: str, second: str, year: str, span: Span) -> Iterator[Reading]:
    yield Day(year, int(second), int(first)), span, "dmy"
    yield Day(year, int(first), int(second)), span, "mdy"
