"""A model that says what it is told to."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterable

from handrail._core.errors import DefinitionError
from handrail._core.messages import Reply, Request


class Scripted:
    """Plays `replies` in order, raising any that is an exception, and keeps its `requests`.

    It streams a reply in pieces of `chunk_size` characters.
    """

    name = "scripted"

    def __init__(self, replies: Iterable[str | Reply | Exception], *, chunk_size: int = 4) -> None:
        if isinstance(replies, str):
            raise DefinitionError("Scripted takes a list of replies, not one string")
        if type(chunk_size) is not int or chunk_size < 1:
            raise DefinitionError("chunk_size must be a positive integer")
        self._chunk_size = chunk_size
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

    def stream(self, request: Request) -> Generator[str | Reply]:
        reply = self.complete(request)
        for at in range(0, len(reply.text), self._chunk_size):
            yield reply.text[at : at + self._chunk_size]
        yield reply

    async def stream_async(self, request: Request) -> AsyncGenerator[str | Reply]:
        for piece in self.stream(request):
            yield piece
