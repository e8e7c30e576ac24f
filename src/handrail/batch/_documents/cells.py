"""The values of a workbook's cells, as its user sees them."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import islice, repeat
from typing import IO, Any, Self

from handrail._core.errors import import_extra
from handrail._core.faults import Fault
from handrail.batch._documents import number_formats

NOT_COMPUTED = Fault(
    (), "missing", "a formula with no saved value; open the workbook and save it again"
)
_MAX_LINES = 2**20
_ESCAPE = re.compile("_x((?![Dd][89A-Fa-f])[0-9A-Fa-f]{4})_")
# Matches a format such as 000 or "INV-"00-0000, whose numbers are codes and so are text.
_CODE = re.compile(r'(?=.*00)(?:[-0 ()]|"[^"]*"|\\.)+')


@dataclass(frozen=True, slots=True)
class WithUnit:
    """A number whose format adds a unit or other text, such as €120.50 or 15%."""

    number: int | float
    text: str
    number_format: str

    def __str__(self) -> str:
        return self.text


class Shown(str):
    """What a cell shows, where that is not the text that it stores."""

    stored: str

    def __new__(cls, text: str, stored: str) -> Self:
        (shown := super().__new__(cls, text)).stored = stored
        return shown

    def __reduce__(self) -> tuple[Any, ...]:
        return Shown, (str(self), self.stored)


class Runs(str):
    """A cell's text, with each of its runs and that run's own font, or `None`."""

    runs: list[tuple[str, Any]]

    def __new__(cls, runs: list[tuple[str, Any]]) -> Self:
        (whole := super().__new__(cls, "".join(text for text, _ in runs))).runs = runs
        return whole


def load(file: IO[bytes], *, values: bool) -> Any:
    """Open a workbook, for its saved `values` or else for its formulas."""
    excel = import_extra("openpyxl.reader.excel", "excel")
    from openpyxl.xml.functions import iterparse

    reader = excel.ExcelReader(file, read_only=True, data_only=values, keep_links=False)

    def read_strings() -> None:
        # openpyxl's own method deletes every "x005F_", after which text and escapes look alike.
        if part := reader.package.find(excel.SHARED_STRINGS):
            with reader.archive.open(part.PartName[1:]) as xml:
                for _, node in iterparse(xml):
                    if node.tag.endswith("}si"):
                        reader.shared_strings.append(_string(node))
                        node.clear()

    reader.read_strings = read_strings
    with warnings.catch_warnings(action="ignore"):  # They are about styles and drawings.
        reader.read()
    return reader.wb


def rows_of(sheet: Any, most: int = _MAX_LINES) -> Iterator[Any]:
    return islice(_rows(sheet), most)


def _rows(sheet: Any) -> Iterator[Any]:
    """Do what `iter_rows` does, which drops the fonts of inline text and trusts a stated size."""
    from openpyxl.worksheet._reader import INLINE_STRING, WorkSheetParser

    def parse_cell(element: Any) -> Any:
        if element.get("t") != "inlineStr" or (inline := element.find(INLINE_STRING)) is None:
            return WorkSheetParser.parse_cell(parser, element)
        element.remove(inline)
        cell = WorkSheetParser.parse_cell(parser, element)
        return cell if cell["value"] else cell | {"value": _string(inline), "data_type": "s"}

    book, last = sheet.parent, 0
    formats = book.epoch, book._date_formats, book._timedelta_formats
    with sheet._get_source() as xml:
        parser = WorkSheetParser(xml, sheet._shared_strings, book.data_only, *formats)
        parser.parse_cell = parse_cell
        for line, cells in parser.parse():
            if line <= last:
                raise ValueError(f"sheet {sheet.title} has row {line} after row {last}")
            yield from repeat((), line - last - 1)
            yield sheet._get_row(cells, 1, max((cell["column"] for cell in cells), default=0))
            last = line


def _string(node: Any) -> str:
    from openpyxl.cell.text import Text

    string = Text.from_tree(node)
    runs = [(string.t or "", None), *((run.t or "", run.rPr) for run in string.r)]
    return Runs(runs) if string.r else runs[0][0]


def values_of(
    sheet: Any, formulas: Callable[[], Any], read: Callable[[Any], Any]
) -> Iterator[tuple[int, list[Any]]]:
    """Yield the number and the values of each row that is not empty.

    `formulas` opens the same sheet for its formulas. That tells an empty cell from a formula which
    no spreadsheet program has computed yet, and is read only as far as needed.
    `read` gives a cell's value.
    """
    with_formulas: Iterator[tuple[int, Any]] | None = None
    for line, row in enumerate(rows_of(sheet), 1):
        values = list(map(read, row))
        # Only a stored, empty, numeric cell can be such a formula. A formula whose value is "" has
        # another type, and a cell that is not stored has no `row`.
        if empty := [
            c for c in row if c.value is None and c.data_type == "n" and hasattr(c, "row")
        ]:
            with_formulas = with_formulas or enumerate(rows_of(formulas()), 1)
            same_row = next(cells for number, cells in with_formulas if number == line)
            for cell in empty:
                if same_row[cell.column - 1].data_type == "f":
                    values[cell.column - 1] = NOT_COMPUTED
        if any(value is not None and str(value).strip() for value in values):
            yield line, values


def value_of(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "e":
        return Fault((), "type", f"the cell holds the error {value}")
    if isinstance(value, str):
        return unescaped(value)
    if isinstance(value, float):  # A sheet shows 15 digits, so its 0.1 + 0.2 is 0.3.
        value = int(value) if value.is_integer() and abs(value) < 2**53 else float(f"{value:.15g}")
    if type(value) in (int, float) and cell.number_format != "General":
        return _formatted(value, cell.number_format)
    if isinstance(value, timedelta):
        return Shown(number_formats.elapsed(value, cell.number_format), str(value))
    if isinstance(value, datetime) and value.time() == time():
        return value if "h" in cell.number_format.lower() else value.date()
    return value


def as_text(value: Any) -> str:
    """Return the text of what `value_of` gave."""
    if isinstance(value, Fault):
        return f"[{value.message}]"
    if isinstance(value, date | time):
        return value.isoformat()
    return "" if value is None else str(value)


def unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), text)


def _formatted(number: int | float, number_format: str) -> int | float | str | WithUnit:
    if (text := number_formats.shown(number, number_format)) is None:
        return number
    is_code = type(number) is int and number >= 0 and _CODE.fullmatch(number_format)
    return text if is_code else WithUnit(number, text, number_format)
