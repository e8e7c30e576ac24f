"""Checks stored replies, a chunk of rows at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from jiter import from_json

from handrail._contract.contract import Contract, as_contract
from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault, shorten
from handrail._core.results import Result
from handrail.batch._inputs.rows import BadRow, Fields, Row, fields_of, required_field
from handrail.batch._output import Lines

_FIRST_CHUNK = 16


@dataclass(frozen=True)
class Parser:
    """Checks the reply in each row. With no `contract`, it uses the row's own schema."""

    contract: Contract[Any] | None
    column: str
    repair: bool

    def __call__(self, rows: list[Row]) -> Lines:
        finished = Lines()
        result: Result[Any]
        for number, location, content in rows:
            fields = {}
            try:
                fields = fields_of(content)
                reply = required_field(fields, self.column)
                if type(reply) is not str:
                    raise BadRow(Fault((self.column,), "type", "expected the reply as text"))
                result = (self.contract or row_contract(fields)).parse(reply, repair=self.repair)
            except BadRow as bad:
                result = bad.failure(location)
            finished.add(number, fields, result)
        return finished


def row_contract(fields: Fields) -> Contract[Any]:
    """Return the contract for the `schema` field of a row, or raise `BadRow`."""
    spec = required_field(fields, "schema")
    try:
        if isinstance(spec, str):
            spec = from_json(spec.encode(), catch_duplicate_keys=True)
        return as_contract(spec) if isinstance(spec, dict) else Contract.from_schema(spec)
    except (ValueError, DefinitionError) as error:
        reason = shorten(f"not a usable schema: {error}", 400)
        raise BadRow(Fault(("schema",), "constraint", reason)) from None


def chunks(rows: Iterable[Row], characters: int) -> Iterator[list[Row]]:
    """Yield lists of rows of up to about `characters` in all.

    The first lists are short, so that a small job is also shared among workers and shows progress.
    """
    chunk: list[Row] = []
    max_rows, room = _FIRST_CHUNK, characters
    for row in rows:
        chunk.append(row)
        content = row[2]
        room -= 100 + (len(content) if type(content) is str else _size(content))
        if room <= 0 or len(chunk) == max_rows:
            yield chunk
            chunk, max_rows, room = [], 2 * len(chunk), characters
    if chunk:
        yield chunk


def _size(content: object) -> int:
    values = content.values() if isinstance(content, dict) else ()
    return sum(len(value) for value in values if type(value) is str)
