"""Where a server is: a command to run, or a URL."""

from __future__ import annotations

import re
import shutil
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import httpx2
from mcp.client.streamable_http import streamable_http_client

from handrail._core.errors import DefinitionError
from handrail.mcp._upstream.process import spawn

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True)
class Command:
    words: Sequence[str] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    start_seconds: ClassVar[float] = 10

    def connect(self) -> AbstractAsyncContextManager[tuple[Any, Any]]:
        if not shutil.which(self.words[0], path=self.env.get("PATH")):
            raise FileNotFoundError(f"there is no program {self.words[0]!r}")
        return spawn(self.words, self.env)


@dataclass(frozen=True)
class Url:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    start_seconds: ClassVar[float] = 0

    def __post_init__(self) -> None:
        try:
            parsed = httpx2.URL(self.url)
        except httpx2.InvalidURL as error:
            raise DefinitionError(f"the server's URL is not valid: {error}") from None
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise DefinitionError("the server's URL must start with http:// or https://")
        for name, value in self.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise DefinitionError("a header needs a plain name, and a value in ASCII")

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[tuple[Any, Any]]:
        timeout = httpx2.Timeout(None, connect=10)  # Each request has a deadline of its own.
        async with (
            httpx2.AsyncClient(headers=dict(self.headers), timeout=timeout) as client,
            streamable_http_client(
                self.url,
                http_client=client,
                max_sse_event_size=None,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


Address = Command | Url
