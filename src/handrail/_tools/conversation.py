"""`Conversation`, which carries the guarantees of a call over all the turns with one user."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from handrail._core.errors import DefinitionError
from handrail._core.results import new_id
from handrail._journal import conversations, decisions
from handrail._journal.conversations import PastCall
from handrail._journal.database import Transaction
from handrail._journal.decisions import NO_RESULT
from handrail._journal.identity import digest_of
from handrail._journal.journal import check_conversation_id, read_conversation
from handrail._journal.store import Store
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter, run_blocking
from handrail._tools.context import Caller, ConversationSnapshot, check_caller


class Conversation:
    """What one caller has said and what was called, over any number of turns.

    Get one from `Toolbox.conversation`, and pass it as `conversation=` to each call or run. Rules
    can then read its history, and a tool with an unknown outcome is locked until a person resolves
    that outcome. The methods raise `DefinitionError` if the journal cannot be used.

    Example:
        chat = box.conversation("ticket-17", caller=Caller("ana"))
        handrail.run(model, "Refund order A7.", box, conversation=chat)
        print(chat.calls("refund"))
    """

    def __init__(self, id: str, caller: Caller | None, store: Store, is_explicit: bool) -> None:
        check_conversation_id(id)
        check_caller(caller)
        self._id, self._caller, self._store, self._is_explicit = id, caller, store, is_explicit

    @property
    def id(self) -> str:
        """The id that the program gave this conversation."""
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
        run_blocking(record_user_texts(self, [text], new_id(), BLOCKING))

    async def add_user_text_async(self, text: str) -> None:
        """Do what `add_user_text` does, without blocking the event loop.

        Args:
            text: What the user wrote.
        """
        await record_user_texts(self, [text], new_id(), ASYNC)

    def calls(self, *tools: str, args: Mapping[str, Any] | None = None) -> list[PastCall]:
        """List the calls that ran or may have run. A replay is not listed again.

        Args:
            *tools: The names of the only tools to list.
            args: Only calls that have each of these arguments, with an equal value, are listed.

        Returns:
            The calls, oldest first.
        """
        history = read_conversation(self._store, self._caller_id, self._id)
        return ConversationSnapshot(self._id, self._caller, history).calls(*tools, args=args)

    def resolve(
        self,
        id: str,
        *,
        executed: Literal["yes", "no"],
        result: Any = NO_RESULT,
        by: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Settle an unknown outcome, as `Journal.resolve` does. This works without a journal too.

        Args:
            id: The id of one of this conversation's `calls`.
            executed: Whether the tool ran.
            result: With "yes", the JSON that the tool would have returned.
            by: Who decides, for the history.
            reason: Why, for the history.

        Raises:
            LookupError: If the conversation has no such call, or it is settled already.
            DefinitionError: If `executed` or `result` is unusable.
        """
        own = self._caller_id or "", self._id
        decisions.resolve(self._store.database, id, executed, result, by, reason, own)

    def __repr__(self) -> str:
        return f"Conversation({self._id!r}, caller={self._caller_id!r})"

    @property
    def _caller_id(self) -> str | None:
        return self._caller.id if self._caller else None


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
    """Record the user's words in the conversation.

    `source` is an id for where the texts came from, such as a run. A second call with the same
    `source` does not record them again.
    """
    if not all(isinstance(text, str) for text in texts):
        raise DefinitionError("the user's text must be a string")
    name = conversation._caller_id, conversation.id

    def work(transaction: Transaction) -> None:
        conversations.lock_conversation(transaction, *name)
        for at, text in enumerate(texts):
            id = digest_of(source, str(at))
            conversations.add_entry(transaction, *name, id, id, None, json.dumps(text))

    await conversation._store.database.run(waiter, work)
