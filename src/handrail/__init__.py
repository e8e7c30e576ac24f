"""Contracts for a language model's replies and tool calls."""

from importlib import import_module
from typing import TYPE_CHECKING

from handrail._contract.contract import Contract, parse
from handrail._errors import DefinitionError, ToolError
from handrail._faults import Fault
from handrail._json.values import Limits
from handrail._records import JsonFormatter, run_scope
from handrail._results import Error, Failure, Meta, Result, Success, UnwrapError, Usage

# The rest is loaded on first use, so that a program which only parses does not wait for it.
_LAZY = {
    "_ask.drivers": ("ask", "ask_async"),
    "_ask.streaming": ("stream", "stream_async"),
    "_contract.events": ("Delta", "Invalid", "Item", "Restart", "Value"),
    "_contract.loading": ("load_result",),
    "_contract.streaming.reader": ("Reader",),
    "_journal.journal": ("Journal",),
    "_protocols": (
        *("Attachment", "Call", "Message", "Model", "ModelError"),
        *("Reply", "Request", "ToolSpec"),
    ),
    "_run.drivers": ("run", "run_async"),
    "_run.transcript": ("Transcript",),
    "_tools.context": ("ApprovalRequest", "Caller", "Context"),
    "_tools.toolbox": ("Toolbox",),
}

if TYPE_CHECKING:
    from handrail._ask.drivers import ask, ask_async
    from handrail._ask.streaming import stream, stream_async
    from handrail._contract.events import Delta, Invalid, Item, Restart, Value
    from handrail._contract.loading import load_result
    from handrail._contract.streaming.reader import Reader
    from handrail._journal.journal import Journal
    from handrail._protocols import (
        Attachment,
        Call,
        Message,
        Model,
        ModelError,
        Reply,
        Request,
        ToolSpec,
    )
    from handrail._run.drivers import run, run_async
    from handrail._run.transcript import Transcript
    from handrail._tools.context import ApprovalRequest, Caller, Context
    from handrail._tools.toolbox import Toolbox
else:

    def __getattr__(name: str) -> object:
        for module, names in _LAZY.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"handrail.{module}"), name)
                return value
        raise AttributeError(f"module 'handrail' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)


__all__ = [
    "ApprovalRequest",
    "Attachment",
    "Call",
    "Caller",
    "Context",
    "Contract",
    "DefinitionError",
    "Delta",
    "Error",
    "Failure",
    "Fault",
    "Invalid",
    "Item",
    "Journal",
    "JsonFormatter",
    "Limits",
    "Message",
    "Meta",
    "Model",
    "ModelError",
    "Reader",
    "Reply",
    "Request",
    "Restart",
    "Result",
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
    "stream",
    "stream_async",
]
