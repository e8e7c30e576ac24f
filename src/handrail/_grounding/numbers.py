"""Indexes the numbers of a text: in digits, in any country's notation, or in English words."""

from __future__ import annotations

import re
from collections.abc import Iterator
from decimal import Decimal

from handrail._grounding.characters import (
    BEFORE_NUMBERS,
    CLASSES,
    CURRENCIES,
    LETTER,
    NO_BREAK_SPACE,
    Span,
)

_CARDINAL_WORDS = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty
    ninety
"""
_ORDINAL_WORDS = """
    zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth
    thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth
    thirtieth
"""
_CARDINALS, _ORDINALS = _CARDINAL_WORDS.split(), _ORDINAL_WORDS.split()
_VALUES = [*range(20), *range(20, 100, 10)]
_WORD_VALUES = dict(zip(_CARDINALS + _ORDINALS, _VALUES + _VALUES, strict=False))
_POWERS = {"thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "trillion": 12}
_SHORT_POWERS = {"k": 3, "m": 6, "mn": 6, "mio": 6, "bn": 9, "mrd": 9}
_EAST_ASIAN_POWERS = {"千": 3, "천": 3, "万": 4, "萬": 4, "만": 4, "億": 8, "亿": 8, "억": 8}
_SHIFTS = _POWERS | _SHORT_POWERS | _EAST_ASIAN_POWERS | {"%": -2, "percent": -2}

_GAP = r"[-\s]{1,4}"


def _below_100(units: list[str], others: list[str]) -> str:
    tens = "|".join(_CARDINALS[20:])
    return rf"(?:(?:{tens})[-\s]{{0,4}}(?:{'|'.join(units)})|{'|'.join(others)})\b"


CARDINAL = _below_100(_CARDINALS[1:10], _CARDINALS)
ORDINAL = _below_100(_ORDINALS[1:10], _ORDINALS)
_AND = rf",?{_GAP}(?:and{_GAP})?"
_BELOW_1000 = (
    rf"(?:(?:{CARDINAL}|a){_GAP}hundred\b(?:{_AND}{CARDINAL}(?!{_GAP}hundred))?|{CARDINAL})"
)
_SCALED = rf"(?:{_BELOW_1000}|a){_GAP}(?:{'|'.join(_POWERS)})\b"
_IN_WORDS = re.compile(
    rf"\b(?=[aefhmnostz])(?P<minus>(?:minus|negative){_GAP})?(?:"
    rf"(?P<dozens>(?:half{_GAP}a|a|{CARDINAL}){_GAP}dozen\b)|{ORDINAL}"
    rf"|(?:{_SCALED}(?:{_AND}{_SCALED}){{0,4}}(?:{_AND}{_BELOW_1000})?|{_BELOW_1000})"
    rf"(?:{_GAP}point(?P<decimals>(?:{_GAP}(?:{'|'.join(_CARDINALS[:10])})\b){{1,9}})"
    rf"|{_GAP}and{_GAP}a{_GAP}(?P<half>half)\b)?)"
)
_WORD = re.compile("|".join(sorted([*_WORD_VALUES, *_POWERS, "hundred"], key=len, reverse=True)))

_LEADING_POINT = r"(?<![\w.,)])\."
# Matches where a number may start: not inside "1.5" or ".5", but after the dots of "Total....15".
NUMBER_START = rf"(?<!\d)(?<!\d[.,])(?<!{_LEADING_POINT})"
_GROUP = rf"{NO_BREAK_SPACE}\d{{3}}(?!\d)"
_IN_DIGITS = re.compile(rf"(?:{_LEADING_POINT})?\d++(?:[.,']\d++|{_GROUP})*+")
# Matches a number that is split by a space, a line break or a stray space from OCR. Such a gap may
# also separate two numbers, so both readings are indexed.
_WITH_SPACES = re.compile(
    NUMBER_START + r"(?=(\d{1,3}(?: \d{3}){1,6}(?:[.,]\d++)?"
    r"|\d{1,3}(?: ?[.,] ?\d{3}){1,6} ?[.,] ?\d\d"
    r"|\d[\d.,]{0,30}(?:(?: ?\. | [.,]| , )\d\d|[.,] ?\n{1,2} {0,20}\d[\d.,]{0,30}(?<=\d)))"
    r"(?![.,]?\d))"
)
_EURO_AS_POINT = re.compile(NUMBER_START + r"(\d{1,9})€(\d\d)(?![.,]?\d|\s?€)")
_FRACTIONS = {"¼": "25", "½": "5", "¾": "75"}
_WITH_FRACTION = re.compile(NUMBER_START + r"(?:(\d{1,9}) ?)?([¼½¾])")
# Matches a number such as 3万5000: hundred millions, ten thousands, thousands and the rest.
_PART = r"(\d,\d{3}|\d{1,4})"
_POWER = f"[{''.join(_EAST_ASIAN_POWERS)}]"
_KOREAN_SPACE = r"(?:(?<=[억만]) (?=[\d,]{1,5}[만천]))?"
_EAST_ASIAN = re.compile(
    rf"{NUMBER_START}(?=\d[\d,]{{0,4}}{_POWER}{_KOREAN_SPACE}\d)"
    rf"(?:{_PART}[億亿억]{_KOREAN_SPACE})?(?:{_PART}[万萬만]{_KOREAN_SPACE})?(?:(\d)[千천])?"
    rf"{_PART}?(?<=\S)(?![.,]?\d|{_POWER})"
)
# In a row such as 17,2031-06-05 the comma ends a cell, and is no decimal mark.
_DATE_OR_TIME_NEXT = re.compile(r"[-/]\d\d?[-/]\d|:\d\d")
_GROUPED = re.compile(
    rf"([1-9]\d{{0,2}}([.,' {NO_BREAK_SPACE}])(?:(?:\d\d,)+|(?:\d{{3}}\2)*)\d{{3}})"
    r"(?:(?!\2)[.,](\d+))?"
)
_UNGROUPED = re.compile(r"(\d*)(?:[.,](\d+))?")
_LONGEST = 400  # A number of more characters than this is ignored.
_LETTERS_BEFORE = re.compile(r"[^\W\d_]{1,4}\Z")
_MORE_OF_A_CODE = re.compile(r"(?!x\d|e[-+]?\d{1,3}\b)[a-z]{1,20}\d")
_EXPONENT = re.compile(r"e[-+]?\d{1,3}\b")
_SHIFT = re.compile(rf"\s?({'|'.join(_SHIFTS)})(?![a-z])")
_CURRENCY = rf"(?:[a-z]{{0,2}}[$£¥\u20a0-\u20bf]|{'|'.join(sorted(CURRENCIES))})"
_MINUS = re.compile(rf"(?:(?<![\w)%-])-(?:{_CURRENCY}\s?)?|{_CURRENCY}-|\bminus )\Z")
_PERHAPS_MINUS = re.compile(rf"(?:- ?|\()(?:{_CURRENCY}\s?)?\Z")
_MINUS_AFTER = re.compile(r"-(?!\w)| ?[cd]r\b")
_DASH_AFTER_LABEL = re.compile(r"(?<=[a-z]{3})-[\d.,]{0,30}\d[.,]\d\d(?!\d)")
_CLOSES = re.compile(rf"\s?(?:{_CURRENCY}|%)?\)")
_SPACED = re.compile(
    NUMBER_START + r"(?<!\d[:/])[1-9]\d{0,2}(?: \d{3}){1,6}(?:[.,]\d\d?)?(?![.,]?\d)"
)
_CLEARLY_ONE = re.compile(r",| 0| \d{3} ")
_CURRENCY_AFTER = re.compile(rf"(?<!\.\d\d)\s?{_CURRENCY}(?![a-z])")
_SIGN_BEFORE = re.compile(r"[$£¥\u20a0-\u20bf]")
_GROUPED_BY_MARKS = re.compile(r"\d[.,']\d{3}[.,]\d\d(?!\d)")
_AMOUNT = {mark: re.compile(rf"{NUMBER_START}\d+\{mark}\d\d(?![.,]?\d)") for mark in ".,"}


def index_numbers(plain: str) -> dict[str, Span]:
    """Return the first span of each number in a `PLAIN` text, by its `number_key`."""
    found: dict[str, Span] = {}
    # "1,250" could be one and a quarter. That reading is ruled out if the text always writes cents
    # after a point.
    allows_comma = not _AMOUNT["."].search(plain) or bool(_AMOUNT[","].search(plain))
    for start, end, written in _written_numbers(plain):
        if len(written) <= _LONGEST and _stands_alone(plain, start, end):
            for number in _readings(written, allows_comma):
                for value, span in _in_context(number, plain, start, end):
                    found.setdefault(number_key(value), span)
    for match in _IN_WORDS.finditer(plain):
        found.setdefault(number_key(_value_in_words(match)), match.span())
    return found


def number_key(number: Decimal) -> str:
    """Return a string that equal numbers share.

    The key is a string, because an attacker can choose numbers whose hashes collide.
    """
    digits, _, exponent = f"{number:e}".partition("e")
    return f"{digits.rstrip('0') if '.' in digits else digits + '.'}e{exponent}" if number else "0"


def _written_numbers(plain: str) -> Iterator[tuple[int, int, str]]:
    whole = [(start, end, plain[start:end]) for start, end in _grouped_by_spaces(plain).items()]
    whole += _east_asian_numbers(plain)
    yield from whole
    inside = {at for start, end, _ in whole for at in range(start, end)}
    yield from (number for number in _other_numbers(plain) if number[0] not in inside)


def _grouped_by_spaces(plain: str) -> dict[int, int]:
    """Return the start and end of each number such as 1 250,00 that is clearly not two numbers."""
    # This text groups thousands with a mark, so its spaces separate numbers.
    if _GROUPED_BY_MARKS.search(plain):
        return {}
    return {
        match.start(): match.end()
        for match in _SPACED.finditer(plain)
        if _CLEARLY_ONE.search(match[0])
        or _CURRENCY_AFTER.match(plain, match.end())
        or _SIGN_BEFORE.search(plain, max(0, match.start() - 1), match.start())
    }


def _east_asian_numbers(plain: str) -> Iterator[tuple[int, int, str]]:
    for match in _EAST_ASIAN.finditer(plain):
        parts = zip(match.groups("0"), (10**8, 10**4, 1000, 1), strict=True)
        yield *match.span(), str(sum(int(part.replace(",", "")) * unit for part, unit in parts))


def _other_numbers(plain: str) -> Iterator[tuple[int, int, str]]:
    for match in _IN_DIGITS.finditer(plain):
        written, start = match[0], match.start()
        is_one = _UNGROUPED.fullmatch(written) or _GROUPED.fullmatch(written)
        if is_one and not _DATE_OR_TIME_NEXT.match(plain, match.end()):
            yield start, match.end(), written
        else:
            # Split a list such as 1,2,3 into its items. A date or a version such as 1.2.3 has no
            # reading.
            for item in re.finditer(f"[^,{NO_BREAK_SPACE}]+", written):
                yield start + item.start(), start + item.end(), item[0]
    for match in _WITH_SPACES.finditer(plain):
        yield *match.span(1), re.sub(r"\s*([.,])\s*", r"\1", match[1])
    for match in _EURO_AS_POINT.finditer(plain):
        yield *match.span(), f"{match[1]}.{match[2]}"
    for match in _WITH_FRACTION.finditer(plain):
        yield *match.span(), f"{match[1] or 0}.{_FRACTIONS[match[2]]}"


def _stands_alone(plain: str, start: int, end: int) -> bool:
    """Return whether digits are a number, perhaps with a unit, and not part of a code like A12."""
    if not plain[start:end].isdecimal() or plain.startswith("%", end):
        return True
    if start and CLASSES[ord(plain[start - 1])] == LETTER:
        letters = _LETTERS_BEFORE.search(plain, max(0, start - 4), start)
        prefix = re.sub("[^a-z]", "", letters[0]) if letters else ""
        return prefix in BEFORE_NUMBERS or prefix == "x"
    return not _MORE_OF_A_CODE.match(plain, end)


def _readings(written: str, allows_comma: bool) -> Iterator[Decimal]:
    if grouped := _GROUPED.fullmatch(written):
        yield Decimal(f"{re.sub('[^0-9]', '', grouped[1])}.{grouped[3] or ''}")
    if (parts := _UNGROUPED.fullmatch(written)) and (allows_comma or not grouped or "." in written):
        yield Decimal(f"{parts[1]}.{parts[2] or ''}")


def _in_context(
    number: Decimal, plain: str, start: int, end: int
) -> Iterator[tuple[Decimal, Span]]:
    """Yield what a number may stand for, given its sign and a word such as "million" after it."""
    values = [(number, end)]
    if exponent := _EXPONENT.match(plain, end):
        values = [(Decimal(f"{number:f}{exponent[0]}"), exponent.end())]
    elif shift := _SHIFT.match(plain, end):
        values.append((Decimal(f"{number:f}e{_SHIFTS[shift[1]]}"), shift.end()))
    before = max(0, start - 7)
    has_sign = any(sign in plain[before:start] for sign in ("-", "(", "minus"))
    minus = _MINUS.search(plain, before, start) if has_sign else None
    for value, last in values:
        if minus:
            yield value.copy_negate(), (minus.start(), last)
            # At the start of a line the dash may be a bullet, so there the positive reading counts
            # too.
            if minus.start() and plain[minus.start() - 1] != "\n":
                continue
        yield value, (start, last)
        # A dash, brackets, "CR" or "DR" may mark a credit, or mean nothing.
        if after := _MINUS_AFTER.match(plain, last):
            yield value.copy_negate(), (start, after.end())
        elif has_sign and (sign := _PERHAPS_MINUS.search(plain, before, start)):
            if sign[0][0] == "(" and (closed := _CLOSES.match(plain, last)):
                yield value.copy_negate(), (sign.start(), closed.end())
            elif _is_lone_dash(plain, sign.start()) or _DASH_AFTER_LABEL.match(plain, sign.start()):
                yield value.copy_negate(), (sign.start(), last)


def _is_lone_dash(plain: str, at: int) -> bool:
    """Return whether a dash has a space after it, and does not follow a number as in "3 - 4"."""
    return plain.startswith("- ", at) and not plain[max(0, at - 6) : at].rstrip()[-1:].isdecimal()


def whole_number(written: str) -> int:
    """Return the value of digits, or of words such as "two thousand and five" or "twenty-first"."""
    if written.isdecimal():
        return int(written)
    total = group = 0
    for word in _WORD.findall(written):
        if word in _POWERS:
            total, group = total + (group or 1) * 10 ** _POWERS[word], 0
        else:
            group = (group or 1) * 100 if word == "hundred" else group + _WORD_VALUES[word]
    return total + group


def _value_in_words(match: re.Match[str]) -> Decimal:
    if dozens := match["dozens"]:
        return Decimal(6 if dozens.startswith("half") else 12 * (whole_number(dozens) or 1))
    words = _WORD.findall(match["decimals"] or "")
    decimals = "5" if match["half"] else "".join(str(_WORD_VALUES[word]) for word in words)
    return Decimal(
        f"{'-' * bool(match['minus'])}{whole_number(match[0].partition('point')[0])}.{decimals}"
    )
