"""`Conversation`, which carries the guarantees of a call over all the turns with one user."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from handrail._core.errors import DefinitionError
from handrail._core.results import new_id
from handrail._journal import conversations, decisions
from handrail._journal.calls import digest_of, scope_of
from handrail._journal.conversations import check_conversation_id
from handrail._journal.database import Transaction
from handrail._journal.decisions import NO_RESULT
from handrail._journal.history import History
from handrail._journal.identity import Place
from handrail._journal.records import CallRecord
from handrail._journal.store import Store
from handrail._policy.context import Caller, check_caller, snapshot_of
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter, run_blocking
from handrail._tools.current import current_call

_KEPT_NOTICES = 256


class Conversation:
    """What one caller has said and what was called, over any number of turns.

    Get one from `Toolbox.conversation`, and pass it as `conversation=` to each call or run. Rules
    can then read its history, an equal call is known for a repeat, and a tool with an unknown
    outcome is locked until that is settled. The methods raise `JournalError` in an outage.

    Example:
        chat = box.conversation("ticket-17", caller=Caller("ana"))
        handrail.run(model, "Refund order A7.", box, conversation=chat)
        print(chat.calls("refund"))
    """

    def __init__(
        self,
        id: str,
        caller: Caller | None,
        store: Store,
        is_named: bool,
        idle_limit: float | None = None,
        scope: str | None = None,
    ) -> None:
        check_conversation_id(id)
        check_caller(caller)
        self._id, self._caller, self._store, self._is_named = id, caller, store, is_named
        self._scope = scope or scope_of(self._caller_id, id)
        self._idle_limit = idle_limit  # Only the default conversation of MCP has one.
        # Any other that is not named may really continue another, so no rule may count on it.
        self._keeps_history = is_named or idle_limit is not None
        # For a host that has no runs, this object is the run, and these replies had a notice.
        self._run = new_id()
        self._noticed: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        """The id of this conversation."""
        return self._id

    @property
    def caller(self) -> Caller | None:
        """The caller who owns this conversation, and on whose behalf its calls are made."""
        return self._caller

    def add_user_text(self, text: str) -> None:
        """Record the user's own words, for rules such as `origin`. `run` does this by itself.

        Args:
            text: What the user wrote. Never pass what a model or a tool wrote.
        """
        run_blocking(_add_texts(self, [text], new_id(), BLOCKING))

    async def add_user_text_async(self, text: str) -> None:
        """Do what `add_user_text` does, without blocking the event loop.

        Args:
            text: What the user wrote.
        """
        await _add_texts(self, [text], new_id(), ASYNC)

    def calls(self, *tools: str, args: Mapping[str, Any] | None = None) -> list[CallRecord]:
        """List the calls that ran or may have run. A replay is not listed again.

        Args:
            *tools: The names of the only tools to list.
            args: Only calls that have each of these arguments, with an equal value, are listed.

        Returns:
            The calls, oldest first.
        """
        history = self._store.read_history(self._scope)
        return snapshot_of(self._id, self._caller, history).calls(*tools, args=args)

    def resolve(
        self,
        id: str,
        *,
        executed: Literal["yes", "no"],
        result: Any = NO_RESULT,
        by: str | None = None,
        reason: str | None = None,
        force: bool = False,
    ) -> None:
        """Settle an unknown outcome, as `Journal.resolve` does. This works without a journal too.

        Args:
            id: The id of one of this conversation's `calls`.
            executed: Whether the tool ran.
            result: With "yes", the JSON that the tool would have returned.
            by: Who decides, for the history.
            reason: Why, for the history.
            force: Whether to settle a call that is still running, or correct one that is settled.

        Raises:
            LookupError: If the conversation has no such call, or if it needs `force`.
            DefinitionError: If `executed` or `result` is unusable.
        """
        decisions.resolve(self._store, id, executed, result, by, reason, force, scope=self._scope)

    def __repr__(self) -> str:
        return f"Conversation({self._id!r}, caller={self._caller_id!r})"

    @property
    def _caller_id(self) -> str | None:
        return self._caller.id if self._caller else None

    def _place(self, reply: str | None, **more: Any) -> Place:
        """Return the place of a call in `reply`, for a host whose run is this object."""
        return Place(run=self._run, reply=reply, seen=self._noticed, has_history=False, **more)

    def _note_notice(self, place: Place) -> None:
        if place.run == self._run and place.reply and place.reply not in self._noticed:
            self._noticed = (*self._noticed[-_KEPT_NOTICES:], place.reply)

    def _history_without(self, call: str | None) -> History:
        return self._store.read_history(self._scope).without(call)


def enclosing_conversation() -> Conversation | None:
    """Return the conversation of the call that is under way, if this code runs inside a tool."""
    request = getattr(current_call.get(), "request", None)
    return request.conversation if request else None


def caller_in(conversation: Conversation | None, caller: Caller | None) -> Caller | None:
    """Return the caller of a call in `conversation`.

    Raises `DefinitionError` if the conversation belongs to a caller other than `caller`.
    """
    check_caller(caller)
    if conversation is None:
        return caller
    if not isinstance(conversation, Conversation):
        raise DefinitionError("conversation must be what box.conversation(id) returns")
    if caller is not None and caller.id != conversation._caller_id:
        raise DefinitionError(
            f"conversation {conversation.id!r} belongs to the caller {conversation._caller_id!r}, "
            f"not to {caller.id!r}"
        )
    return caller or conversation.caller


async def record_user_texts(
    conversation: Conversation, texts: Sequence[str], source: str, waiter: Waiter
) -> None:
    """Record the user's words in the conversation, unless a tool has started this run.

    The prompt of such a run was written by a model, so rules must not trust it. `source` is an id
    for where the texts came from. A second call with the same `source` records nothing.
    """
    if current_call.get() is None:
        await _add_texts(conversation, texts, source, waiter)


async def _add_texts(chat: Conversation, texts: Sequence[str], source: str, waiter: Waiter) -> None:
    if not all(isinstance(text, str) for text in texts):
        raise DefinitionError("the user's text must be a string")
    name = chat._scope, chat._caller_id, chat.id, int(chat._is_named)

    def work(transaction: Transaction) -> None:
        for at, text in enumerate(texts):
            conversations.add_text(transaction, *name, digest_of(source, str(at)), text)

    if texts:
        await chat._store.database.run(waiter, work, durable=False)
