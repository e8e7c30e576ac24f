"""Reads one sheet of an `.xlsx` workbook, with the values that its user sees."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import date, time
from pathlib import Path
from typing import Any

from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault
from handrail.batch._documents.cells import Shown, as_text, load, rows_of, values_of
from handrail.batch._documents.damage import checked_zip
from handrail.batch._documents.rich_text import value_of
from handrail.batch._inputs.header import HEADER_WITHIN_LINES, Header, Needs, normalize
from handrail.batch._inputs.rows import Cells, Content

MAX_UNPACKED_BYTES = 256 * 2**20


class Workbook:
    """A `FileReader` for one sheet of a workbook.

    It reads the sheet named `sheet`, or else the only visible sheet whose header meets `needs`.
    """

    def __init__(self, path: Path, sheet: str | None, needs: Needs) -> None:
        self._path = path
        with _open(path, values=True) as book:
            starts = {
                each.title: [list(map(_heading, row)) for row in rows_of(each, HEADER_WITHIN_LINES)]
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

    def names(self) -> Iterator[str]:
        return self._header.names()

    def records(self) -> Iterator[tuple[int, Content]]:
        indexes = self._header.indexes.items()
        for line, row in self._values():
            yield line, {name: _field(row[at] if at < len(row) else None) for name, at in indexes}

    def cells(self) -> Iterator[Cells]:
        for _, row in self._values():
            yield self._header.cells(list(map(_cell, row)))

    def _values(self) -> Iterator[tuple[int, list[Any]]]:
        with _open(self._path, values=True) as book, ExitStack() as stack:
            rows = values_of(
                book[self.sheet],
                lambda: stack.enter_context(_open(self._path, values=False))[self.sheet],
                value_of,
            )
            yield from ((line, values) for line, values in rows if line > self._header_line)


@contextmanager
def _open(path: Path, *, values: bool) -> Iterator[Any]:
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
            checked_zip(file)
            with closing(load(file, values=values)) as book:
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


def _heading(cell: Any) -> str:
    return as_text(value_of(cell)) if cell.data_type != "e" else ""


def _field(value: Any) -> Any:
    """Return a value for a prompt. An empty cell is empty text, as it is in CSV."""
    return as_text(value) if isinstance(value, date | time | None) else value


def _cell(value: Any) -> Any:
    """Return a value for an exported table."""
    value = str(value) if type(value) is Shown else value
    return value.message if isinstance(value, Fault) else value
