"""The options that say who may run a tool and how, checked when the tool is registered."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from handrail._core.errors import DefinitionError
from handrail._tools.context import read_scopes
from handrail._tools.signature import is_async

_LONGEST_WAIT = 10**9


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    input: object
    output: object
    ensure: Callable[[Any, Any], bool] | None
    requires: Iterable[str]
    allow: Callable[[Any, Any], bool] | None
    approval: bool | Callable[[Any], bool]
    key: Callable[[Any], str] | None
    timeout: float | None
    attempts: int
    retry_on: type[Exception] | tuple[type[Exception], ...]
    idempotent: bool
    isolation: Literal["process"] | None
    max_concurrency: int | None
    rate: tuple[int, float] | None
    max_result_bytes: int | None


@dataclass(slots=True, kw_only=True)
class Policy:
    requires: frozenset[str] = frozenset()
    allow: Callable[[Any, Any], bool] | None = None
    approval: bool | Callable[[Any], bool] = False
    key: Callable[[Any], str] | None = None
    timeout: float | None = None
    attempts: int = 1
    retry_on: tuple[type[Exception], ...] = ()
    idempotent: bool = False
    isolation: Literal["process"] | None = None
    max_concurrency: int | None = None
    rate: tuple[int, float] | None = None
    max_result_bytes: int | None = None

    def __post_init__(self) -> None:
        self.requires = read_scopes(self.requires)
        given: Any = self.retry_on
        self.retry_on = tuple(given) if isinstance(given, tuple | list | set) else (given,)
        for name, (holds, expected) in _RULES.items():
            if not holds(getattr(self, name)):
                raise DefinitionError(f"{name} must be {expected}")


def is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and value is not True and 0 < value <= _LONGEST_WAIT


def is_plain_function(value: Any) -> bool:
    return callable(value) and not is_async(value)


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _is_rate(value: object) -> bool:
    match value:
        case [calls, seconds]:
            return _is_count(calls) and is_seconds(seconds)
    return False


def _are_exceptions(kinds: tuple[object, ...]) -> bool:
    return all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds)


def _optional(holds: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: value is None or holds(value)


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "allow": (_optional(is_plain_function), "a plain function of (caller, args)"),
    "approval": (
        lambda value: type(value) is bool or is_plain_function(value),
        "True, False or a plain function of (args)",
    ),
    "key": (_optional(is_plain_function), "a plain function of (args)"),
    "timeout": (_optional(is_seconds), "a positive number of seconds"),
    "attempts": (_is_count, "a positive integer"),
    "retry_on": (_are_exceptions, "an Exception class, or a tuple of them"),
    "idempotent": (lambda value: type(value) is bool, "True or False"),
    "isolation": (lambda value: value in (None, "process"), '"process" or None'),
    "max_concurrency": (_optional(_is_count), "a positive integer"),
    "rate": (_optional(_is_rate), "(calls, seconds), both positive"),
    "max_result_bytes": (_optional(_is_count), "a positive integer"),
}
