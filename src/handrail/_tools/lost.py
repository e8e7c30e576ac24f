"""Finds the conversations that a history continues, by the lost calls that stand in it.

A history that a program passes on has no id of ours. So a call is known by the provider's id, which
its record's `memo` keeps. Some providers reuse ids, so its arguments must be equal too.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress

from handrail._core.outcomes import CRASHES, CallStopped
from handrail._journal import calls
from handrail._journal.calls import IS_UNHEARD, Row
from handrail._journal.database import Transaction
from handrail._journal.schema import IS_RARE
from handrail._runtime.offload import offload
from handrail._tools.arguments import fingerprints
from handrail._tools.state import CallState

_ALIKE = "is_named = 0 AND tool = ? AND COALESCE(caller, '') = ? AND scope != ?"
_UNHEARD = f"""SELECT number, conversation, memo FROM handrail_calls
    WHERE blocks != '' AND {IS_UNHEARD} AND {_ALIKE}"""
_REFUSED_SINCE = f"""SELECT number, conversation, memo FROM (
    SELECT number, conversation, memo, is_named, tool, caller, scope FROM handrail_calls
    WHERE state = 'refused' AND {IS_RARE} AND number > ? ORDER BY number DESC LIMIT 1000
) AS latest WHERE {_ALIKE}"""


def earlier_arguments(
    call: CallState, earlier: Sequence[tuple[str, str | None, object]]
) -> dict[str, list[object]]:
    """Have the call's id recorded. Return the arguments of its tool's earlier calls, by id."""
    request, by_id = call.request, defaultdict[str, list[object]](list)
    chat = request.conversation
    if chat and not chat._is_named and call.tool.policy.can_be_locked:
        if request.call_id:
            request.memo = {"call_id": request.call_id}
        for name, id, args in earlier:
            if id and name == call.tool.name:
                by_id[id].append(args)
    return by_id


async def continue_conversations(by_id: dict[str, list[object]], call: CallState) -> None:
    """Make the locks and notices of those calls' conversations hold for this call too."""
    request, chat = call.request, call.request.conversation
    assert chat is not None
    values = call.tool.name, chat._caller_id or "", chat._scope
    found: set[str] = set()
    for row, id, leads_to in await chat._store.database.run(
        call.waiter, _leads, by_id, values, durable=False
    ):
        if not leads_to <= found and await offload(
            call.waiter, by_id[id], _is_among, row, by_id[id], call
        ):
            found |= leads_to
    if found:
        request.place = request.place._replace(also_in=tuple(sorted(found)))
        request.memo = (request.memo or {}) | {"also_in": sorted(found)}


def _leads(
    transaction: Transaction, ids: Container[str], values: tuple[str, ...]
) -> list[tuple[Row, str, set[str]]]:
    """Return each call with one of these ids, and the blocked conversations that it belongs to.

    A refused call counts too, since a window on the history may keep the retry alone.
    """
    if not (unheard := transaction.query(_UNHEARD, *values)):
        return []
    blocked, first = {row[1] for row in unheard}, min(row[0] for row in unheard)
    leads = []
    for number, conversation, text in (
        *unheard,
        *transaction.query(_REFUSED_SINCE, first, *values),
    ):
        memo = json.loads(text or "{}")
        leads_to = blocked & {conversation, *memo.get("also_in", ())}
        if leads_to and memo.get("call_id") in ids:
            rows = calls.select(transaction, "number = ?", number)
            leads += [(row, memo["call_id"], leads_to) for row in rows]
    return leads


def _is_among(row: Row, sent: list[object], call: CallState) -> bool:
    """Return whether a stored call had any of these arguments."""
    tool = call.tool
    assert call.store is not None
    for args in sent:
        with suppress(CallStopped, *CRASHES):
            arguments, text, _ = tool.check_arguments(args, call.settings.repair)
            secrets: list[object] = []
            if json.dumps(tool.show(arguments, secrets)) == row.args:
                return True
            digests = fingerprints(text, tool.values(arguments))
            if secrets and args is sent[-1]:  # This is too slow for each use of a reused id.
                digests = digests.salted(call.store.salt)
            if digests.match(row):
                return True
    return False
