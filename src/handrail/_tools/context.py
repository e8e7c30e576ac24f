"""Who is calling, and what a tool or an approver is told about a call."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from handrail._core.errors import DefinitionError

D = TypeVar("D", default=Any)


@dataclass(frozen=True, slots=True, init=False)
class Caller:
    """The person or service on whose behalf a call is made.

    It comes from the program, never from the model.

    Args:
        id: Names the caller in log records and in the journal. Each caller has separate keys.
        scopes: The permissions that the caller has, for tools that have `requires`.

    Raises:
        DefinitionError: If the id or a scope is not a non-empty string.
    """

    id: str
    scopes: frozenset[str]

    def __init__(self, id: str, *, scopes: Iterable[str] = ()) -> None:
        if not (isinstance(id, str) and id and id.isprintable()):
            raise DefinitionError("a caller's id must be a non-empty string of printable text")
        object.__setattr__(self, "id", id)
        object.__setattr__(self, "scopes", read_scopes(scopes))


@dataclass(frozen=True, kw_only=True)
class Context(Generic[D]):
    """Given to a tool that has a parameter of this type. No argument of a model can supply it.

    Attributes:
        caller: On whose behalf the call is made.
        deps: The `deps` that the call was given.
        call_id: The provider's id for the call if there is one, else the result's `meta.id`.
        key: The call's idempotency key, to pass on to a service that takes one.
        attempt: The number of this attempt, counted from 1.
        deadline: The `time.monotonic()` reading at which the call times out, if it has a timeout.
    """

    caller: Caller | None = None
    deps: D = None  # type: ignore[assignment]
    call_id: str = ""
    key: str | None = None
    attempt: int = 1
    deadline: float | None = None
    _is_given_up: Callable[[], bool] | None = field(default=None, repr=False, compare=False)

    @property
    def cancelled(self) -> bool:
        """Whether the call has timed out or been cancelled, so that nobody awaits its result."""
        return self._is_given_up is not None and self._is_given_up()


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """What an approver is asked.

    Attributes:
        id: The request's id. With a journal, `journal.approve` and `deny` take it too.
        tool: The name of the tool.
        args: A copy of the validated arguments that would run.
        caller: On whose behalf the call is made.
    """

    id: str
    tool: str
    args: Any
    caller: Caller | None


def check_caller(caller: object) -> None:
    """Raise `DefinitionError` unless `caller` is a `Caller` or `None`."""
    if caller is not None and not isinstance(caller, Caller):
        raise DefinitionError('caller must be a handrail.Caller, such as Caller("ana")')


def read_scopes(scopes: str | Iterable[str]) -> frozenset[str]:
    """Return the scopes as a set. A single string is one scope, not one for each letter."""
    listed = list(scopes) if isinstance(scopes, Iterable) and type(scopes) is not str else [scopes]
    names = frozenset(scope for scope in listed if isinstance(scope, str) and scope)
    if not all(isinstance(scope, str) and scope in names for scope in listed):
        raise DefinitionError("scopes must be non-empty strings")
    return names
