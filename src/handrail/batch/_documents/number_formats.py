"""Writes a number as its cell's format shows it, except that no digit is rounded away."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from functools import lru_cache

# Matches one part of a format. The groups without a name, and `sign`, are text that is shown.
_PART = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]'
    r"|\[(?P<test>[<>]=?|<>|=) *(?P<bound>[-+]?\d*\.?\d+(?:E[-+]?\d+)?) *\]|\[[^\]]*\]|[_*]."
    r"|(?P<free>General|@|E[-+][#0]+|(?<=[#0?])/[#?\d]+)|(?P<digit>[#0?])"
    r"|(?P<point>(?<=[#0?,])\.|\.(?=[#0?]))"
    r"|(?<=[#0?])(?:,++(?=[#0?])|(?P<thousands>,+))|(?P<sign>.)",
    re.IGNORECASE,
)
_TESTS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_MINUS = re.compile(r"^ *[-−–]|[-−–] *$")
_DASH = re.compile(r"(?<!\w)[-−–—]|[-−–—](?!\w)")
# Matches places with thousands' separators that are written out. Like commas, these are dropped.
_GROUPED = re.compile(r"(?:#++[ ,'’\xa0\u202f])++##0")
_SECONDS = {"h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class _Section:
    """One of the parts of a format that semicolons separate.

    Attributes:
        condition: The comparison and the bound that it states, such as (">=", 1000).
        whole: Each place before the point ("0", "#" or "?"), and the text that follows it.
        places: The least number of decimals.
        shift: The power of ten to multiply by.
    """

    condition: tuple[str, float] | None
    before: str
    whole: tuple[tuple[str, str], ...]
    after: str
    places: int
    shift: int

    @property
    def is_plain(self) -> bool:
        """Whether it shows just a number, with no text and no leading zeros."""
        pads = any(place == "0" for place, _ in self.whole[:-1])
        return not (pads or (self.before + self.after).strip() or any(t for _, t in self.whole))

    @property
    def is_bracketed(self) -> bool:
        return "(" in self.before and ")" in self.after

    def unsigned(self) -> _Section:
        """Return it without the minus or the brackets that say that a number is negative."""
        before, after = self.before, self.after
        if self.is_bracketed:
            before, after = before.replace("(", "", 1), after.replace(")", "", 1)
        return replace(self, before=_MINUS.sub("", before), after=_MINUS.sub("", after))


def shown(number: int | float, number_format: str) -> str | None:
    """Return a number with the text and zeros of its format, or `None` if that adds nothing."""
    sections = _sections(number_format)
    if (section := _chosen(sections, number)) is None:
        return None
    first, is_negative = sections[0], number < 0
    has_no_zero = not section.places and all(place != "0" for place, _ in section.whole)
    if not number and first.whole and has_no_zero and _DASH.search(section.before + section.after):
        section = first  # Accounts show zero as a dash.
    if not section.whole:
        return (section.before + section.after).strip() or None
    if is_negative and section is not first:
        # A format that shows positive numbers as negative, as for costs, has its own signs.
        is_negative = first == first.unsigned()
        section = section.unsigned() if is_negative else section
    if section.is_plain and is_negative == (number < 0):
        return None
    before, digits = section.before.lstrip(), _digits(abs(number), section)
    if is_negative:
        before = f"{before}-" if any(map(str.isalpha, before)) else f"-{before}"
    return f"{before}{digits}{section.after}".rstrip()


def elapsed(span: timedelta, number_format: str) -> str:
    """Return a duration from the unit that its format has in brackets, as 37:30 for [h]:mm."""
    letters = re.sub(r'"[^"]*"|\\.|\[(?![hms]+\])[^\]]*\]', "", number_format.lower())
    largest = found[1] if (found := re.search(r"\[([hms])", letters)) else "h"
    rest, fields = abs(span), list[str]()
    for unit in "hms"["hms".index(largest) :]:
        if not fields or rest or unit in letters:
            count, rest = divmod(rest, timedelta(seconds=_SECONDS[unit]))
            fields.append(f"{count:02}" if fields else str(count))
    fraction = f".{rest.microseconds:06}".rstrip("0") if rest else ""
    return "-" * (span < timedelta()) + ":".join(fields) + fraction


def _chosen(sections: list[_Section], number: int | float) -> _Section | None:
    usual = {2: [(">=", 0.0)], 3: [(">", 0.0), ("<", 0.0)]}.get(len(sections), [])
    for at, section in enumerate(sections):
        condition = section.condition or (usual[at] if at < len(usual) else None)
        if condition is None or _TESTS[condition[0]](number, condition[1]):
            return section
    return None


def _digits(number: int | float, section: _Section) -> str:
    exact = Decimal(repr(number)).scaleb(section.shift).normalize()
    whole, _, decimals = f"{exact:f}".partition(".")
    whole = whole.rjust(len(section.whole))
    first = len(whole) - len(section.whole) + 1  # The first place takes any digits left over.
    filled, text = [whole[:first], *whole[first:]], ""
    for digit, (place, following) in zip(filled, section.whole, strict=True):
        text += digit.strip() or "0" * (place == "0")
        # A separator with no digit before it would read as a sign or a point.
        text += following if text else following.strip(" ,.'’-")
    decimals = decimals.ljust(section.places, "0")
    return f"{text}.{decimals}" if decimals else text


@lru_cache(256)
def _sections(number_format: str) -> list[_Section]:
    """Return the sections for numbers. A later one with @, or a fourth, is for text."""
    groups: list[list[re.Match[str]]] = [[]]
    for part in _PART.finditer(number_format):
        groups.append([]) if part["sign"] == ";" else groups[-1].append(part)
    later = (parts for parts in groups[1:3] if all(part["free"] != "@" for part in parts))
    return [_section(parts) for parts in (groups[0], *later)]


def _section(parts: list[re.Match[str]]) -> _Section:
    condition, shift, places = None, 0, 0
    texts = [""]  # These are the text before the first place, and the text after each.
    whole: list[str] = []
    is_whole, is_free, after = True, False, ""
    for part in parts:
        shift += 2 * (part["sign"] == "%") - 3 * len(part["thousands"] or "")
        if part["test"]:
            condition = part["test"], float(part["bound"])
        elif part["digit"] and is_whole:
            texts[-1] += after
            whole.append(part["digit"])
            texts.append(after := "")
        elif part["digit"]:
            places += part["digit"] == "0"
        elif part["point"] or part["free"]:
            texts[-1] += after
            is_whole, is_free, after = False, is_free or bool(part["free"]), ""
        else:
            after += part[1] or part[2] or part[3] or part["sign"] or ""
    if is_free or not (whole or is_whole):  # A fraction or an exponent is written as a decimal.
        whole, texts = ["0"], [texts[0], ""]
    if _GROUPED.fullmatch("".join(map(operator.add, whole, texts[1:]))):
        texts[1:] = [""] * len(whole)
    with_texts = tuple(zip(whole, texts[1:], strict=True))
    return _Section(condition, texts[0], with_texts, after, places, shift)
