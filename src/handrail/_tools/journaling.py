"""A call's use of the journal: claiming its key, storing its result, and replaying a stored one."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic_core import to_json

from handrail._contract.loading import load_result
from handrail._contract.pydantic.rebuild import ValueLost, rebuild, record_value
from handrail._core.results import Failure, Meta, Result, executed_by, new_id, succeeded
from handrail._journal import store
from handrail._journal.database import JournalError, Transaction
from handrail._journal.store import CallIdentity, ExistingClaim, Store
from handrail._runtime.deadline import deadline_after
from handrail._runtime.offload import offload
from handrail._tools.arguments import fingerprints
from handrail._tools.attempts import GRACE
from handrail._tools.outcomes import CRASHES, CallStopped
from handrail._tools.state import CallState
from handrail._tools.tool import raise_result_refused

T = TypeVar("T")

_NOT_STORED = {
    "no": "did not run, because",
    "yes": "ran, but its outcome was not stored, because",
    "unknown": "may have run, but its outcome was not stored, because",
}


def store_of(call: CallState) -> Store:
    assert call.settings.store is not None
    return call.settings.store


async def identify(call: CallState) -> CallIdentity:
    """Return who called which tool with which arguments, as the journal records it."""
    if call.identity is None:
        sent, caller = call.arguments_json, call.request.caller
        digests = await offload(call.waiter, sent, fingerprints, sent, call.arguments)
        call.identity = CallIdentity(
            caller.id if caller else None, call.tool.name, digests, new_id()
        )
    return call.identity


async def transact(
    call: CallState, work: Callable[..., T], *arguments: Any, outlast_restart: bool = False
) -> T:
    """Run one of the store's transactions. Cancelling the call does not cut it short."""
    database = store_of(call).database

    def bound(transaction: Transaction) -> T:
        return work(transaction, *arguments)

    try:
        if call.waiter.may_block:
            return database.transact(bound, outlast_restart=outlast_restart)
        call.pending_write = future = database.submit(bound, outlast_restart=outlast_restart)
        await call.waiter.wait(future, None)
        return future.result()
    except Exception as error:
        reason = error.reason if isinstance(error, JournalError) else "failed"
        executed = call.executed if call.result is None else executed_by(call.result)
        message = f"{_NOT_STORED[executed]} the journal {reason}."
        raise CallStopped("internal", message, executed=executed) from error


async def find_claim(call: CallState) -> ExistingClaim | None:
    """Return the earlier claim that this call must be answered from, if there is one."""
    if call.key is None:
        return None
    existing = await transact(call, store.find_claim, await identify(call), call.key)
    if existing and call.key_is_optional and not existing.is_done:
        return None
    return existing


async def claim(call: CallState) -> bool:
    """Claim the call's key and spend its approval. Return `False` if the approval is gone.

    If another call holds the key, this call is answered from that claim.
    """
    key = None if call.key_is_optional else call.key
    if key is None and call.approval is None:
        return True
    identity, approval = await identify(call), call.approval and call.approval.id
    # Set first: if the call is cancelled just after the commit, cleanup must release the claim.
    call.claimed = key is not None
    try:
        outcome = await transact(call, store.claim, identity, key, approval)
    except CallStopped:
        call.claimed = False
        raise
    call.claimed &= outcome is True
    if isinstance(outcome, ExistingClaim):
        await answer_from(call, outcome)
    return outcome is not False


async def settle(call: CallState) -> None:
    """Store the call's result under its key, or free the key if the tool did not run."""
    result = call.result
    assert result is not None
    if call.claimed or (call.key_is_optional and result.success and not call.replayed):
        work = await offload(call.waiter, result.data, _settlement, call, result)
        await transact(call, work, outlast_restart=True)


async def settle_interrupted(call: CallState, cancelled: Result[Any], cause: BaseException) -> None:
    """Settle the claim of a call that was interrupted. If this fails, the claim safely stays."""
    if not call.claimed:
        return
    work = _settlement(call, cancelled if call.result is None else call.result)
    settling = store_of(call).database.submit(work, outlast_restart=True, after=call.pending_write)
    if not isinstance(cause, GeneratorExit):  # A coroutine that is being closed cannot wait.
        await call.waiter.wait(settling, deadline_after(GRACE))


def _settlement(call: CallState, result: Result[Any]) -> Callable[[Transaction], None]:
    """Return the transaction that settles the call's claim with `result`."""
    identity, key = call.identity, call.key
    assert identity is not None and key is not None
    executed = executed_by(result)
    if executed == "no":
        return lambda transaction: store.release(transaction, identity, key)
    # A tool that was given up has not finished, so it has no result of its own to replay.
    finished = result.success or result.error.category not in ("timeout", "cancelled")
    stored = _serialized(call, result) if finished else None
    is_known = executed == "yes" and finished
    return lambda transaction: store.settle(transaction, identity, key, is_known, stored)


def _serialized(call: CallState, result: Result[Any]) -> str:
    envelope = result.to_dict()
    if result.success:
        envelope["value"] = record_value(call.tool.outputs, result.data, envelope["data"])
    return json.dumps(envelope)


async def answer_from(call: CallState, existing: ExistingClaim) -> None:
    """End the call with the stored result of an earlier one, or raise the reason why not."""
    if not existing.has_equal_arguments:
        reason = "did not run, because its key was already used with other arguments."
        raise CallStopped("conflict", reason)
    if existing.result is None:
        raise CallStopped(
            "conflict",
            "was not run again: an earlier call with this key is still running, or ended with "
            f"an unknown outcome that a person must resolve (claim {existing.id}).",
            executed="unknown",
        )
    try:
        result = await offload(call.waiter, existing.result, _replayed, call, existing.result)
    except CallStopped as stop:
        call.replayed = stop.executed == "yes" and not call.key_is_optional
        if not call.key_is_optional:
            raise
    else:
        if result.success or not call.key_is_optional:  # Otherwise the tool simply runs again.
            call.result, call.replayed = result, True


def _replayed(call: CallState, serialized: str) -> Result[Any]:
    try:
        envelope = json.loads(serialized)
        stored = load_result(envelope)
    except ValueError as error:
        reason = "was not run again, but the journal's record of the earlier call is corrupt."
        raise CallStopped("internal", reason, executed="unknown") from error
    if not stored.success:
        return Failure(stored.error, meta=Meta(repairs=call.repairs))
    snapshot = to_json(stored.data)

    try:
        value = rebuild(call.tool.outputs, stored.data, envelope.get("value"))
    except ValueLost:
        reason = (
            "ran earlier and was not run again, but its result cannot be given a second time, "
            "because the journal does not keep all of it."
        )
        raise CallStopped("output_validation", reason, executed="yes") from None
    except CRASHES as error:
        raise_result_refused(error, executed="yes")
    return succeeded(value, snapshot, call.repairs, call.started)
