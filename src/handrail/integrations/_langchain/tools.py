"""A LangChain tool as the gate sees it, and one run of it through its node."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import fields
from functools import lru_cache, partial, wraps
from inspect import Signature, getclosurevars, ismethod, signature, unwrap
from typing import Any, NoReturn, get_type_hints

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException
from langgraph import errors
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command
from pydantic import BaseModel, create_model
from pydantic.alias_generators import to_camel

from handrail._core.errors import DefinitionError, Executed, ToolError, ToolPaused
from handrail._core.outcomes import Outcome
from handrail._tools.external import ExternalTool, Returned
from handrail.integrations._langchain.outputs import dump, message_in

# This is the schema of LangChain's `Tool`, which takes one string. The key's name is free, because
# providers are shown different names for it.
_ONE_STRING = {
    "type": "object",
    "additionalProperties": {"type": "string"},
    "minProperties": 1,
    "maxProperties": 1,
}
_PLAIN_INVOKERS = {
    getattr(kind, name)
    for kind in (BaseTool, StructuredTool, Tool)
    for name in ("invoke", "ainvoke", "run", "arun")
}
_UNFINISHED: Outcome = None, TimeoutError("the tool has started, and has not ended")


def external(tool: BaseTool) -> ExternalTool:
    schema: Any = _ONE_STRING
    if not (isinstance(tool, Tool) and not tool.args_schema):
        schema = tool.tool_call_schema
    if not isinstance(schema, dict):
        is_pydantic_2 = hasattr(schema, "model_json_schema")
        schema = schema.model_json_schema() if is_pydantic_2 else schema.schema()
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    # `langchain.mcp` nests an MCP tool's hints, and `langchain-mcp-adapters` does not.
    hints = tool.metadata or {}
    if isinstance(nested := hints.get("mcp"), dict):
        hints = nested.get("tool", {}).get("annotations", {})
    hints = {to_camel(key): True for key, value in hints.items() if value is True}
    returns_pair = tool.response_format == "content_and_artifact"
    output = _output_schema(function) if returns_pair else None
    function = function if _is_plain(tool) else None
    return ExternalTool(tool.name, schema, tool.description, function, hints, returns_pair, output)


def _output_schema(function: Any) -> Any:
    """Return an MCP tool's output schema, which LangChain keeps only in its function's closure."""
    with suppress(TypeError, ValueError):
        for held in getclosurevars(unwrap(function)).nonlocals.values():
            if isinstance(held, BaseModel) and type(held).__module__.startswith("mcp"):
                return held.model_dump(by_alias=True).get("outputSchema")
    return None


def validator_of(tool: BaseTool) -> Callable[[str], Any] | None:
    """Return a function that validates arguments as the tool will, less the injected ones."""
    whole, offered = tool.args_schema, tool.tool_call_schema
    if not (isinstance(whole, type) and isinstance(offered, type)):
        return None

    def validate(text: str) -> Any:
        if not (issubclass(whole, BaseModel) and issubclass(offered, BaseModel)):
            return offered.parse_obj(json.loads(text)).dict(by_alias=True)
        if not (injected := whole.model_fields.keys() - offered.model_fields.keys()):
            return whole.model_validate(json.loads(text))
        with suppress(Exception):  # A validator of the whole model may need an injected value.
            return _without(whole, frozenset(injected)).model_validate(json.loads(text))
        return offered.model_validate(json.loads(text))

    return validate


@lru_cache(1024)
def _without(model: type[BaseModel], names: frozenset[str]) -> type[BaseModel]:
    optional: Any = dict.fromkeys(names, (Any, None))
    return create_model(model.__name__, __base__=model, **optional)


class SealedRequest(ToolCallRequest):
    """A request whose tool no later middleware may replace."""

    @classmethod
    def of(cls, request: ToolCallRequest, **changes: Any) -> SealedRequest:
        return cls(**{each.name: getattr(request, each.name) for each in fields(request)} | changes)

    def override(self, **overrides: Any) -> ToolCallRequest:
        if overrides.get("tool", self.tool) is not self.tool:
            _refuse_change(self, "tool")
        return super().override(**overrides)


class ToolRun:
    """Runs a tool through the later middleware and its node, and captures what it really did.

    Attributes:
        error_message: The message into which the framework has turned the tool's exception.
    """

    error_message: ToolMessage | None = None
    _invoked: Outcome | None = None  # What `invoke` gave.
    _raw: Outcome | None = None  # What the tool's own function gave.

    def __init__(self, request: ToolCallRequest, handler: Any, may_repeat: bool, text: str) -> None:
        self._request, self._handler, self._may_repeat = request, handler, may_repeat
        self._tool: Any = request.tool
        self._text = text  # The checked arguments.

    def start(self) -> Returned:
        try:
            output = self._handler(self._observed_request())
        except Exception as error:
            self._raise(error)
        return self._returned(output)

    async def start_async(self) -> Returned:
        try:
            output = await self._handler(self._observed_request())
        except Exception as error:
            self._raise(error)
        return self._returned(output)

    def _observed_request(self) -> ToolCallRequest:
        """Return the request with the checked arguments, and with a stand-in for the tool.

        A later middleware may retry the tool. Unless that is idempotent, the retry gets the first
        outcome again, since the first attempt may have had its effect.
        """
        tool = self._tool
        getattr(tool, "_injected_args_keys", None)  # Each copy then inherits this cached property.
        inner = self._observed_tool() if _is_plain(tool) else tool

        def invoke(call: Any, *args: Any, **kwargs: Any) -> Any:
            if self._may_start(call):
                try:
                    self._invoked = inner.invoke(call, *args, **kwargs), None
                except Exception as error:
                    self._invoked = None, error
            return _unwrap(self._invoked)

        async def ainvoke(call: Any, *args: Any, **kwargs: Any) -> Any:
            if self._may_start(call):
                try:
                    self._invoked = await inner.ainvoke(call, *args, **kwargs), None
                except Exception as error:
                    self._invoked = None, error
            return _unwrap(self._invoked)

        vars(stand_in := copy(tool)).update(invoke=invoke, ainvoke=ainvoke)
        call = {**self._request.tool_call, "args": json.loads(self._text)}
        return SealedRequest.of(self._request, tool=stand_in, tool_call=call)

    def _observed_tool(self) -> BaseTool:
        """Return a copy of the tool that keeps its raw value, which `invoke` turns into text."""
        tool = self._tool

        def run(*args: Any, **kwargs: Any) -> Any:
            self._raw = _UNFINISHED
            try:
                self._raw = tool._run(*args, **kwargs), None
            except Exception as error:
                self._raw = None, error
            return _unwrap(self._raw)

        async def arun(*args: Any, **kwargs: Any) -> Any:
            self._raw = _UNFINISHED
            try:
                self._raw = await tool._arun(*args, **kwargs), None
            except Exception as error:
                self._raw = None, error
            return _unwrap(self._raw)

        run, arun = _with_signature_of(tool._run, run), _with_signature_of(tool._arun, arun)
        vars(observed := copy(tool)).update(_run=run, _arun=arun)
        return observed  # type: ignore[no-any-return]

    def _may_start(self, call: Any) -> bool:
        checked, given = json.loads(self._text), call["args"]
        added = (given.keys() - checked.keys()) - getattr(self._tool, "_injected_args_keys", set())
        is_open = isinstance(self._tool.args_schema, dict)
        if any(given.get(key, ...) != value for key, value in checked.items()) or any(
            is_open or key in self._tool.args for key in added
        ):
            _refuse_change(self._request, "arguments")
        may_start = self._invoked is None or self._may_repeat
        if may_start:
            self._invoked = _UNFINISHED
        return may_start

    def _outcome(self) -> Outcome | None:
        """Return what the tool itself gave, or `None` if it never started."""
        is_observed = self._invoked is not _UNFINISHED and _is_plain(self._tool)
        return self._raw if self._raw or is_observed else self._invoked

    def _raise(self, error: BaseException) -> NoReturn:
        """Raise what tells the gate of an exception that came out of the node."""
        if isinstance(error, ParentCommand):
            raise ToolError("The tool handed control to another node.", executed="yes") from error
        if is_control_flow(error):
            raise ToolPaused from error
        if isinstance(error, Changed):
            executed: Executed = "unknown" if self._outcome() else "no"
            raise ToolError("The call was changed.", executed=executed) from error
        if isinstance(error, ToolException):
            raise ToolError(str(error)) from error
        raise error

    def _returned(self, output: Any) -> Returned:
        message = message_in(output, self._request.tool_call["id"])
        value, error = (outcome := self._outcome()) or (None, None)
        if error is not None:
            if isinstance(error, ToolException) and message:
                raise ToolError(str(message.text)) from error
            self.error_message = message
            self._raise(error)
        if message is not None and message is output and message.status == "error":
            # With no outcome, the framework's validation or a later middleware has refused it.
            raise ToolError(str(message.text), executed=None if outcome else "no")
        extra = partial(dump, self._request, output)
        if self._raw and self._tool.response_format == "content_and_artifact":
            value, artifact = value if isinstance(value, tuple | list) else (value, None)
            # LangChain's MCP tools return their structured result as an artifact of this shape.
            if isinstance(artifact, dict) and artifact.keys() == {"structured_content"}:
                return Returned(output, artifact["structured_content"], True, extra)
        parts = value if isinstance(value, list) else [value]
        if outcome is None or any(isinstance(part, Command | ToolMessage) for part in parts):
            return Returned(output, message.content if message else None, True, extra)
        is_text = message is output and message.content == value and message.artifact is None
        return Returned(output, value, False, None if is_text and isinstance(value, str) else extra)


class Changed(DefinitionError):
    """A later middleware has changed a call that the guard had checked."""


def is_control_flow(error: BaseException | None) -> bool:
    is_invalid_resume: Callable[[Any], bool] = getattr(errors, "is_invalid_resume", lambda _: False)
    return isinstance(error, GraphBubbleUp) or is_invalid_resume(error)


def _refuse_change(request: ToolCallRequest, what: str) -> NoReturn:
    raise Changed(
        f"a middleware after the guard has changed the {what} of a call of "
        f"{request.tool_call['name']}, which would then run unchecked: list the guard last"
    )


def _is_plain(tool: BaseTool) -> bool:
    """Return whether invoking a tool reaches `_run` or `_arun` by LangChain's own code alone."""
    methods = (getattr(type(tool), name) for name in ("invoke", "ainvoke", "run", "arun"))
    return _PLAIN_INVOKERS.issuperset(methods)


def _unwrap(outcome: Outcome | None) -> Any:
    assert outcome is not None
    if outcome[1] is not None:
        raise outcome[1] if outcome is not _UNFINISHED else copy(outcome[1])
    return outcome[0]


def _with_signature_of(method: Any, stand_in: Any) -> Any:
    """Give `stand_in` the signature of a tool's `method`, and return it.

    LangChain reads that signature to decide what to pass, such as `config`.
    """
    if not ismethod(method):
        return wraps(method)(stand_in)
    stand_in.__signature__, stand_in.__annotations__ = _signature_of(method.__func__)
    return stand_in


@lru_cache(1024)
def _signature_of(function: Callable[..., Any]) -> tuple[Signature, dict[str, Any]]:
    """Return a method's signature without `self`, and its annotations."""
    try:
        hints = get_type_hints(function, include_extras=True)
    except (NameError, TypeError):  # LangChain also continues without the hints.
        hints = {}
    parameters = list(signature(function).parameters.values())[1:]
    return Signature(
        [p.replace(annotation=hints.get(p.name, p.annotation)) for p in parameters]
    ), hints
