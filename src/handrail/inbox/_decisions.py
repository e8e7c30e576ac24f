"""A call's page, its edit form, and the decisions that are made on them.

A form carries a digest of the record that its page showed. The journal is asked to decide only if
the record still has that digest, and checks in its transaction that the record has not changed.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from starlette.responses import Response

from handrail import DefinitionError, JournalError
from handrail._journal.reader import Call, Event
from handrail.inbox._editing import EditForm
from handrail.inbox._rendering import Problem
from handrail.inbox._results import read_result, result_hint
from handrail.inbox._visit import Visit

_RECENT_ENTRIES, _RECENT_DENIALS = 20, 3


class _Refusal(NamedTuple):
    """The HTTP status and the message that say why a posted form was not acted on."""

    status: int
    message: str
    field: str | None = None


_CHANGED = _Refusal(409, "This changed after you opened it. The page now shows how it stands.")
_NO_TOKEN = _Refusal(403, "The form was out of date. Check the page, and send it again.")
_FAULTY = _Refusal(422, "Some fields need correcting.")
_STILL_RUNNING = _Refusal(422, "It may still be running. Tick the box if you know that it is not.")
_NO_CORRECTION = _Refusal(422, "That is what is on record. Give another result.", "result")
_RESULT_OF_NOTHING = _Refusal(422, "A call that did not run has no result.", "result")


class CallPage:
    """The page of the call that an address names: `calls/ID`, `outcomes/ID` or `requests/ID`."""

    def __init__(self, visit: Visit, kind: str, id: str) -> None:
        self._visit, self._kind, self._id = visit, kind, id
        self._load()

    def show(self, refusal: _Refusal | None = None) -> Response:
        visit, reader = self._visit, self._visit.reader
        if (call := self._call) is None:
            return show_decisions(visit, self._decisions(), refusal)
        row = call.row
        values: dict[str, Any] = {}
        if not visit.is_live:
            values = {
                "denials": reader.denials_before(call, _RECENT_DENIALS) if self._is_open() else [],
                "source": reader.call(row.source or ""),
                "result_hint": result_hint(call.output_schemas),
                "conversation": reader.conversation(row.caller, row.conversation or ""),
            }
        if values.get("conversation") and row.conversation:
            timeline = partial(reader.timeline, row.caller, row.conversation, _RECENT_ENTRIES)
            values |= {"before": timeline(before=call), "since": timeline(since=call)}
        return self._page("call.html", refusal, **values)

    def decide(self) -> Response:
        """Act on a posted form that approves, denies or settles."""
        visit = self._visit
        answer = visit.form.get("action") or visit.form.get("executed") or ""
        is_answer = "action" in visit.form
        refusal = self._check_form() or (self._answer if is_answer else self._settle)(answer)
        is_again = refusal is _CHANGED and self._is_sent_again(answer)
        if refusal and not is_again:
            return self.show(refusal)
        return self._done("queue" if is_answer else "outcomes", is_again)

    def edit(self) -> Response:
        """Show the edit form, or approve the edited arguments if the posted form asks for that.

        After a post that does not approve, the form is shown again with its changes and faults.
        """
        visit, call = self._visit, self._call
        is_sent = visit.request.method == "POST"
        refusal = self._check_form() if is_sent else None
        request = call.request if call else None
        is_editable = request and request.state == "pending" and request.input_schema is not None
        if call is None or not is_editable or refusal is _CHANGED:
            return self.show(_CHANGED if is_sent else None)
        edit = EditForm(call, visit.form)
        if not refusal and visit.form.get("action") == "approve":
            refusal = _FAULTY if edit.errors else self._answer("approve", args=edit.args)
            if refusal is None:
                return self._done("queue")
            if refusal is _CHANGED:
                return self.show(refusal)
        return self._page("edit.html", refusal, edit=edit)

    def _load(self) -> None:
        reader = self._visit.reader
        self._call = (reader.request if self._kind == "requests" else reader.call)(self._id)
        self._events = reader.events(self._call) if self._call else []

    def _is_open(self) -> bool:
        request = self._call.request if self._call else None
        return request is not None and request.state in ("pending", "approved")

    def _settled_by(self) -> Event | None:
        """Return the person's finding that the call's state rests on, if it does on one."""
        last = self._events[-1] if self._events else None
        return last if last and last.verdict in ("ran", "not_run") else None

    def _decisions(self) -> list[Event]:
        if self._call:
            return [event for event in self._events if event.decision]
        kinds = {"requests": ("approve", "deny"), "outcomes": ("resolve",)}.get(self._kind)
        found = self._visit.reader.decisions_on(self._id)
        return [e for e in found if e.decision and (not kinds or e.decision.action in kinds)]

    def _check_form(self) -> _Refusal | None:
        if not self._visit.has_valid_token():
            return _NO_TOKEN
        is_as_seen = self._call and self._visit.form.get("seen") == _digest(self._call)
        return None if is_as_seen else _CHANGED

    def _answer(self, action: str, **edit: Any) -> _Refusal | None:
        journal, request = self._visit.journal, self._call.request if self._call else None
        if request is None or action not in ("approve", "deny"):
            raise Problem("unreadable")
        return self._record(getattr(journal, action), request.id, expected=request, **edit)

    def _settle(self, executed: str) -> _Refusal | None:
        call, form = self._call, self._visit.form
        earlier = self._settled_by()
        if not (call and executed in ("yes", "no") and (earlier or call.row.executed == "unknown")):
            raise Problem("unreadable")
        if call.is_alive and not form.get("stopped"):
            return _STILL_RUNNING
        options: dict[str, Any] = {"executed": executed, "force": bool(earlier or call.is_alive)}
        if typed := form.get("result", "").strip():
            if executed == "no":
                return _RESULT_OF_NOTHING
            try:
                options["result"] = read_result(typed, call.output_schemas)
            except ValueError as error:
                return _Refusal(422, str(error), "result")
        resolve = self._visit.journal.resolve
        refusal = self._record(resolve, call.row.id, expected=call.record, **options)
        is_unchanged = self._call and _digest(self._call) == _digest(call)
        return _NO_CORRECTION if refusal is _CHANGED and earlier and is_unchanged else refusal

    def _record(self, decide: Callable[..., None], id: str, **options: Any) -> _Refusal | None:
        """Call `decide`, such as `journal.approve`. If that records nothing, return why."""
        try:
            decide(id, by=self._visit.name, reason=self._reason(), **options)
        except LookupError:
            self._load()
            return _CHANGED
        except JournalError:
            raise
        except DefinitionError as error:
            return _Refusal(422, f"{str(error)[:1].upper()}{str(error)[1:].rstrip('.')}.")
        return None

    def _is_sent_again(self, answer: str) -> bool:
        """Return whether this form repeats the last decision, as from a second tab."""
        last = next((event.decision for event in self._decisions()[-1:]), None)
        if last is None or self._visit.form.get("result", "").strip():
            return False
        made = last.executed or last.action, last.by, last.reason, last.edited_args
        return made == (answer, self._visit.name, self._reason(), None)

    def _reason(self) -> str | None:
        return self._visit.form.get("reason", "").strip() or None

    def _done(self, list: str, is_again: bool = False) -> Response:
        request = self._call.request if self._call and list == "queue" else None
        subject = request.id if request else self._call.row.id if self._call else self._id
        return self._visit.redirect(list, decided=subject, again="1" * is_again)

    def _page(self, template: str, refusal: _Refusal | None, **values: Any) -> Response:
        call, visit = self._call, self._visit
        assert call is not None
        home = {"requests": "queue"}.get(self._kind, self._kind)
        section = visit.trail["list"] or home
        return visit.page(
            *(template, refusal.status if refusal else 200),
            section=section,
            back=visit.list_url(home),
            here=f"{self._kind}/{self._id}",
            call=call,
            item=call.record,
            events=self._events,
            is_open=self._is_open(),
            settled_by=self._settled_by(),
            seen=_digest(call),
            refusal=refusal,
            **values,
        )


def show_decisions(
    visit: Visit, decisions: list[Event], refusal: _Refusal | None = None
) -> Response:
    """Return the page for decisions whose call is no longer on record."""
    if not decisions:
        raise Problem("not_found")
    return visit.page(
        *("closed.html", refusal.status if refusal else 200),
        section=visit.trail["list"] or "history",
        back=visit.list_url("history"),
        item=decisions[-1].decision,
        events=decisions,
        here="",
        seen="",
        refusal=refusal,
    )


def _digest(call: Call) -> str:
    return sha256(ascii((call.record, call.request)).encode()).hexdigest()
