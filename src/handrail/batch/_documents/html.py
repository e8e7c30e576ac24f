"""Turns HTML into the text that a page shows: a line for each block, and a tab between cells."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser

from handrail._core.faults import Fault
from handrail.batch._documents import symbols
from handrail.batch._documents.document import PICTURE, File, Pieces, picture
from handrail.batch._documents.heights import DOWN, EDGE, UP, set_apart
from handrail.batch._documents.numerals import numeral

_CHARSET = re.compile(rb"<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*[\"']?([\w-]+)", re.I)
_UNSEEN = {"script", "style", "template", "datalist", "xml"}
_BLOCK = re.compile(
    "p|div|br|hr|h[1-6]|li|[oud]l|d[td]|caption|title|pre|blockquote|address|section|legend"
    "|article|header|footer|aside|nav|main|figure|figcaption|form|fieldset|center|summary|details"
)
_STRUCK = {"del", "s", "strike"}
# These only change how letters look, so a number may run on through them.
_EMPHASIS = {"b", "i", "u", "em", "strong", "font", "mark", "wbr"}
_RAISED = {"sup", "sub", "small"}
_LAYOUT_STYLE = re.compile("display|float|margin|padding|position|width|vertical-align")
_RAISED_STYLE = re.compile(r"vertical-align\s*:\s*+(?!baseline)|(?<![\w-])top\s*:|display: ?none")
_SUPERSCRIPT_STYLE = re.compile(
    r"vertical-align\s*:\s*(?:super|top|text-top|0*+\.?0*+[1-9])|(?<![\w-])top\s*:\s*-"
)
_FONT = re.compile(r"(?<![\w-])font(?:-family)?\s*:([^;,]*)", re.I)
_SYMBOL_FONT = re.compile(r"""(?:[^"']*\d\S*)?[\s"']*symbol[\s"']*""", re.I)
_LATIN_WORD = re.compile("[A-Za-z]{3}")
_NO_VALUE = {"hidden", "password", "submit", "button", "reset", "image", "file"}
_WIDEST_SPAN = 1000
# Matches a picture of 50 KB or more that is written into the page.
_LARGE_PICTURE = re.compile(rb"src=[\"']?data:image/[^\"'>]{66667}")
_STAMP_CHARACTERS = 100
_SPACER_PIXELS = 2
_LONGEST_FONT = 50


def read_html(file: File) -> Pieces:
    declared = _CHARSET.search(file.data[:65_536])
    charset = file.charset or (declared[1].decode() if declared else None)
    yield (text := html_text(replace(file, charset=charset).decode()))
    if len(PICTURE.sub("", text)) < _STAMP_CHARACTERS and _LARGE_PICTURE.search(file.data):
        reason = "a picture with little or no text, as with a scan; use --convert"
        yield Fault((), "missing", f"a page was not read: {reason}")


def html_text(html: str, *, keep_tabs: bool = False) -> str:
    """Return the text of a page. With `keep_tabs`, a tab in it separates columns, as in Word."""
    parser = _Parser(re.compile(r"[ \n\r\f]+" if keep_tabs else r"\s+"))
    # The extra tag flushes the pending text. `close` would too, but on older Pythons it takes
    # quadratic time in the number of unclosed tags.
    parser.feed(html + "<br>")
    while parser.tables:
        parser.handle_endtag("table")
    return _tidy(parser.page)


def table_row(cells: Iterable[str]) -> str:
    """Return a row as one line, so that each cell stays in its column."""
    return "\t".join(" ".join(re.sub(r"(?<=\d)\n(?=\d)", "; ", each).split()) for each in cells)


@dataclass
class _Table:
    """A table that is being read.

    Attributes:
        around: The pieces of text in which the table stands.
        row: The pieces of each cell of the current row.
        spanned: For each column, how many more rows a cell from above covers.
        is_nested: Whether the current row holds another table.
    """

    around: list[str]
    row: list[list[str]] = field(default_factory=list)
    spanned: dict[int, int] = field(default_factory=dict)
    is_nested: bool = False

    def start_cell(self, columns: int, rows: int) -> list[str]:
        while self.spanned.get(len(self.row)):
            self.row.append([])
        self.spanned |= dict.fromkeys(range(len(self.row), len(self.row) + columns), rows)
        self.row += [[] for _ in range(columns)]
        return self.row[-columns]

    def end_row(self) -> None:
        if not self.row:
            return
        cells = list(map(_tidy, self.row))
        # Mails lay out their pages with tables. The lines inside such a cell are kept.
        if self.is_nested or sum(map(bool, cells)) == 1:
            text = "\n".join(textwrap.indent(each, "\t" * at) for at, each in enumerate(cells))
        else:
            text = table_row(cells)
        self.around.append(f"\n{text}\n")
        self.spanned = {column: left - 1 for column, left in self.spanned.items() if left > 1}
        self.row, self.is_nested = [], False


@dataclass
class _List:
    """A list that is being read. `like` is a numeral in its style, or "" if it shows none."""

    like: str
    number: int

    def next_label(self, value: str) -> str:
        self.number = _integer(value, self.number + 1)
        return f"\n{numeral(self.number, self.like)}. " if self.like else "\n"


class _Parser(HTMLParser):
    def __init__(self, white_space: re.Pattern[str]) -> None:
        super().__init__()
        self._white_space = white_space
        self.page: list[str] = []
        self.tables: list[_Table] = []
        self._pieces = self.page  # Text goes here: the page, or the current cell.
        self._unseen: str | None = None
        self._keeps_lines = False
        self._options: list[tuple[bool, list[str]]] = []
        self._outside_select: list[str] | None = None
        self._lists: list[_List] = []
        # For each open element of a tag: the tag that it acts as, and the mark for its end.
        self._open = defaultdict[str, list[tuple[str, str]]](list)
        # For each open element that names a font: its tag, its depth, and whether that is Symbol.
        self._fonts: list[tuple[str, int, bool]] = []
        self._last = ""  # This is the last character of the text so far.
        self._closed = self._is_apart = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._unseen or tag in _UNSEEN:
            self._unseen = self._unseen or tag
            return
        given = {name: value or "" for name, value in attrs}
        start, end = _marks_of_height(tag, given)
        opened = self._open[tag]
        if tag != "br" and (_BLOCK.fullmatch(tag) or tag in ("td", "th")):
            self._fonts.clear()
        elif (is_symbol := _names_symbol(given)) is not None and tag not in ("br", "img", "input"):
            self._fonts.append((tag, len(opened), is_symbol))
        tag = _tag_of_style(given.get("style", "")) if tag == "span" else tag
        opened.append((tag, end))
        self._pieces.append(start)
        if tag in ("ol", "ul"):
            is_counted = tag == "ol" and "reversed" not in given
            like = given.get("type", "1") if is_counted else ""
            self._lists.append(_List(like, _integer(given.get("start", ""), 1) - 1))
        self._keeps_lines |= tag in ("pre", "textarea")
        if self._closed and self._last.isalnum() and not _is_emphasis(tag, given):
            self._is_apart = tag not in _RAISED
        if tag == "table":
            if self.tables:
                self.tables[-1].is_nested = True
            self.tables.append(_Table(self._pieces))
        elif tag == "tr" and self.tables:
            self.tables[-1].end_row()
        elif tag in ("td", "th") and self.tables:
            spans = _span(given.get("colspan", "")), _span(given.get("rowspan", ""))
            self._pieces = self.tables[-1].start_cell(*spans)
        elif tag == "li" and self._lists:
            self._pieces.append(self._lists[-1].next_label(given.get("value", "")))
        elif tag == "select":
            self._outside_select, self._options = self._pieces, []
        elif tag == "option" and self._outside_select is not None:
            self._pieces = []
            self._options.append(("selected" in given, self._pieces))
        else:
            self._pieces.append(_text_of_tag(tag, given))

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            self._unseen = None if tag == self._unseen else self._unseen
            return
        tag, end = self._open[tag].pop() if self._open[tag] else (tag, "")
        while self._fonts and self._fonts[-1][1] >= len(self._open[self._fonts[-1][0]]):
            self._fonts.pop()
        self._pieces.append(end)
        if tag in ("ol", "ul") and self._lists:
            self._lists.pop()
        self._keeps_lines &= tag not in ("pre", "textarea")
        self._closed = True
        if tag in ("select", "table") and self._outside_select is not None:
            chosen = [text for is_selected, text in self._options if is_selected]
            shown = chosen or [text for _, text in self._options[:1]]
            self._pieces, self._outside_select = self._outside_select, None
            self._pieces.append(f" {', '.join(map(_tidy, shown))} ")
        if tag == "table" and self.tables:
            self.tables[-1].end_row()
            self._pieces = self.tables.pop().around
        elif tag in _STRUCK or _BLOCK.fullmatch(tag) or tag == "textarea":
            self._pieces.append("~~ " if tag in _STRUCK else "\n")

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        # Words get this font by accident, from a bullet, and browsers then show them in another.
        if self._fonts and self._fonts[-1][2] and not _LATIN_WORD.search(data):
            data = symbols.shown(data, "Symbol")
        if self._is_apart and data[:1].isalnum():  # Neighbouring elements are separate words.
            self._pieces.append(" ")
        self._last, self._closed, self._is_apart = data[-1:], False, False
        self._pieces.append(data if self._keeps_lines else self._white_space.sub(" ", data))


def _text_of_tag(tag: str, given: dict[str, str]) -> str:
    if tag == "input":
        kind = given.get("type", "").lower()
        if kind in ("checkbox", "radio"):
            return " [x] " if "checked" in given else " [ ] "
        return "" if kind in _NO_VALUE else f" {given.get('value', '')} "
    if tag == "img":
        size = min(_integer(given.get(side, ""), 99) for side in ("width", "height"))
        return f" {picture(given.get('alt', ''))} " if size > _SPACER_PIXELS else " "
    if tag in ("td", "th", "textarea"):
        return " "
    return " ~~" if tag in _STRUCK else "\n" if tag == "tr" or _BLOCK.fullmatch(tag) else ""


def _marks_of_height(tag: str, given: dict[str, str]) -> tuple[str, str]:
    """Return the marks for the start and the end of an element."""
    style = given.get("style", "")
    if tag == "sup" or _SUPERSCRIPT_STYLE.search(style):
        return UP, DOWN
    # Any class may be raised by a stylesheet, which is often in another file.
    may_be_raised = tag in _RAISED or given.get("class") or _RAISED_STYLE.search(style)
    return (EDGE, EDGE) if may_be_raised else ("", "")


def _names_symbol(given: dict[str, str]) -> bool | None:
    """Return whether an element's first font is Symbol, or `None` if it names no font."""
    font = (_FONT.findall(given.get("style", "")) or [given.get("face", "").split(",")[0]])[-1]
    return bool(_SYMBOL_FONT.fullmatch(font[-_LONGEST_FONT:])) if font else None


def _is_emphasis(tag: str, given: dict[str, str]) -> bool:
    """Return whether an element only formats its text, as the spans from a word processor do."""
    if tag == "span" and given.keys() & {"lang", "style"}:
        return "class" not in given and not _LAYOUT_STYLE.search(given.get("style", ""))
    return tag in _EMPHASIS


def _tag_of_style(style: str) -> str:
    """Return the tag that a span with this style acts as."""
    if "line-through" in style:
        return "s"
    return "sup" if _RAISED_STYLE.search(style) else "span"


def _span(written: str) -> int:
    return min(max(_integer(written, 1), 1), _WIDEST_SPAN)


def _integer(written: str, default: int) -> int:
    digits = re.match(r"\s*([0-9]{1,9})", written)
    return int(digits[1]) if digits else default


def _tidy(pieces: list[str]) -> str:
    lines = set_apart("".join(pieces)).split("\n")
    cells = (map(str.split, line.rstrip().split("\t")) for line in lines if line.strip())
    return "\n".join("\t".join(map(" ".join, each)) for each in cells)
