"""Keeps the arguments that a model wrote, where its framework decodes them as something else."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from handrail import Origin


def altered(texts: Iterable[tuple[str, str]], decoded: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return a record for each call whose decoded arguments differ from its text, by its id.

    The record is kept with the reply, so that it outlasts a pause. If calls share an id and one of
    them is broken, none of them runs.
    """
    latest = dict(sorted(texts, key=lambda pair: _is_broken(pair[1].strip() or "{}")))
    return {
        id: [text, json.dumps(decoded[id])]
        for id, text in latest.items()
        if id in decoded and text.strip() and (_is_broken(text) or exact(text) != decoded[id])
    }


def as_written(args: Any, origin: Origin, record: Sequence[str] | None) -> tuple[Any, Origin]:
    """Return the arguments to check, and their origin, given the call's record from `altered`."""
    if record is None:
        return args, origin
    text, decoded = record
    if json.dumps(args, default=repr) == decoded:
        return text, origin
    # A hook has changed the arguments. If it began with a guess, they count as cut off.
    return args, replace(origin, stop=origin.stop or "length") if _is_broken(text) else origin


def exact(text: str) -> Any:
    """Decode JSON, with a `Decimal` for each number that a `float` would change."""
    return json.loads(text, parse_float=_number, object_pairs_hook=_object)


def exact_for(model: type[BaseModel], text: str) -> Any:
    """Decode a model's input as `exact` does, but give a field that has no type a `float`."""
    probes: list[_Probe] = []

    def probe(written: str) -> float | Decimal:
        if isinstance(number := _number(written), Decimal):
            probes.append(number := _Probe(number))
        return number

    args = json.loads(text, parse_float=probe)
    if not probes:
        return args
    untyped = set(map(id, _leaves(model(**args).model_dump(warnings=False))))
    numbers = (float(each) if id(each) in untyped else Decimal(each) for each in probes)
    return json.loads(
        text, parse_float=lambda n: float(n) if type(_number(n)) is float else next(numbers)
    )


class _Probe(Decimal):
    """Validation converts this for a field that has a type, and keeps it for any other."""


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple | set | frozenset):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _is_broken(text: str) -> bool:
    try:
        exact(text)
    except (ValueError, ArithmeticError, RecursionError):
        return True
    return False


def _number(text: str) -> float | Decimal:
    number, written = float(text), Decimal(text)
    return number if Decimal(repr(number)) == written else written


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return found
