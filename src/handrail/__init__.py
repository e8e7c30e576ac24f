"""Contracts for a language model's replies and tool calls."""

from handrail._ask.drivers import ask, ask_async
from handrail._contract.contract import Contract, parse
from handrail._contract.loading import load_result
from handrail._errors import DefinitionError, ToolError
from handrail._faults import Fault
from handrail._json.values import Limits
from handrail._protocols import Call, Message, Model, Reply, Request, ToolSpec
from handrail._records import JsonFormatter, run_scope
from handrail._results import Error, Failure, Meta, Result, Success, UnwrapError, Usage
from handrail._tools.toolbox import Toolbox

__all__ = [
    "Call",
    "Contract",
    "DefinitionError",
    "Error",
    "Failure",
    "Fault",
    "JsonFormatter",
    "Limits",
    "Message",
    "Meta",
    "Model",
    "Reply",
    "Request",
    "Result",
    "Success",
    "ToolError",
    "ToolSpec",
    "Toolbox",
    "UnwrapError",
    "Usage",
    "ask",
    "ask_async",
    "load_result",
    "parse",
    "run_scope",
]

# Loaded on first use, so that a program which only parses does not wait for them.
_LAZY = {
    "Caller": "_tools.context",
    "Context": "_tools.context",
    "Journal": "_journal.journal",
    "run": "_run.drivers",
    "run_async": "_run.drivers",
    "Transcript": "_run.transcript",
    "stream": "_ask.streaming",
    "stream_async": "_ask.streaming",
    **dict.fromkeys(("Delta", "Invalid", "Item", "Restart", "Value"), "_contract.events"),
    "Reader": "_contract.streaming.reader",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _LAZY:
        raise AttributeError(f"module 'handrail' has no attribute {name!r}")
    return getattr(import_module(f"handrail.{_LAZY[name]}"), name)
