"""Contracts for a language model's replies and tool calls."""

from importlib import import_module
from typing import TYPE_CHECKING

from handrail._contract.contract import Contract, Reader, parse
from handrail._core.errors import DefinitionError, ToolDeferred, ToolError, ToolPaused
from handrail._core.faults import Fault
from handrail._core.logging import JsonFormatter, run_scope
from handrail._core.results import Error, Failure, Meta, Result, Success, UnwrapError
from handrail._core.usage import Usage
from handrail._json.values import Limits
from handrail._schema.marks import Grounded

# The rest is loaded on first use, so that a program which only parses does not wait for it.
_LAZY = {
    "_ask.api": ("ask", "ask_async"),
    "_ask.stream": ("AsyncStream", "Stream", "stream", "stream_async"),
    "_streaming.events": ("Delta", "Event", "Invalid", "Item", "Restart", "Value"),
    "_contract.loading": ("load_result",),
    "_journal.database": ("JournalError",),
    "_journal.records": ("Approval", "CallEvent", "CallRecord", "Decision"),
    "_journal.journal": ("Journal",),
    "_core.messages": (
        *("Attachment", "Call", "Message", "Model", "ModelError"),
        *("Reply", "Request", "ToolSpec"),
    ),
    "_run.api": ("run", "run_async", "run_stream", "run_stream_async"),
    "_run.events": ("CallFinished", "CallStarted", "RunEvent"),
    "_run.stream": ("AsyncRunStream", "RunStream"),
    "_run.transcript": ("Transcript",),
    "_policy.context": ("ApprovalRequest", "Caller", "Context"),
    "_tools.conversation": ("Conversation",),
    "_tools.current": ("current_context",),
    "_tools.external": ("ExternalTool", "Returned"),
    "_tools.gate": ("Gate",),
    "_tools.gate_results": ("Admission", "CallOutcome"),
    "_tools.host": ("Origin",),
    "_tools.recovery": ("NotRun", "Ran"),
    "_tools.toolbox": ("Toolbox",),
}

if TYPE_CHECKING:
    from handrail._ask.api import ask, ask_async
    from handrail._ask.stream import AsyncStream, Stream, stream, stream_async
    from handrail._contract.loading import load_result
    from handrail._core.messages import (
        Attachment,
        Call,
        Message,
        Model,
        ModelError,
        Reply,
        Request,
        ToolSpec,
    )
    from handrail._journal.database import JournalError
    from handrail._journal.journal import Journal
    from handrail._journal.records import Approval, CallEvent, CallRecord, Decision
    from handrail._policy.context import ApprovalRequest, Caller, Context
    from handrail._run.api import run, run_async, run_stream, run_stream_async
    from handrail._run.events import CallFinished, CallStarted, RunEvent
    from handrail._run.stream import AsyncRunStream, RunStream
    from handrail._run.transcript import Transcript
    from handrail._streaming.events import Delta, Event, Invalid, Item, Restart, Value
    from handrail._tools.conversation import Conversation
    from handrail._tools.current import current_context
    from handrail._tools.external import ExternalTool, Returned
    from handrail._tools.gate import Gate
    from handrail._tools.gate_results import Admission, CallOutcome
    from handrail._tools.host import Origin
    from handrail._tools.recovery import NotRun, Ran
    from handrail._tools.toolbox import Toolbox
else:

    def __getattr__(name: str) -> object:
        if name == "rules":
            return import_module("handrail.rules")
        for module, names in _LAZY.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"handrail.{module}"), name)
                return value
        raise AttributeError(f"module 'handrail' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)


__all__ = [
    "Admission",
    "Approval",
    "ApprovalRequest",
    "AsyncRunStream",
    "AsyncStream",
    "Attachment",
    "Call",
    "CallEvent",
    "CallFinished",
    "CallOutcome",
    "CallRecord",
    "CallStarted",
    "Caller",
    "Context",
    "Contract",
    "Conversation",
    "Decision",
    "DefinitionError",
    "Delta",
    "Error",
    "Event",
    "ExternalTool",
    "Failure",
    "Fault",
    "Gate",
    "Grounded",
    "Invalid",
    "Item",
    "Journal",
    "JournalError",
    "JsonFormatter",
    "Limits",
    "Message",
    "Meta",
    "Model",
    "ModelError",
    "NotRun",
    "Origin",
    "Ran",
    "Reader",
    "Reply",
    "Request",
    "Restart",
    "Result",
    "Returned",
    "RunEvent",
    "RunStream",
    "Stream",
    "Success",
    "ToolDeferred",
    "ToolError",
    "ToolPaused",
    "ToolSpec",
    "Toolbox",
    "Transcript",
    "UnwrapError",
    "Usage",
    "Value",
    "ask",
    "ask_async",
    "current_context",
    "load_result",
    "parse",
    "run",
    "run_async",
    "run_scope",
    "run_stream",
    "run_stream_async",
    "stream",
    "stream_async",
]
