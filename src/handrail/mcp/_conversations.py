"""Finds the conversation of a call: the one that its `_meta` names, or else an implicit one."""

from __future__ import annotations

from collections import OrderedDict
from functools import cache, partial
from time import monotonic

from mcp import MCPError
from mcp.types import INVALID_PARAMS

from handrail._core.errors import DefinitionError
from handrail._core.results import new_id
from handrail._journal.journal import store_in_memory
from handrail._tools import Caller, Conversation, Dispatcher
from handrail.mcp._calls import Request
from handrail.mcp._messages import is_modern, meta_of

CONVERSATION = "handrail/conversation"
IDLE_SECONDS = 8 * 3600


class Conversations:
    """The conversations of one server or proxy.

    With no journal they all share one store, which keeps only a small cache in memory and the
    rest in a temporary file. So memory is bounded, and yet no conversation has to be forgotten.
    """

    def __init__(self) -> None:
        self._store = cache(partial(store_in_memory, may_spill=True))
        # For transports with no sessions, this maps each caller to its conversation's id and the
        # time of last use. The longest idle caller comes first.
        self._by_caller: OrderedDict[str | None, tuple[str, float]] = OrderedDict()

    def find(
        self, dispatcher: Dispatcher, request: Request, caller: Caller | None, has_rules: bool
    ) -> Conversation | None:
        """Return the conversation that the call's `_meta` names.

        If `_meta` names none, return the implicit conversation of the connection or the caller.
        Only rules need that, so without `has_rules` return `None` instead.
        """
        if (named := meta_of(request.params).get(CONVERSATION)) is not None:
            try:
                return dispatcher.conversation(named, caller, True, self._store)
            except DefinitionError as error:
                message = f"The tool did not run: {CONVERSATION}: {error}"
                raise MCPError(INVALID_PARAMS, message) from None
        if not has_rules:
            return None
        id = _id_of_connection(request) or self._id_of_caller(caller.id if caller else None)
        return dispatcher.conversation(id, caller, False, self._store)

    def _id_of_caller(self, caller: str | None) -> str:
        now, known = monotonic(), self._by_caller
        while known and now - next(iter(known.values()))[1] > IDLE_SECONDS:
            known.popitem(last=False)
        id = known.pop(caller)[0] if caller in known else _implicit_id()
        known[caller] = id, now
        return id


def _id_of_connection(request: Request) -> str | None:
    """Return the id of the connection's implicit conversation, or `None` if it has no session."""
    # The SDK gives a handler no public access to a session's state.
    connection = request.session._connection
    if is_modern(request.params) or (request.request is not None and not connection.session_id):
        return None
    if CONVERSATION not in connection.state:
        connection.state[CONVERSATION] = _implicit_id()
    return str(connection.state[CONVERSATION])


def _implicit_id() -> str:
    return f"mcp-{new_id()}"
