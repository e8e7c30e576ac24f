"""Checking stored replies, a chunk of rows at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from jiter import from_json

from handrail._contract.contract import Contract, as_contract
from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault, shorten
from handrail._core.results import Result
from handrail.batch._lines import Lines
from handrail.batch._rows import BadRow, Fields, Row, field_of, fields_of

_FIRST_CHUNK = 16


@dataclass(frozen=True)
class Parser:
    """With no `contract`, each row has its own schema."""

    contract: Contract[Any] | None
    column: str
    repair: bool

    def __call__(self, rows: list[Row]) -> Lines:
        finished = Lines()
        result: Result[Any]
        for number, line, content in rows:
            fields = {}
            try:
                fields = fields_of(content)
                reply = field_of(fields, self.column)
                if type(reply) is not str:
                    raise BadRow(Fault((self.column,), "type", "expected the reply as text"))
                result = (self.contract or own_contract(fields)).parse(reply, repair=self.repair)
            except BadRow as bad:
                result = bad.failure(line)
            finished.add(number, fields, result)
        return finished


def own_contract(fields: Fields) -> Contract[Any]:
    spec = field_of(fields, "schema")
    try:
        if isinstance(spec, str):
            spec = from_json(spec.encode(), catch_duplicate_keys=True)
        return as_contract(spec) if isinstance(spec, dict) else Contract.from_schema(spec)
    except (ValueError, DefinitionError) as error:
        reason = shorten(f"not a usable schema: {error}", 400)
        raise BadRow(Fault(("schema",), "constraint", reason)) from None


def chunks(rows: Iterable[Row], characters: int) -> Iterator[list[Row]]:
    """Chunks start small and double, so that a short job is shared out and shows progress too."""
    chunk: list[Row] = []
    most, room = _FIRST_CHUNK, characters
    for row in rows:
        chunk.append(row)
        content = row[2]
        room -= 100 + (len(content) if type(content) is str else _size(content))
        if room <= 0 or len(chunk) == most:
            yield chunk
            chunk, most, room = [], 2 * len(chunk), characters
    if chunk:
        yield chunk


def _size(content: object) -> int:
    return sum(map(len, content.values())) if isinstance(content, dict) else 0
