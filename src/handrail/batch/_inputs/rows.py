"""What every kind of input gives: rows of named fields."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from time import perf_counter
from typing import Any, Protocol, TypeAlias
from zlib import crc32

from jiter import from_json

from handrail._core.faults import Fault, show_key
from handrail._core.messages import Attachment
from handrail._core.results import Failure, failed
from handrail.batch._documents.cells import Shown, WithUnit

# This many characters hold the largest reply that a contract reads, once it is escaped.
LONGEST_ROW = 64 * 2**20
UNDECODABLE = Fault(
    (), "syntax", "not valid in the file's encoding; save it as UTF-8, or try --encoding cp1252"
)

# A field that cannot be read holds a `Fault`, so that its row keeps its id.
Fields: TypeAlias = dict[str, Any]
# A line of JSON stays text until it is needed, so that Dask's workers decode it, not the driver.
Content: TypeAlias = str | Fields | Fault
# A location is the line on which a row starts, or the name of its file.
Location: TypeAlias = int | str
# A row is its number, its location and its content.
Row: TypeAlias = tuple[int, Location, Content]
# All the columns of a row, by position and heading, since headings may repeat or be empty.
Cells: TypeAlias = dict[tuple[int, str], Any]
ID = (-1, "id")


@dataclass(frozen=True)
class Attached:
    """The field `file` of a document that a model must see, in whole or in part.

    Attributes:
        text: What takes the slot's place in the prompt.
        files: The images and PDFs to attach.
        known_text: The part of the document that could be read as text.
    """

    text: str
    files: tuple[Attachment, ...]
    known_text: str


class FileReader(Protocol):
    """Reads one kind of file, from its start each time."""

    def names(self) -> Iterator[str]:
        """Yield the names of the fields that the header, or any row, has. They may repeat."""

    def records(self) -> Iterator[tuple[int, Content]]:
        """Yield (line number, the fields that the job needs) for each row that is not empty."""

    def cells(self) -> Iterator[Cells]:
        """Yield every column of each row, for the same rows that `records` yields."""


class BadRow(Exception):
    """A row cannot be read, or lacks a field. That row fails, and the job goes on."""

    def __init__(self, fault: Fault) -> None:
        self.fault = fault

    def failure(self, location: Location) -> Failure:
        row = f"row on line {location}" if isinstance(location, int) else f"file {location}"
        heading = f"The {row} was refused:"
        return failed("input_validation", heading, perf_counter(), faults=[self.fault])


def fields_of(content: Content, *, exact: bool = False) -> Fields:
    """Return the fields of a row, or raise `BadRow`. With `exact`, a fraction is a `Decimal`."""
    if isinstance(content, str):
        try:
            fields = from_json(
                content.encode(),
                catch_duplicate_keys=True,
                float_mode="decimal" if exact else "float",
            )
        except UnicodeEncodeError:
            raise BadRow(UNDECODABLE) from None
        except ValueError as error:
            reason = str(error).replace(" at line 1 ", " at ").partition(" at line ")[0]
            raise BadRow(Fault((), "syntax", f"not JSON: {reason}")) from None
        if type(fields) is not dict:
            raise BadRow(Fault((), "type", "expected a JSON object"))
        return fields
    if isinstance(content, Fault):
        raise BadRow(content)
    return content


def narrowed(value: Any) -> Any:
    """Convert a `Decimal` to a float if no digit is lost. Return any other value unchanged."""
    if type(value) is Decimal and (not value.is_finite() or Decimal(repr(float(value))) == value):
        return float(value)
    return value


def required_field(fields: Fields, name: str) -> Any:
    """Return the value of a field, or raise `BadRow` if it is missing, null or unreadable."""
    value = fields.get(name)
    if value is None:
        others = ", ".join(show_key(key) for key in fields if key != name) or "nothing else"
        raise BadRow(Fault((name,), "missing", f"missing or null; the row has {others}"))
    if type(value) is Fault:
        raise BadRow(Fault((name,), value.kind, value.message))
    return str(value) if type(value) in (WithUnit, Shown) else value


def checksum(content: Content) -> int:
    """Return the checksum that reveals a change to a row. Job files store it."""
    if isinstance(content, str):
        return crc32(content.rstrip().encode("utf-8", "surrogatepass"))
    # A cell counts as what it stores, so that a change in how it is shown refuses no job.
    if isinstance(content, dict) and Shown in map(type, content.values()):
        content = {name: getattr(each, "stored", each) for name, each in content.items()}
    stored = json.dumps(content, default=lambda each: getattr(each, "number", None))
    return crc32(stored.encode())
