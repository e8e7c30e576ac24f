"""Carries messages between clients and one connection to the server, in both directions.

Nothing is translated. The client's own handshake or probe reaches the server, so the two agree
on an era and on capabilities exactly as they would with no proxy between them.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any, cast

from mcp import MCPError, types
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from pydantic import RootModel

from handrail.mcp._calls import Json, Request, logger
from handrail.mcp._upstream.addresses import Address
from handrail.mcp._upstream.connection import Connection, Params, meta_of

LISTEN = "subscriptions/listen"
_AnyRequest = types.Request[Json | None, str]
_AnyNotification = types.Notification[Json | None, str]
_AnyResult = RootModel[Json]


async def ask(client: Request, method: str, params: Params, *, related: bool = True) -> Json:
    """Send a request to the client. If `related`, HTTP carries it on that request's own stream."""
    message = cast("types.ServerRequest", _AnyRequest(method=method, params=_copy(params)))
    metadata = ServerMessageMetadata(related_request_id=client.request_id if related else None)
    return (await client.session.send_request(message, _AnyResult, metadata=metadata)).root


class Relay:
    """Requests go on under new ids and progress tokens, as several clients may share a relay."""

    def __init__(self, address: Address) -> None:
        self.connection = Connection(address, self._ask_client, self._hear)
        self.sole_client: Request | None = None  # Gets what the server does not tie to a request.
        self.list_changes = 0
        self._in_flight: dict[int, Request] = {}
        self._outbox: asyncio.Queue[tuple[Request, bool, str, Params]] = asyncio.Queue()
        self._postman = asyncio.create_task(self._deliver())

    async def close(self) -> None:
        self._postman.cancel()
        await self.connection.close()

    async def forward(
        self,
        client: Request,
        params: Params,
        timeout: float | None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        number = self.connection.new_id()
        if "progressToken" in (meta := meta_of(params)):
            params = {**(params or {}), "_meta": {**meta, "progressToken": number}}
        self._in_flight[number] = client
        try:
            result = await self.connection.request(
                client.method, params, timeout, request_id=number, headers=headers
            )
        except MCPError:
            await self._outbox.join()
            raise
        finally:
            del self._in_flight[number]
        await self._outbox.join()  # What the server sent before its answer arrives before it.
        return _for_subscriber(result, client) if client.method == LISTEN else result

    def _hear(self, method: str, sent: Params) -> None:
        params = sent or {}
        if method == "notifications/tools/list_changed":
            self.list_changes += 1
        if method == "notifications/progress":
            client = self._origin(params.get("progressToken"))
            if client and "progressToken" in (meta := meta_of(client.params)):
                self._post(client, method, {**params, "progressToken": meta["progressToken"]})
        elif method == "notifications/cancelled":
            # The SDK has passed on any other, by cancelling `_ask_client`.
            client = self._origin(params.get("requestId"))
            if client and client.method == LISTEN:
                self._post(client, method, {**params, "requestId": client.request_id})
        elif SUBSCRIPTION_ID_META_KEY in meta_of(params):
            if client := self._origin(meta_of(params)[SUBSCRIPTION_ID_META_KEY]):
                self._post(client, method, _for_subscriber(params, client))
        elif self.sole_client:
            self._outbox.put_nowait((*self._best_channel(self.sole_client), method, sent))

    def _origin(self, number: Any) -> Request | None:
        return self._in_flight.get(number) if type(number) is int else None

    def _best_channel(self, client: Request) -> tuple[Request, bool]:
        """Over HTTP a client need not keep a stream open, except for a request in flight."""
        if client.request is not None and self._in_flight:
            return next(reversed(self._in_flight.values())), True
        return client, False

    def _post(self, client: Request, method: str, params: Params) -> None:
        self._outbox.put_nowait((client, True, method, params))

    async def _deliver(self) -> None:
        while True:
            client, related, method, params = await self._outbox.get()
            message = _AnyNotification(method=method, params=_copy(params))
            try:
                await client.session.send_notification(
                    cast("types.ServerNotification", message),
                    client.request_id if related else None,
                )
            except Exception as error:
                logger.warning("%s was not passed on (%s)", method, type(error).__name__)
            finally:
                self._outbox.task_done()

    async def _ask_client(self, method: str, params: Params) -> Json:
        if self.sole_client is None:
            raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
        await self._outbox.join()
        client, related = self._best_channel(self.sole_client)
        return await ask(client, method, params, related=related)


def _for_subscriber(params: Mapping[str, Any], client: Request) -> Json:
    return {**params, "_meta": {**meta_of(params), SUBSCRIPTION_ID_META_KEY: client.request_id}}


def _copy(params: Params) -> Json | None:
    return None if params is None else dict(params)
