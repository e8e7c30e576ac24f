"""Calls go to the tool itself, without the runner. A failure is raised, not turned into text."""

from agents import Agent, Runner, RunState, function_tool
from agents.tool_context import ToolContext


def tool(function, timeout=None):
    wrapped = function_tool(function, failure_error_function=None, timeout=timeout)
    context = ToolContext(None, tool_name=wrapped.name, tool_call_id="1", tool_arguments="")
    return lambda text: wrapped.on_invoke_tool(context, text)


tool_with_timeout = tool


def returned(answer):
    return answer


async def approve_and_resume_twice(function):
    from agents.testing import ScriptedModel, assistant_message, function_call

    wrapped = function_tool(function, needs_approval=True)
    call, done = function_call(wrapped.name, "{}", call_id="1"), assistant_message("done")
    agent = Agent("probe", model=ScriptedModel([[call], [done], [done]]), tools=[wrapped])
    saved = (await Runner.run(agent, "go")).to_state().to_string()
    for _ in range(2):
        state = await RunState.from_string(agent, saved)
        state.approve(state.get_interruptions()[0])
        await Runner.run(agent, state)
