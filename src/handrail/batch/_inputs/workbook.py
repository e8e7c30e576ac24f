"""Reads one sheet of an `.xlsx` workbook, with the values that its user sees."""

from __future__ import annotations

import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import date, datetime, time, timedelta
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from handrail._core.errors import DefinitionError, import_extra
from handrail._core.faults import Fault
from handrail.batch._inputs.header import HEADER_WITHIN_LINES, Header, Needs, normalize
from handrail.batch._inputs.rows import Cells, Content

MAX_UNPACKED_BYTES = 256 * 2**20
_MAX_LINES = 2**20
# Matches one part of a number format such as 000 or "INV-"00-0000: a digit, or fixed text.
_FORMAT_PART = re.compile(r'(0)|"([^"]*)"|\\(.)|([- ()])')
_ESCAPE = re.compile("_x((?![Dd][89A-Fa-f])[0-9A-Fa-f]{4})_")
_NOT_COMPUTED = Fault(
    (), "missing", "a formula with no saved value; open the workbook and save it again"
)


class Workbook:
    """A `FileReader` for one sheet of a workbook.

    It reads the sheet named `sheet`, or else the only visible sheet whose header meets `needs`.
    """

    def __init__(self, path: Path, sheet: str | None, needs: Needs) -> None:
        self._path = path
        with _open(path, values=True) as book:
            starts = {
                each.title: [list(map(_heading, row)) for row in _rows(each, HEADER_WITHIN_LINES)]
                for each in _chosen(book.worksheets, sheet, path)
            }
        found = [name for name, rows in starts.items() if any(map(needs.met_by, rows))]
        if found[1:]:
            raise DefinitionError(
                f"{path} has these columns on the sheets {', '.join(map(repr, found))}; "
                "choose one with --sheet"
            )
        self.sheet: str = next(iter(found or starts), "")
        rows = starts.get(self.sheet, [])
        if not found and needs.required:
            first = next(filter(any, rows), [])
            where = f"{path} ({', '.join(map(repr, starts))})"
            raise needs.unmet(where, ", ".join(filter(None, first)))
        at = needs.header_among(rows)
        self._header_line, headings = (0, []) if at is None else (at + 1, rows[at])
        self._header = Header(headings, needs)

    def find(self, names: Collection[str]) -> set[str]:
        return self._header.indexes.keys() & names

    def records(self) -> Iterator[tuple[int, Content]]:
        indexes = self._header.indexes.items()
        for line, row in self._values():
            yield line, {name: _field(row[at] if at < len(row) else None) for name, at in indexes}

    def cells(self) -> Iterator[Cells]:
        for _, row in self._values():
            yield self._header.cells([v.message if isinstance(v, Fault) else v for v in row])

    def _values(self) -> Iterator[tuple[int, list[Any]]]:
        with _open(self._path, values=True) as book, ExitStack() as stack:
            formulas = _Formulas(self._path, self.sheet, stack)
            rows = enumerate(_rows(book[self.sheet]), 1)
            for line, cells in islice(rows, self._header_line, None):
                values = [_NOT_COMPUTED if formulas.lacks_value(c) else _value(c) for c in cells]
                if any(value is not None and str(value).strip() for value in values):
                    yield line, values


class _Formulas:
    """Tells an empty cell from a formula that no spreadsheet program has computed yet.

    openpyxl reads either values or formulas, so this reads the sheet again, only as far as needed.
    """

    def __init__(self, path: Path, sheet: str, stack: ExitStack) -> None:
        self._path, self._sheet, self._stack = path, sheet, stack
        self._line, self._cells = 0, ()

    @cached_property
    def _rows(self) -> Iterator[Any]:
        return _rows(self._stack.enter_context(_open(self._path, values=False))[self._sheet])

    def lacks_value(self, cell: Any) -> bool:
        # Only a stored, empty, numeric cell can be such a formula. A formula whose value is "" has
        # another type, and a cell that is not stored has no `row`.
        if cell.value is not None or cell.data_type != "n" or not hasattr(cell, "row"):
            return False
        while self._line < cell.row:
            self._line, self._cells = self._line + 1, next(self._rows)
        cells: tuple[Any, ...] = self._cells
        return bool(cells[cell.column - 1].data_type == "f")


@contextmanager
def _open(path: Path, *, values: bool) -> Iterator[Any]:
    load = import_extra("openpyxl", "excel").load_workbook
    try:
        with path.open("rb") as file:  # Given a path, openpyxl would judge it by its suffix.
            if (
                sum(part.file_size for part in zipfile.ZipFile(file).infolist())
                > MAX_UNPACKED_BYTES
            ):
                raise DefinitionError(
                    f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MiB; "
                    "save the sheet as CSV"
                )
            # openpyxl's warnings are about styles and drawings, which are not read.
            with warnings.catch_warnings(action="ignore"):
                book = load(file, read_only=True, data_only=values, keep_links=False)
            with closing(book):
                yield book
    except DefinitionError:
        raise
    except Exception as error:  # A damaged file makes openpyxl raise almost anything.
        raise DefinitionError(f"cannot read {path} as an .xlsx workbook: {error}") from error


def _chosen(sheets: list[Any], name: str | None, path: Path) -> list[Any]:
    """Return the sheets that are called `name`, or all the visible sheets if `name` is `None`."""
    if name is None:
        return [each for each in sheets if each.sheet_state == "visible"]
    if named := [each for each in sheets if normalize(each.title) == normalize(name)]:
        return [each for each in named if each.title == name] or named
    titles = ", ".join(repr(each.title) for each in sheets)
    raise DefinitionError(f"{path} has no sheet named {name!r}; it has {titles}")


def _rows(sheet: Any, most: int = _MAX_LINES) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut rows off.
    return islice(sheet.iter_rows(), most)


def _heading(cell: Any) -> str:
    return str(_field(_value(cell))) if cell.data_type != "e" else ""


def _value(cell: Any) -> Any:
    value = cell.value
    if cell.data_type == "e":
        return Fault((), "type", f"the cell holds the error {value}")
    if isinstance(value, str):
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
    if isinstance(value, float):  # A sheet shows 15 digits, so its 0.1 + 0.2 is 0.3.
        value = int(value) if value.is_integer() and abs(value) < 2**53 else float(f"{value:.15g}")
    if type(value) is int and "00" in cell.number_format:
        return _padded(value, cell.number_format)
    if isinstance(value, datetime) and value.time() == time():
        return value if "h" in cell.number_format.lower() else value.date()
    return value


def _padded(number: int, number_format: str) -> int | str:
    """Return the text that a format of zeros shows, such as "007", or else `number` itself."""
    parts = _FORMAT_PART.findall(number_format)
    places = sum(bool(part[0]) for part in parts)
    if number < 0 or places < 2 or _FORMAT_PART.sub("", number_format):
        return number
    digits = str(number).zfill(places)
    first = len(digits) - places + 1  # The first place takes any digits that are left over.
    groups = iter([digits[:first], *digits[first:]])
    return "".join(next(groups) if part[0] else "".join(part) for part in parts)


def _field(value: Any) -> Any:
    """Return a value as JSON. An empty cell is empty text, as it is in CSV."""
    if isinstance(value, date | time):
        return value.isoformat()
    return "" if value is None else str(value) if isinstance(value, timedelta) else value
