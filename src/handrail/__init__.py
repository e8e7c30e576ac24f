"""Contracts for a language model's replies and tool calls."""

from importlib import import_module
from typing import TYPE_CHECKING

from handrail._contract.contract import Contract, Reader, parse
from handrail._core.errors import DefinitionError, ToolError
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
    "_journal.conversations": ("PastCall",),
    "_journal.records": ("Approval", "Claim", "Decision"),
    "_journal.journal": ("Journal",),
    "_core.messages": (
        *("Attachment", "Call", "Message", "Model", "ModelError"),
        *("Reply", "Request", "ToolSpec"),
    ),
    "_run.api": ("run", "run_async", "run_stream", "run_stream_async"),
    "_run.events": ("CallFinished", "CallStarted", "RunEvent"),
    "_run.stream": ("AsyncRunStream", "RunStream"),
    "_run.transcript": ("Transcript",),
    "_tools.context": ("ApprovalRequest", "Caller", "Context"),
    "_tools.conversation": ("Conversation",),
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
    from handrail._journal.conversations import PastCall
    from handrail._journal.journal import Journal
    from handrail._journal.records import Approval, Claim, Decision
    from handrail._run.api import run, run_async, run_stream, run_stream_async
    from handrail._run.events import CallFinished, CallStarted, RunEvent
    from handrail._run.stream import AsyncRunStream, RunStream
    from handrail._run.transcript import Transcript
    from handrail._streaming.events import Delta, Event, Invalid, Item, Restart, Value
    from handrail._tools.context import ApprovalRequest, Caller, Context
    from handrail._tools.conversation import Conversation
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
    "Approval",
    "ApprovalRequest",
    "AsyncRunStream",
    "AsyncStream",
    "Attachment",
    "Call",
    "CallFinished",
    "CallStarted",
    "Caller",
    "Claim",
    "Context",
    "Contract",
    "Conversation",
    "Decision",
    "DefinitionError",
    "Delta",
    "Error",
    "Event",
    "Failure",
    "Fault",
    "Grounded",
    "Invalid",
    "Item",
    "Journal",
    "JsonFormatter",
    "Limits",
    "Message",
    "Meta",
    "Model",
    "ModelError",
    "PastCall",
    "Reader",
    "Reply",
    "Request",
    "Restart",
    "Result",
    "RunEvent",
    "RunStream",
    "Stream",
    "Success",
    "ToolError",
    "ToolSpec",
    "Toolbox",
    "Transcript",
    "UnwrapError",
    "Usage",
    "Value",
    "ask",
    "ask_async",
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
