"""The lines of the output: a result's envelope, after the format version, the row and its id."""

from __future__ import annotations

from typing import Any

from pydantic_core import to_json

from handrail._results import Result
from handrail.batch._rows import Fields
from handrail.batch._summary import Tally

VERSION = 1
OPENING = b'{"v":%d,"row":' % VERSION
_ANY = OPENING + b'%d,"id":%b,%b\n'
_SUCCESS = OPENING + b'%d,"id":%b,"success":true,"data":%b,"error":null,"meta":%b}\n'


class Lines:
    """Finished rows on their way to the output."""

    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.tally = Tally()

    def add(self, row: int, fields: Fields, result: Result[Any]) -> None:
        row_id = to_json(fields.get("id"), inf_nan_mode="null")
        if row_id in (b"null", b'""'):  # An empty cell is "" in CSV, and NaN from pandas.
            row_id = b"%d" % row
        if result.success and type(result._snapshot) is bytes:
            # Decoding the checked text only to encode it again would cost as much as the check.
            data = result._snapshot.replace(b"\n", b"").replace(b"\r", b"")
            meta = result._meta_dict()
            self.lines.append(_SUCCESS % (row, row_id, data, to_json(meta)))
            self.tally.count(row, None, meta)
        else:
            envelope = result.to_dict()
            self.lines.append(_ANY % (row, row_id, to_json(envelope)[1:]))
            self.tally.count(row, envelope["error"], envelope["meta"])
