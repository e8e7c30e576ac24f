"""A model that says what it is told to."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from handrail._errors import DefinitionError
from handrail._protocols import Reply, Request


class Scripted:
    """Plays `replies` in order, raising any that is an exception, and keeps its `requests`."""

    name = "scripted"

    def __init__(self, replies: Iterable[str | Reply | Exception]) -> None:
        if isinstance(replies, str):
            raise DefinitionError("Scripted takes a list of replies, not one string")
        self._replies = deque(replies)
        self.requests: list[Request] = []

    def complete(self, request: Request) -> Reply:
        self.requests.append(request)
        if not self._replies:
            raise LookupError(f"the script has no reply for request {len(self.requests)}")
        reply = self._replies.popleft()
        if isinstance(reply, Exception):
            raise reply
        return Reply(reply) if isinstance(reply, str) else reply

    async def complete_async(self, request: Request) -> Reply:
        return self.complete(request)
