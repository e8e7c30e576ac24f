"""The lines of the output: a result's envelope, after the format version, the row and its id."""

from __future__ import annotations

from typing import Any

from pydantic_core import to_json

from handrail._core.results import Result, new_id
from handrail.batch._rows import Fields
from handrail.batch._summary import Tally

VERSION = 1
OPENING = b'{"v":%d,"row":' % VERSION
_ANY = OPENING + b'%d,"id":%b,%b\n'
_PARSED = OPENING + (
    b'%d,"id":%b,"success":true,"data":%b,"error":null,'
    b'"meta":{"id":"%b","attempts":1,"elapsed_ms":%.4f,"repairs":%b}}\n'
)


class Lines:
    """Finished rows on their way to the output."""

    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.tally = Tally()

    def add(self, row: int, fields: Fields, result: Result[Any]) -> None:
        row_id = to_json(fields.get("id"), inf_nan_mode="null")
        if row_id in (b"null", b'""'):  # An empty cell is "" in CSV, and NaN from pandas.
            row_id = b"%d" % row
        if result.success and type(result._snapshot) is bytes and type(result._meta) is tuple:
            # The same line as below, which for a valid reply costs more than checking it did.
            data = result._snapshot.replace(b"\n", b"").replace(b"\r", b"")
            seconds, repairs = result._meta
            meta = (new_id().encode(), seconds * 1000, to_json(repairs) if repairs else b"[]")
            self.lines.append(_PARSED % (row, row_id, data, *meta))
            self.tally.succeeded += 1
            self.tally.repaired += bool(repairs)
        else:
            envelope = result.to_dict()
            self.lines.append(_ANY % (row, row_id, to_json(envelope)[1:]))
            self.tally.count(row, envelope["error"], envelope["meta"])
