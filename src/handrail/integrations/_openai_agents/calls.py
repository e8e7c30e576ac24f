"""Gives a run an id that survives its `RunState`, and reads a call's origin from the run's context.

The SDK has no id for a run or a reply. But it saves the context's approval records and its list of
tool calls, so the ids are kept in a record of their own, which approves nothing.
"""

from __future__ import annotations

from typing import Any

from agents import RunContextWrapper, run_context

from handrail._core.errors import DefinitionError
from handrail._core.results import new_id
from handrail._tools.host import Origin, key_of

_RECORD = "handrail/run"  # No provider accepts this as a tool's name.


def check_sdk() -> None:
    context = RunContextWrapper(None)
    names = hasattr(context, "_approvals"), hasattr(context, "_tool_invocations")
    if not (all(names) and hasattr(run_context, "_ApprovalRecord")):
        raise DefinitionError("handrail does not work with this version of openai-agents")


def notes_of(context: RunContextWrapper[Any]) -> dict[str, str]:
    """Return what handrail keeps with a run: "run", "replies", "thread" and its paused calls."""
    if _RECORD not in context._approvals:
        notes = {"run": new_id(), "replies": ""}
        if any(not call.completed for call in context._tool_invocations.values()):
            # The run was paused without notes, and must get the same id each time it is resumed.
            notes["run"] = _reply_of(context, "")
            notes["unnoted"] = _reply_of(context, notes["run"])
        context._approvals[_RECORD] = run_context._ApprovalRecord(rejection_messages=notes)
    return context._approvals[_RECORD].rejection_messages


def origin_of(context: RunContextWrapper[Any], call_id: str, **more: Any) -> Origin:
    """Return the origin of a call in the run's latest reply."""
    notes = notes_of(context)
    reply = _reply_of(context, notes["run"])
    seen = [each for each in notes["replies"].split() if each != reply]
    notes["replies"] = " ".join([*seen, reply])
    config = getattr(context, "run_config", None)
    if config and config.group_id:
        notes.setdefault("thread", config.group_id)
    waiting = [id for id, call in context._tool_invocations.items() if not call.completed]
    return Origin(
        run=notes["run"],
        reply=reply,
        call_id=call_id,
        seen=seen,
        before=waiting[: waiting.index(call_id)] if call_id in waiting else (),
        earlier=_calls_in(context.turn_input),
        thread=notes.get("thread"),
        deps=context.context,
        **more,
    )


def _calls_in(items: list[Any]) -> list[tuple[str, str, object]]:
    calls = (item for item in items if item.get("type") == "function_call")
    return [
        (".".join(filter(None, (c.get("namespace"), c["name"]))), c["call_id"], c["arguments"])
        for c in calls
    ]


def _reply_of(context: RunContextWrapper[Any], run: str) -> str:
    """Return an id for the latest reply: a digest of all the calls that the model has made."""
    calls = sorted((id, call.fingerprint) for id, call in context._tool_invocations.items())
    return key_of(run, *calls)[:16]
