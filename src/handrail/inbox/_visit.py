"""One HTTP request of one reviewer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from handrail._journal.journal import Journal, store_of
from handrail._journal.reader import Reader
from handrail.inbox._filters import LISTS, WAITING, read_filters
from handrail.inbox._guards import MAX_FORM_BYTES, FormKey, is_from_our_page
from handrail.inbox._rendering import Problem, prefix_of, render, url
from handrail.inbox._wording import LITERALS, STATES, VERDICTS

MOST_COUNTED = 500  # Counting stops here, so that a long queue does not slow every page.


class Visit:
    """A reviewer's view of the journal, for the time of one HTTP request.

    Attributes:
        reader: Pages read the journal only through this, where `may_see` applies.
        form: The fields that were posted.
        filters: The search `q` and the filters in the address.
        trail: The filters, the page and the `list` that the reviewer came from. Links and forms
            pass them on, so that the reviewer comes back to the same place.
    """

    def __init__(
        self,
        journal: Journal,
        request: Request,
        name: str,
        is_visible: Callable[[str | None], bool] | None,
        form: dict[str, str],
    ) -> None:
        self.journal, self.request, self.name, self.form = journal, request, name, form
        self.query = query = request.query_params
        self.filters = read_filters(query)
        self.trail = self.filters | {"after": query.get("after", "")}
        self.trail["list"] = query["list"] if query.get("list") in LISTS else ""
        self.is_live = request.method == "GET" and "live" in query
        statuses = VERDICTS if route_of(request)[0].startswith("history") else STATES
        self.reader = Reader(store_of(journal), is_visible, statuses, LITERALS)
        self._key = FormKey(request)

    def has_valid_token(self) -> bool:
        """Return whether the posted form has a valid token.

        If the token is invalid and the browser does not say that the form came from our own page,
        the form may be forged, so raise `Problem` instead.
        """
        if self._key.accepts(self.form.get("token", ""), self.name):
            return True
        if not is_from_our_page(self.request):
            raise Problem("forged")
        return False

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        common = {
            "reviewer": self.name,
            "counts": {name: self._count(name) for name in WAITING},
            "filters": self.filters,
            "trail": self.trail,
            "form": self.form,
            "token": self._key.token(self.name),
            "max_form_bytes": MAX_FORM_BYTES,
            "typed": typed_text(self.form),
        }
        response = render(self.request, template, status, **common | values)
        self._key.keep(response)
        return response

    def list_url(self, default: str, **query: str) -> str:
        """Return the address of the list that the reviewer came from, or else of `default`."""
        path = LISTS[self.trail["list"] or default][0]
        return url(prefix_of(self.request), path, **self.trail | {"list": ""} | query)

    def redirect(self, default: str, **query: str) -> Response:
        return RedirectResponse(self.list_url(default, **query), 303)

    def _count(self, name: str) -> str:
        total = self.reader.count(LISTS[name][1], MOST_COUNTED + 1)
        return f"{MOST_COUNTED}+" if total > MOST_COUNTED else str(total or "")


def route_of(request: Request) -> list[str]:
    path: str = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    return path.strip("/").split("/")


def problem_page(
    request: Request, name: str | None, form: dict[str, str], problem: Problem
) -> Response:
    """Return a page that explains a problem and keeps what was typed. It needs no journal."""
    if problem.kind == "forged" or (name is None and not is_from_our_page(request)):
        form = {}
    return render(
        *(request, "problem.html", problem.status),
        reviewer=name,
        counts={},
        problem=problem,
        form=form,
        typed=typed_text(form),
    )


def typed_text(form: dict[str, str]) -> list[str]:
    """Return what is in a form's text fields, except secrets."""
    names = ("reason", "result", "value.")
    return [text for name, text in form.items() if text and name.startswith(names)]
