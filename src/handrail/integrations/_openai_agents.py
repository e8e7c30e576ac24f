"""The adapter for the OpenAI Agents SDK, which passes on the model's text unchanged."""

from __future__ import annotations

from typing import Any

from agents import FunctionTool, Tool, get_current_trace
from agents.tool_context import ToolContext
from agents.tracing.traces import NoOpTrace

from handrail._core.messages import ToolSpec
from handrail._core.results import text_for_model
from handrail.integrations._bridge import Bridge, Origin
from handrail.integrations._stops import stop_of


def tools_of(bridge: Bridge) -> list[Tool]:
    return [_tool(bridge, spec) for spec in bridge.specs_for_any_run()]


def is_from_toolbox(tool: FunctionTool) -> bool:
    return getattr(tool.on_invoke_tool, "__module__", None) == __name__


def _tool(bridge: Bridge, spec: ToolSpec) -> FunctionTool:
    async def call(context: ToolContext[Any], text: str) -> str:
        return text_for_model(await bridge.call_async(spec.name, text, origin_of(context)))

    return FunctionTool(
        name=spec.name,
        description=spec.description,
        params_json_schema={"properties": {}, **spec.input_schema},
        on_invoke_tool=call,
        strict_json_schema=False,  # The SDK's strict schema would differ from the enforced one.
        is_enabled=lambda context, _: bridge.permits(spec.name, context.context),
    )


def origin_of(context: ToolContext[Any]) -> Origin:
    run_id = context.run_config.trace_id if context.run_config else None
    trace = get_current_trace()
    if run_id is None and trace is not None and not isinstance(trace, NoOpTrace):
        run_id = trace.trace_id
    # One trace may hold several runs, which differ in their input.
    turn = (run_id, context.turn_input, context.usage.requests) if run_id else None
    # The SDK shows a tool the status of its own call, and nothing else of the reply.
    stop = stop_of([context.tool_call and context.tool_call.status])
    return Origin(context.tool_call_id, context.context, run_id, turn, stop)
