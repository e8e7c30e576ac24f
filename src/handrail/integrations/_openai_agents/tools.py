"""One function tool of a guarded agent: whether its call pauses, and how it runs."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from inspect import isawaitable
from typing import Any

import agents.tool
from agents import Agent, FunctionTool, RunContextWrapper, ToolApprovalItem
from agents.agent_tool_state import (
    drop_agent_tool_run_result,
    get_agent_tool_state_scope,
    peek_agent_tool_run_result,
)
from agents.function_schema import function_schema
from agents.tool_context import ToolContext
from pydantic_core import to_json

from handrail._core.errors import DefinitionError, ToolError, ToolPaused
from handrail._runtime.offload import call_user_function
from handrail._runtime.waiting import ASYNC
from handrail._schema.graph import SchemaGraph
from handrail._tools.external import ExternalTool, Returned
from handrail._tools.gate_results import CallOutcome
from handrail._tools.host import Origin, key_of
from handrail.integrations._guard import Guard
from handrail.integrations._openai_agents.adapter import stop_in, trace_of
from handrail.integrations._openai_agents.calls import notes_of, origin_of

# A note with one of these prefixes and a call's id holds the name of the call's tool.
_PAUSED = "paused/"
SYNCED = "synced/"  # The SDK's approval of this call is not a person's: the journal decides.


class GuardedTool:
    def __init__(self, gate: Guard, agent: Agent[Any], tool: FunctionTool) -> None:
        self._gate, self._agent, self._tool = gate, agent, tool

    def wrapped(self) -> FunctionTool:
        """Return a copy of the tool whose approval check and calls go through the gate."""
        guarded = _shallow_copy(self._tool)
        guarded.on_invoke_tool = self._invoke
        if self._tool.needs_approval or self._gate.may_pause(self._tool.qualified_name):
            guarded.needs_approval = self._needs_approval
        return guarded

    async def _needs_approval(self, context: Any, args: dict[str, Any], call_id: str) -> bool:
        """Return whether the run must pause, which the SDK allows only before the tool starts."""
        tool, text = external(self._tool), json.dumps(args)
        origin = place_of(context, self._agent, call_id, text)
        asks = partial(self._asks_itself, context, args, call_id)
        if is_paused := await self._gate.must_pause(tool, text, origin, _validator(tool), asks):
            notes_of(context)[_PAUSED + call_id] = tool.name
        return is_paused

    async def still_waits(self, text: str, origin: Origin) -> bool:
        """Return whether a paused call needs a person, or the tool may have asked for one."""
        tool, origin = external(self._tool), replace(origin, before=())
        asks = partial(call_user_function, ASYNC, bool, self._tool.needs_approval)
        return await self._gate.must_pause(tool, text, origin, _validator(tool), asks)

    async def _asks_itself(self, context: Any, args: dict[str, Any], call_id: str) -> bool:
        asks = self._tool.needs_approval
        if not callable(asks):
            return asks
        # The SDK does not trust that function with arguments that validation would change.
        if prepare := getattr(self._tool.on_invoke_tool, "prepare_arguments", None):
            prepared = prepare(json.dumps(args), self._tool.name)
            if prepared is not None and not prepared.unchanged:
                return True
        return bool(await call_user_function(ASYNC, asks, context, args, call_id))

    async def _invoke(self, context, text):  # type: ignore[no-untyped-def]
        # This has no annotations, because the SDK would evaluate them again for each call.
        tool, id, notes = external(self._tool), context.tool_call_id, notes_of(context)
        origin = place_of(context, self._agent, id, text)
        origin = replace(origin, log_id=trace_of(context), stop=stop_in(context))
        answer = None
        # Only a call that has paused can have been shown to a person. For any other, the SDK's
        # approval is a blanket "always approve".
        has_paused = _PAUSED + id in notes or notes.get("unnoted") == origin.reply
        if has_paused and SYNCED + id not in notes:
            name, namespace = self._tool.name, context.tool_namespace
            item = ToolApprovalItem(self._agent, context.tool_call, name, tool_namespace=namespace)
            answer = context.get_approval_status(
                name, id, tool_namespace=namespace, current_invocation=item
            )
        if server := _server_of(self._tool):
            _observe(server, self._gate.is_idempotent(tool))
        outputs: list[Any] = []
        start = partial(self._start, context, outputs)
        outcome = await self._gate.run(
            tool, text, start, origin, _validator(tool), answer, may_hold=False
        )
        if isinstance(outcome.result.exception, ToolPaused):
            return outputs[-1]
        if not outputs and context.tool_call is not None and self._tool._agent_instance:
            # The agent that runs as this tool was not resumed, so its pause must not show again.
            scope = get_agent_tool_state_scope(context)
            drop_agent_tool_run_result(context.tool_call, scope_id=scope)
        return await self._output(context, outcome)

    async def _start(self, context: ToolContext[Any], outputs: list[Any], text: str) -> Returned:
        tool = _shallow_copy(self._tool)
        # Without a failure function, the tool raises its errors. The invoker must be bound to the
        # copy in order to see that change.
        agents.tool.set_function_tool_failure_error_function(tool, None)
        invoke = tool.on_invoke_tool
        if bind := getattr(invoke, "__agents_bind_function_tool__", None):
            invoke = bind(tool)
        context.tool_arguments = text
        outputs.append(output := await invoke(context, text))
        if answer := vars(context).pop("mcp_result", None):
            if answer.is_error:
                parts = output if isinstance(output, list) else [output]
                raise ToolError("\n".join(part.get("text", "") for part in parts))
            if answer.structured_content is not None:
                value = json.loads(json.dumps(answer.structured_content, default=dict))
                return Returned(output, value, True, lambda: output)
        if context.tool_call is not None:
            scope = get_agent_tool_state_scope(context)
            nested = peek_agent_tool_run_result(context.tool_call, scope_id=scope)
            if getattr(nested, "interruptions", None):
                raise ToolPaused
        return Returned(output, output, _is_content(output))

    async def _output(self, context: ToolContext[Any], outcome: CallOutcome) -> Any:
        tool, result, text = self._tool, outcome.result, outcome.text
        error = result.exception
        if result.success:
            output, value, *_ = outcome.returned
            output = value if output is None else output
            if text is None:
                return output
            if _is_content(output):
                blocks = output if type(output) is list else [output]
                return outcome.amended(json.loads(to_json(blocks)))
        elif result.error.category == "tool_error" and not isinstance(error, ToolError | None):
            describe = agents.tool.resolve_function_tool_failure_error_function(tool)
            if describe is None:  # The program has asked for exceptions to end the run.
                raise error
            if describe is not agents.tool.default_tool_error_function:
                text = f"{await call_user_function(ASYNC, describe, context, error)}\n{text}"
        if getattr(tool, "output_json_schema", None) is not None:
            # This text is the guard's own, so the SDK must not hold it to the tool's schema.
            setattr(context, agents.tool._DEFAULT_FAILURE_HANDLED_ATTR, True)
        return text


def place_of(context: RunContextWrapper[Any], agent: Any, call_id: str, text: str) -> Origin:
    origin = origin_of(context, call_id)
    if notes_of(context).get("unnoted") != origin.reply or not is_object(text):
        return origin
    # A journal knows the calls of a state that has no notes by this key.
    return replace(
        origin, key=key_of(agent.name, json.dumps(json.loads(text), sort_keys=True), call_id)
    )


def paused_calls(context: RunContextWrapper[Any]) -> Iterator[tuple[str, Origin, bool]]:
    """Yield each call that the run has paused for: its tool, origin and whether it was rejected."""
    notes = notes_of(context)
    for note in [each for each in notes if each.startswith(_PAUSED)]:
        id, name = note.removeprefix(_PAUSED), notes[note]
        if (call := context._tool_invocations.get(id)) is None or call.completed:
            del notes[note]
        yield name, origin_of(context, id), context.is_tool_approved(name, id) is False


def is_object(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        json.dumps(args := json.loads(text), allow_nan=False)
        return isinstance(args, dict)
    return False


def external(tool: FunctionTool) -> ExternalTool:
    schema, hints = tool.params_json_schema, tool._mcp_annotations
    served = tool._mcp_server_ref and tool._mcp_server_ref.definition()  # type: ignore[attr-defined]
    return ExternalTool(
        tool.qualified_name,
        _with_optional_keys(json.dumps(schema)) if tool.strict_json_schema else schema,
        tool.description,
        getattr(tool, "__wrapped__", None),
        hints.model_dump(by_alias=True) if hints else None,
        output_schema=served.output_schema if served else None,
    )


def _validator(tool: ExternalTool) -> Callable[[str], Any] | None:
    with suppress(TypeError):  # A callable object may have no hash.
        return _validator_of(tool.function)
    return _validator_of.__wrapped__(tool.function)


@lru_cache(1024)
def _validator_of(function: Any) -> Callable[[str], Any] | None:
    with suppress(Exception):  # It is no function that the SDK has built the schema from.
        schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
        return schema.params_pydantic_model.model_validate_json if function else None
    return None


@lru_cache(1024)
def _with_optional_keys(schema: str) -> dict[str, Any]:
    """Return a strict schema, given as JSON text, with its defaulted keys optional again.

    Strict mode lists every key as required, but the tool still accepts a call without some. It
    drops a default of null, so a key that accepts null counts too.
    """
    relaxed: dict[str, Any] = json.loads(schema)
    for node in SchemaGraph(relaxed).nodes:
        required, properties = node.get("required", []), node.get("properties", {})
        for key in list(required) if isinstance(required, list) and properties else ():
            field = properties.get(key)
            if isinstance(field, dict) and (
                "default" in field or {"type": "null"} in field.get("anyOf", ())
            ):
                required.remove(key)
                field.setdefault("default", None)
    return relaxed


def _server_of(tool: FunctionTool) -> Any:
    return tool._mcp_server_ref and tool._mcp_server_ref()


def _observe(server: Any, may_repeat: bool) -> None:
    """Make an MCP server leave each result on its call's context. The SDK drops `isError`."""
    if getattr(server, "max_retry_attempts", 0) and not may_repeat:
        raise DefinitionError(
            f"the MCP server {server.name!r} would repeat calls where the guard cannot see it: "
            "set its max_retry_attempts to 0, and use the option attempts"
        )
    extract = getattr(server, "custom_data_extractor", None)
    if getattr(extract, "__module__", None) == __name__:
        return

    async def extract_and_keep(result: Any) -> Any:
        result.run_context.mcp_result = result
        data = extract and extract(result)
        return await data if isawaitable(data) else data

    server.custom_data_extractor = extract_and_keep


def _shallow_copy(tool: FunctionTool) -> FunctionTool:
    """Copy a tool. `copy` would also make its schema strict once more, which is slow."""
    copied = object.__new__(type(tool))
    vars(copied).update(vars(tool))
    return copied


def _is_content(output: Any) -> bool:
    """Return whether an output is the SDK's text, image or file content, or a list of such."""
    first = output[0] if isinstance(output, list) and output else output
    if isinstance(first, dict):
        return first.get("type") in ("text", "image", "file")
    return type(first).__module__ == "agents.tool"
