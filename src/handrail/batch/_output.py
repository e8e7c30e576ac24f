"""The output file, which is also the only record of which rows are done.

Lines are only appended. A kill or a failed write can leave a partial line at the end, which is cut
off before anything more is written. Nothing is changed until the file is known to belong to this
job.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from jiter import from_json
from pydantic_core import to_json

from handrail._contract.contract import Contract
from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault
from handrail._core.files import replacing
from handrail._core.results import Result, as_json_line, repairs_and_usage
from handrail._core.usage import Usage
from handrail.batch._documents.cells import WithUnit
from handrail.batch._files import allowed_mode, restrict
from handrail.batch._inputs.header import Needs
from handrail.batch._inputs.input import Input
from handrail.batch._inputs.record import InputRecord
from handrail.batch._inputs.rows import Fields
from handrail.batch._job import ASKER, JOB, KEPT, Job, asker_of, beside, locked, short
from handrail.batch._results import OPENING, foreign, open_results
from handrail.batch._summary import Tally

_LINE = OPENING + b'%d,"id":%b,%b\n'
_SYNC_SECONDS = 1.0


class Lines:
    """Finished rows as lines of the output.

    Each has a format version, row number, id and result.
    """

    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.tally = Tally()

    def add(
        self, row: int, fields: Fields, result: Result[Any], notes: dict[str, Any] | None
    ) -> None:
        """Add a row's line. Each of the `notes` that is not empty becomes one more key."""
        given = fields.get("id")
        given = given.text if type(given) is WithUnit else given
        row_id = to_json(None if type(given) is Fault else given, inf_nan_mode="null")
        if row_id in (b"null", b'""'):  # An empty cell is "" in CSV, and NaN from pandas.
            row_id = b"%d" % row
        rest = as_json_line(result)[1:]
        if notes and any(notes.values()):
            given = {key: value for key, value in notes.items() if value}
            rest = b"%b,%b" % (rest[:-1], to_json(given)[1:])
        self.lines.append(_LINE % (row, row_id, rest))
        repairs, usage = repairs_and_usage(result)
        if result.success and usage is None:  # The usual case is counted without decoding its line.
            self.tally.succeeded += 1
            self.tally.repaired += bool(repairs)
        else:
            self.tally.count(from_json(self.lines[-1]))


@dataclass(frozen=True)
class Plan:
    """What one run means to do.

    Attributes:
        identity: See `Job`.
        prompt: The prompt's text, if a model is asked.
        read_for: Opens the input again, for other fields.
        retry: Whether to do the failed rows again.
    """

    identity: dict[str, Any]
    contract: Contract[Any] | None
    prompt: str | None
    source: Input
    read_for: Callable[[Needs], Input]
    retry: bool


class Output:
    """The output of one job. Opening it checks the job, and records the input as it now is."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self._path, self._kept_path, source = path, beside(path, KEPT), plan.source
        self._size = 0  # This counts the bytes in the file's complete lines.
        self._mode = allowed_mode(path, source.paths())
        record = InputRecord.of(source, path)
        job, is_new_asker = self._load_or_start_job(plan, record)
        self._job = job
        if job.input and job.input.files != record.files:
            source.keep_numbers(job.input.files)
            record = InputRecord.of(source, path)
        if job.retrying and self._kept_path.exists():
            self._kept_path.replace(path)  # An earlier run was killed in `_drop_failures`.
        self._read_results()
        drops = bool(plan.retry and self.tally.failures and (is_new_asker or not job.retrying))
        if job.input != record:
            self._check_done_rows(plan, drops)
        if not job.input:  # This migrates a job of format 1.
            self._record(record, plan.contract)
        if drops and job.retrying:
            self.finish()
        if is_new_asker:
            job.retries.append(asker_of(plan.identity))
        if plan.prompt is not None:
            job.prompts[short(plan.identity["prompt"])] = plan.prompt
        if drops:
            self._drop_failures()
            self._read_results()
        elif plan.prompt is not None:
            self._save_job()
        self._record(record, plan.contract)
        for each in (path, beside(path, JOB)):
            restrict(each, self._mode)
        for model, usage in self._job.dropped_by_model.items():
            self.tally.bill.add(model, usage)
        # With no buffer, the rest of a failed write cannot reach the file later.
        self._file = path.open("ab", buffering=0)
        self._torn, self._synced = False, monotonic()
        # Hold this lock to write, and to read `tally` while other threads write.
        self.lock = threading.Lock()

    @property
    def usage(self) -> Usage:
        return self.tally.usage + self._job.dropped

    def has(self, row: int) -> bool:
        """Return whether an earlier run wrote this row."""
        return self._earlier.has(row)

    def write(self, finished: Lines) -> None:
        """Append the lines. After a failure here, other threads can still write theirs."""
        data = memoryview(b"".join(finished.lines))
        with self.lock:
            descriptor = self._file.fileno()  # This raises once the run has given up its lock.
            if self._torn:
                self._file.truncate(self._size)
            if not self._size:
                self._job.mark = from_json(finished.lines[0])["meta"]["id"]
                self._save_job()
            self._torn, sent = True, 0
            while sent < len(data):
                sent += self._file.write(data[sent:])
            self._torn, self._size = False, self._size + sent
            self.tally.add(finished.tally)
            # Sync against a power failure only if the rows cost model requests, since other rows
            # are cheap to redo.
            if finished.tally.usage.requests and monotonic() > self._synced + _SYNC_SECONDS:
                os.fsync(descriptor)
                self._synced = monotonic()

    def finish(self) -> None:
        """Record that every row is done."""
        if self._job.retrying:
            self._job.retrying = False
            self._save_job()

    def close(self) -> None:
        with self.lock, self._file:
            if self.usage.requests:
                os.fsync(self._file.fileno())

    def _load_or_start_job(self, plan: Plan, record: InputRecord) -> tuple[Job, bool]:
        """Return the job, and whether this run retries it with a new model or prompt."""
        job, identity, source = Job.load(self._path), plan.identity, plan.source
        changed = job.differences(identity, plan.contract) if job else list(identity)
        if job and not job.input and not job.matches_format_1_input(source.path):
            changed.insert(0, "input")
        is_asker = bool(changed) and set(changed) <= set(ASKER)
        if not self._path.exists() or (changed and not self._path.stat().st_size):
            job = Job(identity, contract=_schema(plan.contract), input=record)
            job.save(self._path, self._mode)
            self._path.touch(self._mode)
            return job, False
        if job is None:
            raise foreign(self._path, f"there is no {self._path.name}{JOB} beside it")
        if changed and not (is_asker and plan.retry):
            raise DefinitionError(
                f"{self._path} was written with another {' and '.join(changed)}; "
                + "give --retry-failed to use this for the failed rows, " * is_asker
                + "choose another output, or delete this one to start again"
            )
        return job, is_asker

    def _check_done_rows(self, plan: Plan, drops_failures: bool) -> None:
        """Raise `DefinitionError` if an input row has changed since its result was written.

        A failed row may change if `drops_failures` is set, since its result is about to be removed.
        """

        def stays(row: int) -> bool:
            return self.has(row) and not (drops_failures and row in self._earlier.failed)

        source, record = plan.source, self._job.input
        # A table's checksums cover the columns that were read, and another prompt may read others.
        if record and not record.files and record.needs != source.needs:
            source = plan.read_for(record.needs)
        if record and (row := record.first_change(source, stays)):
            raise DefinitionError(
                f"{self._path} was written with another input; {row} is done, and has since been "
                "changed or removed. Undo that, choose another output or, if the row failed, "
                "give --retry-failed"
            )

    def _record(self, record: InputRecord, contract: Contract[Any] | None) -> None:
        """Save the input's checksums. Call this before writing any new or changed row."""
        job = self._job
        if job.input != record:
            job.identity.pop("input", None)
            job.contract, job.input = _schema(contract), record
            self._save_job()

    def _read_results(self) -> None:
        """Find out which rows are written, and cut off a torn last line."""
        with open_results(self._path, self._job) as results:
            self._earlier, self.tally, self._size = results, results.tally, results.size
        if self._size < self._path.stat().st_size:
            os.truncate(self._path, self._size)

    def _drop_failures(self) -> None:
        """Remove the failed rows from the output, by replacing it with a copy that lacks them.

        If the process is killed after the job file is saved, the next run completes the
        replacement.
        """
        job, dropped = self._job, Tally()
        with (
            replacing(self._kept_path, self._path.stat().st_mode) as kept,
            open_results(self._path, job) as results,
        ):
            job.mark = None
            for text, line in results.lines():
                if line["error"]:
                    dropped.count(line)
                else:
                    kept.write(text)
                    job.mark = job.mark or line["meta"]["id"]
        job.retrying, job.dropped = True, job.dropped + dropped.usage
        for model, usage in job.dropped_by_model.items():
            dropped.bill.add(model, usage)
        job.dropped_by_model = dropped.bill.usage_by_model
        self._save_job()
        self._kept_path.replace(self._path)

    def _save_job(self) -> None:
        self._job.save(self._path, self._mode)


def _schema(contract: Contract[Any] | None) -> dict[str, Any] | None:
    return None if contract is None else contract.schema


@contextmanager
def open_output(path: Path, plan: Plan) -> Iterator[Output]:
    """Lock the output, check that it is this job's, and open it for appending."""
    if path.exists() and not path.is_file():
        raise DefinitionError(f"cannot write {path}: resuming needs a regular file")
    path = path.resolve() if path.is_symlink() else path
    with locked(path), closing(Output(path, plan)) as output:
        yield output
