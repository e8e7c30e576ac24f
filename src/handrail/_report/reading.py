"""Reads log records and batch outputs, a line at a time, as `Outcome`s."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple, NotRequired

from pydantic import AfterValidator, Field, StrictBool, TypeAdapter, ValidationError
from pydantic_core import from_json
from typing_extensions import TypedDict

from handrail._core.errors import Executed

NEWEST_FORMAT = 1
MAX_LINE = 64 * 2**20
_DAMAGED_LINES_LISTED = 3


class Unreadable(Exception):
    """A file cannot be read well enough for a report to be right."""


def _in_utc(time: datetime) -> datetime:
    if not 1970 <= time.year < 3000:
        raise ValueError("too far from the present to chart")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


_Count = Annotated[int, Field(ge=0, lt=2**53)]


class _Usage(TypedDict):
    input_tokens: _Count
    output_tokens: _Count
    requests: NotRequired[_Count]
    cached_tokens: NotRequired[_Count]
    reasoning_tokens: NotRequired[_Count]
    cache_write_tokens: NotRequired[_Count]


class _Fault(TypedDict):
    path: list[int | str]
    kind: str


class _Verdict(TypedDict):
    name: str
    verdict: Literal["pass", "review", "refuse", "error"]
    watched: StrictBool


class _Meta(TypedDict, total=False):
    id: str
    attempts: _Count
    elapsed_ms: Annotated[float, Field(ge=0, lt=1e12)]
    repairs: list[str]
    usage: _Usage | None
    usage_by_model: dict[str, _Usage]
    replayed: bool


class _Error(TypedDict):
    category: str | None
    executed: Executed | None
    faults: NotRequired[list[_Fault]]


class _Record(_Meta, _Error):
    success: StrictBool
    time: Annotated[datetime, AfterValidator(_in_utc)]
    operation: str
    name: str | None
    run_id: NotRequired[str | None]
    caller: NotRequired[str | None]
    rules: NotRequired[list[_Verdict]]
    action: NotRequired[str]


class _Envelope(TypedDict):
    success: StrictBool
    error: _Error | None
    meta: _Meta
    id: NotRequired[Any]


_as_record = TypeAdapter(_Record).validator.validate_python
_as_envelope = TypeAdapter(_Envelope).validator.validate_python


class Outcome(NamedTuple):
    """One log record or batch row. A batch's row has no time, and is named after its file."""

    file: str
    line: int
    operation: str
    name: str | None
    id: Any
    meta: _Meta
    error: _Error | None
    time: datetime | None = None
    run_id: str | None = None
    caller: str | None = None
    rules: Sequence[_Verdict] = ()
    action: str | None = None  # In the record of a decision, this is what the reviewer decided.


@dataclass
class Skipped:
    """Counts the lines left out: torn last lines, damaged lines, and JSON from other programs."""

    torn: int = 0
    damaged: int = 0
    foreign: int = 0
    first_damaged: list[str] = field(default_factory=list)


def read_outcomes(stream: io.BufferedReader, file: str, skipped: Skipped) -> Iterator[Outcome]:
    """Yield the outcomes in `stream`, and count in `skipped` the lines that hold none."""
    short_name = PurePath(file).name
    left_out = skipped.damaged + skipped.foreign
    outcome = None
    for number, line in enumerate(_lines(stream), 1):
        if line.isspace():
            continue
        if number == 1 and file.endswith(".job") and '"handrail-batch-job"' in line:
            return  # Skip a batch's job file, which the pattern `out.jsonl*` also matches.
        try:
            found = _outcome(from_json(line), file, short_name, number)
        except ValueError as error:
            cut_off = not isinstance(error, ValidationError) and not line.endswith("\n")
            if cut_off and line.lstrip().startswith("{"):
                skipped.torn += 1
                continue
            skipped.damaged += 1
            if len(skipped.first_damaged) < _DAMAGED_LINES_LISTED:
                skipped.first_damaged.append(f"{file}:{number}")
            continue
        if found is None:
            skipped.foreign += 1
        else:
            yield (outcome := found)
    if outcome is None and skipped.damaged + skipped.foreign > left_out:
        raise Unreadable(
            f"{file} holds no log record and no batch output. Expected one JSON object a line, "
            "as written by --log, handrail.JsonFormatter or handrail batch"
        )


def _lines(stream: io.BufferedReader) -> Iterator[str]:
    # Bad bytes are replaced, since a line can be torn in the middle of a character.
    text = io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors="replace")
    try:
        while line := text.readline(MAX_LINE):
            if len(line) == MAX_LINE:
                raise Unreadable(f"{stream.name} has a line longer than {MAX_LINE:,} characters")
            yield line
    finally:
        text.detach()


def _outcome(row: Any, file: str, short_name: str, line: int) -> Outcome | None:
    """Return the outcome in a decoded line, or `None` if another program wrote it."""
    if isinstance(row, dict):
        row = row.get("handrail", row)  # Other JSON formatters nest the record under this key.
    if not isinstance(row, dict) or not ("v" in row or ("success" in row and "meta" in row)):
        return None
    version = row.get("v")
    if isinstance(version, int) and version > NEWEST_FORMAT:
        raise Unreadable(
            f"{file}:{line} is in format {version}, and this handrail reads up to "
            f"{NEWEST_FORMAT}; upgrade handrail"
        )
    if "meta" in row:
        result: _Envelope = _as_envelope(row)
        if result["success"] != (result["error"] is None):
            raise ValueError("a result either succeeds or has an error")
        meta = result["meta"]
        row_id = result.get("id", meta.get("id"))
        return Outcome(file, line, "batch", short_name, row_id, meta, result["error"])
    if "success" not in row and "operation" not in row:
        return None
    record: _Record = _as_record(row)
    return Outcome(
        file,
        line,
        record["operation"],
        record["name"],
        record.get("id"),
        record,
        None if record["success"] else record,
        record["time"],
        record.get("run_id"),
        record.get("caller"),
        record.get("rules", ()),
        record.get("action"),
    )
