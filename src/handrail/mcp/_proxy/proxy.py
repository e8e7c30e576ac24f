"""The MCP server that clients connect to. It routes each message to its client's backend."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from mcp import MCPError
from mcp.server.connection import Connection
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import Server
from mcp.server.runner import serve_connection
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from handrail._tools import Caller
from handrail.mcp._calls import Request, caller_of
from handrail.mcp._proxy.backend import Backend
from handrail.mcp._proxy.catalog import Catalog
from handrail.mcp._proxy.relay import LISTEN
from handrail.mcp._upstream.addresses import Address
from handrail.mcp._upstream.connection import HttpError, NoAnswer

MAX_SESSIONS = 64  # Each may be a process.
_OPEN_ENDED = (LISTEN, "tasks/result")


class Proxy:
    """The proxy. Each HTTP session has a backend of its own, and all other clients share one.

    Attributes:
        server: The SDK's server, for a transport to run.
        lost_server: The shared connection had ended before the proxy did.
    """

    def __init__(self, address: Address, catalog: Catalog, caller: Caller) -> None:
        self._address, self._catalog, self._caller = address, catalog, caller
        self.server: Server[Any] = Server(
            "handrail", version=version("handrail"), lifespan=self._lifespan
        )
        self.server.middleware = [self._handle]  # Without the SDK's spans, trace context is kept.
        self.lost_server = False

    @asynccontextmanager
    async def _lifespan(self, _: Server[Any]) -> AsyncIterator[None]:
        self._shared = Backend(self._address, self._catalog)
        try:
            yield
        finally:
            self.lost_server = self._shared.relay.connection.down is not None
            await self._shared.relay.close()

    async def _backend_for(self, client: Request) -> Backend:
        if client.request is None:
            backend = self._shared
        elif client.protocol_version in MODERN_PROTOCOL_VERSIONS:
            if (old := self._shared).relay.connection.down:  # It had no session to lose.
                self._shared = Backend(self._address, self._catalog)
                await old.relay.close()
            return self._shared
        else:
            session = client.session._connection  # The SDK has no public hook for a session's end.
            if "backend" not in session.state:
                session.state["backend"] = Backend(self._address, self._catalog)
                session.exit_stack.push_async_callback(session.state["backend"].relay.close)
            backend = session.state["backend"]
        backend.relay.only_client = backend.relay.only_client or client
        return backend

    async def _handle(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        backend, method = await self._backend_for(ctx), ctx.method
        if ctx.request_id is None:
            # A `tools/call` with no id is dropped, or it would pass unchecked. A cancellation
            # reaches the server when the SDK cancels the handler of its request.
            if method.startswith("notifications/") and method != "notifications/cancelled":
                await backend.relay.connection.notify(method, ctx.params)
            return None
        if method.lower() == "tools/call":
            return await backend.call_tool(ctx, caller_of(ctx, self._caller))
        if method.lower() == "tools/list":
            return await backend.list_tools(ctx, caller_of(ctx, self._caller))
        timeout = None if method in _OPEN_ENDED else self._catalog.policy.timeout
        try:
            return await backend.relay.forward(ctx, ctx.params, timeout)
        except MCPError as error:
            # A gateway answers with a status from 500 while its server is starting.
            is_down = isinstance(error, NoAnswer) or (
                isinstance(error, HttpError) and error.status >= 500
            )
            if method != "initialize" or not is_down:
                raise
        backend.relay.keep_greeting(self._catalog.policy.timeout)
        # Clients show little of a failed handshake, so let it succeed. A listing gives the cause.
        greeting: Any = await call_next(ctx)
        return {**greeting, "capabilities": {"tools": {"listChanged": True}}}


async def run_any_version(server: Server[Any], read: Any, write: Any) -> None:
    """Run `server` without fixing a protocol version.

    `Server.run` would fix the version of the client's first request, which may be a probe that the
    server behind the proxy declines.
    """
    dispatcher: JSONRPCDispatcher[Any] = JSONRPCDispatcher(
        read, write, inline_methods=frozenset({"initialize"})
    )
    async with server.lifespan(server) as state:
        connection = Connection.for_loop(dispatcher)
        await serve_connection(server, dispatcher, connection=connection, lifespan_state=state)
