"""Writes a call's result for its record, and gives it back to a call that is replayed."""

from __future__ import annotations

import json
from typing import Any

from pydantic_core import to_json

from handrail._contract.rebuild import ValueLost, rebuild, record_value, record_without_values
from handrail._core.outcomes import CRASHES, CallStopped
from handrail._core.results import (
    Failure,
    Meta,
    Result,
    Success,
    data_as_json,
    show_beside,
    shown_beside,
    succeeded,
)
from handrail._journal.calls import Row
from handrail._journal.records import error_from
from handrail._tools.secrets import without_echoes
from handrail._tools.state import CallState
from handrail._tools.templates import Templates
from handrail._tools.tool import raise_result_refused

_PLAIN = json.dumps({"record": "plain"})


def stored_result(call: CallState, result: Success[Any]) -> dict[str, Any]:
    """Return the fields that store a success.

    `data` is what rules and people see. `value` holds what `rebuild` needs, and the result's own
    JSON if that differs from `data`. If the result quotes a secret argument, it holds a template.
    """
    tool, whole = call.tool, data_as_json(result)
    unmarked = tool.result_shape.masked(whole)
    data = without_echoes(call, unmarked)
    has_secret = data is not whole and data != whole
    value = {"record": "lost" if has_secret else record_value(tool.outputs, result.data, whole)}
    # A server's text may repeat a secret that is masked in its structured content.
    if (shown := tool.data_to_record(data)) is not data and not has_secret:
        value["data"] = data
    if (blocks := shown_beside(result)) and not has_secret:
        value["beside"] = without_echoes(call, blocks)
    if has_secret and call.arguments is not None and unmarked == whole:
        record = record_without_values(tool.outputs, result.data, whole)
        if record != "lost":
            value["template"] = Templates(call).write([record, whole, blocks or []])
    text = _PLAIN if value == {"record": "plain"} else json.dumps(value)
    return {"executed": "yes", "data": json.dumps(shown), "value": text, "error": None}


def replay(call: CallState, row: Row) -> Result[Any]:
    """Return the stored result of an earlier call, or raise `CallStopped` if it cannot be given."""
    if row.state == "succeeded" and row.data is None:
        reason = "ran earlier, as a person has confirmed, but its result was lost."
        raise CallStopped("tool_error", reason, executed="yes")
    try:
        if row.state != "succeeded":
            return Failure(error_from(json.loads(row.error or "")), meta=Meta(repairs=call.repairs))
        value = json.loads(row.value or _PLAIN)
        record, data = (
            value["record"],
            value["data"] if "data" in value else json.loads(row.data or ""),
        )
    except (ValueError, TypeError, LookupError) as error:
        reason = "was not run again, but the journal's record of the earlier call is corrupt."
        raise CallStopped("internal", reason, executed="unknown") from error
    try:
        if "template" in value and call.arguments is not None:
            record, data, value["beside"] = Templates(call).read(value["template"])
        if record == "lost":
            raise ValueLost
        rebuilt = rebuild(call.tool.outputs, data, record)
    except ValueLost:
        reason = (
            "ran earlier and was not run again, but its result cannot be given a second time, "
            "because the journal does not keep all of it."
        )
        raise CallStopped("output_validation", reason, executed="yes") from None
    except CRASHES as error:
        raise_result_refused(error, executed="yes")
    result = succeeded(rebuilt, to_json(data), call.repairs, call.started)
    show_beside(result, value.get("beside", []))
    return result
