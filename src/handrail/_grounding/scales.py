"""Scale words such as "million", after a number or in the heading of a table, in any language."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from handrail._grounding.characters import CURRENCY, PLAIN, UNSPACED_SCRIPTS, WORD
from handrail._grounding.text import Text, cldr

# CLDR has no loanwords, and only one abbreviation for each language. These replace its entries.
_MORE = {
    1: "十 십",
    2: "hundred hundert 百 백",
    3: "thousands tsd tkr milliers migliaia milhares 仟",
    5: "lakhs lac lacs",
    6: "mm mkr miljoenen मिलियन",
    7: "crore crores करोड़",
    9: "b bn bln billion mds mdkr बिलियन",
    12: "tn trn tln trillions ट्रिलियन",
}
_CODES = ("usd", "eur", "gbp", "chf", "sek", "nok", "dkk", "aud", "cad", "rmb", "inr", "jpy", "zar")
_BEFORE_CODE = {"k": 3, "t": 3, "m": 6}  # As in "TEUR" and "MSEK".
# In a text with these words, of German, French or Danish, "billion" is a million million.
_LONG_SCALE = frozenset(["der", "das", "und", "ist", "von", "les", "des", "une", "est", "og", "af"])
_EITHER = {"billions": [9, 12], "t": [3, 12], "bil": [9, 12]}
# These are also ordinary words or units. The first kind may still be a scale with no currency.
_ALSO_WORDS = frozenset(
    ["bin", "bill", "bio", "mia", "mie", "mill", "ming", "k", "jt", "rb", "мил"]
)
_ALSO_UNITS = frozenset(["min", "kun", "afe", "tri", "mano", "miler", "lak", "kcr", "京"])
_SHORT_BUT_SURE = frozenset(["bn", "mn", "tỷ", "εκ"])
_FOR_MONEY = frozenset(["k", "m", "mm", "b", "t", "tn", "md", "mi", "bi", "tr", "cr", "м"])
_NOTE_MARK = re.compile(r"(?!(?<=m)[²³]\Z)[⁰¹²³⁴-⁹]{1,3}\Z")  # But m² is a unit.
_UNSPACED = re.compile(UNSPACED_SCRIPTS)
_STARTS_A_WORD = re.compile("千[克米瓦卡焦葉]|兆[瓦赫帕]|百分|만[큼료]")

_NEXT_WORD = re.compile(
    rf"(\.? {{0,2}}|\u00a0|-| ?\n{{1,2}}|\) ?|\*{{1,3}} | \*{{1,3}})"  # Stars are Markdown's.
    rf"(?:de |ka |na |{CURRENCY} )?({WORD.pattern})"
)
_MONEY = (
    rf"(?:{CURRENCY}|euros?|doll?ars?|pounds|lira|avro|kronor|kroner|reais|pesos|francs)(?![a-z])"
)
# In "5 m €12.00", the currency belongs to the next number.
_MONEY_AFTER = re.compile(rf"\.?[ \u00a0]?{_MONEY}(?! ?\d)")
_MONEY_BEFORE = re.compile(rf"(?<![a-z]){CURRENCY}[ \u00a0]?[-(]?\Z")
_PERCENT = re.compile(r"\)?[ \u00a0]?(?:%|per ?cent\b)")

# A scale word is a heading after "in" or a currency, or where it stands apart like "(millions)".
_OPENS_HEADING = re.compile(
    rf"(?:(?P<sure>\b(?:in|en|em|i|w|в|у)|(?<![a-z]){CURRENCY}|\()|[\[:,\t]|^)[ \u00a0']?\Z",
    re.MULTILINE,
)
_ENDS_HEADING = re.compile(
    rf"\.? ?(?:[)\],:\t\n]|\Z|(?:of |de |di |d')?"
    rf"(?:(?:[a-z.]+ ){{0,2}}(?:{_MONEY}|yen|yuan|rupees|won\b)|shares|units|tonnes|руб|грн))"
)
# These match "£m" and "M€", "USDm", "$'000" and "百万円".
_SYMBOL_HEADING = re.compile(
    r"[$€£¥\u20a0-\u20bf](?<!\d.)(?<!\d .)"
    r"(?: ?'?(k|m|mm|mn|b|bn)\b(?![-'.]\w)|(?<=\b([kmt]).)(?<!\d ..))"
)
_CODE_HEADING = re.compile(rf"(?:{'|'.join(_CODES)})(m|mn|bn|k)")
_ZEROS_HEADING = re.compile(r"000(?<![\d.,\u00a0]000)(?<!\d[ ']000)(,000)?(?:'?s)?(?!\w|[.,]\d)")
_BEFORE_ZEROS = re.compile(rf"(?:['(]|{CURRENCY} ?|\bin )\Z")
_ASIAN_HEADING = re.compile(
    r"[千仟百万萬億亿천백만억](?<![\d千仟百万萬천백].)(?<!\d .)[万萬만]? ?[円元원]"
)


class Scale(NamedTuple):
    """The powers of ten that the words after a number may stand for, and where those words end.

    The powers include 0 if the words may mean something else.
    """

    powers: frozenset[int]
    end: int


@cache
def _words() -> dict[str, list[int]]:
    tables = cldr()
    words = tables["short scales"] | tables["scales"] | _EITHER
    words |= {_key(word): [power] for power, each in _MORE.items() for word in each.split()}
    words |= {prefix + code: [power] for prefix, power in _BEFORE_CODE.items() for code in _CODES}
    # A long word is recognised without its accents too.
    return {word.translate(PLAIN): powers for word, powers in words.items() if word[5:]} | words


@cache
def plain_words() -> frozenset[str]:
    """Return the scale words that need no currency beside them, in their `PLAIN` form."""
    return frozenset(w.translate(PLAIN) for w in _words() if _is_sure(w) or w in _ALSO_WORDS)


def _key(word: str) -> str:
    return unicodedata.normalize("NFC", word.casefold())


def _is_sure(word: str) -> bool:
    """Return whether a scale word means nothing else."""
    is_long = len(word) > 2 or word in _SHORT_BUT_SURE or bool(_UNSPACED.match(word))
    return is_long and word not in _ALSO_WORDS and word not in _ALSO_UNITS


class Scales:
    """The scale words of one text."""

    def __init__(self, text: Text) -> None:
        self._text, self._plain = text, text.plain

    def of(self, start: int, end: int) -> Scale | None:
        """Return the scale of the number at this span, from its own words."""
        if percent := _PERCENT.match(self._plain, end):
            return Scale(frozenset([0, -2]), percent.end())
        found = None
        for _ in range(3):  # Words multiply, as in "mil millones".
            if not (more := self._next(start, end)) or (found and 0 in more.powers):
                break
            powers = found.powers if found else [0]
            found = Scale(frozenset(a + b for a in powers for b in more.powers), more.end)
            end = more.end
        return found or self._before(start, end)

    def _before(self, start: int, end: int) -> Scale | None:
        """Return the scale of a word before the number, as in Swahili's "milioni 5"."""
        word = self._plain[max(0, start - 12) : start].removesuffix(" ").rpartition(" ")[2]
        powers = cldr()["scales before"].get(word)
        return Scale(frozenset([0, *powers]), end) if powers else None

    def _next(self, start: int, end: int) -> Scale | None:
        plain = self._plain
        if not (match := _NEXT_WORD.match(plain, end)):
            return None
        at, written = match.start(2), self._text.original[slice(*match.span(2))]
        written = _NOTE_MARK.sub("", written)
        if _UNSPACED.match(written):  # No space shows where the word ends.
            written = next((written[:n] for n in range(8, 0, -1) if written[:n] in _words()), "")
        word, gap, last = _key(written), match[1], at + len(written)
        if not (powers := _words().get(word)) or (gap[:1] == "." and plain[end - 1].isdecimal()):
            return None
        if word == "billion" and len(self._text.words & _LONG_SCALE) > 1:
            powers = [12]
        if at > match.end(1) and not _is_sure(word):
            return None  # As in "12 EUR k".
        if _is_sure(word):
            # At the start of a line, or in "제5조" (Article 5), the word may not be the number's.
            is_sure = not (
                ("\n" in gap and not written.islower())
                or _STARTS_A_WORD.match(plain, at)
                or plain[start - 1 : start] == "제"
            )
            return Scale(frozenset(powers + [0] * (not is_sure)), last)
        is_for_money = word in _FOR_MONEY and "\n" not in gap
        if _MONEY_AFTER.match(plain, last) and (is_for_money or word in _ALSO_WORDS):
            return Scale(frozenset(powers), last)
        if is_for_money and _MONEY_BEFORE.search(plain, max(0, start - 6), start):
            # On a receipt, a letter after a price is its class of tax.
            is_price = plain[end - 3 : end - 2] in (".", ",")
            is_sure = not gap and (word in ("k", "m", "mm", "tn") or (word == "b" and not is_price))
            return Scale(frozenset(powers + [0] * (not is_sure)), last)
        if word in _ALSO_WORDS or (written in ("M", "B") and not gap):
            return Scale(frozenset([0, *powers]), last)
        return None

    @cached_property
    def headings(self) -> dict[int, int]:
        """For each power of ten that a heading names, the start of the first page that has one."""
        first: dict[int, int] = {}
        for at, power in sorted(self._headings()):
            if power not in first:
                first[power] = self._text.original.rfind("\f", 0, at) + 1
        return first

    def _headings(self) -> Iterator[tuple[int, int]]:
        """Yield the place and the power of each heading, such as "(in millions)" or "$'000"."""
        text, plain, words = self._text, self._plain, _words()
        for start, end in text.places_of(filter(_is_sure, text.words & plain_words())):
            opens = _OPENS_HEADING.search(plain, max(0, start - 8), start)
            is_apart = opens and opens["sure"] and not plain.startswith(" of ", end)
            if opens and (is_apart or _ENDS_HEADING.match(plain, end)):
                powers = words.get(_key(text.original[start:end]), [])
                yield from ((start, power) for power in powers)
        for start, _ in text.places_of(["miles"]):  # This is Spanish for thousands.
            yield from [(start, 3)] * plain.endswith("en ", 0, start)
        for match in filter(None, map(_CODE_HEADING.fullmatch, text.words)):
            yield plain.find(match[0]), words[match[1]][0]
        for match in _SYMBOL_HEADING.finditer(plain):
            yield match.start(), words[match[1] or match[2]][0]
        for match in _ZEROS_HEADING.finditer(plain):
            at = match.start()
            if "s" in match[0] or _BEFORE_ZEROS.search(plain, max(0, at - 5), at):
                yield at, 6 if match[1] else 3
        for match in () if plain.isascii() else _ASIAN_HEADING.finditer(plain):
            yield match.start(), sum(words[each][0] for each in match[0][:-1].strip())
