"""Who is calling, and what a tool or an approver is told about a call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Generic, NamedTuple

from typing_extensions import TypeVar

from handrail._core.errors import DefinitionError
from handrail._journal.history import History
from handrail._journal.records import CallRecord, record_from
from handrail._journal.totals import Usage
from handrail._policy.equality import is_shown_as
from handrail._schema.shape import Shape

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


class JudgedCall(NamedTuple):
    """What a ready-made rule knows of the call that it judges.

    Attributes:
        shape: The tool's input schema. Arguments as JSON have lost their types, so a rule needs it
            to tell a decimal from a string, and a default from a value that the model chose.
        args: The arguments as JSON, with defaults filled in and secrets masked.
        connection: The MCP connection whose earlier calls alone may permit this one, if any.
        time: The journal's time, in seconds since the epoch.
        totals: What is used of its limits across conversations, by the group's id.
    """

    tool: str
    shape: Shape
    args: Any
    caller: Caller | None
    connection: str | None
    time: float
    totals: Mapping[str, Usage] = MappingProxyType({})


class ConversationSnapshot:
    """A conversation as it was just before a call.

    Attributes:
        id: The id of the conversation.
        caller: The caller that it belongs to.
    """

    def __init__(self, id: str, caller: Caller | None, history: Callable[[], History]) -> None:
        self.id, self.caller, self._history = id, caller, history
        self._was_read = False

    @property
    def user_texts(self) -> list[str]:
        """What the user has said, oldest first."""
        return [said.text for said in self._read().texts()]

    def calls(self, *tools: str, args: Mapping[str, Any] | None = None) -> list[CallRecord]:
        """List the earlier calls that ran or may have run.

        Args:
            *tools: The names of the only tools to list.
            args: Only calls that have each of these arguments, with an equal value, are listed.
                A masked secret equals nothing.

        Returns:
            The calls, oldest first.
        """
        if not (all(isinstance(tool, str) for tool in tools) and isinstance(args, Mapping | None)):
            raise DefinitionError("calls takes the names of tools, and a dict as args")
        wanted = dict(args or {})
        found = (record_from(row) for row in self._read().rows() if not tools or row.tool in tools)
        return [
            call
            for call in found
            if all(
                name in call.args and is_shown_as(value, call.args[name])
                for name, value in wanted.items()
            )
        ]

    def _read(self) -> History:
        self._was_read = True
        return self._history()

    def __reduce__(self) -> tuple[Any, ...]:
        return snapshot_of, (self.id, self.caller, self._history())


def snapshot_of(id: str, caller: Caller | None, history: History) -> ConversationSnapshot:
    return ConversationSnapshot(id, caller, lambda: history)


@dataclass(frozen=True, kw_only=True)
class Context(Generic[D]):
    """Given to each rule, and to a tool that has a parameter of this type. No model can supply it.

    Attributes:
        caller: On whose behalf the call is made.
        deps: The `deps` that the call was given.
        call_id: The provider's id for the call if there is one, else the result's `meta.id`.
        effect_id: The idempotency key to give to a service. It is the id of the call's record, so
            it is unique, and is the same for every resend and for `reconcile`.
        key: The call's own idempotency key. Two callers may have the same one.
        attempt: The number of this attempt, counted from 1.
        deadline: The `time.monotonic()` reading at which the call times out, if it has a timeout.
        conversation: What was said and called before this call, if it is in a conversation.
            A rule gets only one that the program has named, or one of MCP.
    """

    caller: Caller | None = None
    deps: D = None  # type: ignore[assignment]
    call_id: str = ""
    effect_id: str = ""
    key: str | None = None
    attempt: int = 1
    deadline: float | None = None
    conversation: ConversationSnapshot | None = field(default=None, compare=False)
    # With this, a user's rule can call a ready-made rule.
    _call: JudgedCall | None = field(default=None, repr=False, compare=False)
    _is_given_up: Callable[[], bool] | None = field(default=None, repr=False, compare=False)

    @property
    def cancelled(self) -> bool:
        """Whether the call has timed out or been cancelled, so that nobody awaits its result."""
        return self._is_given_up is not None and self._is_given_up()


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """What an approver is asked.

    Attributes:
        id: The id of the approval request. With a journal, `journal.approve` and `deny` accept it.
        tool: The name of the tool.
        args: A copy of the validated arguments that would run.
        caller: On whose behalf the call is made.
        why: The reasons for which a person must decide, such as a rule's or an earlier equal call.
    """

    id: str
    tool: str
    args: Any
    caller: Caller | None
    why: tuple[str, ...] = ()


def judged_call_of(context: Context[Any]) -> tuple[JudgedCall | None, History | None]:
    """Return what a ready-made rule is given, when a user's rule calls it."""
    return context._call, context.conversation._read() if context.conversation else None


def was_read(context: Context[Any]) -> bool:
    """Return whether anything has read the conversation through this context."""
    return context.conversation is not None and context.conversation._was_read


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
