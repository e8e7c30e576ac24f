"""The output file, which is also the only record of which rows are done.

Lines are only appended, so a kill leaves whole lines and at most one torn one, which the next run
cuts off. Nothing is changed until the file is known to be this job's.
"""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any, BinaryIO

from jiter import from_json

from handrail._core.errors import DefinitionError
from handrail._core.results import Usage
from handrail.batch._job import Job, beside, locked
from handrail.batch._lines import OPENING, VERSION, Lines
from handrail.batch._summary import Tally

_SYNC_SECONDS = 1.0


class Output:
    def __init__(self, path: Path, identity: dict[str, Any], most_rows: int) -> None:
        self._path = path
        self._job_path = beside(path, ".job")
        self._pruned_path = beside(path, ".job.kept")
        self._most_rows = most_rows
        self._job = self._claim(identity)
        self._synced = monotonic()
        self.lock = threading.Lock()  # Held to write, and to read `tally` while others write.

    @property
    def usage(self) -> Usage:
        return self.tally.usage + self._job.dropped

    def has(self, row: int) -> bool:
        """Whether an earlier run wrote this row."""
        return row < len(self._written) and self._written[row] == 1

    def write(self, finished: Lines) -> None:
        with self.lock:
            if self._job.mark is None:
                self._job.mark = from_json(finished.lines[0])["meta"]["id"]
                self._job.save(self._job_path)
            self._file.write(b"".join(finished.lines))
            self._file.flush()
            self.tally.add(finished.tally)
            # Only what was paid for is worth waiting on the disk, in case the power fails.
            if finished.tally.usage.requests and monotonic() > self._synced + _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = monotonic()

    def finish(self) -> None:
        if self._job.retrying:
            self._job.retrying = False
            self._job.save(self._job_path)

    @contextmanager
    def _opened(self, retry_failed: bool) -> Iterator[Output]:
        if self._job.retrying and self._pruned_path.exists():
            self._pruned_path.replace(self._path)
        self._scan()
        if retry_failed and self.tally.failures and not self._job.retrying:
            self._drop_failures()
            self._scan()
        self._file: BinaryIO
        with self._path.open("ab") as self._file:
            yield self
            if self.usage.requests:
                os.fsync(self._file.fileno())

    def _claim(self, identity: dict[str, Any]) -> Job:
        job = Job.load(self._job_path)
        same = job is not None and job.identity == identity
        if not self._path.exists() or not (same or self._path.stat().st_size):
            job = Job(identity)
            job.save(self._job_path)
            self._path.touch()
        elif job is None:
            raise self._foreign(f"there is no {self._job_path.name} beside it")
        elif not same:
            changed = [name for name in identity if identity[name] != job.identity.get(name)]
            raise DefinitionError(
                f"{self._path} was written with another {' and '.join(changed)}; "
                "choose another output, or delete this one to start again"
            )
        return job

    def _scan(self) -> None:
        """Learn what is written, and cut off a torn last line."""
        self.tally, self._written = Tally(), bytearray()
        whole, marked = 0, False
        with self._path.open("rb") as file:
            for number, text in enumerate(file, 1):
                if text.endswith(b"\n"):
                    marked |= self._take(number, text) == self._job.mark
                    whole += len(text)
                elif not OPENING.startswith(text.rstrip(b"\0")[: len(OPENING)]):
                    raise self._foreign(f"line {number} is not a result")
        if not whole:
            self._job.mark = None
        elif not marked:
            raise self._foreign("the first result that this job wrote is not in it")
        if whole < self._path.stat().st_size:
            os.truncate(self._path, whole)

    def _take(self, number: int, text: bytes) -> object:
        """Count one written line, and give its `meta.id`."""
        try:
            line = from_json(text)
            if line["v"] > VERSION:
                raise DefinitionError(f"{self._path} was written by a newer handrail")
            row = line["row"]
            if not 0 < row <= self._most_rows or self.has(row):
                raise self._foreign(f"line {number} holds row {row}, which is repeated or unknown")
            self._written.extend(bytes(max(0, row + 1 - len(self._written))))
            self._written[row] = 1
            self.tally.count(row, line["error"], line["meta"])
            return line["meta"]["id"]
        except (ValueError, LookupError, TypeError):
            raise self._foreign(f"line {number} is not a result") from None

    def _drop_failures(self) -> None:
        """Saving the job file is the moment at which this takes effect, kill or no kill."""
        job, dropped = self._job, Tally()
        job.mark = None
        with self._path.open("rb") as file, self._pruned_path.open("wb") as kept:
            shutil.copymode(self._path, self._pruned_path)
            for text in file:
                line = from_json(text)
                if line["error"]:
                    dropped.count(line["row"], line["error"], line["meta"])
                else:
                    kept.write(text)
                    job.mark = job.mark or line["meta"]["id"]
            kept.flush()
            os.fsync(kept.fileno())
        job.retrying, job.dropped = True, job.dropped + dropped.usage
        job.save(self._job_path)
        self._pruned_path.replace(self._path)

    def _foreign(self, reason: str) -> DefinitionError:
        return DefinitionError(
            f"{self._path} is not this job's output, and was left as it is: {reason}"
        )


@contextmanager
def open_output(
    path: Path, identity: dict[str, Any], most_rows: int, retry_failed: bool
) -> Iterator[Output]:
    if path.exists() and not path.is_file():
        raise DefinitionError(f"cannot write {path}: resuming needs a regular file")
    path = path.resolve() if path.is_symlink() else path
    with (
        locked(beside(path, ".job.lock")),
        Output(path, identity, most_rows)._opened(retry_failed) as output,
    ):
        yield output
