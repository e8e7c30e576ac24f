"""Reads a JSON Lines or CSV file as a stream of numbered rows."""

from __future__ import annotations

import codecs
import csv
import hashlib
import io
import json
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice, product, takewhile
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, TextIO, TypeAlias
from zlib import crc32

from jiter import from_json

from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault, shorten, show_key
from handrail._core.results import Failure, failed

LONGEST_ROW = 64 * 2**20  # Characters: room for the largest reply that a contract reads, escaped.
_BLOCK_BYTES = 2**18
_HEAD_CHARACTERS = 2**20
_HEADER_WITHIN_LINES = 50
_SEPARATORS = ",;\t|"
_TOO_LONG = Fault((), "limit", f"longer than the limit of {LONGEST_ROW} characters")
_UNDECODABLE = Fault(
    (), "syntax", "not valid in the file's encoding; save it as UTF-8, or try --encoding cp1252"
)

Fields: TypeAlias = dict[str, Any]
# A line of JSON stays text until it is needed, so that Dask's workers decode it, not the driver.
Content: TypeAlias = str | Fields | Fault
# A row's number, the line on which it starts, and what it holds.
Row: TypeAlias = tuple[int, int, Content]


class BadRow(Exception):
    """A row cannot be read, or lacks a field. That row fails, and the job goes on."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault

    def failure(self, line: int) -> Failure:
        heading = f"The row on line {line} was refused:"
        return failed("input_validation", heading, perf_counter(), faults=[self.fault])


def fields_of(content: Content) -> Fields:
    """Return the fields of a row, or raise `BadRow`."""
    if isinstance(content, str):
        try:
            fields = from_json(content.encode(), catch_duplicate_keys=True)
        except UnicodeEncodeError:
            raise BadRow(_UNDECODABLE) from None
        except ValueError as error:
            reason = str(error).replace(" at line 1 ", " at ").partition(" at line ")[0]
            raise BadRow(Fault((), "syntax", f"not JSON: {reason}")) from None
        if type(fields) is not dict:
            raise BadRow(Fault((), "type", "expected a JSON object"))
        return fields
    if isinstance(content, Fault):
        raise BadRow(content)
    return content


def required_field(fields: Fields, name: str) -> Any:
    """Return the value of a field, or raise `BadRow` if it is missing or null."""
    value = fields.get(name)
    if value is None:
        others = ", ".join(show_key(key) for key in fields if key != name) or "nothing else"
        raise BadRow(Fault((name,), "missing", f"missing or null; the row has {others}"))
    return value


class Input:
    """The input file, as it was when the job started.

    The file is read twice: for its digest, and then for its rows. The second reading compares each
    block with the first before using it, so no row can come from an edited file.
    `columns` are the names that a CSV header must have. `optional_found` is the set of those
    `optional` names that the header, or any JSON row, has too.
    """

    def __init__(
        self, path: Path, encoding: str | None, columns: Collection[str], optional: Collection[str]
    ) -> None:
        if not path.is_file():
            reason = "resuming needs a regular file" if path.exists() else "there is no such file"
            raise DefinitionError(f"cannot read {path}: {reason}")
        self.path = path
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]
        self._checksums: list[int] = []
        self._lines = self._line = self._rows_read = 0
        self._exhausted = False
        digest = hashlib.sha256()
        with path.open("rb") as file:
            block = file.read(_BLOCK_BYTES)
            self.encoding = _codec(encoding or json.detect_encoding(block))
            if block.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
                raise DefinitionError(f"{path} is a workbook or an archive; give CSV or JSON Lines")
            while block:
                digest.update(block)
                self._checksums.append(crc32(block))
                # `replace` finds rare bytes several times faster than `count` does.
                self._lines += len(block) - len(block.replace(b"\n", b"")) or block.count(b"\r")
                block = file.read(_BLOCK_BYTES)
        self.digest = digest.hexdigest()
        self._check_unchanged()
        with self._open() as file:
            head = file.read(_HEAD_CHARACTERS)
        self._header = _find_header(path, head, columns, optional) if self._is_csv(head) else None
        self.optional_found = self._find_fields(set(optional))
        next(self.rows(), None)  # A file that cannot be read is refused before anything is written.
        self._first_line = self._line

    @property
    def total(self) -> int:
        """The number of rows. Until all are read, it is estimated from the lines that are left."""
        if self._exhausted or not self._rows_read:
            return self._rows_read
        passed, left = self._line - self._first_line + 1, max(0, self._lines - self._line)
        return self._rows_read + self._rows_read * left // passed

    def rows(self) -> Iterator[Row]:
        """Yield every row that is not empty. Raise `DefinitionError` if the file has changed."""
        with self._open() as file:
            contents = _read_csv(file, self._header) if self._header else _read_json_lines(file)
            for number, (line, content) in enumerate(contents, 1):
                self._rows_read, self._line = number, line
                yield number, line, content
        self._check_unchanged()
        self._exhausted = True

    def _find_fields(self, names: set[str]) -> set[str]:
        if self._header or not names:
            return names.intersection(self._header.indexes if self._header else ())
        missing = set(names)
        with self._open() as file:
            for _, content in takewhile(lambda _: missing, _read_json_lines(file)):
                with suppress(BadRow):
                    missing.difference_update(fields_of(content))
        return names - missing

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        # An undecodable byte becomes a lone surrogate, which spoils its own row and no other.
        try:
            with closing(self._verified_blocks()) as blocks:
                stream: Any = _BlockStream(blocks)
                yield io.TextIOWrapper(stream, self.encoding, errors="surrogateescape")
        except UnicodeError as error:
            raise DefinitionError(f"{self.path} is not {self.encoding}: {error}") from None

    def _verified_blocks(self) -> Generator[bytes]:
        with self.path.open("rb") as file:
            for checksum in chain(self._checksums, [crc32(b"")]):
                if crc32(block := file.read(_BLOCK_BYTES)) != checksum:
                    raise DefinitionError(f"{self.path} changed while the job was running")
                yield block

    def _check_unchanged(self) -> None:
        """Notice an edit to a part that was already read. A new timestamp alone is no edit."""
        if self._current_stamp() != self._stamp:
            all(self._verified_blocks())

    def _current_stamp(self) -> tuple[int, int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _is_csv(self, head: str) -> bool:
        suffix = self.path.suffix.lower()
        if suffix in (".csv", ".tsv"):
            return True
        opening = head[:4096].lstrip()
        first_line = opening.partition("\n")[0].strip()
        if first_line in ("[", "{") or (opening[:1] == "[" and opening[1:].lstrip()[:1] == "{"):
            raise DefinitionError(
                f"{self.path} is not JSON Lines, which has one whole object on each line"
            )
        return suffix not in (".jsonl", ".ndjson", ".json") and not opening.startswith("{")


class _BlockStream(io.BufferedIOBase):
    """A binary file for a `TextIOWrapper` to read, one whole block at a time."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks

    def readable(self) -> bool:
        return True

    def read1(self, size: int | None = -1) -> bytes:
        return next(self._blocks, b"")


def _codec(name: str) -> str:
    try:
        "".encode(name)  # `lookup` alone would take "hex" and "zlib" too.
        name = codecs.lookup(name).name
    except LookupError:
        raise DefinitionError(f"there is no text encoding named {name!r}") from None
    return "utf-8-sig" if name == "utf-8" else name


def _read_json_lines(file: TextIO) -> Iterator[tuple[int, Content]]:
    number = 0
    while text := file.readline(LONGEST_ROW):
        number += 1
        if len(text) == LONGEST_ROW and text[-1] != "\n":
            while text and text[-1] != "\n":
                text = file.readline(LONGEST_ROW)
            yield number, _TOO_LONG
        elif text[0] == "{" or (text := text.lstrip("\ufeff").strip()):  # Joined files keep BOMs.
            yield number, text


class _Header(NamedTuple):
    indexes: dict[str, int]  # Where each column that the job needs is.
    width: int
    last_line: int
    separator: str
    spaced: bool  # The file was typed by hand, with a space after each separator.


def _find_header(
    path: Path, head: str, columns: Collection[str], optional: Collection[str]
) -> _Header:
    """Return the first record in `head` that has every column, under any separator.

    If no column is required, return the first that has an optional one.
    """
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    wanted, accepted = set(map(_normalize, columns)), set(map(_normalize, optional))
    lines = io.StringIO(head).readlines()
    for start, separator in product(range(_HEADER_WITHIN_LINES), _SEPARATORS):
        reader = csv.reader(islice(lines, start, None), delimiter=separator, skipinitialspace=True)
        names = [_normalize(cell) for cell in next(reader, [])]
        if wanted.issubset(names) and (wanted or accepted.intersection(names)):
            end = start + reader.line_num  # A wrapped heading takes more than one line.
            spaced = f"{separator} " in "".join(lines[start:end])
            indexes = _indexes(names, {*columns, *optional, "id"})
            return _Header(indexes, len(names), end, separator, spaced)
    if not wanted:  # The prompt names no column, and the template will say so.
        return _Header({}, 0, 0, ",", False)
    first = next(filter(None, map(str.strip, lines)), "")
    raise DefinitionError(
        f"{path} has no header with {' and '.join(map(repr, columns))}; "
        + (f"it starts with {shorten(first, 200)!r}" if first else "it is empty")
    )


def _normalize(name: str) -> str:
    return " ".join(name.split()).casefold()


def _indexes(header: list[str], names: set[str]) -> dict[str, int]:
    for name in names:
        if header.count(_normalize(name)) > 1:
            raise DefinitionError(f"the header has more than one column named {name!r}")
    return {n: header.index(_normalize(n)) for n in sorted(names) if _normalize(n) in header}


def _read_csv(file: TextIO, header: _Header) -> Iterator[tuple[int, Content]]:
    """Yield each row after the header that is not empty, with the line on which it starts."""
    body = islice(file, header.last_line, None)
    reader = csv.reader(
        body, delimiter=header.separator, skipinitialspace=header.spaced, strict=True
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
                yield line, _csv_content(cells, header)


def _csv_content(cells: list[str], header: _Header) -> Content:
    if any(map(str.strip, cells[header.width :])):
        counts = f"{len(cells)} cells under a header of {header.width}"
        return Fault((), "syntax", f"{counts}; is a cell missing its quotes?")
    fields = {name: cells[index] for name, index in header.indexes.items() if index < len(cells)}
    try:
        "".join(fields.values()).encode()
    except UnicodeEncodeError:
        return _UNDECODABLE
    return fields
