"""One connection to a server, in plain JSON, so that nothing the SDK's types omit is dropped."""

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
from handrail.mcp._calls import Json, logger
from handrail.mcp._upstream.addresses import Address

Params = Mapping[str, Any] | None


class Unanswered(MCPError):
    """The server gave no answer. `executed` says whether it may have had the request."""

    def __init__(self, why: str, executed: Executed, *, timed_out: bool = False) -> None:
        super().__init__(INTERNAL_ERROR, f"The MCP server {why}.")
        self.executed = executed
        self.timed_out = timed_out


async def _serve_nothing(method: str, _: Params) -> Json:
    if method == "ping":
        return {}
    raise MCPError(METHOD_NOT_FOUND, "Method not found")


class Connection:
    """Connects in the background. `on_notification` is called in the order of the wire."""

    def __init__(
        self,
        address: Address,
        on_request: Callable[[str, Params], Awaitable[Json]] = _serve_nothing,
        on_notification: Callable[[str, Params], None] = lambda *_: None,
    ) -> None:
        self.down: str | None = None
        self.new_id = count(1).__next__
        self._on_request, self._on_notification = on_request, on_notification
        self._dispatcher: JSONRPCDispatcher[Any] | None = None
        self._agreed_version: str | None = None
        self._settled = asyncio.Event()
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

        def hear(method: str, params: Params) -> bool:
            self._on_notification(method, params)
            return True

        async def ignore(*_: object) -> None:
            """Every notification has been taken by `hear`."""

        try:
            with self._scope:
                async with address.connect() as streams:
                    async with anyio.create_task_group() as group:
                        self._dispatcher = JSONRPCDispatcher(*streams)
                        await group.start(self._dispatcher.run, answer, ignore, hear)
                        self._settled.set()
                    self._go_down("has exited")
        except OSError as error:
            self._go_down(f"could not be started: {error}")
        except Exception as error:
            self._go_down(f"was lost ({type(error).__name__})")
        finally:
            self.down = self.down or "has been disconnected"
            self._settled.set()

    def _go_down(self, why: str) -> None:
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
        """The server's result. If this is cancelled or times out, the server is told."""
        await self._settled.wait()
        if self.down or not self._dispatcher:
            raise Unanswered(self.down or "is not connected", "no")
        options: CallOptions = {
            "request_id": request_id or self.new_id(),
            "headers": {**self._headers(method, params or {}), **(headers or {})},
            "cancel_on_abandon": method not in ("initialize", "server/discover"),
        }
        if timeout is not None:  # A short timeout is for answers, not for a program's start.
            timeout = max(timeout, ceil(self._starting_until - monotonic()))
        try:
            # Not the SDK's own clock, which starts only once the request has been written.
            with anyio.fail_after(timeout):
                result = await self._dispatcher.send_raw_request(method, params, options)
        except (TimeoutError, RequestTimeoutError):
            why = f"did not answer {method} within {timeout:g} s"
            raise Unanswered(why, "unknown", timed_out=True) from None
        except SessionNotFoundError:
            raise Unanswered("has ended this session; connect again", "no") from None
        except ConnectionClosedError as error:
            if _never_connected(error.__cause__):
                raise Unanswered("cannot be reached", "no") from error.__cause__
            raise Unanswered("went away without answering", "unknown") from None
        self._starting_until = 0
        if method == "initialize" and isinstance(agreed := result.get("protocolVersion"), str):
            self._agreed_version = agreed
        return result

    async def notify(self, method: str, params: Params) -> None:
        await self._settled.wait()
        if self._dispatcher:
            await self._dispatcher.notify(method, params, {"headers": self._headers(method, {})})

    def _headers(self, method: str, params: Mapping[str, Any]) -> dict[str, str]:
        """What HTTP repeats of a message. They are made afresh: no client's header goes on."""
        version = meta_of(params).get(PROTOCOL_VERSION_META_KEY)
        if not isinstance(version, str):
            agreed = self._agreed_version
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: agreed} if agreed else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method, "")), str):
            headers[inbound.MCP_NAME_HEADER] = name
        return {header: inbound.encode_header_value(value) for header, value in headers.items()}


def meta_of(params: Params) -> Json:
    meta = params.get("_meta") if params else None
    return meta if isinstance(meta, dict) else {}


def _never_connected(cause: BaseException | None) -> bool:
    # A GET is an attempt to resume the answer to a request that did arrive.
    refusals = (httpx2.ConnectError, httpx2.ConnectTimeout)
    return isinstance(cause, refusals) and cause.request.method == "POST"
