"""The pages for decisions: an approval request, its edit form, and an unknown outcome.

A form carries a digest of the record that its page showed. The journal is asked to decide only if
the record still has that digest, and checks in its transaction that the record has not changed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from starlette.responses import Response

from handrail._core.errors import DefinitionError
from handrail._journal.conversations import Entry
from handrail._journal.database import JournalError
from handrail._journal.decisions import NO_RESULT
from handrail._journal.identity import digest_of
from handrail._journal.listing import CLAIMS, REQUESTS
from handrail._journal.records import Approval, Claim, Decision
from handrail.inbox._editing import EditForm, read_json
from handrail.inbox._rendering import Problem
from handrail.inbox._visit import Visit

_RECENT_ENTRIES = 20


class _Refusal(NamedTuple):
    """The HTTP status and the message that say why a posted form was not acted on."""

    status: int
    message: str


_CHANGED = _Refusal(409, "This changed after you opened it. The page now shows how it stands.")
_NO_TOKEN = _Refusal(403, "The form was out of date. Check the page, and send it again.")
_FAULTY = _Refusal(422, "Some fields need correcting.")


def show_request(visit: Visit, id: str, refusal: _Refusal | None = None) -> Response:
    request = visit.find(REQUESTS, id)
    return _page(visit, "request.html", id, request, refusal)


def answer_request(visit: Visit, id: str) -> Response:
    action = visit.form.get("action", "")
    answer = {"approve": visit.journal.approve, "deny": visit.journal.deny}.get(action)
    refusal = _decide(visit, visit.find(REQUESTS, id), answer)
    if refusal is None or (refusal is _CHANGED and _is_sent_again(visit, id, action)):
        return visit.redirect("", decided=id)
    return show_request(visit, id, refusal)


def edit_request(visit: Visit, id: str) -> Response:
    """Show the edit form, or approve the edited arguments if the posted form asks for that.

    After a post that does not approve, the form is shown again with its changes and faults.
    """
    request, is_sent = visit.find(REQUESTS, id), visit.request.method == "POST"
    refusal = _check_form(visit, request) if is_sent else None
    is_editable = request and request.state == "pending" and request.input_schema is not None
    if request is None or not is_editable or refusal is _CHANGED:
        return show_request(visit, id, _CHANGED if is_sent else None)
    edit = EditForm(request, visit.form)
    if not refusal and visit.form.get("action") == "approve":
        approve = partial(visit.journal.approve, args=edit.args)
        refusal = _FAULTY if edit.errors else _decide(visit, request, approve)
        if refusal is None:
            return visit.redirect("", decided=id)
        if refusal is _CHANGED:
            return show_request(visit, id, refusal)
    return _page(visit, "edit.html", id, request, refusal, edit=edit)


def show_claim(visit: Visit, id: str, refusal: _Refusal | None = None) -> Response:
    claim = visit.find(CLAIMS, id)
    details = visit.details_of([claim])[0] if claim else None
    return _page(visit, "outcome.html", id, claim if details else None, refusal, details=details)


def resolve_claim(visit: Visit, id: str) -> Response:
    executed: Any = visit.form.get("executed")
    typed = visit.form.get("result", "").strip()

    def resolve(id: str, **options: Any) -> None:
        result = read_json(typed, "the result") if typed else NO_RESULT
        visit.journal.resolve(id, executed=executed, result=result, **options)

    claim = visit.find(CLAIMS, id)
    refusal = _decide(visit, claim, resolve if executed in ("yes", "no") else None)
    is_settled = refusal is _CHANGED and (claim is None or claim.state == "done")
    if refusal is None or (is_settled and not typed and _is_sent_again(visit, id, executed)):
        return visit.redirect("outcomes", decided=id)
    return show_claim(visit, id, refusal)


def _decide(
    visit: Visit, item: Approval | Claim | None, method: Callable[..., None] | None
) -> _Refusal | None:
    """Check the form, and record the decision by calling `method`, such as `journal.approve`.

    Return `None` if the decision was recorded, or else the reason that it was not.
    """
    if refusal := _check_form(visit, item):
        return refusal
    if item is None or method is None:
        raise Problem("unreadable")
    try:
        method(item.id, by=visit.name, reason=_reason(visit), expected=item)
    except LookupError:
        return _CHANGED
    except JournalError:
        raise
    except (DefinitionError, ValueError) as error:
        return _Refusal(422, f"{str(error)[:1].upper()}{str(error)[1:].rstrip('.')}.")
    return None


def _check_form(visit: Visit, item: Approval | Claim | None) -> _Refusal | None:
    if not visit.has_valid_token():
        return _NO_TOKEN
    return None if item and visit.form.get("seen") == _digest(item) else _CHANGED


def _is_sent_again(visit: Visit, id: str, answer: str) -> bool:
    """Return whether this form repeats the last decision on `id`, as after a double click."""
    return any(
        (last.executed or last.action, last.by, last.reason, last.edited_args)
        == (answer, visit.name, _reason(visit), None)
        for last in visit.decisions_on(id)[-1:]
    )


def _reason(visit: Visit) -> str | None:
    return visit.form.get("reason", "").strip() or None


def _digest(item: Approval | Claim) -> str:
    return digest_of(repr([getattr(item, name) for name in item.__dataclass_fields__]))


def _page(
    visit: Visit,
    template: str,
    id: str,
    item: Approval | Claim | None,
    refusal: _Refusal | None,
    **values: Any,
) -> Response:
    is_claim = template == "outcome.html"
    decisions = [each for each in visit.decisions_on(id) if (each.action == "resolve") == is_claim]
    status = refusal.status if refusal else 200
    values |= {"id": id, "decisions": decisions, "refusal": refusal}
    if item is None:
        return _closed_page(visit, decisions, status, values)
    if template != "edit.html" and "live" not in visit.request.query_params:
        values |= _conversation(visit, item)
    return visit.page(template, status, item=item, seen=_digest(item), **values)


def _closed_page(
    visit: Visit, decisions: list[Decision], status: int, values: dict[str, Any]
) -> Response:
    """Return the page for a record that no longer exists, built from the decisions on it.

    That happens when a claim has been freed, or when a record has been pruned.
    """
    if not decisions:
        raise Problem("not_found")
    return visit.page("closed.html", status, item=decisions[-1], seen="", **values)


def _conversation(visit: Visit, item: Approval | Claim) -> dict[str, Any]:
    """Return template values for the conversation's entries before `item` was made, and since."""
    history = visit.conversation_of(item)
    entries: list[Entry] = history.entries() if history else []
    made = item.created.timestamp()
    entries = [each for each in entries if each.id != item.id or each.state != "unsettled"]
    before = [each for each in entries if each.created <= made]
    since = [each for each in entries if each.created > made]
    start = 0 if "whole" in visit.request.query_params else -_RECENT_ENTRIES
    left_out = len(entries) - len(before[start:]) - len(since[start:])
    return {
        "before": before[start:],
        "since": since[start:],
        "left_out": left_out,
        "is_pruned": bool(history and history.is_pruned),
    }
