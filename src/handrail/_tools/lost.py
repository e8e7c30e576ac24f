"""Finds the conversations that a history continues, by the lost calls that stand in it.

A history that a program passes on has no id of ours. So a call is known by the provider's id, which
its record's `memo` keeps. Some providers reuse ids, and then its arguments must be equal too.
A sub-agent's call is also known by the calls that it was made within.
"""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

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
_UNHEARD = f"""SELECT number, conversation, memo, blocks FROM handrail_calls
    WHERE blocks != '' AND {IS_UNHEARD} AND {_ALIKE} AND scope != ?"""
_RETRIES = f"""SELECT number, conversation, memo, blocks FROM handrail_calls
    WHERE state IN ('refused', 'pending', 'denied') AND {IS_RARE} AND number > ? AND {_ALIKE}
    AND (memo LIKE ? OR scope IN (SELECT scope FROM handrail_calls WHERE blocks != ''))"""
_OWN = "SELECT tool, memo FROM handrail_calls WHERE scope = ? AND memo IS NOT NULL"
_RECENT_CALLS = 100_000  # A notice stays on record, so its retries are sought only this far back.
_SLOW_DIGESTS = 4
_RANDOM_ID = re.compile(
    r"(?=[^\W_]{16})[^\W_]*?(?:\d[a-zA-Z]|[a-z][A-Z])|\w{8}(?:-\w{4}){3}-\w{12}"
)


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
    may_have_retried = request.place.seen and call.tool.policy.repeats != "confirm"
    if not (history or (may_have_retried and not request.conversation._is_named)):
        return stages
    first = partial(_continue_conversations, dict(history))
    return Stages((first, *stages.admission), (first, *stages.whole))


async def _continue_conversations(history: _History, call: CallState) -> None:
    """Make the locks and notices of the history's conversations hold for this call too."""
    request, chat = call.request, call.request.conversation
    assert chat is not None
    found: set[str] = set()
    database, waiter = chat._store.database, call.waiter
    for row, leads_to in await database.run(waiter, _leads, history, call, durable=False):
        if leads_to <= found or (row.place and row.place == request.place.id):  # It is resumed.
            continue
        if row.scope == chat._scope or await offload(waiter, history, _is_in, history, row, call):
            found |= leads_to
    if found:
        request.place = request.place._replace(also_in=(*request.place.also_in, *sorted(found)))
        note_continued(call, found)


def _leads(
    transaction: Transaction, history: _History, call: CallState
) -> list[tuple[Row, set[str]]]:
    """Return the calls that may be in the history, each with its blocked conversations.

    A retry that has not run counts too, since a window on the history may keep it alone.
    """
    chat = call.request.conversation
    assert chat is not None
    values = call.tool.name, chat._caller_id or "", chat._scope
    unheard = transaction.query(_UNHEARD, *values)
    if not unheard or (chat._is_named and _is_own(transaction, history, chat._scope)):
        return []
    [(latest,)] = transaction.query("SELECT MAX(number) FROM handrail_calls")
    first = min(
        n if blocks == LOCK else max(n, latest - _RECENT_CALLS) for n, *_, blocks in unheard
    )
    blocked, leads = {row[1] for row in unheard}, []
    retries = transaction.query(_RETRIES, first, *values[:2], '%"also_in"%')
    for number, conversation, text, _ in (*unheard, *retries):
        memo = json.loads(text or "{}")
        leads_to = blocked & {conversation, *memo.get("also_in", ())}
        is_listed = (tuple(mark[:2]) in history for mark in _marks(values[0], memo))
        if leads_to and (conversation == chat.id or any(is_listed)):
            leads += [(row, leads_to) for row in calls.select(transaction, "number = ?", number)]
    return leads


def _is_own(transaction: Transaction, history: _History, scope: str) -> bool:
    """Return whether a conversation has made each call of a history, and continues no other."""
    made = Counter[tuple[str, str | None]]()
    for tool, text in transaction.query(_OWN, scope):
        memo = json.loads(text)
        if "also_in" in memo:
            return False
        made[tool, memo.get("call_id")] += 1
    return all(len(sent) <= made[each] for each, sent in history.items())


def _marks(tool: str, memo: dict[str, Any]) -> list[Sequence[Any]]:
    """Return a call's tool and id, and those of the calls around it, with their digests."""
    return [(tool, memo.get("call_id")), *memo.get("within", ())]


def _is_in(history: _History, row: Row, call: CallState) -> bool:
    """Return whether a history holds a stored call, or one that it was made within."""
    for at, (name, id, *digest) in enumerate(_marks(row.tool, json.loads(row.memo or "{}"))):
        if not (sent := history.get((name, id))):
            continue
        if _RANDOM_ID.search(id.replace(name, "")):
            return True
        if at == 0 and _has_arguments(row, sent, call):
            return True
        if at > 0 and (not digest or digest[0] in _digests(sent)):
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
