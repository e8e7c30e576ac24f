"""Serves the inbox to one person, on the loopback interface of their own machine."""

from __future__ import annotations

import secrets
import signal
import socket
from contextlib import suppress
from typing import Self

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from handrail import Journal
from handrail._core.errors import DefinitionError, import_extra
from handrail._journal.reader import is_name
from handrail.inbox._app import app
from handrail.inbox._guards import HEADERS
from handrail.inbox._rendering import IS_LOCAL, asset

_ADDRESS = "127.0.0.1"
_SHUTDOWN_SECONDS = 5


class LocalInbox:
    """The inbox behind a link with a random token, which is exchanged for a cookie.

    It checks `Host`, because any site can make its own name resolve to the loopback address.

    A browser sends a cookie to every port of a host, where another user may listen. So its cookie
    is set for a random path, under which the pages are served. `local.js` keeps that path in the
    browser's storage, which is apart for each port, and leads a plain link there.
    """

    def __init__(self, journal: Journal, name: str, port: int) -> None:
        if not is_name(name):
            raise DefinitionError("a reviewer's name is 1 to 256 printable characters")
        self._name = name
        self._token, self._session = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        self._cookie = f"handrail_inbox_{secrets.token_hex(4)}"
        self._home = f"/~{secrets.token_urlsafe(16)}/"
        self._hosts = (f"{_ADDRESS}:{port}", f"localhost:{port}")
        self._app = app(journal, reviewer=self._reviewer)
        self.link = f"http://{self._hosts[0]}/?token={self._token}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        response: Response
        if request.headers.get("host") not in self._hosts:
            response = PlainTextResponse(f"This inbox is at {self._hosts[0]} only.", 400, HEADERS)
        elif request.method == "GET" and _equal(request.query_params.get("token"), self._token):
            # A client such as curl goes only where it is sent, and cannot run `local.js`.
            home = self._home if "text/html" in request.headers.get("accept", "") else "/"
            response = RedirectResponse(home, 303, HEADERS)
            response.set_cookie(self._cookie, self._session, path=home, httponly=True)
        elif scope["path"] == "/local.js":
            response = Response(asset("local.js"), headers=HEADERS, media_type="text/javascript")
        else:
            prefix = "/" + scope["path"].split("/")[1] if scope["path"].startswith("/~") else ""
            await self._app({**scope, "root_path": prefix, IS_LOCAL: True}, receive, send)
            return
        await response(scope, receive, send)

    def _reviewer(self, request: Request) -> str | None:
        return self._name if _equal(request.cookies.get(self._cookie), self._session) else None


class LocalServer:
    """A web server for `LocalInbox`.

    It opens its socket when it is constructed, so the link works as soon as it is printed.
    """

    def __init__(self, journal: Journal, name: str, port: int) -> None:
        self._uvicorn = import_extra("uvicorn", "inbox")
        try:
            self._socket = socket.create_server((_ADDRESS, port))
        except OSError as error:
            raise DefinitionError(f"cannot listen on port {port}: {error.strerror}") from None
        self.inbox = LocalInbox(journal, name, self._socket.getsockname()[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def run(self) -> None:
        """Serve until the process is interrupted or told to end."""
        config = self._uvicorn.Config(
            self.inbox,
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,  # An access log would hold the token, and what was searched for.
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        # uvicorn raises the signal again once it has stopped, and our callers must still clean up.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            self._uvicorn.Server(config).run([self._socket])


def _equal(given: str | None, secret: str) -> bool:
    return secrets.compare_digest((given or "").encode(errors="replace"), secret.encode())
