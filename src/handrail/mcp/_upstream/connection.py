"""A connection to a server. It carries plain JSON, as the SDK's types drop unknown fields."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from itertools import count
from math import ceil
from time import monotonic
from typing import Any

import anyio
import httpx2
from mcp import MCPError
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.types import INTERNAL_ERROR, METHOD_NOT_FOUND, PROTOCOL_VERSION_META_KEY

from handrail._core.errors import Executed
from handrail.mcp._messages import Json, Params, logger, meta_of
from handrail.mcp._upstream.addresses import Address


class NoAnswer(MCPError):
    """The server gave no answer. `executed` is "no" if it cannot have acted on the request."""

    def __init__(self, why: str, executed: Executed, *, timed_out: bool = False) -> None:
        super().__init__(INTERNAL_ERROR, f"The MCP server {why}.")
        self.executed = executed
        self.timed_out = timed_out


async def _answer_ping_only(method: str, _: Params) -> Json:
    if method == "ping":
        return {}
    raise MCPError(METHOD_NOT_FOUND, "Method not found")


class Connection:
    """A connection that is opened in the background.

    Args:
        address: The server's command or URL.
        on_request: Answers the server's own requests.
        on_notification: Receives the server's notifications, in the order in which they were sent.

    Attributes:
        down: Why the connection has ended, or `None` while it is open.
        new_id: Returns an unused request id.
    """

    def __init__(
        self,
        address: Address,
        on_request: Callable[[str, Params], Awaitable[Json]] = _answer_ping_only,
        on_notification: Callable[[str, Params], None] = lambda *_: None,
    ) -> None:
        self.down: str | None = None
        self.new_id = count(1).__next__
        self._on_request, self._on_notification = on_request, on_notification
        self._dispatcher: JSONRPCDispatcher[Any] | None = None
        self._agreed_version: str | None = None
        self._ready = asyncio.Event()
        self._starting_until = monotonic() + address.start_seconds
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._run(address))

    async def close(self) -> None:
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._task])

    async def _run(self, address: Address) -> None:
        async def answer(_: object, method: str, params: Params) -> Json:
            return await self._on_request(method, params)

        def intercept(method: str, params: Params) -> bool:
            self._on_notification(method, params)
            return True

        async def ignore(*_: object) -> None:
            """Do nothing: `intercept` has consumed every notification."""

        try:
            with self._scope:
                async with address.connect() as streams:
                    async with anyio.create_task_group() as group:
                        self._dispatcher = JSONRPCDispatcher(*streams)
                        await group.start(self._dispatcher.run, answer, ignore, intercept)
                        self._ready.set()
                    self._mark_down("has exited")
        except OSError as error:
            self._mark_down(f"could not be started: {error}")
        except Exception as error:
            self._mark_down(f"was lost ({type(error).__name__})")
        finally:
            self.down = self.down or "has been disconnected"
            self._ready.set()

    def _mark_down(self, why: str) -> None:
        self.down = why
        if not self._scope.cancel_called:
            logger.error("the MCP server %s", why)

    async def request(
        self,
        method: str,
        params: Params,
        timeout: float | None,
        *,
        request_id: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        """Return the server's result. On a timeout or a cancellation, tell the server to stop.

        Raises:
            NoAnswer: The server could not be reached, went away or took too long.
            MCPError: The server answered with an error.
        """
        await self._ready.wait()
        if self.down or not self._dispatcher:
            raise NoAnswer(self.down or "is not connected", "no")
        options: CallOptions = {
            "request_id": request_id or self.new_id(),
            "headers": {**self._headers(method, params or {}), **(headers or {})},
            "cancel_on_abandon": method not in ("initialize", "server/discover"),
        }
        if timeout is not None:  # A short timeout is for answers, not for a program's start.
            timeout = max(timeout, ceil(self._starting_until - monotonic()))
        try:
            # The SDK's own timeout would start only once the request has been written.
            with anyio.fail_after(timeout):
                result = await self._dispatcher.send_raw_request(method, params, options)
        except (TimeoutError, RequestTimeoutError):
            why = f"did not answer {method} within {timeout:g} s"
            raise NoAnswer(why, "unknown", timed_out=True) from None
        except SessionNotFoundError:
            raise NoAnswer("has ended this session; connect again", "no") from None
        except ConnectionClosedError as error:
            if _never_connected(error.__cause__):
                raise NoAnswer("cannot be reached", "no") from error.__cause__
            raise NoAnswer("went away without answering", "unknown") from None
        self._starting_until = 0
        if method == "initialize" and isinstance(agreed := result.get("protocolVersion"), str):
            self._agreed_version = agreed
        return result

    async def notify(self, method: str, params: Params) -> None:
        await self._ready.wait()
        if self._dispatcher:
            await self._dispatcher.notify(method, params, {"headers": self._headers(method, {})})

    def _headers(self, method: str, params: Mapping[str, Any]) -> dict[str, str]:
        """Return the HTTP headers that MCP requires. No header of a client is ever passed on."""
        version = meta_of(params).get(PROTOCOL_VERSION_META_KEY)
        if not isinstance(version, str):
            agreed = self._agreed_version
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: agreed} if agreed else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method, "")), str):
            headers[inbound.MCP_NAME_HEADER] = name
        return {header: inbound.encode_header_value(value) for header, value in headers.items()}


def _never_connected(cause: BaseException | None) -> bool:
    # Only a POST counts: a GET tries to resume the answer to a request that did arrive.
    refusals = (httpx2.ConnectError, httpx2.ConnectTimeout)
    return isinstance(cause, refusals) and cause.request.method == "POST"
