"""The input file as a stream of numbered rows."""

from __future__ import annotations

import codecs
import hashlib
import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TextIO

from handrail._core.errors import DefinitionError
from handrail.batch._rows import LONGEST_ROW, TOO_LONG, Content, Row
from handrail.batch._table import read_table

_BLOCK = 2**18


class Input:
    """`columns` are those that a table's header must have."""

    def __init__(self, path: Path, encoding: str | None, columns: Collection[str]) -> None:
        if not path.is_file():
            reason = "resuming needs a regular file" if path.exists() else "there is no such file"
            raise DefinitionError(f"cannot read {path}: {reason}")
        self.path = path
        self._columns = columns
        self._stamp = self._current_stamp()
        self.size = self._stamp[0]
        self._lines = self._line = self._rows_read = 0
        self._exhausted = False
        digest = hashlib.sha256()
        with path.open("rb") as file:
            block = file.read(_BLOCK)
            self.encoding = _codec(encoding or json.detect_encoding(block))
            if block.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
                raise DefinitionError(f"{path} is a workbook or an archive; give CSV or JSON Lines")
            while block:
                digest.update(block)
                self._lines += block.count(b"\n") or block.count(b"\r")
                block = file.read(_BLOCK)
        self.digest = digest.hexdigest()
        next(self.rows(), None)  # A file that cannot be read is refused before anything is written.
        self._first_line = self._line

    @property
    def total(self) -> int:
        """The number of rows: exact once all are read, and until then judged by the lines left."""
        if self._exhausted or not self._rows_read:
            return self._rows_read
        passed, left = self._line - self._first_line + 1, max(0, self._lines - self._line)
        return self._rows_read + self._rows_read * left // passed

    def rows(self) -> Iterator[Row]:
        # An undecodable byte becomes a lone surrogate, which spoils its own row and no other.
        with self.path.open(encoding=self.encoding, errors="surrogateescape") as file:
            try:
                is_table = self._is_table(file)
                file.seek(0)
                contents = read_table(file, self._columns) if is_table else _read_lines(file)
                for number, (line, content) in enumerate(contents, 1):
                    self._rows_read, self._line = number, line
                    yield number, line, content
            except UnicodeError as error:
                raise DefinitionError(f"{self.path} is not {self.encoding}: {error}") from None
        if self._current_stamp() != self._stamp:
            raise DefinitionError(f"{self.path} changed while the job was running")
        self._exhausted = True

    def _is_table(self, file: TextIO) -> bool:
        suffix = self.path.suffix.lower()
        if suffix in (".csv", ".tsv"):
            return True
        opening = file.read(4096).lstrip()
        first_line = opening.partition("\n")[0].strip()
        if first_line in ("[", "{") or (opening[:1] == "[" and opening[1:].lstrip()[:1] == "{"):
            raise DefinitionError(
                f"{self.path} is not JSON Lines, which has one whole object on each line"
            )
        return suffix not in (".jsonl", ".ndjson", ".json") and not opening.startswith("{")

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns


def _codec(name: str) -> str:
    try:
        "".encode(name)  # `lookup` alone would take "hex" and "zlib" too.
        name = codecs.lookup(name).name
    except LookupError:
        raise DefinitionError(f"there is no text encoding named {name!r}") from None
    return "utf-8-sig" if name == "utf-8" else name


def _read_lines(file: TextIO) -> Iterator[tuple[int, Content]]:
    number = 0
    while text := file.readline(LONGEST_ROW):
        number += 1
        if len(text) == LONGEST_ROW and text[-1] != "\n":
            while text and text[-1] != "\n":
                text = file.readline(LONGEST_ROW)
            yield number, TOO_LONG
        elif text[0] == "{" or (text := text.lstrip("\ufeff").strip()):  # Joined files keep BOMs.
            yield number, text
