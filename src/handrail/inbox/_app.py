"""The ASGI app, which identifies the reviewer, checks a form and routes the HTTP request."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Any

from anyio import from_thread
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from handrail import DefinitionError, Journal, JournalError
from handrail._core.logging import logger
from handrail._journal.reader import is_name
from handrail.inbox._decisions import CallPage, show_decisions
from handrail.inbox._guards import HEADERS, is_from_another_site, read_form
from handrail.inbox._lists import history_csv, show_conversation, show_list
from handrail.inbox._rendering import Problem, asset
from handrail.inbox._visit import Visit, problem_page, route_of

Reviewer = Callable[[Request], str | Awaitable[str | None] | None]
MaySee = Callable[[str, str | None], bool | Awaitable[bool]]

_REMEMBERED_CALLERS = 10_000


def app(journal: Journal, *, reviewer: Reviewer, may_see: MaySee | None = None) -> ASGIApp:
    """Return an ASGI app in which people answer requests and settle unknown outcomes.

    It can be mounted under any prefix. It keeps no state, so several processes may serve it.

    Args:
        journal: The journal that toolboxes, guards or the MCP proxy write to.
        reviewer: A function, sync or async, that is given each Starlette request. It returns the
            name under which decisions are recorded, or `None` to refuse. It may raise Starlette's
            `HTTPException`, for example to redirect to a login page.
        may_see: A function, sync or async, of a reviewer's name and a caller's id, which is `None`
            for a call with no caller. A reviewer sees and decides only the calls for which it is
            true. Without it, every reviewer sees every call.

    Raises:
        DefinitionError: If `journal` is not a `Journal`, or one of the others is not a function.

    Example:
        site.mount("/inbox", app(journal, reviewer=lambda request: request.session.get("user")))
    """
    if not isinstance(journal, Journal):
        raise DefinitionError("journal must be a handrail.Journal, such as Journal(path)")
    if not callable(reviewer):
        raise DefinitionError("reviewer must be a function of (request)")
    if may_see is not None and not callable(may_see):
        raise DefinitionError("may_see must be a function of (name, caller_id)")
    return _Inbox(journal, reviewer, may_see)


class _Inbox:
    def __init__(self, journal: Journal, reviewer: Reviewer, may_see: MaySee | None) -> None:
        self._journal, self._reviewer, self._may_see = journal, reviewer, may_see

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # An empty router answers a lifespan, and closes a WebSocket.
            await Router()(scope, receive, send)
            return
        try:
            response = await self._respond(Request(scope, receive))
        except HTTPException as error:
            response = PlainTextResponse(str(error.detail), error.status_code, error.headers)
        except ClientDisconnect:
            return
        response.headers.update(HEADERS)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        name = await self._identify(request)
        form: dict[str, str] = {}
        try:
            if request.method == "POST":
                if is_from_another_site(request):
                    raise Problem("forged")
                form = await read_form(request)
            if name is None:
                raise Problem("signed_out")
        except Problem as problem:
            return await run_in_threadpool(problem_page, request, name, form, problem)
        visit = partial(Visit, self._journal, request, name, self._visibility(name), form)
        return await run_in_threadpool(lambda: _answer(visit()))

    async def _identify(self, request: Request) -> str | None:
        name: Any = await run_in_threadpool(self._reviewer, request)
        if inspect.isawaitable(name):
            name = await name
        if name and not is_name(name):
            logger.warning("The inbox's reviewer function returned something that is not a name.")
        return name if is_name(name) else None

    def _visibility(self, name: str) -> Callable[[str | None], bool] | None:
        """Return a function that says whether the reviewer `name` may see a given caller's calls.

        It caches the answers of `may_see` for one HTTP request, and must be called on that
        request's worker thread. Return `None` if every call is visible.
        """
        if (may_see := self._may_see) is None:
            return None

        @lru_cache(_REMEMBERED_CALLERS)
        def is_visible(caller: str | None) -> bool:
            answer = may_see(name, caller)
            return bool(from_thread.run(_wait, answer) if inspect.isawaitable(answer) else answer)

        return is_visible


async def _wait(answer: Awaitable[bool]) -> bool:
    return await answer


def _answer(visit: Visit) -> Response:
    """Return the response to a known reviewer. This may block, so it runs on a thread."""
    try:
        return _route(visit)
    except JournalError as error:
        logger.warning("The inbox cannot use its journal: %s", error)
        problem = Problem("unreachable", error.reason)
    except Problem as raised:
        problem = raised
    return problem_page(visit.request, visit.name, visit.form, problem)


def _route(visit: Visit) -> Response:
    method = visit.request.method
    match "GET" if method == "HEAD" else method, route_of(visit.request):
        case "GET", ["" | "outcomes" | "calls" | "history" as name]:
            return show_list(visit, name or "queue")
        case "GET", ["history.csv"]:
            return history_csv(visit)
        case "GET", ["history", number] if number.isdecimal() and len(number) < 19:
            return show_decisions(visit, visit.reader.decision(int(number)))
        case "GET", ["conversation"]:
            return show_conversation(visit)
        case "GET", ["calls" | "requests" | "outcomes" as kind, id]:
            return CallPage(visit, kind, id).show()
        case "POST", ["calls" | "requests" | "outcomes" as kind, id]:
            return CallPage(visit, kind, id).decide()
        case "GET" | "POST", ["calls" | "requests" as kind, id, "edit"]:
            return CallPage(visit, kind, id).edit()
        case "GET", ["inbox.js"]:
            return Response(asset("inbox.js"), media_type="text/javascript")
        case "GET", ["icon.svg"]:
            return Response(asset("icon.svg"), media_type="image/svg+xml")
    raise Problem("not_found")
