"""`export` joins a job's results to its input, and writes them as one table."""

from __future__ import annotations

import os
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from handrail._core.errors import DefinitionError
from handrail._core.files import replacing
from handrail._schema.marks import modes_of
from handrail.batch._export.sheets import NOT_DONE, Layout, Sheets
from handrail.batch._export.table import Table
from handrail.batch._export.writers import write_csv, write_parquet, write_workbook
from handrail.batch._fields import fields_of_schema
from handrail.batch._files import allowed_mode
from handrail.batch._inputs.header import Needs
from handrail.batch._inputs.input import Input, open_input
from handrail.batch._inputs.rows import ID, Cells
from handrail.batch._job import is_job_file
from handrail.batch._results import Results, open_results

_WRITERS = {".csv": write_csv, ".parquet": write_parquet}
_MAIN_SHEET, _LONGEST_NAME = "Results", 27  # With a number after it, a sheet's name may have 31.


class Exported(NamedTuple):
    """The number of rows, what a reader should know, and the file of each list of objects."""

    rows: int
    notes: list[str]
    other_files: list[Path]


def export(
    output: str | PathLike[str],
    table: str | PathLike[str],
    *,
    input: str | PathLike[str] | None = None,
    evidence: bool = False,
) -> int:
    """Write a batch job's results as a table, with one row for each input row, in their order.

    The columns are `id`, the input's other columns, the contract's fields (`a.b` where nested) and
    `error`. A list of objects becomes rows, joined by `id`: in another sheet, or in a file such as
    `orders.lines.csv`. The column `unverified` names each grounded value that was not found. The
    table is written whole or not at all.

    Example:
        ```py
        export("orders.jsonl", "orders.xlsx", input="mails")
        ```

    Args:
        output: The job's output, with its job file beside it.
        table: The file to write or replace. Its suffix is `.xlsx`, `.csv` or `.parquet`.
        input: The job's input, to include its other columns and the rows that are not done yet.
        evidence: Add the quote and the page of each grounded value.

    Returns:
        The number of rows under the header, not counting those of lists.

    Warns:
        UserWarning: Rows are not done yet, or the format could not hold some text as it is.

    Raises:
        DefinitionError: A file does not belong to the job, the table would overwrite one of the
            job's files, or the table has more rows or columns than a sheet holds.
        OSError: The disk failed. An older table is left as it was.
    """
    exported = write_tables(output, table, input, evidence)
    for note in exported.notes:
        warnings.warn(note, stacklevel=2)
    return exported.rows


def write_tables(
    output: str | PathLike[str],
    table: str | PathLike[str],
    input: str | PathLike[str] | None,
    evidence: bool,
) -> Exported:
    target, suffix = Path(os.path.realpath(table)), Path(table).suffix.lower()
    if suffix not in (".xlsx", *_WRITERS):
        raise DefinitionError(f"cannot write {table}: name a .xlsx, .csv or .parquet file")
    # No file takes its place until all are written.
    with ExitStack() as files, open_results(Path(output)) as results, ExitStack() as spools:
        _check_target(target, results, input)
        job, source = results.job, None if input is None else _open_same_input(Path(input), results)
        mode = allowed_mode(target, [results.path, *(source.paths() if source else ())])
        file = files.enter_context(replacing(target, mode))
        may_doubt = bool(job.contract and modes_of(job.contract) - {"refuse"})
        sheets = Sheets(
            fields_of_schema(job.contract),
            Layout(evidence, may_doubt, job.first_asker() if job.retries else None),
            lambda: spools.enter_context(tempfile.TemporaryFile(dir=target.parent)),
        )
        for row, cells in source.cells() if source else _rows_without_input(results):
            sheets.add(row, cells, results.get(row))
        main, *lists = sheets.finish()
        others: list[Path] = []
        if suffix == ".xlsx":
            notes = write_workbook({_MAIN_SHEET: main} | _by_name(lists), file)
        else:
            notes = _WRITERS[suffix](main, file)
            for name, each in _by_name(lists).items():
                others.append(path := Path(table).with_suffix(f".{name}{Path(table).suffix}"))
                _check_target(path := Path(os.path.realpath(path)), results, input)
                notes += _WRITERS[suffix](each, files.enter_context(replacing(path, mode)))
    recorded = job.input.total if job.input else results.last_row
    if left := (source.total if source else recorded) - results.tally.rows:
        where = "are marked so in `error`" if source else "are not in the table"
        notes.append(f"Rows that are {NOT_DONE} ({left:,}) {where}. Resume the job to do them.")
    if evidence and job.identity.get("source") is None:
        notes.append("The job has no source, so there is no evidence. Run it with --source.")
    elif evidence and sheets.lacks_quotes:
        notes.append(f"Rows that an older handrail wrote ({sheets.lacks_quotes:,}) have no quotes.")
    return Exported(main.length, notes, others)


def _by_name(tables: list[Table]) -> dict[str, Table]:
    """Give each table a name that suits a sheet and a file, and differs in more than case."""
    named, taken = {}, {_MAIN_SHEET.casefold(), "history"}  # Excel reserves the second.
    for table in tables:
        stem = re.sub(r"[^\w. -]", "_", table.name)[-_LONGEST_NAME:]
        names = (stem if number == 1 else f"{stem} {number}" for number in count(1))
        name = next(each for each in names if each.casefold() not in taken)
        taken.add(name.casefold())
        named[name] = table
    return named


def _check_target(target: Path, results: Results, input: str | PathLike[str] | None) -> None:
    """Refuse a `target` that would overwrite the job's own files or its input.

    The input is protected even if `input` is `None`, since the job file identifies it.
    """
    job = results.job
    if is_job_file(target, results.path):
        raise DefinitionError("the table would overwrite the job's output")
    if target.exists() and not target.is_file():
        raise DefinitionError(f"cannot write {target}: it is not a regular file")
    inputs = [] if input is None else [Path(input)]
    if job.input:
        inputs.append(results.path.resolve().parent / job.input.path)
    if not job.input and job.matches_format_1_input(target):
        inputs.append(target)
    for path in filter(Path.exists, inputs):
        if target.exists() and target.samefile(path):
            raise DefinitionError("the table would overwrite the input")
        if any(folder.exists() and folder.samefile(path) for folder in target.parents):
            raise DefinitionError("the table would become a file of the input; write it elsewhere")


def _open_same_input(path: Path, results: Results) -> Input:
    """Open the input as the job read it, and check that the rows which are done are unchanged."""
    job, record = results.job, results.job.input
    column, needs = job.identity.get("column"), None
    if record:
        needs = record.needs
    elif path.exists() and not job.matches_format_1_input(path):
        raise DefinitionError(f"{results.path} was written with another input than {path}")
    elif column:
        needs = Needs([column] if job.identity.get("schema") else [column, "schema"])
    source = open_input(
        path,
        needs,
        encoding=job.identity.get("encoding"),
        sheet=record.sheet if record else None,
        is_own=partial(is_job_file, output=results.path),
    )
    if record:
        source.keep_numbers(record.files)
        if row := record.first_change(source, results.has):
            raise DefinitionError(
                f"{results.path} was written with another input; {row} is done, and in {path} it "
                "has changed or is missing"
            )
    elif not needs and not _rows_line_up(source, results):
        raise DefinitionError(
            f"cannot tell which line of {path} was the header; run the job's command once more, "
            "which records it"
        )
    return source


def _rows_line_up(source: Input, results: Results) -> bool:
    """Return whether the input's rows match the results, by their ids or else by their count.

    A job of format 1 did not record its header, so this confirms that the right line was guessed.
    """
    has_ids = False
    for row, cells in source.cells():
        if cells.get(ID) and (line := results.get(row)) and not line["error"]:
            if cells[ID] != line["id"]:
                return False
            has_ids = True
    return has_ids or source.total == results.last_row


def _rows_without_input(results: Results) -> Iterator[tuple[int, Cells]]:
    rows: Iterable[int] = range(1, results.last_row + 1)
    if results.job.input and (files := results.job.input.files):
        rows = sorted(rows, key=lambda row: files[row - 1])
    return ((row, {}) for row in rows if results.has(row))
