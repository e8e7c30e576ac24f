"""A server as a child process, none of whose family outlives this one."""

from __future__ import annotations

import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client

from handrail.mcp._lines import Lines

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
_MAX_LINE = 512 * 2**20
_SECONDS_TO_LEAVE = 2


@asynccontextmanager
async def spawn(words: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[tuple[Any, Any]]:
    if sys.platform == "win32":  # There, the SDK's job object does the supervisor's work.
        server = StdioServerParameters(command=words[0], args=list(words[1:]), env=dict(env))
        async with stdio_client(server, sys.__stderr__ or sys.stderr) as streams:
            yield streams
        return

    async with await anyio.open_process(
        [sys.executable, "-I", "-S", _SUPERVISOR, str(os.getpid()), *words],
        env={**get_default_environment(), **env},
        stderr=None,
        start_new_session=True,
    ) as supervisor:
        assert supervisor.stdin and supervisor.stdout
        output = BufferedByteReceiveStream(supervisor.stdout)

        async def read() -> bytes:
            try:
                return await output.receive_until(b"\n", _MAX_LINE) + b"\n"
            except anyio.IncompleteRead:
                return b""

        lines = Lines(read, supervisor.stdin.send)
        try:
            yield lines, lines
        finally:  # As the protocol says: the end of its input, and then signals.
            with anyio.move_on_after(_SECONDS_TO_LEAVE, shield=True):
                await supervisor.stdin.aclose()
                await supervisor.wait()
            with anyio.CancelScope(shield=True), suppress(ProcessLookupError):
                supervisor.terminate()
                await supervisor.wait()
