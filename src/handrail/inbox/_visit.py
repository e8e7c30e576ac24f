"""One HTTP request of one reviewer. Pages read the journal only here, where `may_see` applies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from handrail._journal import listing
from handrail._journal.claim_details import ClaimDetails, claim_details
from handrail._journal.conversations import History
from handrail._journal.journal import Journal, read_conversation, store_of
from handrail._journal.listing import CLAIMS, DECISIONS, REQUESTS, Query, Table
from handrail._journal.records import Approval, Claim, Decision
from handrail.inbox._guards import MAX_FORM_BYTES, FormKey, is_from_our_page
from handrail.inbox._rendering import Problem, prefix_of, render, url

T = TypeVar("T")
Item = TypeVar("Item", Approval, Claim)

_MOST_COUNTED = 500  # Counting stops here, so that a long queue does not slow every page.
_FILTERS = ("tool", "caller", "server", "conversation", "action")


class Visit:
    """A reviewer's view of the journal, for the time of one HTTP request.

    Attributes:
        form: The fields that were posted.
        filters: The search `q` and the filters in the query. Links and forms pass them on, so
            that a reviewer comes back to the same list after a decision.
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
        query = request.query_params
        self.filters = {key: query[key] for key in ("q", *_FILTERS) if query.get(key)}
        self._store = store_of(journal)
        self._everything = Query(is_visible=is_visible)
        self._key = FormKey(request)

    @cached_property
    def waiting(self) -> Counter[str]:
        """The number of approval requests that wait, by tool."""
        return self._count(REQUESTS)

    @cached_property
    def unsettled(self) -> Counter[str]:
        """How many claims of each tool are not settled."""
        return self._count(CLAIMS)

    def records(self, table: Table[T], batch: int, after: Any = None) -> Iterator[T]:
        """Yield the records of `table` that match the filters, reading `batch` at a time.

        Requests and claims are yielded only if they still wait. Decisions come newest first.
        """
        equal = {key: self.filters.get(key) for key in _FILTERS}
        if table is not DECISIONS:
            del equal["action"]
        query = self._everything._replace(
            equal=equal,
            search=self.filters.get("q", ""),
            after=after,
            newest_first=table is DECISIONS,
        )
        return listing.records(self._store.database, table, query, batch)

    def find(self, table: Table[Item], id: str) -> Item | None:
        """Return an approval request or a claim, or `None` if it is missing or not visible."""
        return next(iter(self._with_id(table, id)), None)

    def decisions_on(self, id: str) -> list[Decision]:
        """Return what has been decided about a request or a claim, oldest first."""
        return self._with_id(DECISIONS, id)

    def details_of(self, claims: list[Claim]) -> list[ClaimDetails | None]:
        return self._store.database.transact(
            lambda transaction: [claim_details(transaction, claim) for claim in claims]
        )

    def conversation_of(self, item: Approval | Claim) -> History | None:
        if item.conversation is None:
            return None
        return read_conversation(self._store, item.caller, item.conversation)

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
        response = render(
            *(self.request, template, status),
            reviewer=self.name,
            counts={"queue": _label(self.waiting), "outcomes": _label(self.unsettled)},
            filters=self.filters,
            form=self.form,
            token=self._key.token(self.name),
            max_form_bytes=MAX_FORM_BYTES,
            typed=typed_text(self.form),
            **values,
        )
        self._key.keep(response)
        return response

    def redirect(self, path: str, **query: str) -> Response:
        return RedirectResponse(url(prefix_of(self.request), path, **self.filters, **query), 303)

    def _count(self, table: Table[Any]) -> Counter[str]:
        database = self._store.database
        return listing.count_by_tool(database, table, self._everything, _MOST_COUNTED + 1)

    def _with_id(self, table: Table[T], id: str) -> list[T]:
        if not (id.isascii() and id.isalnum()):
            return []
        query = self._everything._replace(all=True, equal={"id": id})
        return listing.page(self._store.database, table, query)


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


def _label(counts: Counter[str]) -> str:
    total = counts.total()
    return f"{_MOST_COUNTED}+" if total > _MOST_COUNTED else str(total or "")
