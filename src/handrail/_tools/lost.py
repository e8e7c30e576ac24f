"""Finds the conversations that a history continues, by the lost calls that stand in it.

A history that a program passes on has no id of ours. So a call is known by the provider's id, which
its record's `memo` keeps. Some providers reuse ids, and then its arguments must be equal too.
A sub-agent's call is also known by the calls that it was made within.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeAlias

from handrail._core.outcomes import CRASHES, CallStopped
from handrail._journal import calls
from handrail._journal.calls import IS_UNHEARD, LOCK, Row
from handrail._journal.database import Transaction
from handrail._journal.schema import IS_RARE
from handrail._runtime.offload import offload
from handrail._tools.arguments import fingerprints
from handrail._tools.call import Stages
from handrail._tools.current import current_call
from handrail._tools.identity import note_continued
from handrail._tools.state import CallState

_History: TypeAlias = Mapping[tuple[str, str], Sequence[object]]  # Arguments, by tool and id.

_ALIKE = "tool = ? AND COALESCE(caller, '') = ?"
_UNHEARD = f"""SELECT number, conversation, memo, sent, blocks FROM handrail_calls
    WHERE blocks != '' AND {IS_UNHEARD} AND {_ALIKE} AND scope != ?"""
_RETRIES = f"""SELECT number, conversation, memo, sent, blocks FROM handrail_calls
    WHERE state IN ('refused', 'pending', 'denied') AND {IS_RARE} AND number > ? AND {_ALIKE}
    AND (memo LIKE ? OR scope IN (SELECT scope FROM handrail_calls WHERE blocks != ''))"""
_EQUAL = """SELECT 1 FROM handrail_calls WHERE scope = ? AND tool = ? AND (? = '' OR sent = ?)
    AND executed != 'no' AND state != 'running' LIMIT 1"""
_RECENT_CALLS = 100_000  # A notice stays on record, so its retries are sought only this far back.
_SLOW_DIGESTS = 4
_RANDOM_ID = re.compile(
    r"(?=[^\W_]{16})[^\W_]*?(?:\d[a-zA-Z]|[a-z][A-Z])|\w{8}(?:-\w{4}){3}-\w{12}"
)


class _Mark(NamedTuple):
    """How a history shows a stored call or, if `is_outer`, a call that it was made within."""

    tool: str
    id: str
    digest: str | None = None
    is_outer: bool = True

    @property
    def is_unique(self) -> bool:
        return bool(_RANDOM_ID.search(self.id.replace(self.tool, "")))


def follow_history(call: CallState, stages: Stages) -> Stages:
    """Have a call's ids recorded. Return its stages, after one that reads its history, if any."""
    request, outer = call.request, current_call.get()
    assert request.conversation is not None
    memo = (request.memo or {}) | ({"call_id": request.call_id} if request.call_id else {})
    if (
        isinstance(outer, CallState)
        and outer.subject
        and outer.subject.scope == request.conversation._scope
    ):
        own, above = request.place, outer.request.place
        request.place = own._replace(
            earlier=[*above.earlier, *own.earlier], also_in=(*above.also_in, *own.also_in)
        )
        mark = outer.tool.name, outer.request.call_id, outer.subject.fingerprints.sent
        within = (outer.request.memo or {}).get("within", [])
        request.memo = memo = memo | {"within": [*within, mark[:2] if outer.secrets else mark]}
    if not call.tool.policy.can_be_locked:
        return stages
    request.memo, history = memo or None, defaultdict[tuple[str, str], list[object]](list)
    for name, id, args in request.place.earlier:
        if id and (name == call.tool.name or "within" in memo):
            history[name, id].append(args)
    # A retry that was blocked earlier in this run may be missing from the history.
    if not (history or request.place.seen):
        return stages
    first = partial(_continue_conversations, dict(history))
    return Stages((first, *stages.admission), (first, *stages.whole))


async def _continue_conversations(history: _History, call: CallState) -> None:
    """Make the locks and notices of the history's conversations hold for this call too."""
    request, chat = call.request, call.request.conversation
    assert chat is not None
    found: set[str] = set()
    database, waiter = chat._store.database, call.waiter
    for row, marks, leads_to in await database.run(waiter, _leads, history, call, durable=False):
        if leads_to <= found or (row.place and row.place == request.place.id):  # It is resumed.
            continue
        is_here = row.scope == chat._scope
        if is_here or await offload(waiter, history, _is_in, history, marks, row, call):
            found |= leads_to
    if found:
        request.place = request.place._replace(also_in=(*request.place.also_in, *sorted(found)))
        note_continued(call, found)


def _leads(
    transaction: Transaction, history: _History, call: CallState
) -> list[tuple[Row, list[_Mark], set[str]]]:
    """Return the calls that may be in the history, with their marks and blocked conversations.

    A retry that has not run counts too, since a window on the history may keep it alone.
    """
    chat = call.request.conversation
    assert chat is not None
    values = call.tool.name, chat._caller_id or "", chat._scope
    if not (unheard := transaction.query(_UNHEARD, *values)):
        return []
    [(latest,)] = transaction.query("SELECT MAX(number) FROM handrail_calls")
    first = min(
        n if blocks == LOCK else max(n, latest - _RECENT_CALLS) for n, *_, blocks in unheard
    )
    blocked, leads = {row[1] for row in unheard}, []
    retries = transaction.query(_RETRIES, first, *values[:2], '%"also_in"%')
    for number, conversation, text, sent, _ in (*unheard, *retries):
        memo = json.loads(text or "{}")
        if not (leads_to := blocked & {conversation, *memo.get("also_in", ())}):
            continue
        marks = [_Mark(values[0], memo.get("call_id"), sent, is_outer=False)]
        marks += [_Mark(*mark) for mark in memo.get("within", ())]
        marks = [mark for mark in marks if (mark.tool, mark.id) in history]
        if chat._is_named:
            marks = [mark for mark in marks if not _is_own(transaction, mark, chat._scope)]
        if marks or conversation == chat.id:
            rows = calls.select(transaction, "number = ?", number)
            leads += [(row, marks, leads_to) for row in rows]
    return leads


def _is_own(transaction: Transaction, mark: _Mark, scope: str) -> bool:
    """Return whether a conversation has itself made a call that cannot be told from this one."""
    digest = mark.digest or ""
    return not mark.is_unique and bool(transaction.query(_EQUAL, scope, mark.tool, digest, digest))


def _is_in(history: _History, marks: list[_Mark], row: Row, call: CallState) -> bool:
    """Return whether a history holds a stored call, or one that it was made within."""
    for mark in marks:
        sent = history[mark.tool, mark.id]
        if mark.is_unique:
            return True
        if not mark.is_outer and _has_arguments(row, sent, call):
            return True
        if mark.is_outer and (not mark.digest or mark.digest in _digests(sent)):
            return True
    return False


def _digests(sent: Sequence[object]) -> Iterator[str]:
    """Yield the digest of each call's arguments as sent, since they may no longer be valid."""
    for args in sent:
        with suppress(ValueError, TypeError, RecursionError):
            text = args if isinstance(args, str) else json.dumps(args)
            yield fingerprints(text.encode(), None).sent


def _has_arguments(row: Row, sent: Sequence[object], call: CallState) -> bool:
    """Return whether a stored call had any of these arguments."""
    tool, slow_digests = call.tool, 0
    assert call.store is not None
    if not {row.sent, row.original}.isdisjoint(_digests(sent)):
        return True
    for args in reversed(sent):
        with suppress(CallStopped, *CRASHES):
            arguments, text, _ = tool.check_arguments(args, call.settings.repair)
            secrets: list[object] = []
            looks_equal = json.dumps(tool.show(arguments, secrets)) == row.args
            digests = fingerprints(text, tool.values(arguments))
            # Only a slow digest tells secrets apart, which is too slow for each use of a reused id.
            if secrets and (looks_equal or args is sent[-1]) and slow_digests < _SLOW_DIGESTS:
                slow_digests, looks_equal = slow_digests + 1, False
                digests = digests.salted(call.store.salt)
            if looks_equal or digests.match(row):
                return True
    return False
