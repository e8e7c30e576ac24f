"""Who is calling, and what a running tool may know about its call."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from handrail._core.errors import DefinitionError

D = TypeVar("D", default=Any)


def read_scopes(scopes: str | Iterable[str]) -> frozenset[str]:
    """A lone string is one scope, not one for each of its letters."""
    listed = list(scopes) if isinstance(scopes, Iterable) and type(scopes) is not str else [scopes]
    names = frozenset(scope for scope in listed if isinstance(scope, str) and scope)
    if not all(isinstance(scope, str) and scope in names for scope in listed):
        raise DefinitionError("scopes must be non-empty strings")
    return names


@dataclass(frozen=True, slots=True, init=False)
class Caller:
    """On whose behalf a call is made. It comes from the program, never from the model."""

    id: str
    scopes: frozenset[str]

    def __init__(self, id: str, *, scopes: Iterable[str] = ()) -> None:
        if not (isinstance(id, str) and id and id.isprintable()):
            raise DefinitionError("a caller's id must be a non-empty string of printable text")
        object.__setattr__(self, "id", id)
        object.__setattr__(self, "scopes", read_scopes(scopes))


@dataclass(frozen=True, kw_only=True)
class Context(Generic[D]):
    """Given to a tool that has a parameter of this type. Arguments can never supply it.

    `call_id` is the provider's id for the call if there is one, else the result's `meta.id`.
    `attempt` counts from 1. `deadline` is a `time.monotonic()` reading, or `None`.
    """

    caller: Caller | None = None
    deps: D = None  # type: ignore[assignment]
    call_id: str = ""
    key: str | None = None
    attempt: int = 1
    deadline: float | None = None
    _given_up: Callable[[], bool] = field(default=bool, repr=False, compare=False)

    @property
    def cancelled(self) -> bool:
        """Whether the call has timed out or been cancelled, so that nobody awaits its result."""
        return self._given_up()


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """What an approver is asked. `args` is a copy of the validated arguments that would run."""

    id: str
    tool: str
    args: Any
    caller: Caller | None
