"""The pipeline that every tool call passes through, whoever makes it, sync or async.

`build_stages` lists the stages in order. A stage lets the call go on by returning, and ends it by
raising `CallStopped` or by setting `call.result`. The stages that every call takes are plain
functions, which cost less than coroutines, and return an awaitable only when they have to wait.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from time import perf_counter, time
from typing import Any

from handrail._core.logging import logging_on, record
from handrail._core.results import Failure, Result, failed, milliseconds, stamp, succeeded
from handrail._runtime.deadline import deadline_after, has_passed
from handrail._runtime.offload import is_large, offload
from handrail._runtime.waiting import Waiter
from handrail._tools import approval, journaling
from handrail._tools.attempts import attempt, copy_arguments, retry, tool_failure
from handrail._tools.judging import ask_rules, pass_at_once, verdicts
from handrail._tools.outcomes import CRASHES, CallStopped
from handrail._tools.spans import describe_result
from handrail._tools.state import CallState
from handrail._tools.tool import Tool

Stage = Callable[[CallState], Awaitable[None] | None]

# Without a limit, a rule whose reason changes each time would have the approver asked for ever.
_MAX_FURTHER_REVIEWS = 8


def build_stages(tool: Tool, has_store: bool, waiter: Waiter) -> tuple[Stage, ...]:
    """Return the stages that the tool's options call for, so that an unused one costs nothing.

    `has_store` says that there is a journal or a conversation. The `claim` stage comes as late as
    possible, so that a crash while a reviewer decides leaves no unknown outcome behind.
    """
    policy, off_loop = tool.policy, partial(_off_loop_if_large, waiter)
    stages: list[tuple[Stage, object]] = [
        (authorize, policy.requires),
        (off_loop(check_input, "request.args"), True),
        (off_loop(apply_policy, "arguments_json"), has_store or policy.allow or policy.approval),
        (recall, has_store),
        (judge_rules, policy.rules),
        (approve, has_store or policy.approval or policy.rules),
        (take_slot, tool.throttle),
        (claim, has_store or policy.rules),
        (off_loop(copy_arguments, "arguments_json"), policy.ensure or policy.attempts > 1),
        (attempt, True),
        (retry, policy.attempts > 1),
        (off_loop(check_output, "returned"), True),
    ]
    return tuple(stage for stage, is_needed in stages if is_needed)


async def run_pipeline(call: CallState, stages: tuple[Stage, ...]) -> Result[Any]:
    """Run the stages until one ends the call, store the result if need be, and finish."""
    try:
        try:
            for stage in stages:
                if (waiting := stage(call)) is not None:
                    await waiting
                if call.result is not None:
                    break
        except CRASHES as error:
            call.result = _failure_for(call, error)
        finally:
            if call.slot is not None:
                _release_slot(call)
        if call.identity is not None:
            try:
                await journaling.settle(call)
            except CRASHES as error:
                call.result = _failure_for(call, error)
    except BaseException as interruption:
        cancelled = finish(call, _failure_for(call, interruption))
        if call.request.on_interrupt:
            call.request.on_interrupt(cancelled if call.result is None else call.result)
        await journaling.settle_interrupted(call, cancelled, interruption)
        raise
    assert call.result is not None
    return finish(call, call.result)


async def request_ahead(call: CallState, stages: tuple[Stage, ...]) -> str | None:
    """Store the approval request that a call will need, and return its id, or `None`.

    Only the stages before `approve` run, so the tool does not run and nothing is logged. If one of
    them refuses the call, this returns `None`, and the refusal is reported when the call is really
    made.
    """
    # The lookup cannot be left to the `claim` stage, which does not run here.
    call.may_skip_lookup = False
    with suppress(*CRASHES):
        for stage in stages[: stages.index(approve)]:
            if call.result is None and (waiting := stage(call)) is not None:
                await waiting
        store = call.settings.store
        if not approval.is_cleared(call) and store and store.is_journal:
            await approval.open_request(call)
        is_approved = call.approval is not None and call.approval.state == "approved"
        call.is_waiting = not (approval.is_cleared(call) or is_approved) and call.result is None
        return call.approval.id if call.approval and call.result is None else None
    return None


def authorize(call: CallState) -> None:
    """Refuse a caller who lacks the tool's scopes, before anything is said about the input."""
    if not call.tool.permits(call.request.caller):
        raise CallStopped("permission_denied", "did not run, because this caller may not use it.")


def check_input(call: CallState) -> None:
    """Check the arguments against the tool's input contract."""
    checked = call.tool.check_arguments(call.request.args, call.settings.repair)
    call.arguments, call.arguments_json, call.repairs = checked
    call.sent_arguments = call.arguments_to_run = call.arguments


def apply_policy(call: CallState) -> None:
    """Ask the tool's `allow`, `key`, `approval` and `exclusive` about the checked arguments."""
    request, policy = call.request, call.tool.policy
    own_key, call.needs_approval, call.exclusive = policy.judge(request.caller, call.arguments)
    call.key = own_key or request.key
    if call.key is None and request.derived_key and call.settings.store is not None:
        call.key = request.derived_key
        call.key_is_optional = policy.idempotent and not policy.exclusive


async def recall(call: CallState) -> None:
    """Answer a repeated or locked call from the journal, and find its approval request.

    The `claim` stage would find an earlier call too, so this extra transaction is made only in
    three cases. First, a repeat must be replayed before it can be sent for a second approval, or be
    blocked by a rule or a limit. Second, an optional key is never claimed, so only this lookup
    finds its result. Third, a denial must still apply to a call that is resumed or repeated in its
    conversation, even if the tool no longer requires approval.
    """
    tool, store = call.tool, journaling.store_of(call)
    call.skipped_lookup = call.may_skip_lookup and _is_likely_to_run(call)
    call.may_skip_lookup = False
    if call.skipped_lookup:
        return
    wants_request = store.is_journal and bool(
        call.needs_approval or tool.rules or call.conversation or call.link.is_resumed
    )
    may_be_kept_out = call.needs_approval or tool.rules or (call.key and tool.throttle)
    if wants_request or may_be_kept_out or call.key_is_optional:
        request = await journaling.look_up(call, wants_request)
        if call.result is None:
            await approval.adopt_request(call, request)


async def judge_rules(call: CallState) -> None:
    """Let the tool's rules refuse the call, or ask for a review."""
    if call.skipped_lookup:  # `recall` skips the lookup only when the rules have just passed.
        return
    try:
        await ask_rules(call)
    except CallStopped as stop:
        if stop.category == "permission_denied":
            await approval.withdraw_edit(call)
        raise


async def approve(call: CallState) -> None:
    """Get approval from the approver, or from a reviewer through the stored request."""
    store = call.settings.store
    if not approval.is_cleared(call) and store and store.is_journal:
        await approval.open_request(call)
    if not approval.is_cleared(call) and call.result is None:
        await approval.get_answer(call)


def take_slot(call: CallState) -> None:
    """Count the call against the tool's `max_concurrency` and `rate`."""
    if throttle := call.tool.throttle:
        call.slot = throttle.enter()


async def claim(call: CallState) -> None:
    """Take the `exclusive` value, judge the rules again, claim the key and record the call.

    The journal stores the call only if the history and the approval that it was judged on are
    unchanged. If another call or a reviewer has changed either in the meantime, the call is judged
    again.
    """
    store, tool = call.settings.store, call.tool
    deadline = deadline_after(store.database.timeout if store else None)
    changed, reviews_left = None, _MAX_FURTHER_REVIEWS
    while call.result is None:
        if call.exclusive and len(tool.rules) > len(tool.ready_made_rules):
            await journaling.reserve_value(call)
            call.rules_are_current = False
        if changed or (tool.rules and not call.rules_are_current):
            if store:
                call.answers = ()
                await recall(call)
            if call.result is not None:
                return
            await judge_rules(call)
        if not approval.is_cleared(call):
            if (reviews_left := reviews_left - 1) < 0:
                reason = "did not run, because its rules kept giving new reasons for a review."
                raise CallStopped("approval_required", reason)
            # Release the exclusive value and the slot, so that neither is held while a reviewer
            # decides.
            await journaling.release_value(call)
            _release_slot(call)
            await approve(call)
            if call.result is None:
                take_slot(call)
            changed, deadline = None, deadline_after(store.database.timeout if store else None)
        elif store is None or (changed := await journaling.start(call)) is None:
            return
        elif call.approval and call.approval.expires <= time():
            raise CallStopped("approval_required", "did not run, because its approval expired.")
        elif has_passed(deadline):
            reason = "did not run, because its conversation kept changing. Try again."
            raise CallStopped("conflict", reason, retryable=True)


def check_output(call: CallState) -> None:
    """Turn what the tool raised into a failure, or check what it returned."""
    if call.raised is not None:
        call.result = tool_failure(call, call.raised)
    else:
        data, snapshot = call.tool.check_result(call.arguments, call.returned)
        call.result = succeeded(data, snapshot, call.repairs, call.started)


def finish(call: CallState, result: Result[Any]) -> Result[Any]:
    """Complete the result's `meta`, write its log record and describe it on the span."""
    if call.result_id or call.identity or call.attempts > 1:
        meta = replace(
            result.meta,
            id=call.result_id or result.meta.id,
            attempts=call.attempts or 1,
            elapsed_ms=milliseconds(perf_counter() - call.started),
            replayed=call.replayed,
            approvals=call.approvals,
            edited_args=call.edited_args,
        )
        stamp(result, meta)
    if logging_on():
        tool, caller = call.tool, call.request.caller
        caller_id = caller.id if caller else None
        further: dict[str, Any] = {"rules": verdicts(call)} if call.answers else {}
        if call.request.conversation:
            further["conversation"] = call.request.conversation.id
        record(result, "call", tool.name, tool.declared, caller_id, "yes", further)
    if call.span:
        describe_result(call.span, result, call.tool.inputs, call.arguments)
    return result


def _is_likely_to_run(call: CallState) -> bool:
    """Return whether the call has only ready-made rules, and they pass on the cached history.

    Such a call skips the lookup, which saves a transaction. The claim's own transaction then judges
    the rules again on the current history.
    """
    tool, conversation = call.tool, call.conversation
    if not (conversation and tool.rules and len(tool.rules) == len(tool.ready_made_rules)):
        return False
    if call.needs_approval or call.link.is_resumed or call.key_is_optional or tool.throttle:
        return False
    histories = journaling.store_of(call).histories
    call.history = histories.last_read(call.caller.id if call.caller else None, conversation.id)
    return not is_large(call.arguments_json) and pass_at_once(call)


def _failure_for(call: CallState, error: BaseException) -> Failure:
    """Return the failure for an exception that ended the call."""
    cause: BaseException | None = error
    if isinstance(error, CallStopped):
        stop, cause = error, error.__cause__
    elif isinstance(error, CRASHES):
        stop = CallStopped("internal", "failed, because of an internal error.")
    else:
        stop = CallStopped("cancelled", "was cancelled.")
    return failed(
        stop.category,
        f"{call.tool.name} {stop.reason}",
        call.started,
        executed=stop.executed or call.executed,
        retryable=stop.retryable,
        faults=stop.faults,
        repairs=call.repairs,
        exception=cause,
    )


def _release_slot(call: CallState) -> None:
    throttle, slot, call.slot = call.tool.throttle, call.slot, None
    if throttle is None or slot is None:
        return
    # An attempt that was given up keeps its slot for as long as it runs.
    if call.abandoned_attempt:
        call.abandoned_attempt.add_done_callback(lambda _: throttle.leave(slot, attempted=True))
    else:
        throttle.leave(slot, attempted=call.attempts > 0)


def _off_loop_if_large(waiter: Waiter, stage: Callable[[CallState], Any], field: str) -> Stage:
    """Wrap `stage` to run on a thread when the call is async and its data is large.

    `field` names the attribute of the `CallState` to measure, such as "request.args".
    """
    value_of = attrgetter(field)

    def async_stage(call: CallState) -> Awaitable[None] | None:
        value = value_of(call)
        return offload(waiter, value, stage, call) if is_large(value) else stage(call)

    return stage if waiter.may_block else async_stage
