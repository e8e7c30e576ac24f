"""Writes a table as CSV, Parquet or a workbook. A writer returns notes on what it altered."""

from __future__ import annotations

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import chain
from typing import IO, Any

from handrail._core.errors import DefinitionError, import_extra
from handrail._core.files import csv_cell
from handrail.batch._documents.cells import WithUnit
from handrail.batch._export.table import Column, Table
from handrail.batch._fields import as_text

_GROUP_ROWS, _GROUP_CHARACTERS = 20_000, 2**24
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS, _SHEET_DIGITS = 2**20, 2**14, 2**15 - 1, 15
_FIRST_DAY = date(1900, 3, 1)  # Spreadsheets disagree about earlier days.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NEEDS_ESCAPE = re.compile(f"{_NOT_XML.pattern}|_(?=x[0-9A-Fa-f]{{4}}_)")
_NARROWEST, _WIDEST = 8, 60
_YELLOW = "FFFFEB9C"


class _Notes:
    """Counts the cells that were altered, for each column and reason."""

    def __init__(self, table: Table) -> None:
        self._of = f" of {table.name}" if table.name else ""
        self._counts: Counter[tuple[str, str]] = Counter()
        self._first: dict[tuple[str, str], int] = {}

    def add(self, column: Column, line: int, what: str) -> None:
        self._counts[column.name, what] += 1
        self._first.setdefault((column.name, what), line)

    def sentences(self) -> list[str]:
        return [
            f"In column {name!r}{self._of}, {what} "
            f"({count:,} in all, the first in row {self._first[name, what]})."
            for (name, what), count in self._counts.items()
        ]


def _with_header(table: Table, columns: list[Column]) -> Iterator[tuple[int, list[Any]]]:
    return enumerate(chain([[column.name for column in columns]], table.rows(columns)), 1)


def write_csv(table: Table, file: IO[bytes]) -> list[str]:
    columns, notes = table.columns(), _Notes(table)
    # Without a byte-order mark, Excel would read the file in the computer's own code page.
    writer = csv.writer(codecs.getwriter("utf-8-sig")(file))
    for line, row in _with_header(table, columns):
        for at, cell in enumerate(row):
            if type(cell) not in (str, WithUnit):
                row[at] = "" if cell is None else as_text(cell)
            elif (guarded := csv_cell(str(cell))) != str(cell):
                row[at] = guarded
                notes.add(columns[at], line, "text that starts like a formula has a ' before it")
        writer.writerow(row)
    return notes.sentences()


def write_parquet(table: Table, file: IO[bytes]) -> list[str]:
    arrow, columns = import_extra("pyarrow", "parquet"), table.columns()
    types, converters = zip(*(_arrow_type(arrow, column) for column in columns), strict=True)
    schema = arrow.schema([(c.name, kind) for c, kind in zip(columns, types, strict=True)])
    with import_extra("pyarrow.parquet", "parquet").ParquetWriter(file, schema) as writer:
        for group in _row_groups(table.rows(columns)):
            arrays = [
                [None if cell is None else convert(cell) for cell in cells]
                for cells, convert in zip(zip(*group, strict=True), converters, strict=True)
            ]
            writer.write_table(arrow.table(arrays, schema=schema))
    return []


def _row_groups(rows: Iterator[list[Any]]) -> Iterator[list[list[Any]]]:
    group, size = [], 0
    for row in rows:
        group.append(row)
        size += sum(len(cell) if type(cell) is str else 8 for cell in row)
        if len(group) == _GROUP_ROWS or size > _GROUP_CHARACTERS:
            yield group
            group, size = [], 0
    if group:
        yield group


def _arrow_type(arrow: Any, column: Column) -> tuple[Any, Any]:
    """Return (Arrow type, function that converts a cell to that type) for `column`.

    The type is the narrowest that holds every cell exactly.
    """
    declared = column.declared
    types = column.types or set(declared)
    if types <= {int} and float in declared and declared <= {int, float}:
        # The column's type must not depend on whether any value happens to have a fraction.
        types = {int, float}
    if types == {int} and column.largest < 2**63:
        return arrow.int64(), int
    if types and types <= {int, float} and column.largest <= 2**53:
        return arrow.float64(), float
    if types and types <= {int, float, Decimal}:
        digits = max(column.digits, Decimal(column.largest).adjusted() + 1) + column.places
        for most, decimal in ((38, arrow.decimal128), (76, arrow.decimal256)):
            if digits <= most:
                return decimal(most, column.places), lambda cell: Decimal(str(cell))
    kind = None
    if types in ({bool}, {date}):
        kind = arrow.bool_() if bool in types else arrow.date32()
    elif types == {datetime} and len(column.has_zone) < 2:
        kind = arrow.timestamp("us", "UTC" if True in column.has_zone else None)
    elif types == {time} and True not in column.has_zone:
        kind = arrow.time64("us")
    return (arrow.string(), as_text) if kind is None else (kind, lambda cell: cell)


def write_workbook(tables: dict[str, Table], file: IO[bytes]) -> list[str]:
    """Write each table as a sheet of that name."""
    openpyxl = import_extra("openpyxl", "excel")
    for table in tables.values():
        _check_size(table)
    book = openpyxl.Workbook(write_only=True)
    notes = [
        _write_sheet(openpyxl, table, book.create_sheet(name)) for name, table in tables.items()
    ]
    book.save(file)
    return [sentence for each in notes for sentence in each.sentences()]


def _check_size(table: Table) -> None:
    columns = table.columns()
    if table.length >= _SHEET_ROWS or len(columns) > _SHEET_COLUMNS:
        raise DefinitionError(
            f"a sheet holds {_SHEET_ROWS - 1:,} rows of {_SHEET_COLUMNS:,} columns, and the table "
            f"has {table.length:,} of {len(columns):,}; write .csv or .parquet"
        )


def _write_sheet(openpyxl: Any, table: Table, sheet: Any) -> _Notes:
    columns, notes, letter = table.columns(), _Notes(table), openpyxl.utils.get_column_letter
    bold, doubt = openpyxl.styles.Font(bold=True), openpyxl.styles.PatternFill("solid", _YELLOW)
    sheet.freeze_panes = "A2"
    sheet.auto_filter.ref = f"A1:{letter(len(columns))}{table.length + 1}"
    for number, column in enumerate(columns, 1):
        width = max(column.width, len(column.name) + 2, _NARROWEST) + 2
        sheet.column_dimensions[letter(number)].width = min(width, _WIDEST)

    def cell_for(value: Any, column: Column, line: int) -> Any:
        cell = openpyxl.cell.WriteOnlyCell(sheet)
        if value is None or type(value) is bool:
            cell.value = value
        elif (typed := _sheet_value(value)) is None:
            # The setter would take "=1" for a formula, and count an escape as seven characters.
            cell._value, cell.data_type = _sheet_text(as_text(value), column, line, notes), "s"
        elif isinstance(typed[0], str):  # openpyxl itself would round a number to 16 digits.
            cell.value, cell.number_format, cell.data_type = *typed, "n"
        else:
            cell.value, cell.number_format = typed
        if line == 1:
            cell.font = bold
        elif column.index in table.marked.get(line - 2, ()):
            cell.fill = doubt
        return cell

    for line, row in _with_header(table, columns):
        cells = zip(row, columns, strict=True)
        is_plain = line - 2 not in table.marked
        sheet.append([None if v is None and is_plain else cell_for(v, c, line) for v, c in cells])
    return notes


def _sheet_value(value: Any) -> tuple[Any, str] | None:
    """Return (cell value, Excel number format), with a number given as a string of its digits.

    Return `None` if the value must go in a text cell to stay exact.
    """
    if type(value) is WithUnit:
        return repr(value.number), value.number_format
    if type(value) is float:
        return repr(value), "General"
    if type(value) in (int, Decimal):
        _, digits, exponent = Decimal(value).as_tuple()
        fits = max(len(digits), len(digits) + int(exponent), -int(exponent)) <= _SHEET_DIGITS
        return (as_text(value), f"0.{'0' * -int(exponent)}".rstrip(".")) if fits else None
    if type(value) is date:
        return (value, "yyyy-mm-dd") if value >= _FIRST_DAY else None
    if type(value) not in (datetime, time) or value.microsecond % 1000:
        return None
    clock = "hh:mm:ss.000" if value.microsecond else "hh:mm:ss"
    if type(value) is time:
        return None if value.tzinfo else (value, clock)
    if not _FIRST_DAY < value.date() < date.max:
        return None
    if value.tzinfo:  # A sheet has no time zones, so the time is converted to UTC.
        return value.astimezone(UTC).replace(tzinfo=None), f'yyyy-mm-dd {clock} "UTC"'
    return value, f"yyyy-mm-dd {clock}"


def _sheet_text(text: str, column: Column, line: int, notes: _Notes) -> str:
    """Return `text` cut to a cell's limit and escaped for a sheet, and note what was altered.

    The limit is in UTF-16 units, so an emoji counts as two characters.
    """
    if len(units := text.encode("utf-16-le")) > 2 * _CELL_CHARACTERS:
        mark = f" [cut here; {len(text):,} characters in all]"
        text = units[: 2 * (_CELL_CHARACTERS - len(mark))].decode("utf-16-le", "ignore") + mark
        what = f"text was cut at a cell's limit of {_CELL_CHARACTERS:,} characters"
        notes.add(column, line, f"{what}, and .csv or .parquet would keep it whole")
    if _NOT_XML.search(text):
        notes.add(column, line, "control characters are stored as escapes, such as _x0007_")
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
