"""A call's use of the journal: looking up earlier calls, claiming, and storing how it ended."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from handrail._core.errors import OutcomeUnknown, ToolError, ToolPaused
from handrail._core.results import Result, executed_by, new_id
from handrail._journal import store
from handrail._journal.claims import ExistingClaim, NewClaim, ToolLocked, ValueHeld, under_way
from handrail._journal.database import JournalError, Transaction
from handrail._journal.identity import CallIdentity, digest_of
from handrail._journal.requests import StoredRequest
from handrail._journal.store import Changed, Ending, Findings, Start, Store
from handrail._runtime.backoff import Backoff
from handrail._runtime.deadline import deadline_after, has_passed
from handrail._runtime.offload import offload
from handrail._tools.arguments import fingerprints
from handrail._tools.attempts import GRACE
from handrail._tools.judging import verdicts_still_apply
from handrail._tools.outcomes import CRASHES, CallStopped
from handrail._tools.replay import replay, serialize
from handrail._tools.state import CallState

T = TypeVar("T")

_POLLING = Backoff(first=0.004, longest=0.05, jitter=0.75)
_NOT_STORED = {
    "no": "did not run, because",
    "yes": "ran, but its outcome was not stored, because",
    "unknown": "may have run, but its outcome was not stored, because",
}


def store_of(call: CallState) -> Store:
    assert call.settings.store is not None
    return call.settings.store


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


async def look_up(call: CallState, wants_request: bool) -> StoredRequest | None:
    """Look the call up in the journal, and return its approval request, or `None`.

    If an earlier call has a result to replay, this sets `call.result`. If an earlier call blocks
    this one, it raises `CallStopped`.
    """
    identity = await _identify(call)
    histories = store_of(call).histories if call.tool.rules else None
    found = await transact(call, store.look_up, identity, call.key, wants_request, histories)
    call.history = found.history
    if found.obstacle:
        await answer_from(call, found.obstacle)
    return found.request


def identity_to_look_up(call: CallState) -> tuple[CallIdentity, str | None]:
    """Return the identity and key under which to look for a claim that blocks this call."""
    identity = call.identity
    assert identity is not None
    # `look_up` has already found no result to replay, so no earlier claim blocks the call.
    if call.key_is_optional:
        return identity._replace(link=identity.link._replace(alias=None, request=None)), None
    return identity, call.key


async def reserve_value(call: CallState) -> None:
    """Take the call's `exclusive` value before its claim, so rules are judged while it is held."""
    identity = await _identify(call)
    # Set the flag first, so that cleanup releases the value if the call is cancelled.
    call.has_reserved = True
    await _wait_for_value(call, store.reserve, identity, digest_of(call.exclusive))


async def release_value(call: CallState) -> None:
    if call.has_reserved:
        await transact(call, store.release_reservation, call.identity, outlast_restart=True)
        call.has_reserved = False


async def start(call: CallState) -> Changed | None:
    """Store everything that must be stored before the tool runs.

    Returns what has changed since the call was judged, or `None` if nothing has. If an earlier
    claim blocks the call, the call is answered from that claim.
    """
    is_stored = call.conversation or call.approval or call.exclusive
    if not (is_stored or (call.key is not None and not call.key_is_optional)):
        return None
    identity = await _identify(call)
    what = await offload(call.waiter, call.arguments_json, _what_to_start, call, identity)
    # Record the claim first. If the call is cancelled just after the commit, cleanup must still
    # release it.
    call.claim, call.claimed = what.claim, True
    under_way.add(identity.holder)
    try:
        found = await _wait_for_value(call, store.start, identity, what)
    except CallStopped:
        call.claimed = False
        raise
    call.claimed = found.obstacle is None
    if isinstance(found.obstacle, Changed):
        return found.obstacle
    if found.obstacle:
        # Drop the rules' verdicts from the log, because a lookup would have answered before any
        # rule was asked.
        if call.skipped_lookup:
            call.answers = ()
        await answer_from(call, found.obstacle)
    else:
        call.history, call.has_reserved = found.history, False
        call.approvals = (call.approval.id,) if call.approval else ()
    return None


async def settle(call: CallState) -> None:
    """Store how the call ended, and free what it holds."""
    result, identity = call.result, call.identity
    assert result is not None and identity is not None
    if call.claimed or (call.key_is_optional and result.success and not call.replayed):
        try:
            ending = await offload(call.waiter, result.data, _ending, call, result)
            await transact(call, store.settle, identity, ending, outlast_restart=True)
        except CRASHES:
            # The claim stays unsettled in the journal, where it now locks its tool.
            under_way.discard(identity.holder)
            raise
    under_way.discard(identity.holder)
    await release_value(call)


async def settle_interrupted(call: CallState, cancelled: Result[Any], cause: BaseException) -> None:
    """Settle an interrupted call. If settling fails, the claim stays, which is safe."""
    identity = call.identity
    if identity is None:
        return
    if not (call.claimed or call.has_reserved):
        under_way.discard(identity.holder)
        return
    work = partial(store.release_reservation, call=identity)
    if call.claimed:
        ending = _ending(call, cancelled if call.result is None else call.result)
        work = partial(store.settle, call=identity, ending=ending)
    settling = store_of(call).database.submit(work, outlast_restart=True, after=call.pending_write)
    settling.add_done_callback(lambda _: under_way.discard(identity.holder))
    if cancelled.error and cancelled.error.executed != "no" and call.result is None:
        # The tool may have had an effect, so its claim locks it from now on.
        under_way.discard(identity.holder)
    if not isinstance(cause, GeneratorExit):  # A coroutine that is being closed cannot wait.
        await call.waiter.wait(settling, deadline_after(GRACE))


async def answer_from(call: CallState, obstacle: object) -> None:
    """Set `call.result` to the stored result of the earlier call that `obstacle` describes.

    Raise `CallStopped` if the tool is locked, or if there is no result that this call may be given.
    If the call's key is optional, only a stored success is replayed. Without one, this returns and
    the tool runs again.
    """
    if isinstance(obstacle, ToolLocked):
        raise CallStopped(
            "conflict",
            "was not run this time: an earlier call of it in this conversation may have had its "
            "effect. It is locked until that ends, or a person resolves it "
            f"(claim {obstacle.claim}). "
            "Tell the user, and do not try another way.",
            executed="unknown",
        )
    assert isinstance(obstacle, ExistingClaim)
    is_optional = call.key_is_optional
    if is_optional and not obstacle.is_done:
        return
    _check_replayable(obstacle)
    try:
        result = await offload(call.waiter, obstacle.result, replay, call, obstacle.result)
    except CallStopped as stop:
        if not is_optional:
            call.replayed = stop.executed == "yes"
            raise
    else:
        if result.success or not is_optional:
            call.result, call.replayed = result, True


def _check_replayable(existing: ExistingClaim) -> None:
    if existing.has_other_server:
        reason = "did not run, because its key was already used through another server."
        raise CallStopped("conflict", reason)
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


async def _identify(call: CallState) -> CallIdentity:
    if call.identity is None:
        tool, sent, conversation = call.tool, call.arguments_json, call.conversation
        call.identity = CallIdentity(
            call.caller.id if call.caller else None,
            tool.name,
            await offload(call.waiter, sent, fingerprints, sent, call.sent_arguments),
            new_id(),
            tool.server,
            conversation.id if conversation else None,
            conversation is not None and conversation._is_explicit,
            call.link,
        )
    return call.identity


async def _wait_for_value(call: CallState, work: Callable[..., Findings], *values: Any) -> Findings:
    """Run the transaction `work`, and repeat it while another call holds the `exclusive` value.

    Raise `CallStopped` if the time runs out, or if the holder's outcome is unknown.
    """
    timeout = store_of(call).database.timeout
    deadline, tries = deadline_after(min(timeout, call.request.timeout or timeout)), 0
    while isinstance(held := (found := await transact(call, work, *values)).obstacle, ValueHeld):
        if not held.is_running or has_passed(deadline):
            why = (
                "is still running. Try again later"
                if held.is_running
                else "has an unknown outcome that a person must resolve first"
            )
            reason = (
                f"did not run, because a call that it must not overlap {why} (claim {held.claim})."
            )
            raise CallStopped("conflict", reason, retryable=True)
        await call.waiter.sleep(_POLLING.pause(tries))
        tries += 1
    return found


def _what_to_start(call: CallState, identity: CallIdentity) -> Start:
    tool, approval = call.tool, call.approval
    has_effect = not tool.policy.idempotent
    key = None if call.key_is_optional else call.key
    # A call with no key still needs a claim in order to lock the tool, to hold an exclusive value,
    # or to keep the result for a paused run whose approval request this call spends.
    is_awaited = approval is not None and approval.is_awaited and not call.key_is_optional
    if key is None and ((call.conversation and has_effect) or call.exclusive or is_awaited):
        key = identity.holder
    claim = None
    if key is not None:
        claim = NewClaim(key, has_effect, digest_of(call.exclusive) if call.exclusive else None)
        if call.edited_args is not None:
            edited = fingerprints(call.edited_json, call.arguments)
            claim = claim._replace(edited=edited.validated or edited.sent)
    stored_under = key or call.key
    return Start(
        claim=claim,
        claim_id=identity.claim_id(stored_under) if stored_under else None,
        approval=approval,
        edited_args=call.edited_args,
        arguments=json.dumps(call.shown_arguments()) if call.conversation else "",
        has_reserved=call.has_reserved,
        has_looked_up=not call.skipped_lookup,
        histories=store_of(call).histories if tool.rules or tool.context_name else None,
        verdicts_still_apply=partial(verdicts_still_apply, call),
    )


def _ending(call: CallState, result: Result[Any]) -> Ending:
    """Return what to store of a call that has ended."""
    claim, executed = call.claim, executed_by(result)
    if executed == "no":
        reopens = call.approval if isinstance(result.exception, ToolPaused) else None
        return Ending(claim, "not_run", reopens=reopens)
    if call.key is not None and call.key_is_optional and result.success:
        claim = NewClaim(call.key, locks=False)
    envelope, data = result.to_dict(), None
    if call.conversation and result.success:
        data = json.dumps(call.tool.data_to_record(envelope["data"]))
    entry_state = "succeeded" if result.success else "failed" if executed == "yes" else "lost"
    if claim is None:
        return Ending(None, entry_state, data=data)

    # A tool that was given up has not finished, so it has no result of its own to replay.
    has_finished = result.success or result.error.category not in ("timeout", "cancelled")
    stored = serialize(call, result, envelope) if has_finished else None
    if not (has_finished and executed == "yes"):
        locks = claim.locks and _failure_locks(call, result)
        # The claim is left for a person to resolve only if the tool may still be running, or if a
        # key, a lock or an exclusive value depends on the outcome.
        if not has_finished or call.key or locks or claim.holds:
            return Ending(
                claim._replace(locks=locks), "unsettled", claim_state="unknown", result=stored
            )
    claim = claim._replace(locks=False, holds=None)
    return Ending(claim, entry_state, claim_state="done", result=stored, data=data)


def _failure_locks(call: CallState, result: Result[Any]) -> bool:
    """Return whether a failure with an unknown outcome locks its tool.

    An ordinary `ToolError`, such as "not found", locks only a tool that has a key, approval, rules
    or an exclusive value, and only in a conversation that the program opened.
    """
    error = result.exception
    if not isinstance(error, ToolError) or isinstance(error, OutcomeUnknown):
        return True
    policy = call.tool.policy
    is_guarded = policy.key or policy.approval or policy.rules or policy.exclusive
    return bool(is_guarded and call.identity and call.identity.is_explicit)
