"""One row of the input, and the ways in which it can be bad."""

from __future__ import annotations

from time import perf_counter
from typing import Any, TypeAlias

from jiter import from_json

from handrail._core.faults import Fault, show_key
from handrail._core.results import Failure, failed

LONGEST_ROW = 64 * 2**20  # Characters: room for the largest reply that a contract reads, escaped.
TOO_LONG = Fault((), "limit", f"longer than the limit of {LONGEST_ROW} characters")
UNDECODABLE = Fault(
    (), "syntax", "not valid in the file's encoding; save it as UTF-8, or try --encoding cp1252"
)

Fields: TypeAlias = dict[str, Any]
# A line of JSON stays text until it is needed, so that workers decode it and not the driver.
Content: TypeAlias = str | Fields | Fault
# Its number among the rows, the line on which it starts, and what it holds.
Row: TypeAlias = tuple[int, int, Content]


class BadRow(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault

    def failure(self, line: int) -> Failure:
        heading = f"The row on line {line} was refused:"
        return failed("input_validation", heading, perf_counter(), faults=[self.fault])


def fields_of(content: Content) -> Fields:
    if isinstance(content, str):
        try:
            fields = from_json(content.encode(), catch_duplicate_keys=True)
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


def field_of(fields: Fields, name: str) -> Any:
    value = fields.get(name)
    if value is None:
        others = ", ".join(show_key(key) for key in fields if key != name) or "nothing else"
        raise BadRow(Fault((name,), "missing", f"missing or null; the row has {others}"))
    return value
