"""The guard for Google ADK, which is written on handrail's public API alone.

ADK has hooks before and after a tool, but none around it. So the plugin stands in for the tool's
`run_async`, for one call. Every other callback, and ADK's own confirmation, comes first.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache, partial
from inspect import signature
from itertools import product, takewhile
from typing import Any, get_args
from urllib.parse import quote
from uuid import uuid4
from weakref import WeakKeyDictionary

from google.adk.agents.readonly_context import ReadonlyContext
from google.adk.events import Event
from google.adk.plugins import BasePlugin
from google.adk.tools import BaseTool, FunctionTool, ToolContext, transfer_to_agent
from google.adk.workflow._errors import NodeInterruptedError
from google.genai import types
from pydantic import BaseModel, TypeAdapter

from handrail import (
    CallOutcome,
    DefinitionError,
    ExternalTool,
    Gate,
    Origin,
    Returned,
    ToolDeferred,
    ToolError,
    ToolPaused,
)
from handrail.integrations._stops import ASK_THE_GATE, stop_of

_CONFIRMATION = "adk_request_confirmation"
# These steer the run and change nothing outside it, so calling one twice is no repeat.
_STEERING = (
    "transfer_to_agent",
    "exit_loop",
    "finish_task",
    "set_model_response",
    "load_artifacts",
    "get_user_choice",
    "adk_request_input",
)

_guarded: WeakKeyDictionary[ToolContext, Any] = WeakKeyDictionary()
_has_seen_message = ContextVar("has_seen_message", default=False)


class AdkPlugin(BasePlugin):  # type: ignore[misc]
    def __init__(self, gate: Gate) -> None:
        super().__init__(name="handrail")
        self.gate = gate
        self._checked: set[str] = set()

    async def on_user_message_callback(self, *, invocation_context: Any, user_message: Any) -> Any:
        """Amend a long-running call's result before the session stores it."""
        context = ReadonlyContext(invocation_context)
        _has_seen_message.set(True)
        amended = await self._take_results(user_message, context, recheck=True)
        # ADK calls no further plugin once one has changed the message.
        plugins = invocation_context.plugin_manager.plugins
        for plugin in plugins[plugins.index(self) + 1 :] if amended else ():
            if changed := await plugin.on_user_message_callback(
                invocation_context=invocation_context, user_message=amended
            ):
                return changed
        return amended

    async def before_run_callback(self, *, invocation_context: Any) -> None:
        context = ReadonlyContext(invocation_context)
        for part in (context.user_content and context.user_content.parts) or ():
            if part.text:
                origin = Origin(run=context.invocation_id, thread=_thread(context), deps=context)
                await self.gate.add_user_text_async(part.text, origin)
        # An earlier plugin may have kept the message from us, and the session has stored it as it
        # was. A model is shown only the latest result of a call, so the amended one is added.
        session, plugins = context.session, invocation_context.plugin_manager.plugins
        unseen = [] if _has_seen_message.get() or plugins[0] is self else session.events[-1:]
        _has_seen_message.set(False)
        latest = takewhile(lambda event: event.author == "user", reversed(session.events))
        for event in reversed(list(latest)):
            if amended := await self._take_results(event.content, context, event in unseen):
                amended.parts = [part for part in amended.parts if part.function_response]
                place = event.model_dump(include={"invocation_id", "branch", "isolation_scope"})
                added = Event(author="user", content=amended, **place)
                await invocation_context.session_service.append_event(session, added)

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> None:
        if getattr(tool.run_async, "func", None) is not _run_async:
            tool.run_async = partial(_run_async, tool.run_async)
        _guarded[tool_context] = partial(self._call, tool)

    async def on_event_callback(self, *, invocation_context: Any, event: Event) -> None:
        """Ask again for a call that was resumed and still waits, which ADK would leave at that."""
        asked, session = event.actions.requested_tool_confirmations, invocation_context.session
        again = {id: call for id in asked if (call := _resumed_call(session, event.author, id))}
        if not again:
            return
        # A model is shown no event that asks for a confirmation, so the results get their own.
        if any(response.id not in again for response in event.get_function_responses()):
            results = event.model_copy(deep=True, update={"id": Event.new_id()})
            results.actions = type(event.actions)()
            await invocation_context.session_service.append_event(session, results)
        calls = [_asking(call, asked[id]) for id, call in again.items()]
        event.content.parts += [types.Part(function_call=call) for call in calls]
        event.long_running_tool_ids = {call.id for call in calls}

    async def _take_results(self, message: Any, context: Any, recheck: bool) -> Any:
        """Settle the long-running calls that a message answers. Return any amended copy of it."""
        amended = None
        for at, part in enumerate((message and message.parts) or ()):
            if not (answer := part.function_response) or answer.will_continue:
                continue
            value, error = answer.response, _failure_in(answer.response)
            outcome = await self._settle(answer, error, context, recheck)
            if outcome and (shown := _late_output(outcome, value, error)) is not value:
                amended = amended or message.model_copy(deep=True)  # It is the program's own.
                amended.parts[at].function_response.response = shown
        return amended

    async def _settle(
        self, answer: Any, error: ToolError | None, context: Any, recheck: bool
    ) -> CallOutcome | None:
        """Give a result to the latest call that still waits, or else to the latest that ran."""
        calls = _answered_by(answer, context)
        # A result that may have been taken already must not go on to a second call.
        tries = product((False, True), calls) if recheck else product([False], calls[:1])
        for again, (name, origin) in tries:
            if outcome := await self.gate.settle_deferred_async(
                name, origin, answer.response, error=error, recheck=again
            ):
                return outcome
        return None

    async def _call(self, tool: BaseTool, run_async: Any, args: Any, context: ToolContext) -> Any:
        id, actions, external = context.function_call_id, context.actions, _describe(tool)
        if tool.name not in self._checked:
            await self._check_names(external, context)
        answer, confirmation = None, context.tool_confirmation
        origin, returned = _origin(tool, context), list[Any]()
        if confirmation and _has_paused(context):
            answer = None if confirmation.payload == ASK_THE_GATE else confirmation.confirmed
            if not await tool.check_require_confirmation(args, context):
                context.tool_confirmation = None  # The tool must not take it for its own.

        async def run(checked: dict[str, Any]) -> Any:
            returned.clear()
            try:
                returned.append(value := await run_async(args=checked, tool_context=context))
            except NodeInterruptedError as pause:
                raise ToolPaused from pause
            if id in actions.requested_tool_confirmations or id in actions.requested_auth_configs:
                raise ToolPaused
            is_served = hasattr(tool, "raw_mcp_tool")
            if failure := _failure_in(value, is_served):
                raise failure
            if tool.is_long_running and origin.reply:  # Only a model's call can be answered later.
                raise ToolDeferred
            if is_served and (structured := value.get("structuredContent")) is not None:
                return Returned(value, structured, True, lambda: value)
            return Returned(value, value)

        validate = partial(_validate, tool.func) if getattr(tool, "func", None) else None
        outcome = await self.gate.call_async(
            external, args, run, origin, validate=validate, answer=answer
        )
        result = outcome.result
        if isinstance(result.exception, ToolPaused) and result.exception.__cause__:
            raise result.exception.__cause__
        # With no first response, ADK waits for the result.
        if isinstance(result.exception, ToolDeferred) and returned:
            return returned[0] and _amended(outcome, returned[0], "result")
        if isinstance(result.exception, ToolPaused) and returned:
            return returned[0]
        if isinstance(result.exception, ToolError) and returned:
            return _amended(outcome, returned[0], "error")
        if outcome.must_pause:
            context.request_confirmation(hint=outcome.text, payload={"handrail": outcome.request})
            actions.skip_summarization = True
        return _output(outcome) if result.success else {"error": outcome.text}

    async def _check_names(self, called: ExternalTool, context: ToolContext) -> None:
        agent = context.get_invocation_context().agent
        root = getattr(agent, "root_agent", None)
        listed = list(_tools_under(root, []))
        # The other nodes of a workflow cannot be seen from here, and nor can a toolset's tools.
        is_whole = root is not None and context.node_path.partition("@")[0] in ("", root.name)
        may_grow = not (is_whole and all(isinstance(tool, BaseTool) for tool in listed))
        if may_grow and hasattr(agent, "canonical_tools"):
            listed += await agent.canonical_tools(context)
        tools = [_describe(tool) for tool in listed if isinstance(tool, BaseTool)]
        self.gate.check_tools([*tools, called], may_grow=may_grow)
        self._checked.add(called.name)


def resume(paused: Any) -> tuple[types.Content, list[str | None]]:
    """Return the message that resumes a run, and the ids of the requests that it waits for."""
    events = [paused] if isinstance(paused, Event) else getattr(paused, "events", paused)
    answered = {response.id for event in events for response in event.get_function_responses()}
    parts, requests = [], []
    for call in (call for event in events for call in event.get_function_calls()):
        payload: Any = None
        if call.name == _CONFIRMATION:
            payload = call.args["toolConfirmation"].get("payload")
        elif call.name == "adk_request_input" and isinstance(call.args.get("payload"), dict):
            payload = call.args["payload"].get("confirmation_payload")  # A tool node has asked.
        if _is_ours(payload) and call.id not in answered:
            answer = {"confirmed": True, "payload": ASK_THE_GATE}
            response = types.FunctionResponse(id=call.id, name=call.name, response=answer)
            parts.append(types.Part(function_response=response))
            requests.append(payload["handrail"])
    if not parts:
        raise DefinitionError("the guard has not paused this run")
    return types.Content(role="user", parts=parts), requests


async def _run_async(original: Any, *, args: Any, tool_context: ToolContext) -> Any:
    if guard := _guarded.pop(tool_context, None):
        return await guard(original, args, tool_context)
    return await original(args=args, tool_context=tool_context)


def _failure_in(value: Any, is_served: bool = False) -> ToolError | None:
    if not (isinstance(value, dict) and (value.get("error") or value.get("isError"))):
        return None
    # An MCP tool gives a lost connection as an "error", and its own as "isError".
    is_lost = is_served and "content" not in value
    return ToolError(_as_text(value), executed="unknown" if is_lost else None)


def _output(outcome: CallOutcome) -> Any:
    returned = outcome.returned
    output = returned.output or returned.value
    if outcome.text is None:
        return output
    blocks = output.get("content") if isinstance(output, dict) else None
    if isinstance(blocks, list) and any(isinstance(b, dict) and "mimeType" in b for b in blocks):
        return {"content": outcome.amended(blocks)}  # An MCP tool's images stay.
    return {"result": outcome.text}


def _late_output(outcome: CallOutcome, value: Any, error: ToolError | None) -> Any:
    result = outcome.result
    key = "result" if result.success else "error"
    if result.meta.replayed or result.exception is not error or not (result.success or error):
        return {key: outcome.text}
    return _amended(outcome, value, key)


def _amended(outcome: CallOutcome, value: Any, key: str) -> Any:
    """Return a response as it is, unless it has to be cut or to carry a note."""
    text = _as_text(value)
    if replace(outcome, note=None).amended(text) != text:
        return {key: outcome.amended(text)}
    return {key: value, "note": outcome.note} if outcome.note else value


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _describe(tool: BaseTool) -> ExternalTool:
    declared = tool._get_declaration()
    schema = declared and declared.parameters_json_schema
    if declared and declared.parameters:
        schema = declared.parameters.json_schema.model_dump(
            mode="json", by_alias=True, exclude_none=True
        )
    hints: Any = {"readOnlyHint": True} if tool.name in _STEERING else None
    if served := getattr(tool, "raw_mcp_tool", None):
        hints = served.annotations.model_dump(by_alias=True) if served.annotations else {}
    schema = schema or {"type": "object", "properties": {}}
    # A long-running function's annotation is that of its first response, not of its result.
    function = None if tool.is_long_running else getattr(tool, "func", None)
    output = served and served.model_dump(by_alias=True).get("outputSchema")
    return ExternalTool(tool.name, schema, tool.description, function, hints, output_schema=output)


def _tools_under(agent: Any, met: list[int]) -> Iterator[Any]:
    """Yield the tools and toolsets of an agent, and of those that it can call or hand over to."""
    if agent is None or id(agent) in met:
        return
    met.append(id(agent))
    for tool in getattr(agent, "tools", ()):
        yield FunctionTool(tool) if callable(tool) and not isinstance(tool, BaseTool) else tool
        yield from _tools_under(getattr(tool, "agent", None), met)
    for child in getattr(agent, "sub_agents", ()):
        yield FunctionTool(transfer_to_agent)
        yield from _tools_under(child, met)


def _validate(function: Any, text: str) -> dict[str, Any]:
    """Build the arguments' models. ADK does so too, but passes a dict on if that fails."""
    args = json.loads(text)
    for name, adapter in _models_of(function).items():
        if args.get(name) is not None:
            args[name] = adapter.validate_python(args[name])
    return args  # type: ignore[no-any-return]


@lru_cache(256)
def _models_of(function: Any) -> dict[str, TypeAdapter[Any]]:
    def has_model(hint: Any) -> bool:
        is_model = isinstance(hint, type) and not get_args(hint) and issubclass(hint, BaseModel)
        return is_model or any(map(has_model, get_args(hint)))

    with suppress(NameError, ValueError):
        hints = {n: p.annotation for n, p in signature(function, eval_str=True).parameters.items()}
        return {name: TypeAdapter(hint) for name, hint in hints.items() if has_model(hint)}
    return {}


def _thread(context: ReadonlyContext) -> str:
    return f"{quote(context.user_id, safe='@')}/{context.session.id}"


def _origin(tool: BaseTool, context: ToolContext) -> Origin:
    id = context.function_call_id
    earlier, later = _split_at_call(context.session, context.agent_name, id)
    if later:
        return _origin_in(later[0], earlier, id, context)
    # A workflow's tool node makes a new id each time that it is run, but keeps its path.
    id = context.node_path if getattr(context.node, "tool", None) is tool else id
    return Origin(run=context.invocation_id, call_id=id, thread=_thread(context), deps=context)


def _origin_in(reply: Event, earlier: list[Event], id: str, context: ReadonlyContext) -> Origin:
    common = partial(Origin, thread=_thread(context), deps=context)
    ids = [call.id for call in reply.get_function_calls()]
    run = reply.invocation_id, reply.branch, reply.author  # Agents may run side by side.
    seen = [each.id for each in earlier if (each.invocation_id, each.branch, each.author) == run]
    stop = stop_of([reply.finish_reason])
    if stop == "length" and getattr(reply.content.parts[-1].function_call, "id", None) != id:
        stop = None
    before = ids[: ids.index(id)]
    return common(run=str(run), reply=reply.id, call_id=id, seen=seen, before=before, stop=stop)


def _answered_by(answer: Any, context: Any) -> list[tuple[str, Origin]]:
    """Return the long-running calls that a response may answer, latest first."""
    events = context.session.events
    calls = [
        (at, call.name)
        for at, event in enumerate(events)
        for call in event.get_function_calls()
        if call.id == answer.id
    ]
    # ADK goes by the id alone, so it shows the model a response with a wrong name too.
    named = [(at, name) for at, name in calls if name == answer.name] or calls[-1:]
    return [
        (name, _origin_in(events[at], events[:at], answer.id, context))
        for at, name in reversed(named)
        if answer.id in (events[at].long_running_tool_ids or ())
    ]


def _split_at_call(session: Any, agent: str, id: Any) -> tuple[list[Event], list[Event]]:
    """Split the events before the agent's latest reply with this call. Providers reuse ids."""
    for at, event in reversed(list(enumerate(events := session.events))):
        if event.author == agent and any(call.id == id for call in event.get_function_calls()):
            return events[:at], events[at:]
    return events, []


def _pauses(events: list[Event], id: str) -> list[Any]:
    return list(
        filter(None, (each.actions.requested_tool_confirmations.get(id) for each in events))
    )


def _resumed_call(session: Any, agent: str, id: str) -> types.FunctionCall | None:
    """Return the model's call with this id, if it has been paused before."""
    later = _split_at_call(session, agent, id)[1]
    calls = later[0].get_function_calls() if _pauses(later, id) else ()
    return next((call for call in calls if call.id == id), None)


def _has_paused(context: ToolContext) -> bool:
    """Return whether the confirmation that a call has is the answer to the guard's own pause."""
    id = context.function_call_id
    pauses = _pauses(_split_at_call(context.session, context.agent_name, id)[1], id)
    return not pauses or _is_ours(pauses[-1].payload)


def _is_ours(payload: object) -> bool:
    return isinstance(payload, dict) and "handrail" in payload


def _asking(call: types.FunctionCall, confirmation: BaseModel) -> types.FunctionCall:
    parts = {"originalFunctionCall": call, "toolConfirmation": confirmation}
    args = {key: part.model_dump(by_alias=True, exclude_none=True) for key, part in parts.items()}
    return types.FunctionCall(id=f"adk-{uuid4()}", name=_CONFIRMATION, args=args)
