"""Gets a call approved: by the approver, or by the person who answers its stored request."""

from __future__ import annotations

from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from handrail._core.results import new_id
from handrail._tools.arguments import as_shown, duplicate, show
from handrail._tools.attempts import start_thread
from handrail._tools.context import ApprovalRequest
from handrail._tools.journaling import Entry, OpenRequest
from handrail._tools.outcomes import CRASHES, Stopped
from handrail._tools.rules import unclear
from handrail._tools.signature import is_async

if TYPE_CHECKING:
    from handrail._tools.call import Invocation

_DENIED = "did not run, because approval was denied. Do not repeat this call."


async def approve_now(call: Invocation) -> None:
    """With no journal, the approver's word is all there is."""
    answer = await _ask(call, new_id())
    if answer is None:
        raise Stopped("approval_required", "did not run, because it needs a person's approval.")
    if not answer:
        raise Stopped("approval_denied", _DENIED)


async def open_request(call: Invocation, entry: Entry) -> tuple[OpenRequest, Any]:
    """The stored request for this call, and the arguments as that request shows them.

    It is stored before the approver hears of it, so that its id can be answered at once.
    """
    inputs, ledger = call.tool.inputs, entry.ledger
    shown = show(inputs, call.arguments)
    while True:
        request = await entry.do(ledger.request, entry.subject, shown)
        if request.state == "denied":
            raise Stopped("approval_denied", _DENIED)
        if request.is_new:
            return request, call.arguments
        if (arguments := as_shown(inputs, call.arguments, call.sent, request.shown)) is not None:
            return request, arguments
        await entry.do(ledger.withdraw, request.id)  # The tool has changed since it was shown.


async def approve_stored(call: Invocation, entry: Entry, request: OpenRequest) -> None:
    answer = request.state == "approved" or await _ask(call, request.id)
    if answer is None:
        raise Stopped(
            "approval_required",
            f"did not run, because it needs a person's approval (request {request.id}). "
            "Once that is given, repeat exactly the same call.",
        )
    if not answer:
        await entry.do(entry.ledger.withdraw, request.id)
        raise Stopped("approval_denied", _DENIED)


async def _ask(call: Invocation, request_id: str) -> bool | None:
    approver, waits = call.approver, call.waits
    if approver is None:
        return None
    request = ApprovalRequest(request_id, call.tool.name, duplicate(call.arguments), call.caller)
    try:
        if waits.may_block or is_async(approver):
            answer = approver(request)
        else:
            asking = start_thread(approver, request)
            await waits.wait(asking, None)
            answer = asking.result()
        if isawaitable(answer):
            answer = await waits.resolve(answer)
    except CRASHES as error:
        raise Stopped("internal", "did not run, because the approver crashed.") from error
    if answer is None or isinstance(answer, bool):
        return answer
    raise unclear("the approver", answer, "True, False or None")
