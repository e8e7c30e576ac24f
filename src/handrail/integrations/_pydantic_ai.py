"""The adapter for Pydantic AI. The framework may retry only a call that did not run."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from pydantic_ai import ModelRetry, RunContext, ToolDefinition
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import from_json

from handrail._contract.contract import Contract, parse_unlogged
from handrail._core.results import text_for_model
from handrail.integrations._bridge import Bridge, Origin, as_truncated
from handrail.integrations._stops import stop_of

_OBJECT: Contract[dict[str, Any]] = Contract.from_schema({"type": "object"})


class Decoder:
    """Replaces the framework's validator, and only decodes the arguments.

    The framework's hooks still get a dict, and no value is coerced before handrail checks it.
    """

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> dict[str, Any]:
        text = input if isinstance(input, str) else input.decode()
        result = parse_unlogged(_OBJECT, text, repair=True)
        return result.data if result.success else {"INVALID_JSON": text}

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input


_DECODER = Decoder()


class Toolset(AbstractToolset[Any]):
    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    @property
    def id(self) -> None:
        return None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            spec.name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=spec.name,
                    description=spec.description,
                    parameters_json_schema=spec.input_schema,
                    return_schema=spec.output_schema,
                ),
                max_retries=ctx.max_retries,
                args_validator=_DECODER,
            )
            for spec in self._bridge.specs(ctx.deps)
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        result = await self._bridge.call_async(name, *read_call(tool_args, ctx))
        if result.success:
            return result.to_dict()["data"]
        if result.error.category == "input_validation":
            raise ModelRetry(text_for_model(result))
        raise ToolFailed(text_for_model(result))


def _decodes_to(text: str, args: dict[str, Any]) -> bool:
    with suppress(ValueError, TypeError):  # Plain JSON is the usual case, and is quicker to read.
        if from_json(text) == args:
            return True
    return _DECODER.validate_json(text) == args


def read_call(args: dict[str, Any], ctx: RunContext[Any]) -> tuple[Any, Origin]:
    """Return the arguments to check, and the origin of the call."""
    replies = [message for message in ctx.messages if isinstance(message, ModelResponse)]
    calls = replies[-1].tool_calls if replies else []
    call = next((call for call in calls if call.tool_call_id == ctx.tool_call_id), None)
    if call is None:  # The program made this call, not the model.
        turn = (ctx.run_id, ctx.run_step) if ctx.run_id else None
        return args, Origin(ctx.tool_call_id, ctx.deps, ctx.run_id, turn)
    # A resumed run has a new id, but the reply keeps the id of the run that produced it.
    reply = replies[-1]
    reply_id = (reply.run_id, reply.timestamp.timestamp(), len(replies))
    # These details hold the finish reasons that the framework cannot map.
    details = reply.provider_details or {}
    reasons = [reply.finish_reason, reply.state, details.get("refusal") and "refusal"]
    stop = stop_of([*reasons, None if reply.finish_reason else details.get("finish_reason")])
    origin = Origin(ctx.tool_call_id, ctx.deps, ctx.run_id, reply_id, stop)
    # Check the model's own text, unless a hook or an approver has changed the arguments.
    is_unchanged = isinstance(call.args, str) and _decodes_to(call.args, args)
    sent = call.args if is_unchanged else args
    is_cut_off = stop == "length" and call is reply.parts[-1]
    return (as_truncated(sent) if is_cut_off else sent), origin
