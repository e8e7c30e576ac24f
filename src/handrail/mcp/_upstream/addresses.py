"""Where a server is: a command to run, or a URL."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from handrail._errors import DefinitionError

_WARDEN = str(Path(__file__).with_name("warden.py"))
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@dataclass(frozen=True)
class Command:
    words: Sequence[str] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[tuple[Any, Any]]:
        words = list(self.words)
        if not shutil.which(words[0], path=self.env.get("PATH")):
            raise FileNotFoundError(f"there is no program {words[0]!r}")
        if sys.platform != "win32":  # There, the SDK's job object does the warden's work.
            words = [sys.executable, "-I", "-S", _WARDEN, str(os.getpid()), *words]
        server = StdioServerParameters(command=words[0], args=words[1:], env=dict(self.env))
        async with stdio_client(server, sys.__stderr__ or sys.stderr) as streams:
            yield streams


@dataclass(frozen=True)
class Url:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)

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
