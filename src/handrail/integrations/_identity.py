"""Finds the caller and the conversation of a framework's run, from the run's deps."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from threading import Lock
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from handrail._core.errors import DefinitionError
from handrail._journal.journal import check_conversation_id
from handrail._tools import Caller, Conversation, Dispatcher, caller_in

CallerSource: TypeAlias = Caller | Callable[[Any], Caller | None] | None
ConversationSource: TypeAlias = (
    str | Conversation | Callable[[Any], str | Conversation | None] | None
)

MAX_CONVERSATIONS = 1_000

# This caches the most recently used conversations of each toolbox or guard. Without a journal, a
# conversation lives in its object, so one id must keep giving the same object.
_recent: WeakKeyDictionary[Dispatcher, OrderedDict[tuple[str | None, str], Conversation]]
_recent = WeakKeyDictionary()
_lock = Lock()


class Identity:
    """The `caller=` and `conversation=` of an adapter or a guard."""

    def __init__(
        self, dispatcher: Dispatcher, caller: CallerSource, conversation: ConversationSource
    ) -> None:
        if not (caller is None or isinstance(caller, Caller) or callable(caller)):
            raise DefinitionError("caller must be a Caller, or a function from deps to a Caller")
        if not (isinstance(conversation, Conversation | None) or callable(conversation)):
            check_conversation_id(conversation)
        self._dispatcher, self._caller, self._conversation = dispatcher, caller, conversation
        self.has_conversation = conversation is not None
        self.depends_on_deps = callable(caller) or (caller is None and callable(conversation))

    def of(self, deps: Any) -> tuple[Caller | None, Conversation | None]:
        """Return the caller and the conversation of a run that has these deps."""
        caller = self._caller(deps) if callable(self._caller) else self._caller
        if not (caller is None or isinstance(caller, Caller)):
            raise DefinitionError("the function given as caller must return a Caller or None")
        given = self._conversation(deps) if callable(self._conversation) else self._conversation
        if isinstance(given, Conversation | None):
            return caller_in(given, caller), given
        return caller, self._open(given, caller)

    def fixed_caller(self) -> Caller | None:
        """Return the caller that all runs share. Use this only if `depends_on_deps` is false."""
        if callable(self._caller):
            raise AssertionError("the caller depends on the deps")
        given = self._conversation
        return caller_in(given if isinstance(given, Conversation) else None, self._caller)

    def _open(self, id: str, caller: Caller | None) -> Conversation:
        check_conversation_id(id)
        name = caller.id if caller else None, id
        with _lock:
            recent = _recent.setdefault(self._dispatcher, OrderedDict())
            if name not in recent:
                recent[name] = self._dispatcher.conversation(id, caller, is_explicit=True)
                if len(recent) > MAX_CONVERSATIONS:
                    recent.popitem(last=False)
            recent.move_to_end(name)
            return recent[name]
