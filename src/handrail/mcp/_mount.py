"""A server's tools in the user's own toolbox."""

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
from handrail.mcp._calls import Json, logger
from handrail.mcp._files import File
from handrail.mcp._upstream.addresses import Address, Command, Url
from handrail.mcp._upstream.lock import Lock, objections
from handrail.mcp._upstream.policy import Policy
from handrail.mcp._upstream.tools import (
    Session,
    SharedListing,
    open_session,
    result_contract,
    texts_of,
)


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
    """Add a server's tools to `box` inside a `with` or `async with` block, which gives their names.

    `server` is a URL, or a command as a list of words.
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
    """The connection lives on a thread of its own, so it serves sync code and any event loop."""

    def __init__(
        self, box: Toolbox, address: Address, prefix: str, policy: Policy, lock: Lock | None
    ) -> None:
        self._box, self._address, self._prefix = box, address, prefix
        self._policy, self._lock = policy, lock
        self._undo = ExitStack()
        self._listing: SharedListing[set[str]] = SharedListing()

    def __enter__(self) -> tuple[str, ...]:
        with ExitStack() as undo:
            self._listing = SharedListing()  # Its lock belongs to one event loop.
            self._portal = undo.enter_context(start_blocking_portal())
            opening = open_session(self._address, self._policy.timeout, {})
            try:
                session = undo.enter_context(self._portal.wrap_async_context_manager(opening))
                definitions = self._portal.call(session.list_tools)
            except MCPError as error:
                raise ConnectionError(error.message) from None
            self._policy.check_against(definitions)
            names = []
            for definition in self._usable(definitions):
                names.append(self._register(session, definition))
                undo.callback(dispatcher_of(self._box).remove, names[-1])
            self._undo = undo.pop_all()
        return tuple(names)

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    async def __aenter__(self) -> tuple[str, ...]:
        entering = asyncio.ensure_future(asyncio.to_thread(self.__enter__))
        try:
            return await asyncio.shield(entering)
        except asyncio.CancelledError:  # The thread cannot be stopped, so its work is undone.
            await asyncio.wait([entering])
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.__exit__)

    def _usable(self, definitions: list[Json]) -> list[Json]:
        allowed = [tool for tool in definitions if self._policy.allows(tool["name"])]
        withheld = objections(allowed, self._lock)
        for name, why in withheld.items():
            logger.warning("%r is withheld: %s", name, why)
        return [tool for tool in allowed if tool["name"] not in withheld]

    def _register(self, session: Session, definition: Json) -> str:
        async def remote(arguments: Any) -> Any:
            call = self._portal.start_task_soon(self._call, session, definition, arguments)
            return await asyncio.wrap_future(call)

        name: str = self._prefix + definition["name"]
        schema = definition.get("outputSchema")
        output = result_contract(True if schema is None else schema)
        options: ToolOptions = {**self._policy.options(definition), "name": name, "output": output}
        self._box.tool(remote, **options)
        return name

    async def _call(self, session: Session, definition: Json, arguments: Any) -> Any:
        if self._lock:
            await self._confirm(session, definition["name"])
        result = await session.call_tool(definition, arguments)
        if definition.get("outputSchema") is not None or "structuredContent" in result:
            return result.get("structuredContent")
        texts, blocks = texts_of(result), result.get("content")
        return (
            "\n".join(texts) if isinstance(blocks, list) and len(blocks) == len(texts) else blocks
        )

    async def _confirm(self, session: Session, name: str) -> None:
        async def fetch() -> set[str]:
            listed = await session.list_tools()
            return {tool["name"] for tool in listed} - objections(listed, self._lock).keys()

        try:
            unchanged = await self._listing.get(fetch)
        except MCPError as error:
            raise ToolError(error.message, executed="no") from error
        if name not in unchanged:
            logger.warning("%r is withheld: it has changed", name)
            raise ToolError("The tool is withheld, because it has changed.", executed="no")
