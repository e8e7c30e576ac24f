"""What the gate answers a host: whether a call may run, and how it has ended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from handrail._core.content import shortened
from handrail._core.results import (
    Result,
    data_as_json,
    note_for_model,
    shown_limit,
    text_for_model,
)
from handrail._policy.context import Context
from handrail._tools.external import Returned, unpack
from handrail._tools.state import CallState


@dataclass(frozen=True, slots=True)
class Admission:
    """Whether a call may run, and with what.

    Attributes:
        id: The id of the call's record, to pass to `Gate.settle`.
        result: `None` if the tool is to run now. Otherwise it must not run, and this is what to
            give the model: a replay, a refusal, or `approval_required`.
        args: If the tool is to run, its checked arguments, with any edit by a reviewer.
        context: If the tool is to run, its `Context`.
    """

    id: str
    result: Result[Any] | None
    args: Any = None
    context: Context[Any] | None = None


@dataclass(frozen=True, slots=True)
class CallOutcome:
    """How a call that was handed to `Gate.call` has ended.

    Attributes:
        id: The id of the call's record. After `ToolDeferred`, pass it to `Gate.settle`.
        result: The result. Its data is what the tool returned or, in a replay, the JSON of that.
            Its exception is what the tool raised.
        text: What to tell the model, or `None` if it is to be given the result's data as it is.
        must_pause: Whether the call waits for a person. If so, pause the run, and hand the call
            over again when that is resumed.
        request: The id of the approval request that it waits for, if a journal has one.
        note: The end of `text` that tells of a reviewer's edit or of a replay, if there is one.
    """

    id: str
    result: Result[Any]
    text: str | None
    must_pause: bool = False
    request: str | None = None
    note: str | None = None

    @property
    def returned(self) -> Returned:
        """What the tool of a successful call has returned.

        In a replay, its `value` is JSON, and its `output` is what `extra` gave, or else `None`.
        """
        assert self.result.success
        if isinstance(self.result.data, Returned):
            return self.result.data
        value, extra = unpack(data_as_json(self.result))
        return Returned(extra, value)

    def amended(self, content: str | list[Any]) -> Any:
        """Return a tool's content, cut to `max_shown_chars` and with any `note`.

        Use this in place of `text` for content that is not all text.

        Args:
            content: Text, or a list of blocks. Only a string, or a dict's "text", is cut.
        """
        note, limit = self.note, shown_limit(self.result)
        if isinstance(content, str):
            return "\n".join(filter(None, (shortened(content, limit), note)))
        blocks = []
        for block in content:
            text = block.get("text") if isinstance(block, dict) else block
            if isinstance(text, str) and limit is not None:
                cut, limit = shortened(text, limit), max(limit - len(text), 0)
                block = block | {"text": cut} if isinstance(block, dict) else cut
            blocks.append(block)
        return [*blocks, {"type": "text", "text": note}] if note else blocks


def outcome_of(call: CallState) -> CallOutcome:
    result, row = call.result, call.work or (call.facts and call.facts.own)
    assert result is not None
    id = row.id if row else call.id
    must_pause = not result.success and result.error.category == "approval_required"
    request, note = call.approval if must_pause else None, note_for_model(result)
    return CallOutcome(id, result, text_of(result, note), must_pause, request, note)


def text_of(result: Result[Any], note: str | None) -> str | None:
    if not result.success:
        return text_for_model(result)
    if (limit := shown_limit(result)) or note:
        value = unpack(data_as_json(result))[0]
        whole = value if isinstance(value, str) else to_json(value).decode()
        if note or shortened(whole, limit) != whole:
            return "\n".join(filter(None, (shortened(whole, limit), note)))
    return None
