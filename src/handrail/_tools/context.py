"""Who is calling, and what a tool or an approver is told about a call."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from handrail._core.errors import DefinitionError
from handrail._journal.conversations import History, PastCall
from handrail._tools.arguments import is_shown_as
from handrail._tools.judged_tool import JudgedTool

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


class ConversationSnapshot:
    """A conversation as it was just before a call. Reading it never blocks.

    Attributes:
        id: The id of the conversation.
        caller: The caller that it belongs to.
    """

    def __init__(self, id: str, caller: Caller | None, history: History) -> None:
        self.id, self.caller, self._history = id, caller, history
        self._was_read = False

    @property
    def user_texts(self) -> list[str]:
        """What the user has said, oldest first."""
        return [json.loads(entry.content) for entry in self._read().texts()]

    def calls(self, *tools: str, args: Mapping[str, Any] | None = None) -> list[PastCall]:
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
        found = (e.as_call() for e in self._read().calls() if not tools or e.tool in tools)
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
        return self._history


@dataclass(frozen=True, kw_only=True)
class Context(Generic[D]):
    """Given to each rule, and to a tool that has a parameter of this type. No model can supply it.

    Attributes:
        caller: On whose behalf the call is made.
        deps: The `deps` that the call was given.
        call_id: The provider's id for the call if there is one, else the result's `meta.id`.
        key: The call's idempotency key, to pass on to a service that takes one.
        attempt: The number of this attempt, counted from 1.
        deadline: The `time.monotonic()` reading at which the call times out, if it has a timeout.
        conversation: What was said and called before this call, if it is in a conversation.
    """

    caller: Caller | None = None
    deps: D = None  # type: ignore[assignment]
    call_id: str = ""
    key: str | None = None
    attempt: int = 1
    deadline: float | None = None
    conversation: ConversationSnapshot | None = field(default=None, compare=False)
    # This holds the tool and the arguments as JSON, so that a user's rule can call a
    # ready-made rule.
    _call: tuple[JudgedTool, Any] | None = field(default=None, repr=False, compare=False)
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
        why: The reasons of the rules that asked for a review.
    """

    id: str
    tool: str
    args: Any
    caller: Caller | None
    why: tuple[str, ...] = ()


def judged_call_of(context: Context[Any]) -> tuple[JudgedTool, Any, History] | None:
    """Return `(tool, arguments as JSON, history)` for a rule, or `None` outside a conversation."""
    if context.conversation is None or context._call is None:
        return None
    return *context._call, context.conversation._read()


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
