"""Finds a string among the words of a text, ignoring case, spacing, accents and punctuation.

The words are folded and joined into one string, the *skeleton*. A value is found where its own
skeleton occurs between the start of one word and the end of another.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right

from handrail._grounding.characters import BEFORE_NUMBERS, CLASSES, CURRENCIES, FOLDED, PLAIN, Span

# In text translated by `CLASSES`, this matches a run of letters, a run of digits, or one character
# of an unspaced script.
_RUN = re.compile("a[am]*|0[0m]*|um*")
_HYPHENATION = re.compile(r"- ?\n{1,2} {0,20}")
_LONGEST_KEY = 64
# A number with more digits, such as a telephone number, matches however it is grouped.
_FEW_DIGITS = 6
# But the groups of a date, a version or an IP address are numbers of their own.
_SEPARATE_GROUPS = re.compile(r"\d[./]\d{1,3}[./]\d|\d-\d\d?-\d")
_T_BEFORE_TIME = re.compile(r"(?<=-\d\d)t\d\d:|(?<=-\d\dt)\d\d:")
_DECIMAL = re.compile(r"(?<![\d.,])(\d++(?:[.,]\d{3}(?!\d))*+)[.,]\d++(?![.,]\d)")
_DIGITS_APART = re.compile(r"(?<=\d)\W+(?=\d)")
# At the edge of a match, these show that the match is only part of a longer number or e-mail
# address.
_NUMBER_GOES_ON = re.compile(r"\d[-./:]\d|\d,\d(?:\d\d(?!\d)|\d?(?![\d,]))")
_CODE_GOES_ON = re.compile(r"-(?:[a-z]{1,2}\b|[a-z]{1,20}\d)")
_CODE = re.compile(r"(?=\S*\d)\w+-\S+")
# Matches at the dash of a range of times, dates or amounts, as in 10:00-11:30.
_RANGE = re.compile(r"(?:(?<=([:./,])\d\d)|(?<=([./])\d{4}))-\d{1,9}(?:\1|\2)\d")
_ADDRESS_GOES_ON = re.compile(r"\w[-._+]\w")
_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+")
_NOT_IN_ADDRESS = re.compile(r"[^\w.+@-]")


class Words:
    """The words of `text`, whose `PLAIN` form is `plain`."""

    def __init__(self, text: str, plain: str) -> None:
        self._plain = plain
        # These map a word's start and end in the skeleton to its start and end in the text.
        self._starts: dict[int, int] = {}
        self._ends: dict[int, int] = {}
        self._by_prefix: dict[str, list[int]] = {}
        classes = text.translate(CLASSES)
        pieces, length, last_end, last_class = [""], 0, 0, "u"
        for run in _RUN.finditer(classes):
            start, end = run.span()
            piece, kind = text[start:end].translate(FOLDED), classes[start]
            if "u" in (kind, last_class):
                goes_on = False
            elif start == last_end:
                # Letters that touch digits form one word, except in the likes of "EUR12", "Nr12"
                # and "2031-06-05T10:30".
                is_apart = piece in CURRENCIES if kind == "a" else pieces[-1] in BEFORE_NUMBERS
                goes_on = not (is_apart or _T_BEFORE_TIME.match(plain, start))
            else:
                is_split = plain[last_end] == "-" and _HYPHENATION.fullmatch(plain, last_end, start)
                goes_on = bool(is_split) and last_class == "a" and text[start].islower()
            if goes_on:
                self._ends.pop(length, None)
            else:
                self._starts[length] = start
            pieces.append(piece)
            length, last_end, last_class = length + len(piece), end, kind
            self._ends[length] = end
        self._skeleton = skeleton = "".join(pieces)
        # In this order, the words at which any one prefix starts are neighbours.
        self._sorted = sorted(self._starts, key=lambda at: skeleton[at : at + _LONGEST_KEY])

    def find(self, value: str) -> Span | None:
        """Return the first span of the text that holds `value`."""
        plain, wanted = value.translate(PLAIN).strip(), skeleton_of(value)
        if not wanted:  # The value is empty, or has only symbols, such as "€".
            at = self._plain.find(plain) if plain else -1
            return None if at < 0 else (at, at + len(plain))
        for at in self._candidates(wanted[:_LONGEST_KEY]):
            if at + len(wanted) in self._ends and self._skeleton.startswith(wanted, at):
                start, end = self._starts[at], self._ends[at + len(wanted)]
                span = self._with_symbols(plain, start, end)
                if (
                    self._is_whole(plain, start, end)
                    and _same_numbers(plain, self._plain[start:end])
                    and _same_address(plain, self._plain[span[0] : span[1]])
                ):
                    return span
        return None

    def _candidates(self, prefix: str) -> list[int]:
        """Return the offsets of the words at which `prefix` starts in the skeleton, in order."""

        def text_at(at: int) -> str:
            return self._skeleton[at : at + len(prefix)]

        if prefix not in self._by_prefix:
            first = bisect_left(self._sorted, prefix, key=text_at)
            end = bisect_right(self._sorted, prefix, first, key=text_at)
            self._by_prefix[prefix] = sorted(self._sorted[first:end])
        return self._by_prefix[prefix]

    def _is_whole(self, value: str, start: int, end: int) -> bool:
        plain = self._plain
        if _CODE_GOES_ON.match(plain, end) and _CODE.fullmatch(plain, start, end):
            return False
        goes_on = _ADDRESS_GOES_ON if "@" in value else _NUMBER_GOES_ON
        return not any(
            at >= 0 and goes_on.match(plain, at) and not _RANGE.match(plain, at + 1)
            for at in (start - 2, end - 1)
        )

    def _with_symbols(self, value: str, start: int, end: int) -> Span:
        """Widen a span over the symbols around the value's words, as in "$5" or "Inc."."""
        classes = value.translate(CLASSES)
        before, after = value[: len(value) - len(classes.lstrip())], value[len(classes.rstrip()) :]
        start -= len(before) * self._plain.endswith(before, 0, start)
        return start, end + len(after) * self._plain.startswith(after, end)


def skeleton_of(text: str) -> str:
    """Return the folded words of a text. A mark that follows no word is left out."""
    runs = _RUN.finditer(text.translate(CLASSES))
    return "".join(text[run.start() : run.end()] for run in runs).translate(FOLDED)


def _same_numbers(value: str, found: str) -> bool:
    """Return whether two matches group digits alike: 12.50 is not 1250, and 1-23 is not 12-3."""
    if value == found:
        return True
    gaps, found_gaps = (_offsets(t, _DIGITS_APART, 0) for t in (value, found))
    if not (gaps or found_gaps):
        return True
    if not (_offsets(value, _DECIMAL, 1) <= found_gaps and _offsets(found, _DECIMAL, 1) <= gaps):
        return False
    if gaps <= found_gaps or found_gaps <= gaps:
        return True
    is_long = sum(map(str.isdecimal, value)) > _FEW_DIGITS
    return is_long and not (_SEPARATE_GROUPS.search(value) and _SEPARATE_GROUPS.search(found))


def _same_address(value: str, found: str) -> bool:
    """Return whether an e-mail address keeps its punctuation: ann.lee@ is not annlee@."""
    if "@" not in found or not _ADDRESS.fullmatch(value):
        return True
    spellings = value, found, _HYPHENATION.sub("", found)
    wanted, *readings = (_NOT_IN_ADDRESS.sub("", text).strip(".") for text in spellings)
    return wanted in readings


def _offsets(text: str, pattern: re.Pattern[str], group: int) -> set[int]:
    """Return where each match of a group ends, counted in the digits of `text`."""
    offsets, digits, counted = set(), 0, 0
    for match in pattern.finditer(text):
        digits += sum(map(str.isdecimal, text[counted : match.end(group)]))
        counted = match.end(group)
        offsets.add(digits)
    return offsets
