"""CSV, with whatever separator, title rows and letter case a spreadsheet gave it."""

from __future__ import annotations

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice, product
from typing import NamedTuple, TextIO

from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault, shorten
from handrail.batch._rows import LONGEST_ROW, UNDECODABLE, Content

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_LONGEST_HEADER = 2**20


class _Header(NamedTuple):
    names: list[str]
    last_line: int
    separator: str
    spaced: bool  # Typed by hand, with a space after each separator.


def read_table(file: TextIO, columns: Collection[str]) -> Iterator[tuple[int, Content]]:
    """Each row after the header that is not empty, with the line on which it starts."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    header = _find_header(file, columns)
    places = _places(header.names, {*columns, "id"})
    reader = csv.reader(
        file, delimiter=header.separator, skipinitialspace=header.spaced, strict=True
    )
    while True:
        line = header.last_line + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            last = header.last_line + reader.line_num
            yield line, Fault((), "syntax", f"not CSV, up to line {last}: {error}")
        else:
            if any(map(str.strip, cells)):
                yield line, _content(cells, places, len(header.names))


def _find_header(file: TextIO, columns: Collection[str]) -> _Header:
    """The first record that has every column, under any separator. The file is left after it."""
    wanted = {_plain(name) for name in columns}
    lines = io.StringIO(file.read(_LONGEST_HEADER)).readlines()
    for start, separator in product(range(_HEADER_WITHIN), _SEPARATORS):
        reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True)
        names = [_plain(cell) for cell in next(reader, [])]
        if wanted.issubset(names):
            end = start + reader.line_num  # A wrapped heading takes more than one line.
            file.seek(0)
            file.read(sum(map(len, lines[:end])))
            return _Header(names, end, separator, f"{separator} " in "".join(lines[start:end]))
    first = next(filter(None, map(str.strip, lines)), "")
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
