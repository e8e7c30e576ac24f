"""Writes a call's result for the journal, and gives it back to a repeat of the call."""

from __future__ import annotations

import json
from typing import Any

from pydantic_core import to_json

from handrail._contract.loading import load_result
from handrail._contract.rebuild import ValueLost, rebuild, record_value
from handrail._core.results import Failure, Meta, Result, succeeded
from handrail._tools.outcomes import CRASHES, CallStopped
from handrail._tools.state import CallState
from handrail._tools.tool import raise_result_refused


def serialize(call: CallState, result: Result[Any], envelope: dict[str, Any]) -> str:
    """Return the JSON text to store in the call's claim. `envelope` is `result.to_dict()`."""
    if call.approvals:
        envelope["meta"] |= {"approvals": call.approvals, "edited_args": call.edited_args}
    if result.success:
        envelope["value"] = record_value(call.tool.outputs, result.data, envelope["data"])
    return json.dumps(envelope)


def replay(call: CallState, serialized: str) -> Result[Any]:
    """Return the stored result of an earlier call, or raise `CallStopped` if it cannot be given."""
    try:
        envelope = json.loads(serialized)
        stored = load_result(envelope)
    except ValueError as error:
        reason = "was not run again, but the journal's record of the earlier call is corrupt."
        raise CallStopped("internal", reason, executed="unknown") from error
    call.approvals, call.edited_args = stored.meta.approvals, stored.meta.edited_args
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
