"""The guard: two capabilities that wrap the agent's toolset.

The innermost guards the agent's own tools, so that no other capability can change checked
arguments, hide a failure or retry a tool. The outermost guards the tools that those others add.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from inspect import isawaitable
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    CallToolsNode,
    CombinedToolset,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    ToolDenied,
    UserPromptNode,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, CombinedCapability
from pydantic_ai.exceptions import (
    RunCancelled,
    SkipToolExecution,
    ToolFailed,
    UsageLimitExceeded,
    UserError,
)
from pydantic_ai.messages import ModelMessage, ToolReturnPart
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset
from pydantic_core import from_json

from handrail._core.errors import DefinitionError, ToolDeferred, ToolError, ToolPaused
from handrail._journal.store import Store
from handrail._schema.shape import Shape
from handrail._tools.external import ExternalTool, Returned
from handrail._tools.host import memo_of
from handrail.integrations._guard import Guard, denial, read_request
from handrail.integrations._pydantic_ai.adapter import Toolset, failure_of
from handrail.integrations._pydantic_ai.calls import (
    Decoder,
    after_latest_reply,
    origin_of,
    prompts_in,
    read_call,
)
from handrail.integrations._pydantic_ai.deferred import take_history, take_results, watch_handlers
from handrail.integrations._pydantic_ai.outputs import as_returned, output_of
from handrail.integrations._stops import ASK_THE_GATE

_ENDS_RUN = (RunCancelled, UsageLimitExceeded, UserError)
_CONTROL = (ApprovalRequired, CallDeferred, SkipToolExecution, ModelRetry, ToolFailed, *_ENDS_RUN)


class GuardCapability(CombinedCapability[Any]):
    """What `guard_pydantic_ai` returns. `gate.recover()` settles its calls."""

    gate: Guard


def capability_for(gate: Guard) -> GuardCapability:
    capability = GuardCapability([_Outermost(gate), _Innermost(gate)])
    capability.gate = gate
    return capability


@dataclass
class _Outermost(AbstractCapability[Any]):
    gate: Guard

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GuardedToolset(toolset, self.gate, is_outermost=True)


@dataclass
class _Innermost(_Outermost):
    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GuardedToolset(toolset, self.gate, is_outermost=False)

    def durable_unsupported_reason(self, spec: Any) -> str:
        return (
            "the engine would retry a tool where the guard cannot see it. Give the agent "
            "functions from `Gate.wrap` instead, with the engine's id for the step as `call_id`"
        )

    async def before_run(self, ctx: RunContext[Any]) -> None:
        prompts = [ctx.prompt] if ctx.prompt else []
        if not prompts and ctx.messages:
            prompts = [part.content for part in prompts_in(ctx.messages[-1])]
        texts = [text for prompt in prompts for text in _texts_in(prompt)]
        await self.gate.hear(texts, origin_of(ctx, None, ()))
        await take_history(self.gate, ctx)

    async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        for tool in request_context.model_request_parameters.native_tools:
            self.gate.cannot_guard(tool.kind, "the provider runs it")
        if ctx.run_step == 1:
            self.gate.check_conversation(origin_of(ctx, None, ()))
        await self._take_denials(ctx, request_context.messages)
        return request_context

    async def before_tool_execute(self, ctx: RunContext[Any], *, args: Any, **call: Any) -> Any:
        name = call["tool_def"].name
        tool = (ctx.tool_manager.tools or {}).get(name) if ctx.tool_manager else None
        if tool and _is_guardable(tool):
            raise DefinitionError(
                f"the tool {name!r} is added outside the guard: list the guard before the "
                "capability that adds it"
            )
        return args

    async def after_run(self, ctx: RunContext[Any], *, result: Any) -> Any:
        if isinstance(result.output, DeferredToolRequests):
            await self._take_denials(ctx, result.all_messages())
        return result

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        if isinstance(node, UserPromptNode) and isinstance(result, CallToolsNode):
            await take_results(self.gate, ctx, result.tool_call_results or {})
        return result

    async def _take_denials(self, ctx: RunContext[Any], messages: Sequence[ModelMessage]) -> None:
        """Record the denials that the program has given the framework."""
        for at in after_latest_reply(messages):
            for part in messages[at].parts:
                if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                    origin = origin_of(ctx, part.tool_call_id, messages)
                    await self.gate.deny(part.tool_name, origin)


class _Guarded(Decoder):
    """Replaces the validator of `tool`. The real one runs later, on the checked arguments."""

    def __init__(self, tool: ToolsetTool[Any], is_outermost: bool) -> None:
        self.tool, self.is_outermost = tool, is_outermost

    def as_offered(self) -> ToolsetTool[Any]:
        return replace(self.tool, args_validator=self, args_validator_func=None)

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> dict[str, Any]:
        # Only the framework's hooks see this value. The gate checks the model's text.
        with suppress(ValueError, TypeError):
            if isinstance(args := from_json(input), dict):
                return args
        return super().validate_json(input)


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    gate: Guard
    is_outermost: bool

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        own = {name: tool for name, tool in tools.items() if _is_guardable(tool)}
        if self.gate.catalog.needs_check(tools):
            self.gate.catalog.meet(map(_external, own.values()))
            if self.is_outermost:
                self._check_names(tools)
        for name, tool in tools.items():
            if tool.tool_def.kind == "external":
                self.gate.cannot_guard(name, "it is external, so the program runs it")
        return tools | {
            name: _Guarded(tool, self.is_outermost).as_offered() for name, tool in own.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        guarded = tool.args_validator
        if _is_guardable(tool) and not self.is_outermost:  # A wrapper has replaced the validator.
            guarded = _Guarded(tool, False)
        if not (isinstance(guarded, _Guarded) and guarded.is_outermost == self.is_outermost):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        if ctx.tool_call_metadata == ASK_THE_GATE:
            ctx = replace(ctx, tool_call_approved=False, tool_call_metadata=None)
        (args, origin), tool = read_call(tool_args, ctx), guarded.tool
        validate, start = partial(_validate, tool, ctx), partial(self._start, name, ctx, tool)
        answer = ctx.tool_call_approved or None
        outcome = await self.gate.run(_external(tool), args, start, origin, validate, answer)
        result = outcome.result
        if outcome.must_pause:
            raise ApprovalRequired({"handrail": {"request": outcome.request}})
        if result.success:
            return output_of(outcome)
        is_in_doubt = (result.error.category, result.error.executed) == ("conflict", "unknown")
        if isinstance(result.exception, ToolDeferred):
            watch_handlers(self.gate, ctx, name, origin)
        elif is_in_doubt and memo_of(await self.gate.record_of(name, origin)).get("deferred"):
            watch_handlers(self.gate, ctx, name, origin)
            raise CallDeferred  # Another resumption has started the job, which is still out.
        error = result.exception
        if isinstance(error, ToolError) and isinstance(error.__cause__, _CONTROL):
            raise error.__cause__
        raise failure_of(result)

    async def _start(
        self, name: str, ctx: RunContext[Any], tool: ToolsetTool[Any], text: str
    ) -> Returned:
        has_started = False
        try:
            args = tool.args_validator.validate_json(text, context=ctx.validation_context)
            if tool.args_validator_func and isawaitable(
                ran := tool.args_validator_func(ctx, **args)
            ):
                await ran
            has_started = True
            output = await self.wrapped.call_tool(name, args, ctx, tool)
        except ApprovalRequired as pause:
            raise ToolPaused from pause
        except CallDeferred as pause:
            raise ToolDeferred from pause
        except (ModelRetry, ToolFailed, SkipToolExecution) as error:
            message = getattr(error, "message", "The tool was skipped.")
            raise ToolError(message, executed=None if has_started else "no") from error
        except Exception as error:
            if not has_started:
                message = f"{name} did not run, because a validator crashed."
                raise ToolError(message, executed="no") from error
            if isinstance(error, _ENDS_RUN):
                raise ToolError(f"{name} ended the run.", executed="unknown") from error
            raise
        return as_returned(output)

    def _check_names(self, tools: dict[str, ToolsetTool[Any]]) -> None:
        leaves: list[AbstractToolset[Any]] = []
        self.wrapped.apply(leaves.append)
        # A function tool that is hidden in this step, as by its `prepare`, may be offered later.
        offered = {getattr(_source(tool), "original_name", None) for tool in tools.values()}
        hidden = [
            ExternalTool(name, tool.tool_def.parameters_json_schema)
            for leaf in leaves
            if isinstance(leaf, FunctionToolset)
            for name, tool in leaf.tools.items()
            if name not in offered
        ]
        self.gate.catalog.check(map(_external, tools.values()), _may_grow(self.wrapped), hidden)


async def resume(paused: Any, store: Store) -> DeferredToolResults:
    """Return answers for the calls that a guard has paused. The framework needs one for each."""
    requests = await paused.get_output() if hasattr(paused, "get_output") else paused
    requests = getattr(requests, "output", requests)
    if not isinstance(requests, DeferredToolRequests):
        raise DefinitionError("this run is not paused: its output is no DeferredToolRequests")
    results = DeferredToolResults()
    for id in (call.tool_call_id for call in requests.approvals):
        if question := requests.metadata.get(id, {}).get("handrail"):
            row = await read_request(store, question["request"]) if question["request"] else None
            if row and row.state == "denied":
                results.approvals[id] = ToolDenied(denial(row))
            else:
                results.approvals[id], results.metadata[id] = True, dict(ASK_THE_GATE)
    return results


def _is_guardable(tool: ToolsetTool[Any]) -> bool:
    """Return whether a tool runs here, is not checked already, and is not the framework's own."""
    is_discovery = tool.tool_def.tool_kind in ("tool-search", "capability-load")
    is_checked = isinstance(tool.args_validator, Decoder)
    return not (is_checked or is_discovery or tool.tool_def.kind in ("external", "output"))


def _may_grow(toolset: AbstractToolset[Any]) -> bool:
    """Return whether a toolset may later offer tools that it does not hold now."""
    if isinstance(toolset, WrapperToolset):
        return _may_grow(toolset.wrapped)
    if isinstance(toolset, CombinedToolset):
        return any(map(_may_grow, toolset.toolsets))
    return not isinstance(toolset, FunctionToolset | Toolset)


def _source(tool: Any) -> Any:
    """Return a tool as its own toolset has listed it."""
    while inner := getattr(tool, "source_tool", None) or getattr(tool.args_validator, "tool", None):
        tool = inner
    return tool


def _external(tool: ToolsetTool[Any]) -> ExternalTool:
    schema, spec = (
        getattr(getattr(_source(tool), "call_func", None), "__self__", None),
        tool.tool_def,
    )
    function, hints = getattr(schema, "function", None), (spec.metadata or {}).get("annotations")
    hints = hints if isinstance(hints, dict) else None
    return ExternalTool(
        *(spec.name, spec.parameters_json_schema, spec.description or "", function, hints),
        output_schema=None if function else _in_each_form(spec.return_schema),
    )


def _in_each_form(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return a schema that marks an MCP tool's secrets in each form that the framework returns.

    That is the structured content, its `result` alone or, beside an image, the server's texts.
    """
    if not (schema and Shape(schema).has_secrets):
        return None
    forms = [schema, schema.get("properties", {}).get("result", {}), {"format": "password"}]
    return schema | {"anyOf": forms}


def _validate(tool: ToolsetTool[Any], ctx: RunContext[Any], text: str) -> Any:
    try:
        args = tool.args_validator.validate_json(text, context=ctx.validation_context)
    except ModelRetry as error:
        raise ValueError(error.message) from error
    schema = getattr(getattr(_source(tool), "call_func", None), "__self__", None)
    # A function whose one parameter is a model advertises that model's fields as its own.
    return args.get(getattr(schema, "single_arg_name", None), args)


def _texts_in(prompt: Any) -> Iterator[str]:
    for part in [prompt] if isinstance(prompt, str) else prompt:
        if isinstance(part, str):
            yield part
        elif part.kind == "text-content":
            yield part.content
