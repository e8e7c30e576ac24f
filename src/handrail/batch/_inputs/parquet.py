"""Reads a Parquet file, a few rows at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from math import isnan
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from handrail._core.errors import DefinitionError, import_extra
from handrail._core.faults import Fault
from handrail.batch._inputs.header import Header, Needs
from handrail.batch._inputs.rows import LONGEST_ROW, Cells, Content

_BATCH_ROWS = 64
_BUFFER_BYTES = 2**20


class Parquet:
    """A `FileReader` for Parquet. It unpacks only the columns that it is asked for."""

    def __init__(self, path: Path, needs: Needs) -> None:
        self._path = path
        with self._open() as file:
            names = file.schema_arrow.names
            groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        if any(each.total_byte_size > max(1, each.num_rows) * LONGEST_ROW for each in groups):
            raise DefinitionError(
                f"{path} has rows that unpack to more than the limit of {LONGEST_ROW >> 20} MiB"
            )
        if needs.required and not needs.met_by(names):
            raise needs.unmet(path, ", ".join(names))
        self._header = Header(names, needs)

    def names(self) -> Iterator[str]:
        return self._header.names()

    def records(self) -> Iterator[tuple[int, Content]]:
        columns = {name: self._header.headings[at] for name, at in self._header.indexes.items()}
        distinct = list(dict.fromkeys(columns.values()))
        for number, values in enumerate(self._values(distinct), 1):
            row = dict(zip(distinct, values, strict=True))
            yield number, {name: _field(row[column]) for name, column in columns.items()}

    def cells(self) -> Iterator[Cells]:
        return map(self._header.cells, self._values(None))

    def _values(self, columns: list[str] | None) -> Iterator[tuple[Any, ...]]:
        with self._open() as file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
                chosen = batch.columns if columns is None else map(batch.column, columns)
                yield from zip(*map(_as_python, chosen), strict=True)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        arrow = import_extra("pyarrow", "parquet")
        reader = import_extra("pyarrow.parquet", "parquet").ParquetFile
        try:
            with self._path.open("rb") as file:  # Given a name, pyarrow might take it for a URL.
                yield reader(
                    file,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
        except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise DefinitionError(f"cannot read {self._path} as Parquet: {error}") from error


def _as_python(column: Any) -> list[Any]:
    """Return a column's values. A time that Python cannot hold exactly is returned as text."""
    if column.type == "float":  # Widened directly, a 32-bit 0.1 would be 0.10000000149011612.
        column = column.cast("string").cast("double")
    values = []
    for scalar in column:
        try:
            values.append(scalar.as_py())
        except (ValueError, OverflowError):
            values.append(scalar.cast("string").as_py())
    return values


def _field(value: Any) -> Any:
    """Return a value as JSON. NaN becomes null, since pandas uses it for a missing value."""
    if isinstance(value, float) and isnan(value):
        return None
    try:
        return value if type(value) is str else to_jsonable_python(value, inf_nan_mode="null")
    except ValueError:
        return Fault((), "type", "binary data that is not text")
