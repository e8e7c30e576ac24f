"""Adds the tools of an MCP server to a toolbox."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from os import fspath
from typing import Any

from anyio.from_thread import start_blocking_portal
from mcp import MCPError

from handrail._core.errors import DefinitionError, ToolError
from handrail._tools import Toolbox, ToolOptions, dispatcher_of
from handrail.mcp._files import File
from handrail.mcp._messages import Json, logger
from handrail.mcp._upstream.addresses import Address, Command, Url
from handrail.mcp._upstream.client import (
    Client,
    SharedListing,
    open_client,
    result_contract,
    texts_of,
)
from handrail.mcp._upstream.lock import Lock, withheld_tools
from handrail.mcp._upstream.policy import Policy


def mount(
    box: Toolbox,
    server: str | Sequence[File],
    *,
    prefix: str = "",
    policy: File | None = None,
    lock: File | None = None,
    env: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Mount:
    """Add the tools of an MCP server to `box` for the length of a `with` or `async with` block.

    The tools are those that the server lists when the block is entered. Their calls are checked
    like any other, and use the toolbox's journal and approver. A result's `data` is its structured
    content, else its text, else its list of content blocks.

    Example:
        ```python
        with mount(box, ["python", "files_server.py"], prefix="files_") as names:
            result = box.call("files_read", {"path": "notes.md"})
        ```

    Args:
        box: The toolbox that gets the tools.
        server: The URL of a Streamable HTTP server, or a command to run, as a list of words.
        prefix: Text to put before each tool's name in the toolbox.
        policy: A TOML file that says which tools may be used, and with which settings. It uses
            the server's own names, without `prefix`.
        lock: A file written by `handrail mcp lock`. A tool that differs from it is withheld. The
            server's tools are then listed again before each call.
        env: Environment variables for a command. It also gets a few safe ones, such as `PATH`.
        headers: HTTP headers for a URL, such as `Authorization`.

    Returns:
        A context manager, which connects on entry and gives the names of the added tools.

    Raises:
        DefinitionError: An argument, the policy or the lock cannot be used. On entry: the policy
            names a tool that the server lacks, or the toolbox already has one of the names.
        ConnectionError: On entry: the server cannot be reached, or refuses to list its tools.
    """
    address: Address
    if isinstance(server, str) and env is None and "://" in server:
        address = Url(server, headers or {})
    elif not isinstance(server, str) and server and headers is None:
        address = Command([fspath(word) for word in server], env or {})
    else:
        raise DefinitionError("mount takes a URL with headers=, or a list of words with env=")
    rules = Policy(policy)
    if rules.journal:
        raise DefinitionError(f"{policy}: journal: mounted tools use their toolbox's journal")
    return Mount(box, address, prefix, rules, None if lock is None else Lock.read(lock))


class Mount:
    """The context manager that `mount` returns.

    The connection runs on a thread of its own, so sync code and any event loop can use the tools.
    """

    def __init__(
        self, box: Toolbox, address: Address, prefix: str, policy: Policy, lock: Lock | None
    ) -> None:
        self._box, self._address, self._prefix = box, address, prefix
        self._policy, self._lock = policy, lock
        self._undo = ExitStack()

    def __enter__(self) -> tuple[str, ...]:
        with ExitStack() as undo:
            self._listing: SharedListing[set[str]] = SharedListing()
            self._portal = undo.enter_context(start_blocking_portal())
            opening = open_client(self._address, self._policy.timeout, {})
            try:
                client = undo.enter_context(self._portal.wrap_async_context_manager(opening))
                definitions = self._portal.call(client.list_tools)
            except MCPError as error:
                raise ConnectionError(error.message) from None
            self._policy.check_against(definitions)
            names = []
            for definition in self._usable(definitions):
                names.append(self._register(client, definition))
                undo.callback(dispatcher_of(self._box).remove, names[-1])
            self._undo = undo.pop_all()
        return tuple(names)

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    async def __aenter__(self) -> tuple[str, ...]:
        entering = asyncio.ensure_future(asyncio.to_thread(self.__enter__))
        try:
            return await asyncio.shield(entering)
        except asyncio.CancelledError:  # The thread cannot be stopped, so undo its work.
            await asyncio.wait([entering])
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def _usable(self, definitions: list[Json]) -> list[Json]:
        allowed = [tool for tool in definitions if self._policy.allows(tool["name"])]
        withheld = withheld_tools(allowed, self._lock)
        for name, why in withheld.items():
            logger.warning("%r is withheld: %s", name, why)
        return [tool for tool in allowed if tool["name"] not in withheld]

    def _register(self, client: Client, definition: Json) -> str:
        async def remote(arguments: Any) -> Any:
            call = self._portal.start_task_soon(self._call, client, definition, arguments)
            return await asyncio.wrap_future(call)

        name: str = self._prefix + definition["name"]
        schema = definition.get("outputSchema")
        output = result_contract(True if schema is None else schema)
        options: ToolOptions = {**self._policy.options(definition), "name": name, "output": output}
        self._box.tool(remote, **options)
        return name

    async def _call(self, client: Client, definition: Json, arguments: Any) -> Any:
        if self._lock:
            await self._check_lock(client, definition["name"])
        result = await client.call_tool(definition, arguments)
        if definition.get("outputSchema") is not None or "structuredContent" in result:
            return result.get("structuredContent")
        texts, blocks = texts_of(result), result.get("content")
        return (
            "\n".join(texts) if isinstance(blocks, list) and len(blocks) == len(texts) else blocks
        )

    async def _check_lock(self, client: Client, name: str) -> None:
        async def fetch() -> set[str]:
            listed = await client.list_tools()
            return {tool["name"] for tool in listed} - withheld_tools(listed, self._lock).keys()

        try:
            unchanged = await self._listing.get(fetch)
        except MCPError as error:
            raise ToolError(error.message, executed="no") from error
        if name not in unchanged:
            logger.warning("%r is withheld: it has changed", name)
            raise ToolError("The tool is withheld, because it has changed.", executed="no")
