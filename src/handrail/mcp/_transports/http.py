"""Streamable HTTP, on loopback or else behind tokens."""

from __future__ import annotations

import re
import socket
from collections.abc import Sequence
from ipaddress import ip_address
from typing import Any

import uvicorn
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import DEFAULT_MAX_SESSIONS
from mcp.server.transport_security import TransportSecuritySettings
from starlette.middleware.authentication import AuthenticationMiddleware

from handrail._core.errors import DefinitionError
from handrail.mcp._calls import logger
from handrail.mcp._transports.tokens import Tokens

_ADDRESS = re.compile(r"(?:(?P<host>\[[0-9a-fA-F:.]+\]|[\w.-]+):)?(?P<port>[0-9]{1,5})")
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_MAX_BODY = 32 * 2**20  # Above a contract's own limit, whose refusal a model can read.


class Http:
    def __init__(self, address: str, tokens: Tokens | None, other_names: Sequence[str]) -> None:
        parts = _ADDRESS.fullmatch(address)
        if not parts or int(parts["port"]) > 65535:
            raise DefinitionError(f"--http takes PORT or HOST:PORT, not {address!r}")
        self._host, self._port = parts["host"] or "127.0.0.1", int(parts["port"])
        self._names = [*_LOOPBACK_NAMES, self._host, *other_names]
        self._tokens = tokens
        for name in self._names:
            if tokens is None and not _is_loopback(name):
                raise DefinitionError(
                    f"{name} is not a loopback address, so callers must be authenticated: "
                    "add --tokens FILE"
                )

    async def serve(self, server: Server[Any], max_sessions: int = DEFAULT_MAX_SESSIONS) -> None:
        hosts = [name + port for name in self._names for port in ("", ":*")]
        origins = [f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts]
        app = server.streamable_http_app(
            transport_security=TransportSecuritySettings(
                allowed_hosts=hosts, allowed_origins=origins
            ),
            token_verifier=self._tokens,
            max_request_body_size=_MAX_BODY,
            max_sessions=max_sessions,
        )
        if self._tokens is not None:  # The SDK adds this only along with OAuth's settings.
            app.add_middleware(AuthenticationMiddleware, backend=BearerAuthBackend(self._tokens))
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1)
        with self._bind() as listener:
            logger.info("listening on http://%s:%d/mcp", self._host, listener.getsockname()[1])
            await uvicorn.Server(config).serve([listener])

    def _bind(self) -> socket.socket:
        family = socket.AF_INET6 if self._host.startswith("[") else socket.AF_INET
        try:
            listener = socket.create_server((self._host.strip("[]"), self._port), family=family)
        except OSError as error:
            raise DefinitionError(f"cannot listen on {self._host}:{self._port}: {error}") from None
        # asyncio leaves this to a socket that it did not make, and replies would wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener


def _is_loopback(name: str) -> bool:
    try:
        return ip_address(name.strip("[]")).is_loopback
    except ValueError:
        return name.lower() == "localhost"
