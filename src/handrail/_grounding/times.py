"""Finds the times of day in a text, with every reading that each one has."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import timedelta

from handrail._grounding.characters import Span
from handrail._grounding.number_words import BELOW_100, CARDINAL, whole_number
from handrail._grounding.text import Text

Clock = tuple[int, int, int]  # A clock is the hour, minute and second.

_PERIOD = "morning|afternoon|evening|night|tonight"
_EAST_ASIAN_PERIOD = "午前|上午|오전|午後|下午|晚上|오후"
_BEFORE_NOON = ("a", "morning", "午前", "上午", "오전")
_S = r"\s{1,20}"
_WORD_END = r"(?![a-z\d])"  # Unlike \b, this also matches before an underscore or Japanese text.
_LABEL = "time|uhrzeit|zeit|heure|hora|las|ore|alle|om|kl"  # After these, 14.05 is a time.
_FIRST_WORDS = BELOW_100.union(
    f"at|um|half|quarter|noon|midday|midnight|{_LABEL}|{_PERIOD}".split("|")
)
_HOUR_OR_PERIOD = re.compile(rf"\d+|{_EAST_ASIAN_PERIOD}")
_FOUR_DIGITS = re.compile(r"\d\d{3,}")
_TIME = re.compile(
    rf"(?:\b(?P<at>at|um){_S}|\b(?P<label>{_LABEL})[.:\s]{{0,20}}"
    rf"|(?P<before>\b(?:{_PERIOD})(?={_S})|{_EAST_ASIAN_PERIOD})\s{{0,20}}(?:at{_S})?)?"
    rf"(?:\b(?P<offset>half|quarter|\d\d?|{CARDINAL})(?:{_S}minutes)?[-\s]{{1,4}}"
    rf"(?P<direction>past|after|to|before)[-\s]{{1,4}})?"
    rf"(?:\b(?P<named>noon|midday|midnight)\b"
    rf"|(?P<hour>(?<![\d+])(?<!\d[:.])(?:(?<!\d,)|(?=\d\d?:\d\d))\d\d?(?!\d)|\b{CARDINAL})"
    # In "Day 1: 17:15", the first colon ends a label.
    rf"(?:(?P<mark> ?:(?: (?!\d\d[:.h]\d\d))?|[.h]| h )"
    rf"(?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d)(?:[.,]\d+)?)?(?!\d)"
    rf"(?:(?<=:\d\d:\d\d)-[01]\d:[03]0(?!:))?"
    rf"|(?P<asian>\s?[時时点시])(?:\s?(?P<asian_minute>[0-5]?\d|半)[分분]?)?"
    rf"(?:\s?(?P<asian_second>[0-5]?\d)[秒초])?"
    rf"|(?<=[a-z])[-\s]{{1,4}}(?:oh{_S})?(?P<spoken>{CARDINAL}))?"
    rf"(?P<unit>\s?(?:o\W?\s?clock|uhr|hrs|h){_WORD_END})?"
    rf"(?:\s{{0,20}}(?P<meridiem>[ap])\.?\s?m{_WORD_END}"
    rf"|{_S}(?:(?:in{_S}the|at|this){_S})?(?P<after>{_PERIOD})\b)?)"
)
# Matches the rest of a range such as "2-4pm", whose start takes its half of the day from its end.
_UNTIL = re.compile(r" ?(?:-|to|until) ?(\d\d?)(?:[:.][0-5]\d)? ?([ap])\.?m(?![a-z])")
# Matches a time with no separator: 20310605T143000, or 1430 hrs.
_COMPACT = re.compile(
    r"(?:(?<=\d{8}t)|(?<![\w.,])(?=\d{4} ?hrs\b))([01]\d|2[0-3])([0-5]\d)([0-5]\d)?(?!\d)"
)
_HOURS, _MINUTES = "(?:0?[0-9]|1[0-4])", "(?:[03]0|45)"
# Matches a time with its UTC offset, unless that may be an amount, a word or the end of a range.
_ZONED = re.compile(
    rf"""(?x)(?P<iso>(?<=\dt))?(?P<hour>\d\d?):(?P<minute>\d\d)(?P<seconds>:\d\d(?:[.,]\d{{1,9}})?)?
    (?:\ ?[ap]\.?m\.?)?
    (?: z\b
      | (?:\ [a-z]{{2,5}}(?=\ \(\w{{3}}\ ?[-+]))? \ ?\(?(?:utc|gmt)  # CEST (UTC+2)
        (?![a-z]|:?\ \d\d?:|\ ?[-+]\d\d?[.,]\d)
      | (?=(?: \ ?\+\d\d:\d\d | \ [-+]0\d{{3}} | \+\d{{4}}
            | (?(iso)|(?(seconds)|(?!))) (?:[-+]\d\d | \ -\d\d: | \ [-+]1\d{{3}}(?!\ ?[\w$€£]))
        ))(?P<bare>) )
    (?: \ ?(?P<sign>[-+]\ ?)(?P<hours>{_HOURS})(?::?(?P<minutes>{_MINUTES}))?
        (?![.,:]?\d|\ ?(?:z|[ap]\.?m)\b|(?(bare)(?!)|\ ?(?:utc|gmt)))
      | (?(bare)(?!)) )"""
)
_ZONE_LENGTH = 40


def offsets_at(text: Text, span: Span, hour: int, minute: int) -> set[timedelta]:
    """Return the UTC offsets that a text may state for one time of day in `span`."""
    offsets = set()
    for each in _ZONED.finditer(text.plain, span[0], span[1] + _ZONE_LENGTH):
        is_the_time = (int(each["hour"]) % 12, int(each["minute"])) == (hour % 12, minute)
        if is_the_time and each.start() < span[1]:
            size = timedelta(hours=int(each["hours"] or 0), minutes=int(each["minutes"] or 0))
            offsets.add(-size if "-" in (each["sign"] or "") else size)
            if each["sign"] == "- ":  # "9:00 UTC - 10:00" may also be a range.
                offsets.add(timedelta())
    return offsets


def find_times(text: Text) -> list[tuple[Clock, Span]]:
    """Return the readings of each time in a text, in order."""
    found, starts = [], [at for at, _ in text.places_of(_FIRST_WORDS)]
    for match in text.matches(_TIME, starts + text.starts(_HOUR_OR_PERIOD)):
        start = min(match.start(g) for g in ("before", "offset", "named", "hour") if match[g])
        found += [(clock, (start, match.end())) for clock in _readings(match)]
    for match in text.matches(_COMPACT, text.starts(_FOUR_DIGITS)):
        hour, minute, second = map(int, match.groups("0"))
        found += [((hour, minute, each), match.span()) for each in {second, 0}]
    return sorted(found, key=lambda reading: reading[1])


def _readings(match: re.Match[str]) -> Iterator[Clock]:
    period = match["meridiem"] or match["after"] or match["before"] or _period_of_range(match)
    written = match["minute"] or match["asian_minute"] or match["spoken"] or "0"
    minute = 30 if written == "半" else whole_number(written)
    second = int(match["second"] or match["asian_second"] or 0)
    offset = match["offset"] and {"half": 30, "quarter": 15}.get(match["offset"], 0)
    is_clear = period or offset or match["named"] or match["unit"] or match["asian"] or match["at"]
    has_minutes = match["mark"] and (match["mark"] != "." or match["label"])
    if not (is_clear or has_minutes or match["direction"] == "past"):
        return
    hours = [12 * (match["named"] != "midnight")] if match["named"] else _hours(match, period)
    shifts = [0]
    if match["offset"]:
        amount = offset or whole_number(match["offset"])
        shifts = [amount if match["direction"] in ("past", "after") else -amount]
        if match["direction"] == "to" and not offset:  # "9 to 5 pm" may also be two times.
            shifts = [0, *shifts * (amount % 5 == 0 and not match["minute"])]
            yield from ((hour, 0, 0) for hour in (amount, amount + 12) if hour < 24)
    for hour in hours:
        for shift in shifts:
            clock = divmod((hour * 60 + minute + shift) % 1440, 60)
            if minute < 60:
                # The value may omit the seconds that the text gives.
                yield from ((*clock, s) for s in {second, 0})


def _period_of_range(match: re.Match[str]) -> str | None:
    """Return "a" or "p" for the start of a range that ends with "am" or "pm", as in "11-1pm"."""
    plain, start, hour = match.string, match.start("hour"), match["hour"] or ""
    # A leading zero shows a 24-hour clock, and a digit two places before shows the end of a date.
    if not hour.isdecimal() or hour[0] == "0" or re.match(r"\d[-/]", plain[start - 2 : start]):
        return None
    if not (until := _UNTIL.match(plain, match.end())):
        return None
    return until[2] if int(hour) % 12 <= int(until[1]) % 12 else {"a": "p", "p": "a"}[until[2]]


def _hours(match: re.Match[str], period: str | None) -> list[int]:
    written = match["hour"]
    if (hour := whole_number(written)) > 12 or hour == 0:
        return [hour] if hour < 25 else []
    if period in ("night", "tonight") and hour % 12 < 5:
        return [hour % 12]
    if hour == 12 and period == "morning" and match["direction"] in ("to", "before"):
        return [12]
    if period:
        return [hour % 12 + 12 * (period not in _BEFORE_NOON)]
    # "7:30" and "ten o'clock" may be before or after noon. "07:30" and "10:30" are as written.
    is_24_hours = written.isdecimal() and len(written) == 2 and match["minute"]
    return [hour] if is_24_hours else [hour, (hour + 12) % 24]
