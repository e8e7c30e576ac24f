"""Calls that were handed to an outside job: finds their records, and settles them."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from handrail._core.logging import advice
from handrail._core.outcomes import CallStopped
from handrail._core.results import Result
from handrail._journal import calls, clock
from handrail._journal.calls import Row, digest_of
from handrail._journal.database import JournalError, Transaction
from handrail._journal.states import SETTLED
from handrail._journal.store import Store
from handrail._runtime.waiting import Waiter
from handrail._tools.attempts import check_output, note_outcome
from handrail._tools.call import finish, run_pipeline
from handrail._tools.conversation import Conversation
from handrail._tools.host import Host, Origin, memo_of
from handrail._tools.replay import replay
from handrail._tools.settlement import ending_of, is_answered
from handrail._tools.state import CallState
from handrail._tools.throttle import Throttle

_IN_NAMESAKES = "scope IN (SELECT scope FROM handrail_conversations WHERE id = ?)"


class Jobs:
    """The deferred calls of one gate."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._unmatched: set[str] = set()

    async def add(self, call: CallState, origin: Origin) -> None:
        """Keep what any process needs in order to find the call, and to check its result."""
        tool, shape = call.tool, call.tool.result_shape
        if call.record and call.secrets:
            tool.remember_arguments(call.record.id, call.arguments)
        memo: dict[str, Any] = {
            "deferred": True,
            "call_id": origin.call_id,
            "digest": _digest_of(origin),
        }
        memo |= {
            "output": tool.output_schemas,
            "secrets": shape.schema if shape.has_secrets else None,
        }
        await self._host.remember(tool.name, origin, call.waiter, **memo)

    async def find(self, name: str, origin: Origin, recheck: bool, waiter: Waiter) -> Row | None:
        """Return the record that a result belongs to, as `Gate.settle_deferred` explains."""
        own = await self._host.record_of(name, origin, waiter)
        chat, place = self._host.conversation_of(origin)[1], self._host.locate(name, origin)[1]

        def work(transaction: Transaction) -> Row | None:
            row = own and calls.find(transaction, own.id)
            if not calls.select(transaction, "place = ?", place):
                row = self._find_elsewhere(transaction, name, origin, chat, recheck)
            if row is None or not row.attempts:
                return None
            waits = memo_of(row).get("deferred") and not is_answered(transaction, row)
            return row if recheck or waits else None

        return await chat._store.database.run(waiter, work, durable=False)

    def _find_elsewhere(
        self, transaction: Transaction, name: str, origin: Origin, chat: Conversation, recheck: bool
    ) -> Row | None:
        """Find a call whose result comes under another caller, or with a rewritten history."""
        near = calls.select(transaction, f"tool = ? AND {_IN_NAMESAKES}", name, chat.id)
        unsettled = calls.select(transaction, "is_unsettled = 1 AND tool = ?", name)
        jobs = {row.id: row for row in (*near, *unsettled) if memo_of(row).get("deferred")}
        same = [row for row in jobs.values() if memo_of(row).get("digest") == _digest_of(origin)]
        if len(same) == 1:
            return same[0]
        own = sorted((row for row in near if row.scope == chat._scope), key=lambda row: -row.number)
        row = _with_id(own, origin.call_id, recheck)
        if row is None and jobs and recheck and name not in self._unmatched:
            self._unmatched.add(name)
            advice.warning(
                "handrail: a result for %s cannot be matched to one of its deferred calls, so it "
                "is neither checked nor recorded. Pass it with the history that has the call.",
                name,
            )
        return row


async def conclude(call: CallState, value: Any, error: BaseException | None) -> Result[Any]:
    """Check and store how a call has ended, whose tool has run elsewhere."""
    note_outcome(call, "no", (value, error))
    result: Result[Any] = await run_pipeline(call, (check_output,))
    return result


def as_on_record(call: CallState, result: Result[Any]) -> Result[Any]:
    """Return a concluded call's result or, if its record has kept another ending, that one."""
    row = call.stored
    if row is None or row.state not in SETTLED:
        return result
    if call.raised is None if result.success else _has_error(row, call, result):
        return result
    try:
        if row.state == "not_run":
            raise CallStopped("tool_error", "did not run.", executed="no")
        kept = replay(call, row)
    except CallStopped as stop:
        kept = call.failure_for(stop)
    call.replayed = row
    return finish(call, kept)


async def free_slots(throttle: Throttle, store: Store, waiter: Waiter) -> None:
    """Give back the slots of jobs that are overdue, or that any process has settled."""
    for ticket, id in throttle.jobs.copy().items():
        with suppress(JournalError):  # Whatever uses the journal next reports an outage.
            row = await store.database.run(waiter, calls.find, id, durable=False)
            if not (row and row.state == "running" and (row.lease or 0) > clock.now()):
                throttle.leave(ticket, attempted=True)


def _with_id(rows: list[Row], call_id: str | None, is_new: bool) -> Row | None:
    """Return the deferred call that a provider's id stands for, among these, latest first.

    Providers reuse ids, so there is none if an earlier job with that id is open too.
    """
    jobs = (row for row in rows if memo_of(row).get("deferred"))
    alike = [row for row in jobs if call_id and memo_of(row).get("call_id") == call_id]
    if not alike or any(row.state in ("running", "unknown") for row in alike[1:]):
        return None
    # What stands in a history may be the result of a later call, which was not deferred.
    may_be_meant = is_new or alike[0].reply == rows[0].reply
    return alike[0] if may_be_meant else None


def _has_error(row: Row, call: CallState, result: Result[Any]) -> bool:
    return row.error == ending_of(call, result).changes.get("error")


def _digest_of(origin: Origin) -> str:
    """Name a call whoever makes it, and in whichever conversation."""
    return digest_of(origin.thread, origin.key or origin.run, origin.reply, origin.call_id)
