"""The server that clients see. It gives each message to the link that its client is on."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from mcp.server.connection import Connection
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import Server
from mcp.server.runner import serve_connection
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from handrail._tools import Caller
from handrail.mcp._calls import Request, caller_of
from handrail.mcp._proxy.catalog import Catalog
from handrail.mcp._proxy.link import Link
from handrail.mcp._proxy.relay import LISTEN
from handrail.mcp._upstream.addresses import Address
from handrail.mcp._upstream.connection import Unanswered

MAX_SESSIONS = 64  # Each may be a process.
_OPEN_ENDED = (LISTEN, "tasks/result")


class Proxy:
    """A client with a session has a link of its own. Clients without one share the first link."""

    def __init__(self, address: Address, catalog: Catalog, caller: Caller) -> None:
        self._address, self._catalog, self._caller = address, catalog, caller
        self.server: Server[Any] = Server(
            "handrail", version=version("handrail"), lifespan=self._lifespan
        )
        self.server.middleware = [self._handle]  # With no span here, trace context passes as it is.
        self.lost_server = False

    @asynccontextmanager
    async def _lifespan(self, _: Server[Any]) -> AsyncIterator[None]:
        self._first = Link(self._address, self._catalog)
        try:
            yield
        finally:
            self.lost_server = self._first.relay.connection.down is not None
            await self._first.relay.close()

    async def _link_for(self, client: Request) -> Link:
        if client.request is None:
            link = self._first
        elif client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            if (old := self._first).relay.connection.down:  # It held no state to lose.
                self._first = Link(self._address, self._catalog)
                await old.relay.close()
            return self._first
        else:
            session = client.session._connection  # The SDK has no public hook for a session's end.
            if "link" not in session.state:
                session.state["link"] = Link(self._address, self._catalog)
                session.exit_stack.push_async_callback(session.state["link"].relay.close)
            link = session.state["link"]
        link.relay.sole_client = link.relay.sole_client or client
        return link

    async def _handle(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        link, method = await self._link_for(ctx), ctx.method
        if ctx.request_id is None:
            # A call with no id must not slip by. A cancellation goes on as its request's own.
            if method.startswith("notifications/") and method != "notifications/cancelled":
                await link.relay.connection.notify(method, ctx.params)
            return None
        if method.lower() == "tools/call":
            return await link.call_tool(ctx, caller_of(ctx, self._caller))
        if method.lower() == "tools/list":
            return await link.list_tools(ctx, caller_of(ctx, self._caller))
        timeout = None if method in _OPEN_ENDED else self._catalog.policy.timeout
        try:
            return await link.relay.forward(ctx, ctx.params, timeout)
        except Unanswered:
            if method != "initialize":
                raise
        # Clients show little of a failed handshake. This one learns the cause when it lists.
        greeting: Any = await call_next(ctx)
        return {**greeting, "capabilities": {"tools": {}}}


async def run_unsettled_era(server: Server[Any], read: Any, write: Any) -> None:
    """`Server.run` would settle on the era of a first probe, which the server may yet decline."""
    dispatcher: JSONRPCDispatcher[Any] = JSONRPCDispatcher(
        read, write, inline_methods=frozenset({"initialize"})
    )
    async with server.lifespan(server) as state:
        connection = Connection.for_loop(dispatcher)
        await serve_connection(server, dispatcher, connection=connection, lifespan_state=state)
