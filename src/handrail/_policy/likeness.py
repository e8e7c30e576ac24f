"""Guesses which earlier call a model is trying again, although it has changed the arguments.

A wrong guess costs one notice, and a missed one a second effect, so a doubt counts as a retry.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from handrail._journal.calls import Row
from handrail._journal.database import from_json_column
from handrail._policy.numbers import as_decimal

Value = tuple[str, Any]  # A name, and one value under it.


def most_alike(args: Any, rows: Sequence[Row]) -> list[Row]:
    """Return the call that has most in common with `args`, or none if all are other work.

    A call is other work if it has names, such as an order's id, and no name or text is equal. A
    plain word may be only a remark, so two equal numbers outweigh it. A call with no names is other
    work if it has several values that all differ.
    """
    values = set(_values("", args))
    names = {value for value in values if _is_name(*value)}
    alike = []
    for row in rows:
        before = set(_values("", from_json_column(row.args)))
        shared = values & before
        keys = {key for key, _ in before}
        if compared := [name for key, name in names if key in keys]:
            is_alike = any(_is_name(*value) or _is_text(value[1]) for value in shared) or (
                len(shared) > 1 and all(str(name).isalpha() for name in compared)
            )
        else:
            is_alike = bool(shared) or min(len(values), len(before)) < 2
        if is_alike:
            alike.append((len(shared & names), len(shared), row))
    return [max(alike, key=lambda each: each[:2])[2]] if alike else []


def _values(key: str, value: Any) -> Iterator[Value]:
    if isinstance(value, dict):
        for name, part in value.items():
            yield from _values(f"{key}.{name}", part)
    elif isinstance(value, list):
        for item in value:
            yield from _values(key, item)
    elif value not in (None, ""):
        yield key, _plain(value) if isinstance(value, str) else value


def _plain(text: str) -> str:
    """Return a text without what a model may add to it, as in `#A7` or `Ann <ann@example.com>`."""
    if text.endswith(">") and "@" in (address := text.rpartition("<")[2][:-1]):
        text = address
    return " ".join(text.casefold().split()).removeprefix("#")


def _is_name(key: str, value: Any) -> bool:
    """Return whether a value names something, unlike an amount or a sentence."""
    is_word = isinstance(value, str) and " " not in value and as_decimal(value) is None
    return is_word or key.endswith((".id", "_id", "Id", "ID", "_ids"))


def _is_text(value: Any) -> bool:
    """Return whether a value is text, such as a phone number, and not a decimal amount."""
    return isinstance(value, str) and ("." not in value or as_decimal(value) is None)
