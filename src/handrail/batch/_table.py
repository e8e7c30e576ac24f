"""CSV, with whatever separator, title rows and letter case a spreadsheet gave it."""

from __future__ import annotations

import csv
from collections.abc import Collection, Iterator
from typing import TextIO

from handrail._errors import DefinitionError
from handrail._faults import Fault, shorten
from handrail.batch._rows import LONGEST_ROW, UNDECODABLE, Content

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_LONGEST_HEADER = 2**20


def read_table(file: TextIO, columns: Collection[str]) -> Iterator[tuple[int, Content]]:
    """Each row after the header that is not empty, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    header_line, separator, header = _find_header(file, columns)
    places = _places(header, {*columns, "id"})
    reader = csv.reader(file, delimiter=separator, strict=True)
    while True:
        line = header_line + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            last = header_line + reader.line_num
            yield line, Fault((), "syntax", f"not CSV, up to line {last}: {error}")
        else:
            if any(map(str.strip, cells)):
                yield line, _content(cells, places, len(header))


def _find_header(file: TextIO, columns: Collection[str]) -> tuple[int, str, list[str]]:
    """Read up to the first line that has every column, under any of the separators."""
    wanted = {_plain(name) for name in columns}
    first = ""
    for line in range(1, _HEADER_WITHIN + 1):
        text = file.readline(_LONGEST_HEADER)
        first = first or text.strip()
        for separator in _SEPARATORS:
            header = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            header = [_plain(cell) for cell in header]
            if wanted.issubset(header):
                return line, separator, header
    raise DefinitionError(
        f"{file.name} has no header with {' and '.join(map(repr, columns))}; "
        + (f"it starts with {shorten(first, 200)!r}" if first else "it is empty")
    )


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


def _places(header: list[str], names: set[str]) -> dict[str, int]:
    for name in names:
        if header.count(_plain(name)) > 1:
            raise DefinitionError(f"the header has more than one column named {name!r}")
    return {name: header.index(_plain(name)) for name in sorted(names) if _plain(name) in header}


def _content(cells: list[str], places: dict[str, int], width: int) -> Content:
    if any(map(str.strip, cells[width:])):
        reason = f"{len(cells)} cells under a header of {width}; is a cell missing its quotes?"
        return Fault((), "syntax", reason)
    fields = {name: cells[place] for name, place in places.items() if place < len(cells)}
    try:
        "".join(fields.values()).encode()
    except UnicodeEncodeError:
        return UNDECODABLE
    return fields
