"""Gets a call approved: by the approver, or by the person who answers its stored request."""

from __future__ import annotations

from inspect import isawaitable

from handrail._core.results import new_id
from handrail._journal import store
from handrail._journal.store import StoredRequest
from handrail._runtime.offload import offload
from handrail._tools.arguments import duplicate, show, with_shown_defaults
from handrail._tools.attempts import start_thread
from handrail._tools.context import ApprovalRequest
from handrail._tools.journaling import answer_from, find_claim, identify, store_of, transact
from handrail._tools.outcomes import CRASHES, CallStopped
from handrail._tools.policy import unusable_answer
from handrail._tools.signature import is_async
from handrail._tools.state import CallState

_DENIED = "did not run, because approval was denied. Do not repeat this call."


async def approve_without_journal(call: CallState) -> None:
    """Ask the approver. With no journal, a request that it leaves open is not kept."""
    answer = await _ask_approver(call, new_id())
    if answer is None:
        raise CallStopped("approval_required", "did not run, because it needs a person's approval.")
    if not answer:
        raise CallStopped("approval_denied", _DENIED)


async def open_request(call: CallState) -> StoredRequest:
    """Return the open request for this call, which is stored now if there is none.

    The request is stored before the approver is asked, so that its id can be answered at once.
    `call.arguments` is given the defaults that an earlier request showed, such as a random id.
    """
    inputs, waiter, sent = call.tool.inputs, call.waiter, call.arguments_json
    identity, ttl = await identify(call), store_of(call).approval_ttl
    shown = await offload(waiter, sent, show, inputs, call.arguments)
    while True:
        request = await transact(call, store.open_request, identity, shown, ttl)
        if request.state == "denied":
            raise CallStopped("approval_denied", _DENIED)
        if request.is_new or request.has_equal_arguments:
            return request
        arguments = await offload(
            waiter, sent, with_shown_defaults, inputs, call.arguments, sent, request.shown
        )
        if arguments is not None:
            call.arguments = call.arguments_to_run = arguments
            return request
        await transact(call, store.withdraw, request.id)  # The tool has changed since then.


async def withdraw_if_replayed(call: CallState, request: StoredRequest) -> None:
    """Look for a claim on the call's key. If there is one, nobody need answer `request`."""
    if existing := await find_claim(call):
        await transact(call, store.withdraw, request.id)
        await answer_from(call, existing)


async def approve_stored(call: CallState, request: StoredRequest) -> None:
    """Return if a person has approved `request`, or if the approver does so now."""
    answer = request.state == "approved" or await _ask_approver(call, request.id)
    if answer is None:
        raise CallStopped(
            "approval_required",
            f"did not run, because it needs a person's approval (request {request.id}). "
            "Once that is given, repeat exactly the same call.",
        )
    if not answer:
        await transact(call, store.withdraw, request.id)
        raise CallStopped("approval_denied", _DENIED)


async def _ask_approver(call: CallState, request_id: str) -> bool | None:
    approver = call.settings.approver if call.request.approver is None else call.request.approver
    if approver is None:
        return None
    waiter = call.waiter
    arguments = await offload(waiter, call.arguments_json, duplicate, call.arguments)
    request = ApprovalRequest(request_id, call.tool.name, arguments, call.request.caller)
    try:
        if waiter.may_block or is_async(approver):
            answer = approver(request)
        else:
            asking = start_thread(approver, request)
            await waiter.wait(asking, None)
            answer = asking.result()
        if isawaitable(answer):
            answer = await waiter.resolve(answer)
    except CRASHES as error:
        raise CallStopped("internal", "did not run, because the approver crashed.") from error
    if answer is None or isinstance(answer, bool):
        return answer
    raise unusable_answer("the approver", answer, "True, False or None")
