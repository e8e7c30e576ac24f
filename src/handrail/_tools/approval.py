"""Gets a call approved, by the approver function or through a stored approval request."""

from __future__ import annotations

from typing import Any

from handrail._core.results import new_id
from handrail._journal import requests, store
from handrail._journal.requests import NewRequest, StoredRequest
from handrail._runtime.offload import call_user_function, offload
from handrail._tools.arguments import duplicate
from handrail._tools.context import ApprovalRequest
from handrail._tools.journaling import answer_from, identity_to_look_up, store_of, transact
from handrail._tools.judging import ask_rules
from handrail._tools.outcomes import CRASHES, CallStopped
from handrail._tools.policy import unusable_answer
from handrail._tools.shown import check_edit, with_shown_defaults
from handrail._tools.state import CallState

_REPEAT = "Once that is given, repeat exactly the same call."


def is_cleared(call: CallState) -> bool:
    """Return whether the call needs no approval, or has one that covers all of its reviews."""
    if call.approved_for is None:
        return not (call.needs_approval or call.reviews or call.approval or call.outdated_request)
    return set(call.reviews) <= set(call.approved_for)


async def adopt_request(call: CallState, request: StoredRequest | None) -> None:
    """Attach an approval request to the call, and adopt its shown or edited arguments.

    The tool then runs with exactly what the reviewer saw. Raises `CallStopped` if the request was
    denied, or if the tool refuses the edited arguments.
    """
    if request and request.answer == "denied":
        raise _denied(request.reason)
    earlier = call.approval
    if request and earlier and (request.id, request.edit) == (earlier.id, earlier.edit):
        call.approval = request
        return
    if request or earlier:
        try:
            await offload(call.waiter, call.arguments_json, _adopt_arguments, call, request)
        except CallStopped:
            await withdraw_edit(call)
            raise


async def withdraw_edit(call: CallState) -> None:
    """Withdraw the call's approval request if it was edited.

    This is called when the edited arguments are refused, so that a repeat of the call asks a
    reviewer again.
    """
    if call.approval and call.approval.edit is not None:
        await transact(call, requests.withdraw, call.approval.id)


async def open_request(call: CallState) -> None:
    """Ensure that `call.approval` is a stored request that shows every reason for a review.

    The request is stored before the approver is asked, so that its id can be answered at once.
    """
    while call.result is None:
        request = call.approval
        is_edited = request is not None and request.edit is not None
        is_answered = request is not None and request.state == "approved"
        outdated = request.id if request else call.outdated_request
        if not (call.needs_approval or call.reviews or is_edited or is_answered):
            if outdated:  # The tool no longer requires approval for this call.
                await transact(call, requests.withdraw, outdated)
            call.approval = call.outdated_request = None
            return
        if request and set(call.reviews) <= set(request.why):
            return
        await _replace_request(call, outdated)


async def get_answer(call: CallState) -> None:
    """Mark the call as approved, or raise `CallStopped` if it is denied or must wait.

    The approver function is asked, unless a reviewer has already approved the stored request.
    """
    request = call.approval
    if request is None or request.state != "approved":
        answer = await _ask_approver(call, request.id if request else new_id())
        # The approver may have taken a long time, so the rules must be judged again.
        call.rules_are_current = False
        if answer is None:
            call.approvals = (request.id,) if request else ()
            ending = f" (request {request.id}). {_REPEAT}" if request else "."
            reason = f"did not run, because it needs a person's approval{ending}"
            raise CallStopped("approval_required", reason)
        if not answer:
            if request:
                await transact(call, requests.withdraw, request.id, True)
            raise _denied(None)
    call.approved_for = request.why if request else call.reviews


def _denied(reason: str | None) -> CallStopped:
    told = "did not run, because approval was denied. Do not repeat this call."
    return CallStopped("approval_denied", f"{told} The reason: {reason}" if reason else told)


async def _replace_request(call: CallState, outdated: str | None) -> None:
    """Store a new approval request, keeping any edit of the outdated one for further review."""
    tool, earlier = call.tool, call.approval
    if earlier and earlier.edit is not None:
        shown, edit = earlier.shown, earlier.edit
    else:
        shown, edit = await offload(call.waiter, call.arguments_json, call.shown_arguments), None
    new = NewRequest(shown, edit, call.reviews, tool.description, tool.spec().input_schema)
    identity, key = identity_to_look_up(call)
    ttl = store_of(call).approval_ttl
    found = await transact(call, store.request_approval, identity, key, new, outdated, ttl)
    if found.obstacle:
        await answer_from(call, found.obstacle)
    elif found.request and found.request.is_new:
        call.approval, call.outdated_request, call.approved_for = found.request, None, None
    else:  # Another call has just stored a request for the same arguments.
        await adopt_request(call, found.request)
        await ask_rules(call)


def _adopt_arguments(call: CallState, request: StoredRequest | None) -> None:
    tool, sent = call.tool, call.arguments_json
    call.approval = call.approved_for = call.edited_args = None
    call.rules_are_current = False
    arguments = call.sent_arguments
    if request and not request.has_equal_arguments:
        arguments = with_shown_defaults(tool.inputs, arguments, sent, request.shown)
    if request and (arguments is None or not tool.is_as_shown(request)):
        # The request no longer matches the tool. If a reviewer has already approved or edited it,
        # they must be asked again, even if the tool no longer requires approval.
        call.needs_approval |= request.state == "approved" or request.edit is not None
        call.outdated_request, request, arguments = request.id, None, call.sent_arguments
    if arguments is not call.arguments:
        own_key, _, call.exclusive = tool.policy.judge(call.caller, arguments)
        call.key = own_key or call.key
        call.use_arguments(arguments)
    call.approval = request
    if request and request.edit is not None:
        _adopt_edit(call, request)


def _adopt_edit(call: CallState, request: StoredRequest) -> None:
    tool = call.tool
    arguments, call.edited_json = check_edit(
        tool, call.sent_arguments, call.arguments_json, request
    )
    call.use_arguments(arguments)
    call.edited_args = call.shown_arguments()
    own_key, _, exclusive = tool.policy.judge(call.caller, arguments)
    if own_key not in (None, call.key) or exclusive != call.exclusive:
        reason = "did not run, because a reviewer's edit changed its key or its exclusive value."
        raise CallStopped("permission_denied", reason)


async def _ask_approver(call: CallState, request_id: str) -> bool | None:
    approver = call.settings.approver if call.request.approver is None else call.request.approver
    if approver is None:
        return None
    arguments: Any = await offload(call.waiter, call.arguments_json, duplicate, call.arguments)
    request = ApprovalRequest(request_id, call.tool.name, arguments, call.caller, call.reviews)
    try:
        answer = await call_user_function(call.waiter, approver, request)
    except CRASHES as error:
        raise CallStopped("internal", "did not run, because the approver crashed.") from error
    if answer is None or isinstance(answer, bool):
        return answer
    raise unusable_answer("the approver", answer, "True, False or None")
