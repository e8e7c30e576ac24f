"""Reads a job's output by row number, without holding its lines in memory."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from jiter import from_json

from handrail._core.errors import DefinitionError
from handrail.batch._job import JOB, KEPT, Job, beside
from handrail.batch._output import LINE_VERSION


class Results:
    """The complete lines that the output had when it was opened. A run may still be adding more."""

    def __init__(self, path: Path, file: BinaryIO, job: Job) -> None:
        self.path, self._file, self.job = path, file, job
        # Each row's entry is its line's offset plus one, or 0 if the row is not done.
        self._offsets = array("Q")
        self.count, offset, has_mark = 0, 0, False
        # Format 1 did not record its rows, so this bound only stops a damaged number.
        max_rows = job.input.last_row if job.input else 2**27
        for number, text in enumerate(file, 1):
            if not text.endswith(b"\n"):
                break
            try:
                line = from_json(text)
                if line["v"] > LINE_VERSION:
                    raise DefinitionError(f"{path} was written by a newer handrail")
                row = line["row"]
                if not 0 < row <= max_rows or self.has(row) or not {"id", "data"} <= line.keys():
                    raise ValueError
                has_mark |= line["meta"]["id"] == job.mark
                if line["error"]:
                    line["error"]["message"].split()
                self._offsets.frombytes(bytes(8 * max(0, row + 1 - len(self._offsets))))
            except (ValueError, LookupError, TypeError, AttributeError):
                raise DefinitionError(f"line {number} of {path} is no result of its job") from None
            self._offsets[row] = offset + 1
            self.count, offset = self.count + 1, offset + len(text)
        if self.count and not has_mark:
            raise DefinitionError(f"{path} is not the output of the job in {path.name}{JOB}")
        self.last_row = max(0, len(self._offsets) - 1)

    def has(self, row: int) -> bool:
        return row < len(self._offsets) and self._offsets[row] != 0

    def get(self, row: int) -> dict[str, Any] | None:
        """Return a row's decoded line, or `None` if the row is not done.

        Fractions are `Decimal`s.
        """
        if not self.has(row):
            return None
        self._file.seek(self._offsets[row] - 1)
        line: dict[str, Any] = from_json(self._file.readline(), float_mode="decimal")
        return line


@contextmanager
def open_results(path: Path) -> Iterator[Results]:
    """Open an output for reading. This takes no lock and changes nothing."""
    if not path.is_file():
        raise DefinitionError(f"cannot read {path}: there is no such file")
    path = path.resolve() if path.is_symlink() else path
    if (job := Job.load(path)) is None:
        raise DefinitionError(f"there is no {path.name}{JOB} beside {path}, so it is no output")
    # If a run was killed as it began a retry, this file is the real output.
    kept = beside(path, KEPT)
    with (kept if job.retrying and kept.exists() else path).open("rb") as file:
        yield Results(path, file, job)
