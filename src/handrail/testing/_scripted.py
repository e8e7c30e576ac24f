"""A model that gives prepared replies."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterable

from handrail._core.errors import DefinitionError
from handrail._core.messages import Reply, Request


class Scripted:
    """A model for tests, which gives prepared replies in order.

    Args:
        replies: Strings and `Reply` objects to return, and exceptions to raise.
        chunk_size: The number of characters in each piece of a streamed reply.

    Attributes:
        requests: Every request that it has received.

    Example:
        model = Scripted(["not JSON", "[1, 2]"])
        assert handrail.ask(model, "Count to two.", list[int]).data == [1, 2]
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
        """Return the next reply, or raise it. Raises `LookupError` when none is left.

        Args:
            request: The messages, schema and tools to send.
        """
        self.requests.append(request)
        if not self._replies:
            raise LookupError(f"the script has no reply for request {len(self.requests)}")
        reply = self._replies.popleft()
        if isinstance(reply, Exception):
            raise reply
        return Reply(reply) if isinstance(reply, str) else reply

    async def complete_async(self, request: Request) -> Reply:
        """Do what `complete` does, in async code.

        Args:
            request: The messages, schema and tools to send.
        """
        return self.complete(request)

    def stream(self, request: Request) -> Generator[str | Reply]:
        """Yield the next reply's text in pieces, and then the reply.

        Args:
            request: The messages, schema and tools to send.
        """
        reply = self.complete(request)
        for at in range(0, len(reply.text), self._chunk_size):
            yield reply.text[at : at + self._chunk_size]
        yield reply

    async def stream_async(self, request: Request) -> AsyncGenerator[str | Reply]:
        """Do what `stream` does, in async code.

        Args:
            request: The messages, schema and tools to send.
        """
        for piece in self.stream(request):
            yield piece
